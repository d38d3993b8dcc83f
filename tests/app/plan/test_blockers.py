"""Each blocker has the money that a replay without it saves, and a fix that does lift it."""

import gc
import json
import shlex
import weakref

import pytest
from msgspec.structs import replace

from kubesnug.app.blockers.find import find_blockers
from kubesnug.app.plan import cost
from kubesnug.app.plan.reports import wording
from kubesnug.cluster.kube.convert import Pin
from kubesnug.cluster.simulated.disruption import DisruptionBudget
from kubesnug.core.constraints import Requirement
from kubesnug.core.objects import SoftPin
from kubesnug.core.usage import Workloads
from kubesnug.features.sizing.model.workloads import HpaTarget
from tests.support.plans import make_nodes, make_plan, make_service

NODES = make_nodes(5)


def lone(hosts, prefix="lone", **fields):
    return [make_service(f"{prefix}-{at}", [node], (0.1, 128), **fields) for at, node in enumerate(hosts)]


def soft(pin):
    return {"pinned": str(pin), "soft_pins": (pin,)}


def patch_of(command):
    return json.loads(shlex.split(command)[-1])["spec"]


def test_pinned_pods_that_share_a_node_which_stays_anyway_hold_no_money():
    [held] = make_plan(NODES, [*lone(NODES), *lone(NODES[:1] * 3, "db", pinned=Pin.HOST_PATH)]).cost.blockers
    assert (len(held.workloads), held.nodes, held.hourly) == (3, 0, 0)


def test_two_causes_that_hold_the_same_nodes_hold_money_only_together():
    services = [*lone(NODES, "marked", pinned=Pin.MARKED), *lone(NODES, "host", pinned=Pin.HOST_PATH)]
    found = make_plan(NODES, services).cost.blockers
    assert [(each.reason, each.hourly) for each in found] == [("PinnedPods", 0), ("PinnedPods", 0), ("AllTogether", 4)]


@pytest.mark.parametrize(
    ("fields", "setting"),
    [
        ({"kind": "StatefulSet", **soft(SoftPin.STATEFUL_SET)}, "moves.allowDowntime"),
        ({"namespace": "kube-system", "managed": False, **soft(SoftPin.KUBE_SYSTEM)}, "moves.kubeSystem"),
    ],
)
def test_the_fix_is_a_setting_where_one_lifts_it(fields, setting):
    held = make_plan(NODES, lone(NODES, **fields)).cost.blockers[0]
    assert (held.fix, held.nodes, held.hourly) == (f"set {setting} to true", 4, 4)


def test_a_budget_that_refuses_comes_with_its_patch():
    selectors = [(Requirement("app", "In", (f"lone-{at}",)),) for at in range(5)]
    budgets = tuple(DisruptionBudget("shop", f"b{at}", each, max_unavailable=0) for at, each in enumerate(selectors))
    [held] = make_plan(NODES, lone(NODES), budgets=budgets).cost.blockers
    command = held.fixes[held.workloads[2]]
    assert (command.split()[:5], held.hourly) == (["kubectl", "-n", "shop", "patch", "pdb/b2"], 4)
    assert patch_of(command) == {"minAvailable": None, "maxUnavailable": 1}


def test_a_patch_has_every_annotation_that_the_pod_needs_and_a_name_stays_one_word():
    name = "db'; rm -rf ~ #"
    service = make_service(name, NODES[:1], kind="StatefulSet", pinned=Pin.HOST_PATH)
    held = make_plan(NODES[:2], [service]).cost.blockers[0]
    [command] = wording.fixes(held)
    assert shlex.split(command)[4] == f"statefulset/{name}"
    assert sorted(patch_of(command)["template"]["metadata"]["annotations"]) == [
        "cluster-autoscaler.kubernetes.io/safe-to-evict",
        "kubesnug.io/allow-downtime",
    ]


def test_an_hpa_that_argo_cd_owns_holds_the_nodes_of_its_requests():
    def behind_hpa(service):
        target = HpaTarget(hpa="web", resource="cpu", utilization=70, editable=False, writer="Argo CD")
        spec = replace(service.live.spec, hpa_targets=(target,))
        return service._replace(live=service.live._replace(spec=spec, percentages=(target,)))

    cost = make_plan(NODES, [behind_hpa(make_service("web", NODES, (3, 1024)))]).cost
    [held] = cost.blockers
    assert (cost.proposal.nodes, held.reason, held.nodes) == (5, "RequestsKept", 3)
    assert "averageValue: 2100m" in held.fix


def test_more_pod_slots_are_worth_the_nodes_that_only_slots_need():
    nodes = make_nodes(4, slots=5)
    [held] = make_plan(nodes, lone(nodes * 5)).cost.blockers
    assert (held.reason, held.nodes) == ("PodSlots", 3)


def test_a_search_keeps_none_of_its_copies_of_the_history_for_the_garbage_collector(monkeypatch):
    starts, copies, fork = [], weakref.WeakSet(), Workloads.fork
    monkeypatch.setattr(cost, "find_blockers", lambda start, _: starts.append(start) or [])
    make_plan(NODES, [*lone(NODES, "marked", pinned=Pin.MARKED), *lone(NODES, "host", pinned=Pin.HOST_PATH)])
    monkeypatch.setattr(Workloads, "fork", lambda *given, **named: copies.add(made := fork(*given, **named)) or made)
    gc.disable()
    try:
        assert find_blockers(*starts)[-1].hourly == 4
        assert not copies
    finally:
        gc.enable()
