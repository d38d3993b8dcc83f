import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from kubesnug.features.replicas.decisions.hpa import recommend, replay_hpa, replay_plain
from kubesnug.features.replicas.policy import PolicySpec, scaling_of
from kubesnug.features.replicas.settings import ReplicaSettings
from kubesnug.features.sizing.kube.workloads.schema import Reference
from tests.support.replicas import make_load, make_scaling


@pytest.mark.parametrize(
    ("need", "current", "ready", "advised"),
    [(6, 4, 4, 6), (4.3, 4, 4, 4), (9.1, 10, 10, 10), (8.9, 10, 10, 9), (6, 10, 4, 10), (12, 10, 4, 12), (2, 10, 4, 2)],
)
def test_the_formula_has_its_tolerance_and_counts_unready_pods_as_idle(need, current, ready, advised):
    assert recommend(float(need), current, ready, 0.1, 0.1) == advised


def test_it_rises_after_the_load_and_falls_five_minutes_after_it():
    asked, short = replay_plain(make_load([1] * 3 + [7] * 10 + [1] * 8), make_scaling())
    assert list(asked) == [2] * 4 + [10] * 14 + [2] * 3
    assert list(np.flatnonzero(short)) == list(range(3, 9))


@pytest.mark.parametrize(
    ("behavior", "counts"),
    [
        (None, [10] * 6 + [12] * 5 + [10] * 3),
        ({"scaleUp": {"tolerance": "200m"}}, [10] * 14),
        ({"scaleDown": {"stabilizationWindowSeconds": 0}}, [10] * 6 + [12] + [10] * 7),
        ({"scaleDown": {"tolerance": 0.2}}, [10] * 6 + [12] * 8),
    ],
)
def test_it_follows_the_tolerances_and_the_stabilisation_that_an_hpa_states(behavior, counts):
    scaling = scaling_of(PolicySpec(Reference("", ""), behavior=behavior), ReplicaSettings(), 10, 30, 1.0)
    load = make_load([10] * 5 + [11.5] + [10] * 8)
    assert list(replay_plain(load, replace(scaling, startup=0.0))[0]) == counts


def test_it_at_most_doubles_in_each_sync():
    assert list(replay_plain(make_load([21] * 6, 15), make_scaling())[0]) == [2, 4, 8, 16, 30, 30]


def test_a_missing_sample_is_not_an_idle_one():
    assert replay_plain(make_load([7] * 8 + [np.nan] * 20), make_scaling())[0][-1] == 10


@given(st.lists(st.tuples(st.integers(0, 25), st.integers(2, 12)), min_size=1, max_size=60), st.integers(0, 9))
def test_the_replay_agrees_with_the_rules_written_out(steps, lag):
    load, floors = np.array(steps).T.copy()
    asked, advised, ready = [floors[0]], [floors[0]], [floors[0]]
    for at in range(1, len(load)):
        advised.append(recommend(float(load[at - 1]), asked[-1], ready[-1], 0.1, 0.1))
        asked.append(min(max(*advised[-5:], floors[at]), 20))
        ready.append(min(asked[-lag - 1 :]))
    result = replay_hpa(make_load(load), make_scaling(maximum=20, startup=60.0 * lag), floors, np.ones(len(load)))
    assert (list(result[0]), list(result[1])) == (asked, list(load > ready))
