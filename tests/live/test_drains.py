"""A node autoscaler drains a node, and lone replicas are replaced before they stop."""

import time

import pytest

from kubesnug.core.units import MIB
from tests.support.autoscaler import TAINTS, TYPE, Autoscaler, in_node_pool
from tests.support.controller import kubesnug
from tests.support.fake_cluster import FakeCluster
from tests.support.processes import wait_for

SMALL = in_node_pool({"cpu": "4", "memory": "16Gi", "labels": {TYPE: "small"}})
SETTINGS = {"moves": {"interval": "0.2s", "repack": False}, "fleet": {"interval": "0.2s", "keepBusy": False}}
RECREATE = {"strategy": {"type": "Recreate"}}


@pytest.fixture
def fake_cluster(api, metrics_api, shop):
    with FakeCluster(api, metrics_api, shop) as playing:
        for name in ("going", "staying"):
            playing.node(name, **SMALL)
        yield playing


def taint(api, *kinds):
    taints = [{"key": TAINTS[kind], "effect": "NoSchedule"} for kind in kinds]
    api.patch({"kind": "Node", "metadata": {"name": "going"}}, {"spec": {"taints": taints}})


def would_be_evicted(api, pod):
    return {201: True, 429: False}[api.try_eviction(pod["metadata"]).status_code]


@pytest.mark.parametrize("kind", TAINTS)
def test_no_service_that_may_have_two_copies_is_down_during_a_drain(api, fake_cluster, run, kind):
    fake_cluster.deploy("pinned", "staying", metadata={"annotations": {"kubesnug.io/do-not-disrupt": "true"}}, cpu="2")
    fake_cluster.deploy("lone", "going", cpu="100m")
    fake_cluster.deploy("together", "going", replicas=2, cpu="100m")
    fake_cluster.deploy("recreated", "going", fields=RECREATE, cpu="100m")
    api.patch({"kind": "Node", "metadata": {"name": "staying"}}, {"metadata": {"labels": {TYPE: None}}})
    controller = run(settings=SETTINGS)
    with Autoscaler(api, fake_cluster, kind, [SMALL]) as autoscaler:
        autoscaler.removes = autoscaler.drains = True
        wait_for(lambda: autoscaler.removed, "the drain")
    assert (autoscaler.removed, autoscaler.added) == (["going"], [])
    assert (fake_cluster.fewest_ready["lone"], min(fake_cluster.fewest_ready["together"], 1)) == (1, 1)
    assert "NodeDrained" in controller.output()
    assert not any(word in controller.output() for word in ("MoveUndone", "MoveFailed"))


def test_only_a_lone_replica_that_can_be_replaced_first_waits_and_only_for_a_while(
    control_plane, api, fake_cluster, run
):
    fake_cluster.deploy("lone", "going")
    fake_cluster.deploy("recreated", "going", fields=RECREATE)
    apart = {"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "DoNotSchedule"}
    spread = [apart | {"labelSelector": {"matchLabels": {"app": "pair"}}}]
    fake_cluster.deploy("pair", "going", replicas=2, topologySpreadConstraints=spread)
    there = {
        app: next(pod for pod in fake_cluster.pods(app) if pod["spec"]["nodeName"] == "going")
        for app in ("lone", "recreated", "pair")
    }
    api.patch({"kind": "Node", "metadata": {"name": "staying"}}, {"spec": {"unschedulable": True}})
    run(settings=SETTINGS)

    def expect(*delayed):
        wait_for(lambda: {app for app, pod in there.items() if not would_be_evicted(api, pod)} == {*delayed}, delayed)

    expect()
    taint(api, "karpenter")
    expect("lone")
    assert kubesnug(control_plane.kubeconfig, "pause").returncode == 0
    expect()
    assert kubesnug(control_plane.kubeconfig, "resume").returncode == 0
    expect("lone")
    taint(api)
    expect()


def test_with_no_node_under_its_line_the_replacement_starts_over_it_once_evictions_begin(api, fake_cluster, run):
    fake_cluster.deploy("lone", "going", (0.3, 10 * MIB), cpu="300m")
    fake_cluster.base["staying"] = (3.8, 0.0)
    run(settings=SETTINGS)
    taint(api, "karpenter")  # it may yet bring a new node
    fake_cluster.await_readings(4)
    assert len(fake_cluster.pods("lone")) == 1
    taint(api, "cluster-autoscaler")
    wait_for(lambda: fake_cluster.nodes_of("lone") == ["staying"], "the move")
    assert fake_cluster.fewest_ready["lone"] == 1


def test_an_eviction_goes_ahead_after_90_seconds(api, fake_cluster, run, set_clock):
    fake_cluster.deploy("lone", "going")
    fake_cluster.never_ready.add("lone")
    (pod,) = fake_cluster.pods("lone")
    run(settings=SETTINGS)
    taint(api, "cluster-autoscaler")
    wait_for(lambda: len(fake_cluster.pods("lone")) == 2, "its replacement")
    assert not would_be_evicted(api, pod)
    set_clock(time.time() + 90)
    assert would_be_evicted(api, pod)
