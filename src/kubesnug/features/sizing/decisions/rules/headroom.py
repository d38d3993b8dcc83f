"""The default rule: what a series typically uses, and a size that holds it without help from its neighbours."""

import numpy as np

from kubesnug.core.arrays import Floats
from kubesnug.core.units import CPU, MEMORY, MIB, STEPS_PER_DAY
from kubesnug.features.sizing.decisions.rules import series

_CPU_MARGIN = 0.10
# Each memory margin buys fewer overruns with slack. On the three traces, the days with an overrun rose by 64 to 171%
# without the first, by 2 to 50% without the second, and by 21 to 61% without the pad.
_MEMORY_MARGIN = 0.075
_YOUNG_MARGIN = 0.10  # divided by the days seen: a short history has shown less of its range
# Small processes grow by amounts, not by shares, and a pad costs them little.
_PAD = 60 * MIB
_MOST_PAD_SHARE = 0.5  # up to 2 points less relative slack, for under 1% more overruns


def recommend(usage: Floats) -> Floats:
    """[row, resource]: the busiest day's 95th percentile of CPU and the memory peak, each with its margin."""
    days = series.in_periods(usage, STEPS_PER_DAY)
    samples = series.count(days[:, CPU])
    # A few samples, such as those of a start, must not stand for a day.
    whole = 2 * samples >= samples.max(axis=1, keepdims=True)
    cpu = series.peak(np.where(whole, series.quantile(days[:, CPU], 0.95), np.nan))

    peaks = series.peak(days[:, MEMORY])
    peak, margin = series.peak(peaks), _MEMORY_MARGIN + _YOUNG_MARGIN / series.count(peaks).clip(1)
    memory = peak * (1 + margin) + np.minimum(_PAD, _MOST_PAD_SHARE * peak)
    return np.stack([cpu * (1 + _CPU_MARGIN), memory], axis=1)


def typical(usage: Floats) -> Floats:
    """[row, resource]: covers the mean, and three samples in four both of the whole history and of its last day."""
    usual = np.fmax(series.quantile(usage, 0.75), series.quantile(usage[:, :, -STEPS_PER_DAY:], 0.75))
    return np.asarray(np.fmax(usual, series.mean(usage)))
