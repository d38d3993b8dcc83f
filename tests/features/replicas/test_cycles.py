from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubesnug.features.replicas.decisions.cycles import filters
from kubesnug.features.replicas.decisions.cycles.detection import Cycle
from kubesnug.features.replicas.decisions.cycles.slots import clock_offsets, forecast_load
from tests.support.replicas import make_load, noisy, office_hours

SLOTS = np.arange(23 * 288)
BEFORE_NINE = 22 * 288 + 9 * 12 - 1


def forecast(values):
    return forecast_load(make_load(values, 300), 300, UTC)


@pytest.mark.parametrize(
    ("values", "cycles"),
    [
        (office_hours(23), Cycle.DAILY),
        (10 + 5 * np.sin(SLOTS * 2 * np.pi / 288), Cycle.DAILY),
        (np.where(SLOTS // 288 % 7 < 5, office_hours(23), 3), Cycle.DAILY | Cycle.WEEKLY),
        (np.where(SLOTS % 2016 // 12 == 111, 15.0, 3), Cycle.WEEKLY),
        (np.where(SLOTS % 12 == 3, 15.0, 3), Cycle.HOURLY),
        (np.full(len(SLOTS), 5.0), 0),
        (5 + SLOTS / 500, 0),
        (np.where(SLOTS > 19 * 288, 15.0, 3), 0),
        (np.exp(np.random.default_rng(1).normal(0, 0.03, len(SLOTS)).cumsum()), 0),
    ],
    ids=["steps", "wave", "weekdays", "once a week", "hourly", "flat", "trend", "level shift", "random walk"],
)
def test_cycles_are_found_where_there_are_any(values, cycles):
    assert forecast(noisy(values)).cycles[-1] == cycles


def test_a_rise_is_foreseen_through_gaps_and_outliers():
    values = noisy(office_hours(23))
    values[np.random.default_rng(0).random(len(values)) < 0.2] = np.nan
    values[17 * 288 : 20 * 288] = np.nan
    values[[20 * 288 + 30, 21 * 288 + 9 * 12]] = 1e6
    result = forecast(values)
    assert Cycle.DAILY in Cycle(int(result.cycles[-1]))
    assert result.peak[BEFORE_NINE] == pytest.approx(15, rel=0.2)
    assert result.peak[22 * 288 + 30] == pytest.approx(3, rel=0.3)


def test_a_trend_is_carried_into_the_next_peak():
    values = office_hours(23) * 1.03 ** (SLOTS / 288)
    assert forecast(noisy(values, 0.01)).peak[BEFORE_NINE] == pytest.approx(values[BEFORE_NINE + 1], rel=0.03)


def test_an_hourly_burst_is_foreseen():
    peak = forecast(noisy(np.where(SLOTS % 12 == 3, 15.0, 3))).peak[-13:-1]
    assert list(peak > 10) == [slot in (2, 3) for slot in range(12)]


def test_the_daily_cycle_follows_the_local_clock_when_it_changes():
    zone, start = ZoneInfo("Europe/Berlin"), int(datetime(2026, 3, 16, tzinfo=UTC).timestamp())
    hour = (SLOTS * 300 + clock_offsets(start, 300, len(SLOTS), zone)) % 86400 / 3600
    load = make_load(noisy(np.where((hour >= 9) & (hour < 17), 15.0, 3)), 300, start)
    just_before = 13 * 288 + 7 * 12 - 1  # 08:55 on the first day of summer time
    assert forecast_load(load, 300, zone).peak[just_before] > 14
    assert forecast_load(load, 300, UTC).peak[just_before] < 5


@given(st.lists(st.integers(0, 9).map(float) | st.just(np.nan), min_size=1, max_size=8))
def test_the_median_of_earlier_values_is_the_lower_one(values):
    ranked = filters.ranked_at_lags(np.array(values, np.float32), np.arange(1, len(values) + 1), len(values) + 1)
    known = sorted(value for value in values if not np.isnan(value))
    np.testing.assert_equal(filters.low_median(ranked)[-1], known[(len(known) - 1) // 2] if known else np.nan)
