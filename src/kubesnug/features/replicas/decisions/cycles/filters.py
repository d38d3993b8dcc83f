"""Operations on a series that skip its gaps."""

import numpy as np

from kubesnug.core.arrays import Floats, Ints
from kubesnug.core.kernel import kernel

# A peak counts for at most this many times what two earlier days reached, so one bad sample sets no floor.
OUTLIER = 2.0


def delayed(values: Floats, lag: int, length: int) -> Floats:
    """`length` entries, each the value `lag` places earlier."""
    moved = np.full(length, np.nan, np.float32)
    kept = values[: max(length - lag, 0)]
    moved[lag : lag + len(kept)] = kept
    return moved


@kernel
def highest_of_next(values: Floats, count: int) -> Floats:
    top = values.copy()
    for ahead in range(1, min(count, len(values))):
        later = values[ahead:]
        for at in range(len(later)):
            top[at] = np.fmax(top[at], later[at])
    return top


@kernel
def smoothed(values: Floats, weight: float) -> Floats:
    """A moving average that gives the newest value this weight, and stands still in a gap."""
    means = np.empty(len(values), np.float32)
    mean, kept, taken = np.float32(0), np.float32(1 - weight), np.float32(weight)
    for at in range(len(values)):
        if not np.isnan(values[at]):
            mean = kept * mean + taken * values[at]
        means[at] = mean
    return means


@kernel
def mean_at_lags(values: Floats, lags: Ints, length: int) -> Floats:
    """For each place, the mean of the values that lie these many places earlier."""
    total, count = np.zeros(length, np.float32), np.zeros(length, np.float32)
    for lag in lags:
        totals, counts = total[lag:], count[lag:]
        for at in range(min(len(values), len(totals))):
            known = not np.isnan(values[at])
            totals[at] += values[at] if known else np.float32(0)
            counts[at] += np.float32(known)
    for at in range(length):
        total[at] /= count[at]
    return total


@kernel
def ranked_at_lags(values: Floats, lags: Ints, length: int) -> Floats:
    """[rank, place]: the same values, highest first. Missing ones come last, as -1."""
    ranked = np.full((len(lags), length), -1, np.float32)
    for taken, lag in enumerate(lags):
        carried, new = ranked[taken], ranked[taken, lag:]
        for at in range(min(len(values), len(new))):
            new[at] = -1 if np.isnan(values[at]) else values[at]
        for rank in range(taken):
            row = ranked[rank]
            for at in range(length):
                one, other = row[at], carried[at]
                row[at] = one if one > other else other
                carried[at] = other if one > other else one
    return ranked


@kernel
def low_median(ranked: Floats) -> Floats:
    """Of two middle values the lower, so that what happened only once is never the median of two."""
    median = np.full(ranked.shape[1], np.nan, np.float32)
    for rank in range((len(ranked) + 2) // 2):
        row, exists = ranked[rank], ranked[max(2 * rank - 1, 0)]
        for at in range(len(median)):
            median[at] = row[at] if exists[at] >= 0 else median[at]
    return median


@kernel
def outlier_limits(peaks: Floats, per_day: int, length: int) -> Floats:
    """For each place, the most that is believed, judged by the days before its own."""
    limits = np.empty(length, np.float32)
    first = second = np.float32(0)  # the two highest days so far
    for start in range(0, length, per_day):
        limits[start : start + per_day] = OUTLIER * (second or first) if first else np.inf
        top = np.float32(0)
        for peak in peaks[start : start + per_day]:
            top = peak if peak > top else top
        first, second = max(first, top), max(second, min(first, top))
    return limits
