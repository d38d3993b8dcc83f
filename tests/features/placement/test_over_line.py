"""With no node under the line, a pod starts as soon as plain Kubernetes would start it, memory permitting."""

import random
from collections import Counter

import numpy as np
import pytest
from msgspec.structs import replace

from kubesnug.core.actions import Hold, Place, Release
from kubesnug.core.constraints import Constraints
from kubesnug.core.objects import Workload
from kubesnug.core.reasons import Reason
from kubesnug.core.units import CPU, GIB, MEMORY, MIB, MINUTE, Amount
from kubesnug.features.placement.decisions.loans import recalls
from kubesnug.features.placement.decisions.memory_line import MemoryLine
from kubesnug.features.placement.decisions.over_line import GateReason
from tests.support.builders import NOW, give_history, make_cluster, make_node, make_pod, measure, measure_nodes, steady
from tests.support.planning import admit, make_planner


def cluster_of(nodes, *pods):
    """Each of `pods` is a pod, and the cores and bytes that its workload has long used, or None."""
    cluster = make_cluster([make_node(name) for name in nodes], [pod for pod, _ in pods])
    for pod, use in pods:
        if use:
            give_history(cluster, pod.uid, steady(use[0], days=1), use[1])
    measure_nodes(cluster)
    return cluster


def decide(cluster, name="new", now=NOW):
    return make_planner(cluster).admit([cluster.pods.rows[name]], now)[0]


def raised(name, node, cpu, memory, *, owners, **fields):
    return make_pod(name, cpu, memory, node=node, asked=Amount(*owners), **fields)


def test_the_least_loaded_node_is_taken():
    busy = [(make_pod(name, node=name), (cores, GIB)) for name, cores in {"a": 3.9, "b": 3.5, "c": 3.7}.items()]
    assert decide(cluster_of("abc", *busy, (make_pod("new"), (1, GIB)))).node == "b"


def test_a_node_with_memory_to_spare_comes_before_one_with_cpu_to_spare():
    pods = (make_pod("a", node="a"), (3.5, 14 * GIB)), (make_pod("b", node="b"), (4, GIB))
    assert decide(cluster_of("ab", *pods, (make_pod("new"), (1, 1.5 * GIB)))).node == "b"


@pytest.mark.parametrize(("used", "starts"), [(13.9, True), (14.1, False)])
def test_memory_is_refused_only_where_measurements_say_that_it_would_run_out(used, starts):
    cluster = cluster_of(
        "a", (make_pod("old", memory=6 * GIB, node="a"), (1, used * GIB)), (make_pod("new"), (1, 2 * GIB))
    )
    action = decide(cluster)
    assert isinstance(action, Place) == starts
    if not starts:
        assert action.why.reason == GateReason.NOT_ENOUGH_MEMORY
        assert 10 * GIB < action.requests.memory < 11 * GIB


@pytest.mark.parametrize(("used", "copies"), [(4, 1), (1, 16)])
def test_replicas_that_are_left_to_the_scheduler_fit_a_node_no_more_often_than_its_memory_holds(used, copies):
    cluster = cluster_of("a", *[(make_pod(name, workload="web"), (0.1, used * GIB)) for name in "xyz"])
    measure(cluster, nodes={"a": (0.1, 10 * GIB)})
    line = MemoryLine(make_planner(cluster).placer(NOW))
    assert 16 * GIB // line.request_for_scheduler(cluster.pods.rows["x"], cluster.nodes.live, MIB) == copies


def test_a_pod_is_held_where_only_a_request_larger_than_any_node_would_keep_it_off():
    cluster = cluster_of("a", (make_pod("old", node="a"), (1, 15 * GIB)), (make_pod("new"), (1, 2 * GIB)))
    assert (type(decide(cluster)), decide(cluster).why.reason) == (Hold, Reason.NO_SAFE_NODE)
    assert decide(cluster, now=NOW + 3 * MINUTE).why.reason == Reason.DEADLINE_PASSED


def test_the_memory_of_a_pod_that_has_just_left_is_free_though_its_nodes_reading_still_holds_it():
    cluster = cluster_of("a", (make_pod("old", memory=10 * GIB, workload="db", node="a"), (1, 10 * GIB)))
    cluster.drop_pod("old")
    cluster.put_pod(make_pod("new", memory=10 * GIB, workload="db"), NOW)
    assert decide(cluster).node == "a"


def test_of_a_workload_never_measured_one_replica_starts_and_those_that_could_overfill_wait_up_to_a_minute():
    planner = make_planner(cluster_of("a", (make_pod("old", node="a"), (1, 15.7 * GIB))))
    first, second = (admit(planner, make_pod(name, memory=10 * MIB, workload="web")) for name in ("first", "second"))
    assert (first.node, second.why.reason) == ("a", GateReason.AWAITING_READING)
    waiting = [planner.cluster.pods.rows["second"]]
    assert isinstance(planner.fork().admit(waiting, NOW + 59)[0], Hold)
    assert isinstance(planner.fork().admit(waiting, NOW + 60)[0], Place)
    measure(planner.cluster, pods={"first": (0.01, 10 * MIB)}, at=NOW + 5)
    assert isinstance(planner.admit(waiting, NOW + 5)[0], Place)


def test_a_request_that_was_compressed_on_a_guess_makes_no_room_and_a_pod_that_could_preempt_is_left_to_do_so():
    def guess(name, **fields):
        return make_pod(name, memory=3 * GIB, asked=Amount(0.1, 4 * GIB), declared=Amount(0.1, 4 * GIB), **fields), None

    running = [guess(f"p{at}", node="a", started=NOW) for at in range(4)]
    assert isinstance(decide(cluster_of("a", *running, (make_pod("new", memory=GIB), None))), Hold)
    assert decide(cluster_of("a", *running, (make_pod("new", memory=GIB, priority=1), None))).requests.memory > 4 * GIB
    elsewhere = make_pod("spare", memory=16 * GIB, node="b", priority=-1), None
    assert isinstance(decide(cluster_of("ab", *running, elsewhere, (make_pod("new", memory=GIB), None))), Hold)


def test_a_pod_that_only_the_scheduler_can_judge_goes_to_it_uncompressed():
    owners = Amount(1, 4 * GIB)
    pod = make_pod("new", 0.5, 3 * GIB, asked=owners, declared=owners, constraints=Constraints(unjudged="a claim"))
    assert decide(cluster_of("a", (pod, None))).requests == owners


def database(name, uid, **fields):
    return replace(make_pod(name, memory=4 * GIB, **fields), uid=uid, workload=Workload("shop", "StatefulSet", "db"))


@pytest.mark.parametrize(("predecessor_seen", "waits"), [(True, 0), (False, 3 * MINUTE)])
def test_a_stateful_pod_counts_as_its_predecessor_and_not_as_its_largest_sibling(predecessor_seen, waits):
    pods = [database("db-0", "db-0", node="a"), make_pod("neighbour", memory=8 * GIB, node="b")]
    cluster = make_cluster([make_node("a", cordoned=True), make_node("b")], [*pods, database("db-1", "old", node="b")])
    use = {"db-0": (1, 9 * GIB), "neighbour": (1, 8 * GIB)}
    measure(cluster, pods=use | ({"old": (1, GIB)} if predecessor_seen else {}))
    measure_nodes(cluster)
    cluster.drop_pod("old")
    cluster.put_pod(database("db-1", "new", created=NOW - waits), NOW)
    assert decide(cluster).node == "b"


@pytest.mark.parametrize(("image", "starts"), [("web:1", False), ("web:2", True)])
def test_the_readings_of_an_earlier_release_keep_a_pod_out_only_until_its_deadline(image, starts):
    leaking = make_pod("old", memory=2 * GIB, workload="web", image="web:1", node="a"), (1, 9 * GIB)
    new = make_pod("new", memory=2 * GIB, workload="web", image=image)
    assert not isinstance(decide(cluster_of("a", leaking, (new, None))), Place)
    assert isinstance(decide(cluster_of("a", leaking, (replace(new, created=NOW - 3 * MINUTE), None))), Place) == starts


def test_no_replica_waits_for_a_reading_once_a_pod_has_ended_without_one():
    planner = make_planner(cluster_of("a", (make_pod("old", node="a"), (1, 15.7 * GIB))))
    for name in ("first", "second"):
        planner.cluster.put_pod(make_pod(name, memory=10 * MIB, workload="job", node="a", started=NOW), NOW)
    assert isinstance(admit(planner, make_pod("third", memory=10 * MIB, workload="job")), Hold)
    planner.cluster.drop_pod("first")
    assert isinstance(admit(planner, make_pod("third", memory=10 * MIB, workload="job")), Place)


def test_packing_leaves_pod_slots_for_a_new_daemon_set_while_other_nodes_have_room():
    cluster = make_cluster([make_node(name, slots=8) for name in "abc"])
    measure_nodes(cluster)
    assert sorted(Counter(placed(cluster, 10)).values()) == [4, 6]


def test_raises_that_fill_the_least_loaded_node_are_given_back_and_the_pod_waits_only_moments_for_that():
    pods = [
        (raised("calm", "a", 3.9, GIB, owners=(1, GIB)), (3.5, GIB)),
        (make_pod("swamped", 1, GIB, node="b"), (8, GIB)),
        (make_pod("new", 1), (1, GIB)),
    ]
    cluster = cluster_of("ab", *pods)
    assert decide(cluster).why.reason == GateReason.AWAITING_RESIZE
    rows = cluster.pods.rows
    assert recalls(make_planner(cluster).placer(NOW), [rows["new"]]) == [(rows["calm"], CPU, rows["new"])]
    assert decide(cluster, now=NOW + 3).node == "b"


@pytest.mark.parametrize(("used", "given_back"), [(4, ["large"]), (7.5, [])])
def test_no_more_memory_is_given_back_than_a_pod_needs_and_none_where_it_would_run_out(used, given_back):
    pods = [
        (raised(name, "a", 0.1, request * GIB, owners=(0.1, GIB)), (0.1, used * GIB))
        for name, request in {"large": 9, "small": 7}.items()
    ]
    cluster = cluster_of("a", *pods, (make_pod("new", memory=2 * GIB, managed=False), (0.1, 2 * GIB)))
    found = recalls(make_planner(cluster).placer(NOW), [cluster.pods.rows["new"]])
    assert [(cluster.pods[each.borrower].name, each.resource) for each in found] == [
        (name, MEMORY) for name in given_back
    ]


def random_cluster(seed):
    """Nodes that plain Kubernetes has filled by owners' requests, whose pods kubesnug has since cut or raised."""
    draw = random.Random(seed)
    nodes, pods = [f"n{at}" for at in range(draw.randint(1, 4))], []
    owners, requested, used = ({name: np.zeros(2) for name in nodes} for _ in range(3))
    room = np.array([4, 16 * GIB])
    for number in range(draw.randint(0, 40)):
        node, asked = draw.choice(nodes), np.array([draw.choice([0.02, 0.5, 1]), draw.choice([0.03, 1, 3]) * GIB])
        use = asked * (draw.choice([0.1, 1, 3]), draw.choice([0.1, 0.9, 2]))
        if (owners[node] + asked <= room).all() and (used[node] + use)[MEMORY] <= room[MEMORY]:
            request = np.minimum(use * 1.1, room - requested[node]) if draw.random() < 0.7 else asked
            if (requested[node] + request <= room).all() and request.all():
                owners[node], requested[node], used[node] = (
                    owners[node] + asked,
                    requested[node] + request,
                    used[node] + use,
                )
                pods.append((raised(f"p{number}", node, *request, owners=asked), tuple(use)))
    asked = np.array([draw.choice([0.02, 0.5, 2]), draw.choice([0.03, 1, 6]) * GIB])
    use = draw.choice([None, tuple(asked * (2, 0.5)), tuple(asked * (0.5, 2))])
    holding = [name for name in nodes if used[name][MEMORY] + (use[MEMORY] if use else 0) <= room[MEMORY]]
    plain = [name for name in nodes if (owners[name] + asked <= room).all()]
    return cluster_of(nodes, *pods, (make_pod("new", *asked), use)), plain, holding


@pytest.mark.parametrize("seeds", range(0, 300, 100))
def test_a_pod_starts_wherever_plain_kubernetes_has_room_and_memory_holds_and_never_where_it_does_not(seeds):
    outcomes = set()
    for seed in range(seeds, seeds + 100):
        cluster, plain, holding = random_cluster(seed)
        pods, new = cluster.pods, cluster.pods.rows["new"]
        action = decide(cluster)
        if action.why.reason == GateReason.AWAITING_RESIZE:
            for borrower, resource, _ in recalls(make_planner(cluster).placer(NOW), [new]):
                requests = pods.requests[borrower].copy()
                requests[resource] = pods.asked[borrower, resource]
                own = replace(
                    pods[borrower].containers[0], requests=dict(zip(("cpu", "memory"), requests, strict=True))
                )
                cluster.put_pod(replace(pods[borrower], containers=(own,)), NOW)
            outcomes.add(action.why.reason)
            action = decide(cluster, now=NOW + 3)
        outcomes.add(type(action))
        assert isinstance(action, Place) or not set(plain) & set(holding), (seed, action)
        if isinstance(action, Place):
            assert action.node in holding, seed
        if isinstance(action, Release):
            requests = np.array(action.requests or pods.requests[new])
            free = cluster.nodes.allocatable - cluster.nodes.requested
            assert all(node.name in holding for row, node in cluster.nodes if (requests <= free[row]).all()), seed
    assert outcomes >= {Place, Release, GateReason.AWAITING_RESIZE}


def placed(cluster, count, **size):
    for number in range(count):
        cluster.put_pod(make_pod(f"p{number}", **size), NOW)
        give_history(cluster, f"p{number}", steady(0.02, days=1), GIB / 4)
    actions = make_planner(cluster).admit([cluster.pods.rows[f"p{number}"] for number in range(count)], NOW)
    return sorted(action.node for action in actions)


def test_nodes_that_are_paid_for_anyway_are_used_first_and_evenly():
    packed, fixed, mixed = (cluster_of("abcd") for _ in range(3))
    fixed.scales_down = False
    mixed.nodes.permanent[[mixed.nodes.rows[name] for name in "cd"]] = True
    assert len(set(placed(packed, 8, memory=2 * GIB))) == 1
    assert placed(fixed, 8, memory=2 * GIB) == list("aabbccdd")
    assert placed(mixed, 8, memory=2 * GIB) == list("ccccdddd")


def test_pods_that_start_together_are_not_packed_beyond_the_cores_that_they_declare():
    assert placed(cluster_of("abcd"), 12, cpu=0.02, declared=Amount(1, GIB)) == list("aaabbbcccddd")
