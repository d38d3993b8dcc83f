"""A workload's possible futures.

Future k is drawn from the same moment of the past for every workload. Adding futures on a node therefore keeps
what rises together and what peaks at other hours, which adding percentiles or variances would lose.

In order: the levels of the last two hours, of which future 0 is the present; the changes that followed this time of
day on earlier days; and the workload's part in the cluster's largest bursts.
"""

from typing import NamedTuple

import numpy as np

from kubesnug.core.arrays import Floats, Ints
from kubesnug.core.cluster import FUTURES
from kubesnug.core.kernel import kernel_part, prefetch
from kubesnug.core.units import STEPS_PER_DAY
from kubesnug.core.usage import BURSTS, HISTORY_DAYS, Workloads

_AHEAD = (1, 2, 4, 8)
_DAYS_AGO, _STEPS_AHEAD = (each.ravel() for each in np.meshgrid(np.arange(1, HISTORY_DAYS), _AHEAD, indexing="ij"))
SEASONAL = len(_DAYS_AGO)
RECENT = FUTURES - SEASONAL - BURSTS
# In steps. A longer half-life keeps room for a load that has fallen, and a shorter one follows every wobble.
RECENT_HALF_LIFE = 3.0
# The chance that the next steps go as on some earlier day. More makes room for a daily rise sooner, and pays for it.
SEASONAL_CHANCE = 0.05
# Without a sample this recent, the present level is unknown.
MOST_MISSED_STEPS = 3


class Moments(NamedTuple):
    """Positions in the history's ring."""

    recent: Ints
    before: Ints
    after: Ints


def moments_of(history: Workloads) -> Moments:
    days = history.newest - STEPS_PER_DAY * _DAYS_AGO
    slots = history.newest - np.arange(RECENT), days, days + _STEPS_AHEAD
    return Moments(*(each % history.length for each in slots))


def chances_of(burst_chances: Floats) -> Floats:
    """[resource, future]"""
    chances = np.empty((2, FUTURES), np.float32)
    recent = 0.5 ** (np.arange(RECENT) / RECENT_HALF_LIFE)
    chances[:, :RECENT] = (1 - SEASONAL_CHANCE) * recent / recent.sum()
    chances[:, RECENT:-BURSTS] = SEASONAL_CHANCE / SEASONAL
    chances[:, -BURSTS:] = burst_chances
    return chances


@kernel_part
def fetch_ahead(ring: Floats, moments: Moments, rises: Floats, tops: Floats) -> None:
    """What a draw will read is scattered. In a large cluster, waiting for memory would take most of its time."""
    for future in (0, RECENT // 2, RECENT - 1):
        prefetch(ring, moments.recent[future])
    for future in range(0, SEASONAL, len(_AHEAD)):
        prefetch(ring, moments.before[future])
        prefetch(ring, moments.after[future + len(_AHEAD) - 1])
    for burst in range(0, BURSTS, 64 // rises.itemsize):  # once for each cache line
        prefetch(rises, burst)
        prefetch(tops, burst)


@kernel_part
def present_level(ring: Floats, moments: Moments) -> float:
    for slot in moments.recent[:MOST_MISSED_STEPS]:
        if ring[slot] == ring[slot]:
            return float(ring[slot])
    return np.nan


@kernel_part
def draw_running(ring: Floats, moments: Moments, rises: Floats, tops: Floats, level: float, out: Floats) -> None:
    """Fill `out` for one resource of a workload that is at `level` now."""
    present = np.float32(level)
    for future in range(RECENT):
        past = ring[np.uint64(moments.recent[future])]
        out[future] = past if past == past else present
    for future in range(SEASONAL):
        change = ring[np.uint64(moments.after[future])] - ring[np.uint64(moments.before[future])]
        out[RECENT + future] = present + change if change == change else present
    for burst in range(BURSTS):
        # A burst goes no higher than it went then: a workload that is at work already does not start once more.
        out[RECENT + SEASONAL + burst] = min(present + rises[burst], tops[burst] if tops[burst] > present else present)


@kernel_part
def draw_stopped(ring: Floats, moments: Moments, tops: Floats, usual: float, out: Floats) -> None:
    """The same for one that is not running now, and may start at any level that it is known for."""
    for future in range(FUTURES):
        known = np.float32(0)
        if future >= RECENT + SEASONAL:
            known = tops[future - RECENT - SEASONAL]
        elif future >= RECENT:
            known = ring[moments.after[future - RECENT]]
        out[future] = known if known > usual else usual
