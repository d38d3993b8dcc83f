import numpy as np
import pytest

from kubesnug.core.units import GIB, HOUR, MINUTE, STEP, STEPS_PER_DAY
from tests.support.builders import NOW, give_history, make_cluster, make_node, make_pod, measure, measure_nodes, steady
from tests.support.planning import make_planner


def futures_of(cluster, name, now=NOW, **settings):
    make_planner(cluster, now=now, **settings)
    return cluster.pods.futures[cluster.pods.rows[name]]


def running(*pods):
    return make_cluster([make_node("a")], pods)


def test_a_daily_rise_is_foreseen_before_it_comes():
    def refusals(steps_before_rise):
        cpu = np.where((np.arange(7 * STEPS_PER_DAY) + 1 - steps_before_rise) % STEPS_PER_DAY < 36, 2.2, 0.1)
        cluster = running(*(make_pod(name, node="a") for name in "pq"))
        for name in "pq":
            give_history(cluster, name, cpu)
        measure_nodes(cluster)
        return make_planner(cluster).explain(0, NOW)[0].refusals

    assert refusals(1)
    assert not refusals(100)


def test_one_sample_of_a_large_tenant_leaves_room_for_a_small_pod():
    cluster = running(make_pod("tenant", node="a", managed=False), make_pod("new"))
    measure(cluster, pods={"tenant": (1.8, 8 * GIB)})
    measure_nodes(cluster)
    assert not make_planner(cluster).explain(1, NOW)[0].refusals


@pytest.mark.parametrize(
    ("requests", "limits", "expected"),
    [
        ((0.01, GIB / 64), {}, (0.25, GIB / 2)),
        ((2, 3 * GIB), {}, (2, 3 * GIB)),
        ((0.01, GIB / 64), {"cpu": 0.125, "memory": GIB / 8}, (0.125, GIB / 8)),
        ((99, GIB), {}, (3.6, GIB)),
    ],
    ids=["a generous default", "what it declares", "its limit", "what a node can hold"],
)
def test_a_workload_without_history_is_taken_to_be_large(requests, limits, expected):
    futures = futures_of(running(make_pod("p", *requests, limits=limits)), "p")
    assert futures.min(axis=1) == pytest.approx(expected)


def on_probation(readings, *, waiting=False, started=NOW - HOUR):
    """The expected use of a pod that declares 2 cores and 4Gi, and was read at these times at far less."""
    pods = [make_pod("p", 2, 4 * GIB, workload="web", node="a", started=started)]
    cluster = running(*pods, *[make_pod("q", 2, 4 * GIB, workload="web")] * waiting)
    for at in readings:
        measure(cluster, pods={"p": (0.125, GIB)}, at=at)
    cluster.pods.held[:] = cluster.pods.live & (cluster.pods.node < 0)
    return tuple(futures_of(cluster, "p")[:, 0] / (1, GIB))


def read_for(seconds):
    return np.arange(NOW - seconds, NOW + 1, MINUTE)


def test_cpu_is_trusted_after_minutes_of_readings_and_memory_after_hours():
    assert on_probation(read_for(2 * MINUTE)) == (2, 4)
    assert on_probation(read_for(16 * MINUTE)) == (0.125, 4)
    assert 1 < on_probation(read_for(HOUR))[1] < 4
    assert on_probation(read_for(2 * HOUR)) == (0.125, 1)


def test_probation_lasts_minutes_when_replicas_wait_for_room():
    assert on_probation(read_for(MINUTE), waiting=True) == (2, 4)
    assert on_probation(read_for(2 * MINUTE), waiting=True) == (0.125, 1)


@pytest.mark.parametrize(
    "readings", [[NOW], [NOW] * 500, [NOW - 5 * HOUR, NOW]], ids=["one reading", "a frozen one", "two far apart"]
)
def test_neither_a_pods_age_nor_a_gap_nor_a_repeated_reading_is_evidence(readings):
    assert on_probation(readings, started=NOW - 72 * HOUR)[1] == 4


def test_a_replica_that_is_busier_than_its_siblings_counts_as_such():
    cluster = running(*(make_pod(name, workload="web", node="a") for name in "pq"))
    measure(cluster, pods={"p": (0.5, GIB), "q": (2.5, GIB)})
    assert futures_of(cluster, "q")[0, 0] == 2.5


def test_missing_samples_are_not_read_as_idleness():
    cluster = running(make_pod("p", node="a"))
    give_history(cluster, "p", steady(2.0))
    assert futures_of(cluster, "p", now=NOW + 5 * HOUR)[0].min() == 2


@pytest.mark.parametrize(
    ("samples", "expected"),
    [([1, 2, 2, 3, 4, 5], 7), ([5, 1, 4, 2, 4, 5], 5), ([1, 2, 3, 4, 5, 5, 5, 5, 5], 5)],
    ids=["steady growth, up to its limit", "noise", "growth that has stopped"],
)
def test_growing_memory_is_expected_to_grow_on(samples, expected):
    cluster = running(make_pod("p", node="a", limits={"memory": 7 * GIB}))
    for minutes_ago, gibibytes in reversed(list(enumerate(samples[::-1]))):
        measure(cluster, pods={"p": (0.1, gibibytes * GIB)}, at=NOW - minutes_ago * MINUTE)
    assert futures_of(cluster, "p")[1].max() == expected * GIB


def test_a_burst_that_has_begun_is_expected_to_reach_its_usual_height():
    def verdict_at(latest):
        day = np.concatenate([np.full(260, 0.05), [0.5], np.full(27, 1.5)])
        cluster = running(*(make_pod(name, node="a") for name in "pqr"))
        for name in "pqr":
            give_history(cluster, name, np.concatenate([np.tile(day, 6), np.full(100, 0.05), [latest]]))
        measure_nodes(cluster)
        return make_planner(cluster, cpu_risk=1).explain(0, NOW)[0]

    assert not verdict_at(0.05).refusals
    assert verdict_at(0.5).refusals


def noisy_node():
    cluster = running(make_pod("p", node="a"))
    give_history(cluster, "p", np.random.default_rng(0).normal(2, 0.3, 2000), GIB)
    measure_nodes(cluster)
    return cluster


def test_a_smaller_budget_gives_a_lower_line():
    lines = [make_planner(noisy_node(), cpu_risk=risk).explain(0, NOW)[0].line.cpu for risk in (0.01, 0.25, 2)]
    assert lines[0] < lines[1] < lines[2] < 4


@pytest.mark.parametrize("resource", [0, 1])
def test_overload_lowers_the_line_of_that_resource(resource):
    def lines_after(node_usage):
        cluster = noisy_node()
        planner = make_planner(cluster)
        for step in range(1, 4):
            measure(cluster, nodes={"a": node_usage if step < 3 else (0, 0)}, at=NOW + step * STEP)
            planner.observe(NOW + step * STEP)
        return planner.explain(0, NOW + 3 * STEP)[0].line

    calm, overloaded = lines_after((0, 0)), lines_after([(4.5, 0), (0, 17 * GIB)][resource])
    assert overloaded[resource] < calm[resource]
