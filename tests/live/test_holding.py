"""A pod waits at the gate if its owner prefers that, or if its node would run out of memory, and never for ever."""

import pytest

from kubesnug.core.objects import Workload
from kubesnug.core.units import GIB
from tests.support import manifests
from tests.support.control_plane import RESIZES
from tests.support.manifests import WAITING
from tests.support.placements import chosen_node, told
from tests.support.processes import wait_for
from tests.support.sizes import size
from tests.support.twins import store_history


@pytest.fixture
def full_node(api, metrics_api):
    """At its line in fact, and with only 200m left by requests."""
    node = api.node("full")
    api.pod(api.namespace(), "tenant", cpu="3800m", nodeName="full")
    metrics_api.set_node("full", 3.9, 4 * GIB)
    return node


def test_a_pod_that_would_rather_wait_gets_one_event_and_starts_when_a_node_comes(
    api, run, metrics_api, full_node, shop
):
    run()
    pod = api.pod(shop, "web", metadata=WAITING)
    held = told(api, pod, "NoSafeNode")
    assert (held["type"], "OverLoadLine" in held["message"]) == ("Warning", True)
    # kube-scheduler may hear of the new node later than kubesnug, and must then have no other to choose.
    api.patch(full_node, {"spec": {"unschedulable": True}})
    polls = metrics_api.node_lists
    wait_for(lambda: metrics_api.node_lists >= polls + 4, "the pod to be judged again")
    assert manifests.gates(api.get(pod)) == ["kubesnug.io/placement"]

    api.node("new")
    assert api.node_of(pod) == chosen_node(api, pod) == "new"
    assert sorted(event["reason"] for event in api.events(pod)) == ["NoSafeNode", "Nominated"]


def test_waiting_is_asked_for_by_namespace_or_workload_and_ends_at_the_deadline(api, run, full_node, shop):
    patient = api.namespace(enrolled=True)
    api.patch({"kind": "Namespace", "metadata": {"name": patient}}, {"metadata": WAITING})
    run(settings={"releaseAfter": "3s"})
    small = {"cpu": "10m", "memory": "16Mi"}
    api.create(manifests.deployment("by-workload", metadata=WAITING, **small), shop)
    by_namespace = api.pod(patient, "by-namespace", **small)
    exempt = api.pod(patient, "exempt", metadata={"annotations": {"kubesnug.io/wait-for-node": "false"}}, **small)
    (by_workload,) = wait_for(lambda: api.list("Pod", shop))
    by_default = api.pod(shop, "by-default", **small)

    def reasons(pod):
        assert api.node_of(pod) == chosen_node(api, pod) == "full"
        return sorted(event["reason"] for event in api.events(pod))

    assert reasons(by_workload) == reasons(by_namespace) == ["NoSafeNode", "Nominated"]
    assert reasons(exempt) == reasons(by_default) == ["Nominated"]


def test_a_pod_for_which_memory_would_run_out_is_unschedulable_or_else_held(api, run, metrics_api, shop, tmp_path):
    api.node("full")
    metrics_api.set_node("full", 0.5, 15.5 * GIB)
    api.pod(api.namespace(), "tenant", memory="14Gi", nodeName="full")
    metrics_api.set_pod(api.list("Pod")[0], 0.4, 15.5 * GIB)
    names = "burstable", "guaranteed", "best-effort"
    store_history(api, tmp_path / "state", {Workload(shop, "Pod", name): (0.01, GIB) for name in names})
    run(settings={"releaseAfter": "6s"})
    small = {"cpu": "10m", "memory": "1Gi"}
    burstable = api.pod(shop, "burstable", **small)
    unraisable = api.pod(shop, "guaranteed", **small, limits=small), api.pod(shop, "best-effort", cpu=None, memory=None)

    if RESIZES:
        told(api, burstable, "NotEnoughMemory")
        wait_for(lambda: manifests.unschedulable(api.get(burstable)), "the signal for a node autoscaler")
        assert size(api.get(burstable))[1] > 2 * GIB
    for pod in unraisable:
        assert "could run out of memory" in told(api, pod, "NoSafeNode")["message"]
        told(api, pod, "DeadlinePassed")
        assert api.node_of(pod) == "full"


def test_what_only_the_scheduler_can_judge_is_left_to_it_and_others_gates_are_waited_for(api, run, shop):
    api.node("only")
    run(settings={"releaseAfter": "1h"})
    queued = api.pod(shop, "queued", schedulingGates=[{"name": "example.com/queue"}])
    with_claim = api.pod(shop, "with-claim", volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "db"}}])
    device = manifests.container(limits={"example.com/gpu": "1"})
    with_device = api.pod(shop, "with-device", containers=[device])

    assert "no node lists example.com/gpu" in told(api, with_device, "CannotJudge")["message"]
    assert "volume claim db" in told(api, with_claim, "CannotJudge")["message"]
    assert not manifests.gates(api.get(with_claim))
    assert manifests.gates(api.get(queued)) == ["example.com/queue", "kubesnug.io/placement"]
    assert "nominatedNodeName" not in api.get(queued)["status"]

    api.patch(queued, {"spec": {"schedulingGates": [{"$patch": "delete", "name": "example.com/queue"}]}})
    assert api.node_of(queued) == chosen_node(api, queued) == "only"
