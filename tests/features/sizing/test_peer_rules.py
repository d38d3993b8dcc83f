import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubesnug.core.units import CPU, GIB, HOUR, MEMORY, MIB, STEPS_PER_DAY
from kubesnug.features.sizing.decisions.rules import krr, series, vpa


def steady(cpu, memory, slots=2 * STEPS_PER_DAY):
    return np.tile(np.array([cpu, memory], float)[None, :, None], slots)


def patchy(seed, slots=5 * STEPS_PER_DAY):
    random = np.random.default_rng(seed)
    usage = random.lognormal(0, 1, (3, 2, slots)) * np.array([0.5, GIB])[:, None]
    for row in usage:
        start = random.integers(slots)
        row[:, start : start + random.integers(2 * STEPS_PER_DAY)] = np.nan
    return usage


@pytest.mark.parametrize(("used", "target"), [(1, 25), (100, 126), (500, 587), (1000, 1168), (4000, 4742)])
def test_vpa_targets_for_constant_cpu(used, target):
    assert vpa.recommend(steady(used / 1000, GIB)).target[0, CPU] == target / 1000


@pytest.mark.parametrize(("used", "target"), [(GIB, 1_238_659_775), (200 * MIB, 262_144_000)])
def test_vpa_targets_for_constant_memory(used, target):
    assert vpa.recommend(steady(1, used)).target[0, MEMORY] == target


@pytest.mark.parametrize(("days", "lower", "upper"), [(1 / 24, 0.9537, 25), (1, 0.9980, 2), (8, 0.99975, 1.125)])
def test_vpa_bounds_narrow_with_history(days, lower, upper):
    estimate = vpa.recommend(steady(1, GIB, round(days * STEPS_PER_DAY)))
    assert (estimate.lower / estimate.target)[0, MEMORY] == pytest.approx(lower, abs=5e-5)
    assert (estimate.upper / estimate.target)[0, MEMORY] == pytest.approx(upper)


def test_vpa_buckets_reach_a_thousand_cores_and_a_terabyte():
    for buckets, most in zip(vpa.BUCKETS, (1000, 1e12), strict=True):
        assert buckets.index(np.array([0, most, 10 * most])).tolist() == [0, 174, 175]


def test_vpa_splits_its_floor_among_a_pods_containers():
    assert vpa.recommend(steady(0.001, MIB), containers_in_pod=2).target[0].tolist() == [0.0125, 125 * MIB]


def test_vpa_follows_a_memory_peak_at_once_and_drops_it_after_three_days():
    usage = steady(1, GIB, 14 * STEPS_PER_DAY)
    usage[0, MEMORY, 10 * STEPS_PER_DAY] = 4 * GIB

    def target(slots):
        return vpa.recommend(usage[:, :, :slots]).target[0, MEMORY]

    assert min(target(10 * STEPS_PER_DAY + 1), target(13 * STEPS_PER_DAY)) > 4 * GIB
    assert target(13 * STEPS_PER_DAY + 1) == 1_238_659_775


def test_vpa_keeps_working_for_years_and_forgets_after_eight_silent_days():
    recommender = vpa.Recommender(1)
    recommender.observe(steady(1, GIB, 1100 * STEPS_PER_DAY))
    assert recommender.estimate().target[0].tolist() == [1.168, 1_238_659_775]
    recommender.observe(steady(np.nan, np.nan, 10 * STEPS_PER_DAY))
    assert np.isnan(recommender.estimate().target).all()


@given(st.integers(0, 10_000), st.integers(30, 400))
def test_vpa_gives_the_same_in_pieces_as_at_once(seed, piece):
    usage, recommender = patchy(seed), vpa.Recommender(3)
    for start in range(0, usage.shape[2], piece):
        recommender.observe(usage[:, :, start : start + piece])
    np.testing.assert_array_equal(recommender.estimate(), vpa.recommend(usage))


@pytest.mark.parametrize(("killed_at", "demand"), [(256 * MIB, 356 * MIB), (GIB, 1.2 * GIB)])
def test_vpa_raises_memory_after_a_kill(killed_at, demand):
    assert vpa.after_oom_kill(killed_at) == demand


@pytest.mark.parametrize(
    ("requests", "hours", "updated"),
    [
        ((0.4, 1.0), 0, True),
        ((1.0, 2.1), 0, True),
        ((1.5, 1.0), 11, False),
        ((1.5, 1.0), 12, True),
        ((1.06, 1.0), 12, False),
        ((1.06, 1.06), 12, True),
    ],
)
def test_vpa_updates_outside_its_bounds_or_when_old_and_a_tenth_off(requests, hours, updated):
    estimate = vpa.VpaEstimate(*(np.full((1, 2), size) for size in (0.5, 1.0, 2.0)))
    assert vpa.needs_update(np.array([requests]), np.array([hours * HOUR]), estimate)[0] == updated


def test_krr_takes_the_95th_percentile_of_cpu_and_the_memory_peak_with_a_buffer():
    usage = steady(0, 200 * MIB, 101)
    usage[0, CPU], usage[0, MEMORY, 7] = np.arange(101) / 100, 1001 * MIB
    assert krr.recommend(usage)[0].tolist() == pytest.approx([0.95, 1152 * MIB])


def test_krr_has_floors_and_looks_back_two_weeks():
    usage = steady(0.001, MIB, 14 * STEPS_PER_DAY + 1)
    usage[0, MEMORY, 0] = GIB
    assert krr.recommend(usage)[0].tolist() == [0.01, 100 * MIB]


def test_krr_needs_a_hundred_points():
    assert np.isnan(krr.recommend(steady(1, GIB, 24))).all()
    assert not np.isnan(krr.recommend(steady(1, GIB, 25))).any()


@given(st.integers(0, 10_000), st.floats(0, 1))
def test_quantiles_pass_over_missing_samples(seed, share):
    usage = patchy(seed)
    np.testing.assert_allclose(series.quantile(usage, share), np.nanquantile(usage, share, axis=-1))
