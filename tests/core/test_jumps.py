import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kubesnug.core.forecast.jumps import MEMORY_JUMP_CHANCE, STEPS_OVERLOADED, chance_of_jump, chance_of_memory_jump
from kubesnug.core.units import GIB, STEPS_PER_DAY
from tests.support.builders import give_history, make_cluster, make_node, make_pod, measure_nodes
from tests.support.planning import make_planner

WEEK = 7 * STEPS_PER_DAY


def spiky(height, every):
    """It ends at rest, and its spikes keep to no time of day."""
    return np.where(np.arange(WEEK) % every == 1, 0.5 + height, 0.5)


def node_with(*histories, **fields):
    cluster = make_cluster([make_node("a", cpu=16, memory=64 * GIB)])
    for number, history in enumerate(histories):
        cluster.put_pod(make_pod(f"p{number}", node="a", **fields), 0)
        give_history(cluster, f"p{number}", history)
    measure_nodes(cluster)
    make_planner(cluster)
    return cluster


def chance(cluster, gap, without=None):
    return chance_of_jump(cluster.nodes.jumps[0], cluster.pods.jumps[without or 0], -float(without is not None), gap)


def test_a_jump_is_as_likely_as_it_was_and_one_beyond_any_seen_is_not():
    cluster = node_with(spiky(4, every=101))
    assert chance(cluster, 1.5) == pytest.approx(STEPS_OVERLOADED / 101, rel=0.05)
    assert chance(cluster, 10) < 1e-5


def test_rare_large_jumps_differ_from_frequent_small_ones_of_the_same_variance():
    rare, frequent = node_with(spiky(4, every=176)), node_with(spiky(1, every=11))
    assert chance(rare, 3) > 100 * chance(frequent, 3)
    assert chance(frequent, 0.5) > 10 * chance(rare, 0.5)


def test_chances_add_up_on_a_node_and_leave_with_their_pod():
    one, two = node_with(spiky(4, every=101)), node_with(spiky(4, every=101), spiky(4, every=103))
    assert chance(two, 2) == pytest.approx(2 * chance(one, 2), rel=0.03)
    assert chance(two, 2, without=1) == pytest.approx(chance(one, 2))
    two.unassign(1)
    assert chance(two, 2) == pytest.approx(chance(one, 2))


def test_a_pod_cannot_jump_past_its_limit_or_again_from_its_top():
    assert chance(node_with(spiky(4, every=101), limits={"cpu": 1}), 2) < 1e-5
    assert chance(node_with(np.append(spiky(4, every=101), 4.5)), 2) < 1e-5


def test_a_gap_in_the_samples_and_the_turn_of_the_ring_are_no_jumps():
    assert chance(node_with([*[0.5] * 500, np.nan, *[6] * 500, *[0.5] * 500]), 1) == 0
    assert chance(node_with(np.linspace(6, 0.5, 9 * STEPS_PER_DAY)), 1) == 0


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.lists(st.floats(0, 60), min_size=1, max_size=40))
def test_a_larger_gap_is_never_likelier_to_be_jumped(history):
    cluster = node_with(history)
    chances = [chance(cluster, gap) for gap in (-1, 0, *np.geomspace(0.01, 500, 60))]
    assert chances[0] <= STEPS_OVERLOADED
    assert (np.diff(chances) <= 1e-7).all()
    assert chances[-1] >= 0


def memory_chance(gap, pods=1, history=0.1 * GIB, **fields):
    cluster = make_cluster([make_node("a", cpu=16, memory=64 * GIB)])
    for number in range(pods):
        cluster.put_pod(make_pod(f"p{number}", node="a", **fields), 0)
        give_history(cluster, f"p{number}", np.full(WEEK, 0.1), history)
    measure_nodes(cluster)
    make_planner(cluster)
    return chance_of_memory_jump(cluster.nodes.jumps[0], cluster.pods.jumps[0], 0.0, gap * GIB) / MEMORY_JUMP_CHANCE


def test_memory_may_jump_to_what_was_declared_or_once_used_but_not_past_a_limit():
    assert memory_chance(4, memory=16 * GIB) > 0.9
    assert memory_chance(60, memory=16 * GIB) < 0.01
    assert memory_chance(4, memory=GIB) < 0.01
    once = np.where(np.arange(WEEK) == 100, 16 * GIB, 0.1 * GIB)
    assert memory_chance(4, memory=GIB, history=once) > 0.9
    assert memory_chance(12, memory=GIB, history=once, limits={"memory": GIB}) < 0.01


def test_many_pods_that_declare_far_too_much_count_as_two():
    assert memory_chance(4, pods=20, memory=16 * GIB) == pytest.approx(2)


def test_a_jump_that_has_happened_counts_as_that_of_a_group():
    once = np.where(np.arange(WEEK) == 100, 16 * GIB, 0.1 * GIB)
    assert memory_chance(32, memory=16 * GIB, history=once) > 0.7 > 0.1 > memory_chance(32, memory=16 * GIB)
