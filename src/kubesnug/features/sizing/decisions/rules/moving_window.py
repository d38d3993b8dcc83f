"""Autopilot-style moving-window recommenders (Rzadca et al., EuroSys 2020). Each gives [row, resource]."""

from collections.abc import Callable

import numpy as np

from kubesnug.core.arrays import Floats
from kubesnug.core.units import CPU, HOUR, MEMORY, MIB, STEPS_PER_HOUR
from kubesnug.features.sizing.decisions.rules import series
from kubesnug.features.sizing.decisions.rules.histogram import Buckets

BUCKETS = (Buckets(0.0005, 1.025, 400), Buckets(MIB / 2, 1.03, 400))
_HALF_LIVES = (12 * HOUR, 48 * HOUR)
_PERCENTILES = (0.95, 0.98)
_MARGIN = 1.15


def peak(usage: Floats) -> Floats:
    return series.peak(usage) * _MARGIN


def decayed_mean(usage: Floats) -> Floats:
    return _highest_of_last_hour(usage, _means)


def decayed_percentile(usage: Floats) -> Floats:
    """Each sample weighs its own value, so the percentile is one of load, not of time."""
    return _highest_of_last_hour(usage, _percentiles)


def _highest_of_last_hour(usage: Floats, statistic: Callable[[Floats, Floats, int], Floats]) -> Floats:
    sizes = [
        series.peak(statistic(usage[:, resource], series.decay(usage.shape[2], _HALF_LIVES[resource]), resource))
        for resource in (CPU, MEMORY)
    ]
    return np.stack(sizes, axis=1) * _MARGIN


def _means(values: Floats, weights: Floats, resource: int) -> Floats:
    loads, present = (np.cumsum(each * weights, axis=1) for each in (np.fmax(values, 0), ~np.isnan(values)))
    with np.errstate(invalid="ignore"):
        return np.asarray(loads[:, -STEPS_PER_HOUR:] / present[:, -STEPS_PER_HOUR:])


def _percentiles(values: Floats, weights: Floats, resource: int) -> Floats:
    buckets = BUCKETS[resource]
    histogram = np.zeros((len(values), buckets.count))
    loads = buckets.tops[buckets.index(values)] * weights
    found, start = [], 0
    for end in range(values.shape[1] + 1)[-STEPS_PER_HOUR:]:
        buckets.add(histogram, values[:, start:end], loads[:, start:end])
        found.append(buckets.percentiles(histogram, [_PERCENTILES[resource]])[0])
        start = end
    return np.stack(found, axis=1)
