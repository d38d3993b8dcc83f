import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from kubesnug.core.actions import Move, Place
from kubesnug.core.columns import NOWHERE
from kubesnug.core.constraints import Constraints, HostPort
from kubesnug.core.objects import Container
from kubesnug.core.units import GIB, MINUTE
from kubesnug.features.moves.decisions.defragmentation import MOST_MOVES, defragment
from tests.support.builders import NOW, give_history, make_cluster, make_node, make_pod, measure_nodes, steady
from tests.support.planning import make_planner, only


def defragmented(cluster):
    waiting = np.flatnonzero(cluster.pods.live & (cluster.pods.node == NOWHERE))
    return defragment(make_planner(cluster).placer(NOW), waiting)


def outcome(cluster):
    return [(type(action), action.pod, action.node) for action in defragmented(cluster)]


def one_and_two_free(**fields):
    """`fields` are those of the two pods on b."""
    pods = [
        make_pod("a0", 3, node="a"),
        *(make_pod(name, 1, node="b", **fields.get(name, {})) for name in ("b0", "b1")),
    ]
    return make_cluster([make_node("a"), make_node("b")], [*pods, make_pod("large", 3)])


def test_one_small_pod_moves_so_that_a_large_one_fits():
    assert outcome(one_and_two_free()) == [(Move, "b0", "a"), (Place, "large", "b")]


def test_the_pod_that_is_missed_least_moves():
    assert outcome(one_and_two_free(b1={"offline": True}))[0] == (Move, "b1", "a")
    assert outcome(one_and_two_free(b0={"priority": 10}))[0] == (Move, "b1", "a")


def test_pinned_pods_and_jobs_that_end_soon_stay():
    assert not outcome(one_and_two_free(b0={"pinned": "bare"}, b1={"ends_at": NOW + 5 * MINUTE}))


def test_no_move_takes_its_destination_over_the_line():
    cluster = one_and_two_free()
    for name, cores in {"a0": 3.8, "b0": 0.3, "b1": 0.3}.items():
        give_history(cluster, name, steady(cores))
    measure_nodes(cluster)
    assert not outcome(cluster)


def test_a_device_or_a_host_port_is_freed_too():
    def with_gpus(name, count, **fields):
        return make_pod(name, containers=(Container("app", requests={"cpu": 0.1, "gpu": count}),), **fields)

    nodes = [make_node(name, extended={"gpu": 2}) for name in "ab"]
    pods = [with_gpus("a0", 1, node="a"), with_gpus("b0", 1, node="b", pinned="bare"), make_pod("idle", 0.01, node="a")]
    assert outcome(make_cluster(nodes, [*pods, with_gpus("both", 2)])) == [(Move, "a0", "b"), (Place, "both", "a")]

    port = Constraints(host_ports=(HostPort(80),))
    pods = [make_pod("idle", 0.01, node="a"), make_pod("web", node="a", constraints=port)]
    cluster = make_cluster([make_node("a"), make_node("b", 1)], [*pods, make_pod("large", 3, constraints=port)])
    assert outcome(cluster) == [(Move, "web", "b"), (Place, "large", "a")]


sizes = st.tuples(st.integers(1, 6), st.integers(1, 6))


@given(st.lists(st.tuples(sizes, st.integers(0, 3), st.booleans()), max_size=25), st.lists(sizes, max_size=6))
def test_moves_fit_in_any_order_and_each_makes_room_for_a_pod(running, waiting):
    cluster = make_cluster([make_node(f"n{number}", 8, 8 * GIB) for number in range(4)])
    for number, ((cpu, memory), node, pinned) in enumerate(running):
        if (cluster.nodes.requested[node] + (cpu, memory * GIB) <= (8, 8 * GIB)).all():
            cluster.put_pod(make_pod(f"r{number}", cpu, memory * GIB, node=f"n{node}", pinned="bare" * pinned), NOW)
    for number, (cpu, memory) in enumerate(waiting):
        cluster.put_pod(make_pod(f"w{number}", cpu + 2, memory * GIB), NOW)
    pods, nodes, hosts, requested = (
        cluster.pods,
        cluster.nodes,
        cluster.pods.node.copy(),
        cluster.nodes.requested.copy(),
    )

    actions = defragmented(cluster)

    moves, places = only(Move, actions), only(Place, actions)
    for move in moves:
        requested[nodes.rows[move.node]] += pods.requests[pods.rows[move.pod]]
        assert not pods[pods.rows[move.pod]].pinned
        assert move.source in [place.node for place in places]
    assert (np.maximum(requested, nodes.requested) <= nodes.allocatable).all()
    assert len(moves) <= MOST_MOVES * len(places)
    assert sorted(pods[row].uid for row in np.flatnonzero(pods.node != hosts)) == sorted(each.pod for each in actions)
