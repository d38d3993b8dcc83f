"""An Autopilot-style ensemble: models of different decay and margin compete on each series' own past."""

import numpy as np

from kubesnug.core.arrays import Floats, Ints
from kubesnug.core.units import CPU, DAY, HOUR, MEMORY, MIB, STEP
from kubesnug.features.sizing.decisions.rules import series
from kubesnug.features.sizing.decisions.rules.histogram import Buckets

_BUCKETS = (Buckets(0.001, count=224), Buckets(MIB, count=224))
_PERIOD = 4 * HOUR  # how often the models choose
HALF_LIVES = np.array([12 * HOUR, 2 * DAY, 7 * DAY])  # the longest alone overruns less, with 6 to 11% more slack
_MARGINS = np.array([0, 1, 2, 4, 8])  # in buckets of 5%; with none, slack falls by about 30%, and overruns rise
_SCORE_HALF_LIFE = 7 * DAY
# Costs are in units of one sample with 100% slack.
_OVERRUN_COSTS = (20.0, 5000.0)
_SIZE_CHANGE_COST = 0.5  # without it, 4 to 8% less slack, and 14 to 38% more overruns


def recommend(usage: Floats) -> Floats:
    """[row, resource]; NaN for a row without samples."""
    return np.stack([_choose(usage[:, resource], resource) for resource in (CPU, MEMORY)], axis=1)


def _choose(values: Floats, resource: int) -> Floats:
    """Sizes are bucket numbers here. Model m has half-life m // margins and margin m % margins."""
    buckets, rows = _BUCKETS[resource], np.arange(len(values))
    rates, score_rate = (1 - np.exp2(-_PERIOD / life) for life in (HALF_LIVES[:, None], _SCORE_HALF_LIFE))
    size_costs = np.zeros((len(rows), len(HALF_LIVES), buckets.count))
    bases = np.zeros((len(rows), len(HALF_LIVES)), np.intp)
    sizes = earlier = _with_margins(bases, buckets)
    scores, model, seen = np.zeros(sizes.shape), np.zeros(len(rows), np.intp), np.zeros(len(rows), bool)

    for period in series.in_periods(values, _PERIOD // STEP).transpose(1, 0, 2):
        costs, sampled = _costs(period, buckets, _OVERRUN_COSTS[resource]), series.count(period) > 0
        # Models are scored on samples that they had not seen when they chose.
        cost = np.take_along_axis(costs, sizes, axis=1) + _SIZE_CHANGE_COST * (sizes != earlier)
        scores += score_rate * (cost - scores) * (seen & sampled)[:, None]
        size_costs += (costs[:, None] - size_costs) * (rates * sampled[:, None, None])
        seen |= sampled

        in_force = sizes[rows, model]
        staying = np.take_along_axis(size_costs, bases[:, :, None], axis=2)[:, :, 0]
        bases = np.where(staying <= size_costs.min(axis=2) + _SIZE_CHANGE_COST, bases, size_costs.argmin(axis=2))
        earlier, sizes = sizes, _with_margins(bases, buckets)
        model = (scores + _SIZE_CHANGE_COST * (sizes != in_force[:, None])).argmin(1)

    return np.where(seen, buckets.tops[sizes[rows, model]], np.nan)


def _with_margins(bases: Ints, buckets: Buckets) -> Ints:
    return np.asarray(np.minimum(bases[:, :, None] + _MARGINS, buckets.count - 1).reshape(len(bases), -1))


def _costs(period: Floats, buckets: Buckets, overrun_cost: float) -> Floats:
    """What each size, [row, bucket], would have cost in overruns and slack over these samples."""
    histogram = np.zeros((len(period), buckets.count))
    buckets.add(histogram, period, 1.0)
    held = histogram.cumsum(axis=1)
    slack = held - (histogram * buckets.tops).cumsum(axis=1) / buckets.tops
    return np.asarray(overrun_cost * (held[:, -1:] - held) + slack)
