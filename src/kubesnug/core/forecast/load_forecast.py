"""How long the whole cluster's load stays this low, going by the same time on earlier days."""

import numpy as np

from kubesnug.core.arrays import Floats
from kubesnug.core.kernel import lean_kernel
from kubesnug.core.units import CPU, STEPS_PER_DAY, STEPS_PER_HOUR
from kubesnug.core.usage import HISTORY_DAYS, Workloads

MOST_HOURS = 12
STRIDE = STEPS_PER_HOUR // 2
# A level is the mean of this many steps, and has risen once it is higher by this share.
SMOOTHED = 3
RISE = 0.03


class LoadForecast:
    def __init__(self, history: Workloads) -> None:
        self._history = history
        self._totals = np.zeros(history.length, np.float32)
        _add_up(history.samples, self._totals)

    def hours_to_rise(self) -> float | None:
        """On the median day, and at most MOST_HOURS. None while there is no earlier day."""
        days = self._history.newest - STEPS_PER_DAY * np.arange(1, HISTORY_DAYS)
        steps = days[:, None] + np.arange(0, MOST_HOURS * STEPS_PER_HOUR + 1, STRIDE)
        levels = self._totals[(steps[:, :, None] - np.arange(SMOOTHED)) % len(self._totals)].mean(axis=2)
        if not len(levels := levels[levels[:, 0] > 0]):
            return None
        low = np.median(levels[:, 1:] / levels[:, :1], axis=0) < 1 + RISE
        return float(np.cumprod(low).sum() * STRIDE / STEPS_PER_HOUR)


@lean_kernel
def _add_up(samples: Floats, totals: Floats) -> None:
    for row in range(len(samples)):
        ring = samples[row, CPU]
        for slot in range(len(ring)):
            totals[slot] += ring[slot] if ring[slot] == ring[slot] else np.float32(0)
