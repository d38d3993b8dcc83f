"""KRR's `simple` strategy with its defaults."""

import numpy as np

from kubesnug.core.arrays import Floats
from kubesnug.core.units import CPU, MEMORY, MIB, STEP, STEPS_PER_DAY
from kubesnug.features.sizing.decisions.rules import series

WINDOW = 14 * STEPS_PER_DAY
_SLOTS_REQUIRED = 100 * 75 // STEP  # KRR wants 100 points, 75 seconds apart
_UNITS = np.array([0.001, MIB])
_FLOORS = np.array([0.010, 100 * MIB])


def recommend(usage: Floats) -> Floats:
    """Requests, [row, resource]; NaN with too little data. The memory request is also the limit."""
    usage = usage[:, :, -WINDOW:]
    wanted = np.stack([series.quantile(usage[:, CPU], 0.95), 1.15 * series.peak(usage[:, MEMORY])], axis=1)
    sizes = np.maximum(series.round_up(wanted, _UNITS), _FLOORS)
    return np.where(series.count(usage) >= _SLOTS_REQUIRED, sizes, np.nan)
