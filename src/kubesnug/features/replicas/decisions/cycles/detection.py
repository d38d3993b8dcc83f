"""Which cycles a load has shown in the week before each moment."""

from enum import IntFlag

import numpy as np

from kubesnug.core.arrays import Floats, Ints
from kubesnug.core.kernel import kernel
from kubesnug.features.replicas.decisions.cycles.filters import delayed
from kubesnug.features.sizing.decisions.rules import series

WEEK_HOURS = 7 * 24
# Standard errors. Fewer finds weaker cycles, and some in noise: bends overlap, so they are not independent samples.
# With no test for a cycle, the traces were overloaded about 10% less in all, but more of them did worse than plain HPA.
SIGNIFICANCE = 4.0
# A daily cycle repeats each week as well, so a weekly one must do better than that.
WEEKLY_LEAD = 0.03
BEND_HOURS, BEND_SLOTS = 4, 2


class Cycle(IntFlag):
    HOURLY = 1
    DAILY = 2
    WEEKLY = 4


def find_cycles(peaks: Floats, per_hour: int) -> Ints:
    """A `Cycle` for each slot and for the one after the last, from the whole hours before it."""
    whole_hours = peaks[: len(peaks) // per_hour * per_hour].reshape(-1, per_hour)
    hours = _bends(series.mean(whole_hours).astype(np.float32), BEND_HOURS)
    daily, weekly = _likeness(hours, 24, 1), _likeness(hours, WEEK_HOURS, 1)
    found = (daily > 0) * Cycle.DAILY.value + (weekly > daily + WEEKLY_LEAD) * Cycle.WEEKLY.value
    if per_hour > 2 * BEND_SLOTS:
        found += (_likeness(_bends(peaks, BEND_SLOTS), per_hour, per_hour) > 0) * Cycle.HOURLY.value
    return np.repeat(found, per_hour)[: len(peaks) + 1]


def _bends(values: Floats, reach: int) -> Floats:
    """How far a value stands out from its neighbours, from -1 to 1. A trend or a lasting change leaves little."""
    twice, nearby = 2 * delayed(values, reach, len(values)), values + delayed(values, 2 * reach, len(values))
    return (twice - nearby) / (twice + nearby + np.float32(1e-30))


@kernel
def _likeness(values: Floats, lag: int, per_hour: int) -> Floats:
    """At the start of each hour, the last week's correlation at this lag, or 0 where chance could explain it."""
    hours = len(values) // per_hour
    sums = np.zeros((hours + 1, 4))  # running: pairs, products, squares, earlier squares
    likeness = np.zeros(hours + 1)
    pairs = products = squares = earlier = 0.0
    for hour in range(1, hours + 1):
        for at in range(max((hour - 1) * per_hour, lag), hour * per_hour):
            now, then = values[at], values[at - lag]
            if not np.isnan(now + then):
                pairs, products = pairs + 1, products + now * then
                squares, earlier = squares + now * now, earlier + then * then
        sums[hour, 0], sums[hour, 1], sums[hour, 2], sums[hour, 3] = pairs, products, squares, earlier
        old = max(hour - WEEK_HOURS, 0)
        correlation = (products - sums[old, 1]) / np.sqrt((squares - sums[old, 2]) * (earlier - sums[old, 3]) + 1e-12)
        if correlation > SIGNIFICANCE / np.sqrt(pairs - sums[old, 0]):
            likeness[hour] = correlation
    return likeness
