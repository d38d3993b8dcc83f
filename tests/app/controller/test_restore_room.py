import pytest
from msgspec.structs import replace

from kubesnug.app.plan.model import Inventory
from kubesnug.app.restore.room import find_room
from kubesnug.core.constraints import Constraints, HostPort, PodTerm, Requirement, Spread, Taint
from tests.support.plans import make_nodes, make_service
from tests.support.sizing import make_container

ZONE = "topology.kubernetes.io/zone"
EAST, WEST = (make_nodes(1, name, labels={ZONE: name})[0] for name in ("east", "west"))
WEB = (Requirement("app", "In", ("web",)),)
BY_ZONE = Constraints(spread=(Spread(ZONE, WEB),))
APART = Constraints(anti_affinity=(PodTerm("kubernetes.io/hostname", WEB, ("shop",)),))


def room(nodes, count, cores, **fields):
    """For pods that fill the first node at their cut size."""
    pods = make_service("web", nodes[:1] * count, (4 / count, 100), **fields).pods
    declared = {pod.uid: replace(pod, containers=(make_container((cores, 100)),)) for pod in pods}
    found = find_room(
        Inventory(workloads=(), pods=tuple(pods), nodes=tuple(nodes), as_declared=declared), [*declared], {}
    )
    return len(found.ready), [shape.name for shape in found.nodes]


def test_nodes_are_needed_only_for_the_pods_that_no_node_has_room_for():
    assert room([EAST, WEST], 4, 2) == (2, ["east"])
    assert room([EAST], 8, 2) == (0, ["east"] * 4)


def test_a_pod_counts_only_on_nodes_that_it_may_run_on():
    in_west = Constraints(node_selector=(Requirement(ZONE, "In", ("west",)),))
    assert room([WEST, EAST], 2, 3, constraints=in_west) == (0, ["west"] * 2)
    for closed in ({"cordoned": True}, {"taints": (Taint(key="gpu", effect="NoSchedule"),)}):
        assert room([EAST, replace(WEST, **closed)], 2, 3) == (0, ["east"] * 2)


def test_no_node_is_asked_for_a_pod_that_none_could_hold():
    assert room([EAST], 2, 5) == (0, [])


def test_a_pod_may_come_back_to_the_room_that_it_leaves():
    assert room([EAST], 2, 2) == (2, [])


def one_on_each(nodes, constraints, *, last_waits=False):
    """The first node is otherwise empty, and the others are full. All pods but the first come back at 2 cores."""
    pods = make_service("web", nodes, (1, 100), constraints=constraints).pods
    pods[-1] = replace(pods[-1], node=None, started=None) if last_waits else pods[-1]
    others = make_service("db", nodes[1:], (3, 100)).pods
    declared = {pod.uid: replace(pod, containers=(make_container((2, 100)),)) for pod in pods[1:]}
    inventory = Inventory(workloads=(), pods=(*pods, *others), nodes=tuple(nodes), as_declared=declared)
    found = find_room(inventory, [*declared], {})
    return len(found.ready), [shape.name for shape in found.nodes]


@pytest.mark.parametrize("last_waits", [False, True])
def test_room_in_a_zone_that_would_break_the_spread_does_not_count(last_waits):
    assert one_on_each([EAST, WEST], Constraints(), last_waits=last_waits) == (1, [])
    assert one_on_each([EAST, WEST], BY_ZONE, last_waits=last_waits) == (0, ["west"])


@pytest.mark.parametrize("constraints", [APART, Constraints(host_ports=(HostPort(80),))])
def test_pods_that_keep_apart_each_need_a_node_of_their_own(constraints):
    assert one_on_each(make_nodes(3), constraints) == (0, ["node"] * 2)
