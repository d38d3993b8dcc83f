"""What the system keeps of a machine. These are GKE's tiers, which err on the safe side for most other clusters."""

import math
from collections.abc import Sequence

from kubesnug.core.units import GIB, MIB, Amount

# Each tier is its width and the share of it that is kept.
CORE_TIERS = ((1, 0.06), (1, 0.01), (2, 0.005), (math.inf, 0.0025))
BYTE_TIERS = ((4 * GIB, 0.25), (4 * GIB, 0.2), (8 * GIB, 0.1), (112 * GIB, 0.06), (math.inf, 0.02))
LEAST_BYTES_KEPT = 255 * MIB
EVICTION_THRESHOLD = 100 * MIB


def allocatable_of(capacity: Amount) -> Amount:
    memory = capacity.memory - max(LEAST_BYTES_KEPT, _kept(capacity.memory, BYTE_TIERS)) - EVICTION_THRESHOLD
    return Amount(round(capacity.cpu - _kept(capacity.cpu, CORE_TIERS), 3), float(math.floor(memory)))


def _kept(amount: float, tiers: Sequence[tuple[float, float]]) -> float:
    kept = 0.0
    for width, share in tiers:
        kept += share * min(amount, width)
        amount -= min(amount, width)
    return kept
