"""Live sizes, as the kernel has them."""

import time

from kubesnug.core.notation import parse_quantity
from kubesnug.core.units import MIB
from tests.kubelet.real_node import pod_spec
from tests.support import manifests
from tests.support.processes import wait_for
from tests.support.twins import MOST_LAG

SETTINGS = {"probation": "5s", "probationWhenWaiting": "5s"}
SURVIVOR = "/busybox sleep 3600"
ONE_RAISE = 132 * MIB


def only_pod(api, namespace):
    return wait_for(lambda: api.list("Pod", namespace, fieldSelector="status.phase=Running"), "a running pod")[0]


def container(api, pod):
    return api.get(pod)["status"]["containerStatuses"][0]


def test_measured_use_lowers_a_request_without_a_restart_and_a_second_pod_then_fits(api, run, node, shop, elsewhere):
    api.create(manifests.deployment("idle", **pod_spec(cpu="800m", memory="256Mi")), shop)
    first = only_pod(api, shop)
    before = container(api, first)["containerID"]
    assert node.cgroup_value(first, "cpu.shares") == 819
    second = api.pod(elsewhere, "second", **pod_spec(cpu="700m"))
    wait_for(lambda: manifests.unschedulable(api.get(second)), "the second pod not to fit")

    controller = run(settings=SETTINGS)
    controller.wait_for(lambda: node.cgroup_value(first, "cpu.shares") <= 307, "a request of 300m at most")
    controller.wait_for(lambda: api.get(second)["status"]["phase"] == "Running", "the second pod to start")
    assert (container(api, first)["containerID"], container(api, first)["restartCount"]) == (before, 0)
    assert "FollowsUse" in [event["reason"] for event in api.events(first)]


def hungry(api, namespace, *, after):
    """A pod that takes more than its limit this many seconds after each start."""
    script = f"/busybox sleep {after}; /busybox dd if=/dev/zero of=/dev/null bs=33M count=1 && exec {SURVIVOR}"
    spec = pod_spec(script, cpu="100m", memory="24Mi", limits={"memory": "32Mi"})
    api.create(manifests.deployment("hungry", **spec), namespace)
    return only_pod(api, namespace)


def test_an_oom_kill_raises_the_size_and_the_container_then_survives(api, run, node, shop):
    controller = run(settings=SETTINGS)
    pod = hungry(api, shop, after=8)
    assert node.cgroup_value(pod, "memory.limit_in_bytes") == 32 * MIB
    controller.wait_for(lambda: node.commands(pod) == [SURVIVOR], "the container to get past its allocation")
    assert container(api, pod)["lastState"]["terminated"]["reason"] == "OOMKilled"
    assert 33 * MIB < node.cgroup_value(pod, "memory.limit_in_bytes") <= ONE_RAISE
    assert "OOMKilled" in [event["reason"] for event in api.events(pod)]


def test_a_crash_loop_is_not_answered_with_raises_that_cannot_take_effect(api, run, node, shop):
    """When a container is resized while it is not running, kubelet 1.34 leaves its pod's cgroup at the old limit."""
    pod = hungry(api, shop, after=0)
    wait_for(lambda: container(api, pod)["restartCount"], "a crash loop")
    controller = run(settings=SETTINGS)

    def recovered():
        running = api.list("Pod", shop, fieldSelector="status.phase=Running")
        return any(node.commands(each) == [SURVIVOR] for each in running)

    controller.wait_for(recovered, "a pod to get past its allocation", timeout=120)
    limits = [each["spec"]["containers"][0]["resources"]["limits"]["memory"] for each in api.list("Pod", shop)]
    assert max(map(parse_quantity, limits)) <= ONE_RAISE


def test_a_raise_is_given_back_in_time_for_a_pod_that_needs_the_room(api, run, node, shop):
    controller = run()
    holding = "/busybox dd if=/dev/zero bs=700M count=1 | /busybox sleep 3600"
    api.create(manifests.deployment("borrower", **pod_spec(holding, cpu="100m", memory="32Mi")), shop)
    borrower = only_pod(api, shop)

    def applied():
        return parse_quantity(container(api, borrower)["resources"]["requests"]["memory"])

    controller.wait_for(lambda: applied() > 700 * MIB, "the raise")
    guaranteed = {"cpu": "100m", "memory": "1500Mi"}
    began, large = time.monotonic(), api.pod(shop, "large", **pod_spec(**guaranteed, limits=guaranteed))
    api.node_of(large)
    waited = time.monotonic() - began
    print(f"bound after {waited:.1f} s")
    assert waited < MOST_LAG
    controller.wait_for(lambda: api.get(large)["status"]["phase"] == "Running", "the large pod to start")
    assert (applied(), container(api, borrower)["restartCount"]) == (32 * MIB, 0)
