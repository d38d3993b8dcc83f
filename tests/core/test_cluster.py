import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from kubesnug.core.cluster import Cluster
from kubesnug.core.history import History
from tests.support.builders import NOW, make_cluster, make_node, make_pod, measure

NODES = st.sampled_from("abc")
PODS = st.sampled_from([f"p{number}" for number in range(12)])
EVENTS = st.one_of(
    st.tuples(st.just("node"), NODES),
    st.tuples(st.just("node gone"), NODES),
    st.tuples(st.just("pod"), PODS, st.none() | NODES, st.integers(0, 4)),
    st.tuples(st.just("pod gone"), PODS),
)


@given(st.lists(EVENTS, max_size=80))
def test_node_sums_follow_events_in_any_order(events):
    cluster, pods = Cluster(), {}
    for kind, name, *rest in events:
        if kind == "node":
            cluster.put_node(make_node(name))
        elif kind == "pod":
            pods[name] = make_pod(name, cpu=rest[1], node=rest[0], labels={"size": str(rest[1])})
            cluster.put_pod(pods[name], NOW)
        elif kind == "node gone" and name in cluster.nodes.rows:
            cluster.drop_node(name)
        elif kind == "pod gone" and pods.pop(name, None):
            cluster.drop_pod(name)
    for row, node in cluster.nodes:
        here = [pod.request("cpu") for pod in pods.values() if pod.node == node.name]
        assert (cluster.nodes.pod_count[row], cluster.nodes.requested[row, 0]) == (len(here), sum(here))
    assert len(cluster.profiles) == len({pod.labels["size"] for pod in pods.values()})


def test_a_fork_changes_nothing_in_the_original():
    cluster = make_cluster([make_node("a")], [make_pod("p", cpu=1, node="a")])
    fork = cluster.fork()
    fork.assign(fork.pods.rows["p"], fork.put_node(make_node("b")))
    fork.drop_node("a")
    assert list(cluster.nodes.rows) == list(cluster.usage.node_day.rows) == ["a"]
    assert cluster.nodes.requested[cluster.pods.node[cluster.pods.rows["p"]], 0] == 1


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
