"""The moments at which the cluster's load jumped most, and the chance that each such jump comes again."""

import numpy as np

from kubesnug.core.arrays import Floats, Ints
from kubesnug.core.forecast import usage_stats
from kubesnug.core.kernel import lean_kernel
from kubesnug.core.units import STEPS_PER_DAY, STEPS_PER_HOUR
from kubesnug.core.usage import BURSTS, HISTORY_DAYS, Workloads

# Bursts come in spells, so one that has just been is this much likelier than an old one. That halves each day.
# It also makes a cluster with little history more careful.
BURST_RECENCY = 4.0
# A burst takes minutes to build up. Its chance grows by this much once that share of it has just happened again.
# A higher chance moves pods earlier, and more often in vain.
ONSET_CHANCE = 0.006
ONSET_SHARE = 0.2
LEAST_STEPS_SEEN = 8 * STEPS_PER_HOUR


class Bursts:
    def __init__(self, history: Workloads, rises: Floats) -> None:
        """Pick them from the workloads' summed rises, [resource, steps ago]."""
        self._history = history
        self._ends = history.newest - np.argsort(-rises, axis=1, kind="stable")[:, :BURSTS]
        seen = history.newest - history.first_at.min() / history.step
        self._steps_seen = float(np.clip(seen, LEAST_STEPS_SEEN, history.length))
        self.note_parts(np.flatnonzero(history.live))
        self._whole = _overlaps(history.burst_rises, np.full((len(history.live), 2), np.inf, np.float32)) + 1e-9

    def note_parts(self, rows: Ints) -> None:
        """Record what these workloads did in each burst."""
        history = self._history
        before, after = (self._ends - usage_stats.BURST_STEPS) % history.length, self._ends % history.length
        _note_parts(history.samples, rows, before, after, history.burst_rises, history.burst_tops)

    def chances(self) -> Floats:
        """[resource, burst]: each is as rare as it was, unless it is recent or seems to have begun."""
        history = self._history
        recency = 1 + BURST_RECENCY * 0.5 ** ((history.newest - self._ends) / STEPS_PER_DAY)
        mean_recency = 1 + BURST_RECENCY / np.log(2) / HISTORY_DAYS
        latest, previous = (history.samples[:, :, (history.newest - ago) % history.length] for ago in (0, 1))
        begun = _overlaps(history.burst_rises, latest - previous) / self._whole
        onset = ONSET_CHANCE * np.minimum(begun / ONSET_SHARE, 1) ** 2
        return np.asarray(recency / mean_recency / self._steps_seen / usage_stats.BURST_STEPS + onset)


@lean_kernel
def _note_parts(samples: Floats, rows: Ints, before: Ints, after: Ints, rises: Floats, tops: Floats) -> None:
    for row in rows:
        for resource in range(2):
            for burst in range(after.shape[1]):
                top = samples[row, resource, after[resource, burst]]
                rise = top - samples[row, resource, before[resource, burst]]
                rises[row, resource, burst], tops[row, resource, burst] = rise if rise == rise else 0.0, top


def _overlaps(then: Floats, now: Floats) -> Floats:
    """How much of each burst the present rises repeat, counting each workload by its part in that burst."""
    _add_overlaps(then, now, overlaps := np.zeros(then.shape[1:]))
    return overlaps


@lean_kernel
def _add_overlaps(then: Floats, now: Floats, overlaps: Floats) -> None:
    for row in range(len(now)):
        for resource in range(2):
            if now[row, resource] > 0:
                for burst in range(then.shape[2]):
                    part = np.float64(max(then[row, resource, burst], 0))
                    overlaps[resource, burst] += min(now[row, resource], part) * part
