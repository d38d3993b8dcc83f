import copy

import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

from kubesnug.core.cluster import Cluster
from kubesnug.core.history import History
from tests.support.builders import NOW, make_cluster, make_node, make_pod, measure

NODES = st.sampled_from("abc")
POD_NAMES = [f"p{number}" for number in range(12)]
PODS = st.sampled_from(POD_NAMES)
EVENTS = st.one_of(
    st.tuples(st.just("node"), NODES),
    st.tuples(st.just("node gone"), NODES),
    st.tuples(st.just("pod"), PODS, st.none() | NODES, st.integers(0, 4)),
    st.tuples(st.just("pod gone"), PODS),
)


def apply(cluster, events):
    for kind, name, *rest in events:
        if kind == "node":
            cluster.put_node(make_node(name))
        elif kind == "pod":
            cluster.put_pod(make_pod(name, cpu=rest[1], node=rest[0], labels={"size": str(rest[1])}), NOW)
        elif kind == "node gone" and name in cluster.nodes.rows:
            cluster.drop_node(name)
        elif kind == "pod gone" and name in cluster.pods.rows:
            cluster.drop_pod(name)


@given(st.lists(EVENTS, max_size=80))
def test_node_sums_follow_events_in_any_order(events):
    apply(cluster := Cluster(), events)
    last = {name: rest for kind, name, *rest in events if kind.startswith("pod")}
    pods = [rest for rest in last.values() if rest]
    for row, node in cluster.nodes:
        here = [cpu for host, cpu in pods if host == node.name]
        assert (cluster.nodes.pod_count[row], cluster.nodes.requested[row, 0]) == (len(here), sum(here))
    assert len(cluster.profiles) == len({cpu for _, cpu in pods})


def contents(cluster):
    usage = cluster.usage
    tables = cluster.nodes, cluster.pods, cluster.profiles, usage.workloads, usage.node_day, usage.node_minutes
    columns = [{name: each for name, each in vars(table).items() if isinstance(each, np.ndarray)} for table in tables]
    return copy.deepcopy([[table.rows for table in tables], columns])


@given(st.lists(EVENTS, max_size=30), st.lists(EVENTS, max_size=30), st.booleans())
@example([("pod", "p0", "a", 1)], [("pod", name, "a", 1) for name in POD_NAMES], True)  # the tables have to grow
@example([("node", "a"), ("pod", "p0", "a", 1)], [("pod gone", "p0"), ("node gone", "a")], False)
def test_neither_a_cluster_nor_its_fork_sees_the_events_of_the_other(before, after, in_original):
    cluster = Cluster()
    apply(cluster, before)
    changed, other = (cluster, cluster.fork())[:: 1 if in_original else -1]
    expected = contents(other)
    apply(changed, after)
    np.testing.assert_equal(contents(other), expected)


def test_a_fork_has_the_history_without_a_copy_of_it_and_keeps_it_when_the_original_grows():
    cluster = make_cluster([make_node("a")], [make_pod("p", node="a")])
    measure(cluster, pods={"p": (2, 3)})
    history = cluster.fork().usage.workloads
    assert history.samples is cluster.usage.workloads.samples
    apply(cluster, [("pod", name, "a", 1) for name in POD_NAMES])
    assert len(history.samples) == len(history.live) < len(cluster.usage.workloads.live)
    assert history.last(1)[0, :, 0].tolist() == [2, 3]


def test_replicas_share_their_mean_cpu_and_their_largest_memory():
    cluster = make_cluster([make_node("a")], [make_pod(name, workload="web", node="a") for name in "pq"])
    measure(cluster, pods={"p": (1, 100), "q": (3, 300)})
    assert cluster.usage.workloads.last(1)[cluster.pods.workload[0], :, 0].tolist() == [2, 300]


def test_history_keeps_gaps_as_missing_and_forgets_what_is_too_old():
    history = History(step=10, length=4)
    rows = np.array([history.row("a")])
    for time, value in [(0, 9), (30, 1), (35, 2), (50, 3), (5, 7)]:
        history.record(time, rows, np.full((1, 2), value))
    np.testing.assert_array_equal(history.last(4)[rows[0], 0], [np.nan, 2, np.nan, 3])
