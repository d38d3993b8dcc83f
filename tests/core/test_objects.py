import math

from kubesnug.core.objects import Container
from tests.support.builders import make_pod


def container(role, cpu, **fields):
    return Container(role, role=role, requests={"cpu": cpu}, **fields)


def test_a_large_init_container_sets_the_request():
    pod = make_pod("a", containers=(container("init", 2), container("app", 0.25), container("app", 0.5)))
    assert pod.request("cpu") == 2


def test_a_sidecar_counts_beside_the_apps_and_the_init_containers_after_it():
    before = make_pod("a", containers=(container("sidecar", 1), container("init", 2), container("app", 0.5)))
    after = make_pod("a", containers=(container("init", 2), container("sidecar", 1), container("app", 1.5)))
    assert (before.request("cpu"), after.request("cpu")) == (3, 2.5)


def test_pod_level_requests_replace_the_containers_and_overhead_is_added():
    pod = make_pod("a", cpu=1, memory=100, pod_requests={"cpu": 3}, overhead={"cpu": 0.25, "memory": 20})
    assert pod.requests == (3.25, 120)


def test_one_container_without_a_limit_leaves_the_pod_unlimited():
    pod = make_pod("a", containers=(container("app", 1, limits={"cpu": 2}), container("app", 1)))
    assert pod.limit("cpu") == math.inf


def test_extended_resources_follow_the_same_rule():
    containers = (Container("i", role="init", requests={"gpu": 2}), Container("a", requests={"gpu": 1, "cpu": 1}))
    assert make_pod("a", containers=containers).extended_requests == {"gpu": 2}
