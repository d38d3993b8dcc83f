from msgspec.structs import replace

from kubesnug.app.plan.model import Inventory
from kubesnug.app.restore.room import find_room
from kubesnug.core.constraints import Constraints, Requirement, Taint
from tests.support.plans import make_nodes, make_service
from tests.support.sizing import make_container

ZONE = "topology.kubernetes.io/zone"
EAST, WEST = (make_nodes(1, name, labels={ZONE: name})[0] for name in ("east", "west"))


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
