import numpy as np
import pytest
from msgspec.structs import replace

from kubesnug.core.constraints import Constraints, PodTerm, Requirement
from kubesnug.core.objects import KARPENTER_POOL, Node
from kubesnug.core.units import DAY
from kubesnug.features.nodes.decisions.marks import EMPTIEST, misjudged_nodes
from tests.support.builders import NOW, give_history, make_cluster, make_pod, measure_nodes, steady
from tests.support.planning import CATALOG, make_planner

SMALL, MEDIUM, LARGE, HUGE = CATALOG


def karpenters(shape):
    return replace(shape, labels={KARPENTER_POOL: "default"})


def kept(nodes, pods, shapes=CATALOG, *, measured=True, marked=False):
    """`nodes` are {name: shape}, and `pods` are (pod, the cores that it uses over three days)."""
    made = [Node.of_shape(name, shape, NOW - DAY + at) for at, (name, shape) in enumerate(nodes.items())]
    cluster = make_cluster(made, [pod for pod, _ in pods])
    for pod, cores in pods if measured else ():
        give_history(cluster, pod.uid, cores)
    if measured:
        measure_nodes(cluster)
    placer, live = make_planner(cluster).fork().placer(NOW), cluster.nodes.live
    found = misjudged_nodes(placer, shapes, live, live & marked)
    return [node.name for row, node in cluster.nodes if found[row]]


def bursty(typical, peak):
    use = steady(typical)
    use[5::12] = peak
    return use


@pytest.mark.parametrize(
    ("use", "shape", "marked"),
    [
        (bursty(3.3, 5.0), karpenters(LARGE), True),
        (bursty(3.3, 5.0), karpenters(HUGE), True),
        (steady(2.0), karpenters(LARGE), False),
        (bursty(3.3, 5.0), LARGE, False),
    ],
)
def test_a_node_is_kept_where_karpenter_could_swap_it_for_one_that_holds_only_its_requests(use, shape, marked):
    assert kept({"a": shape}, [(make_pod("big", 3.5, node="a"), use)]) == ["a"] * marked


def test_a_node_is_not_kept_where_no_cheaper_type_may_be_launched():
    pods = [(make_pod("big", 3.5, node="a"), bursty(3.3, 5.0))]
    assert kept({"a": karpenters(LARGE)}, pods, [LARGE, HUGE]) == []


@pytest.mark.parametrize(("peak", "marked"), [(1.0, []), (3.0, ["a", "b"])])
def test_a_node_is_kept_only_if_its_pods_would_fit_elsewhere_by_requests_and_not_under_the_line(peak, marked):
    pods = [(make_pod(name, 1.2, node=name), bursty(1.0, peak)) for name in "ab"]
    assert kept({"a": MEDIUM, "b": MEDIUM}, pods) == marked


def test_a_node_that_the_autoscaler_cannot_drain_by_requests_needs_no_mark():
    pods = [(make_pod(name, 2.5, node=name), bursty(1.9, 3.0)) for name in "ab"]
    assert kept({"a": MEDIUM, "b": MEDIUM}, pods) == []


def test_room_where_a_pod_may_not_run_counts_for_nothing():
    stays = Constraints(node_selector=(Requirement(KARPENTER_POOL, "Exists"),))
    pods = [
        (make_pod("big", 3.5, node="a", constraints=stays), bursty(3.3, 5.0)),
        (make_pod("b", node="b"), steady(0.1)),
    ]
    assert kept({"a": karpenters(LARGE), "b": HUGE}, pods) == ["a"]


@pytest.mark.parametrize(("shunned", "marked"), [("web", ["a"]), ("cache", [])])
def test_room_beside_a_pod_whose_anti_affinity_selects_it_counts_for_nothing(shunned, marked):
    term = PodTerm("kubernetes.io/hostname", (Requirement("app", "In", (shunned,)),), ("shop",))
    pods = [
        (make_pod("larger", 1.5, node="a"), bursty(0.3, 3.0)),
        (make_pod("web", 1.2, node="a", labels={"app": "web"}), bursty(0.3, 3.0)),
        (make_pod("bursty", 1.2, node="b", managed=False), bursty(1.0, 3.0)),
        (make_pod("shy", node="c", managed=False, constraints=Constraints(anti_affinity=(term,))), steady(0.1)),
    ]
    assert kept({"a": MEDIUM, "b": MEDIUM, "c": HUGE}, pods) == marked


def test_two_nodes_are_not_let_go_for_the_same_room():
    pods = [(make_pod(name, 1.0, node=name), bursty(0.9, 1.5)) for name in "abc"]
    assert len(kept(dict.fromkeys("abc", MEDIUM), pods)) == 2


@pytest.mark.parametrize(("enrolled", "marked"), [(True, ["busy"]), (False, [])])
def test_a_node_that_is_busier_than_its_requests_is_kept_for_its_enrolled_pods(enrolled, marked):
    assert kept({"busy": MEDIUM}, [(make_pod("p", 0.1, node="busy", managed=enrolled), steady(3.0))]) == marked


@pytest.mark.parametrize("marked", [False, True])
def test_marks_stay_as_they_are_while_there_are_no_readings(marked):
    pods = [(make_pod(name, node=name), None) for name in "ab"]
    assert kept({"a": MEDIUM, "b": MEDIUM}, pods, measured=False, marked=marked) == ["a", "b"] * marked


@pytest.mark.parametrize(("peak", "share"), [(0.1, 0), (3.0, 1)])
def test_in_a_large_cluster_the_nodes_that_were_not_tried_go_by_those_that_were(peak, share):
    names = [f"n{at}" for at in range(3 * EMPTIEST)]
    pods = [(make_pod(name, 0.2, node=name), bursty(0.1, peak)) for name in names]
    assert np.isclose(len(kept(dict.fromkeys(names, MEDIUM), pods)), share * len(names))


@pytest.mark.parametrize("seed", range(8))
def test_trial_drains_leave_each_nodes_sums_equal_to_those_of_its_pods(seed):
    random, stays = np.random.default_rng(seed), Constraints(node_selector=(Requirement(KARPENTER_POOL, "Exists"),))
    nodes = [Node.of_shape(name, karpenters(MEDIUM) if name < "d" else MEDIUM, NOW - DAY) for name in "abcdef"]
    pods = [
        make_pod(
            f"p{at}", random.uniform(0.1, 0.6), node=nodes[at % 6].name, **[{}, {"constraints": stays}][at % 6 < 2]
        )
        for at in range(18)
    ]
    cluster = make_cluster(nodes, pods)
    for pod in pods:
        give_history(cluster, pod.uid, bursty(0.3, random.uniform(0.3, 1.5)))
    measure_nodes(cluster)
    placer = make_planner(cluster).fork().placer(NOW)
    pods, nodes = placer.cluster.pods, placer.cluster.nodes
    misjudged_nodes(placer, CATALOG, nodes.live, ~nodes.live)
    hosts, count = pods.node[pods.live], len(nodes.live)
    assert nodes.pod_count.tolist() == np.bincount(hosts, minlength=count).tolist()
    assert nodes.requested[:, 0] == pytest.approx(np.bincount(hosts, pods.requests[pods.live, 0], count))
    assert (nodes.open == (nodes.pod_count > 0)).all()
