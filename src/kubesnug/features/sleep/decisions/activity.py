"""Tells use from an app's own quiet level, which probes, scrapes and housekeeping make."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d

from kubesnug.core.arrays import Floats, Ints, Mask
from kubesnug.core.units import DAY, HOUR, MINUTE

RECEIVED, CORES, SOCKETS = SIGNALS = range(3)  # of the busiest pod: bytes a second, CPU, and open sockets
REMEMBERED, NEEDED = 240, 10  # minutes with a reading
QUIET_SHARE = 0.2  # of those minutes are taken to be idle
# Use begins at the quiet level times the first, plus the second. One probe more or less in a reading stays under it.
FACTORS, MARGINS = np.array([1.3, 1.5, 1.0]), np.array([20.0, 0.005, 0.5])
# No idle app is this busy all the time.
MOST_QUIET = np.array([2048.0, 0.05, np.inf])
# A rate lags its cause by up to this many minutes.
SMEAR = 3
# Spells of work without a request in a day. One or two are housekeeping, or somebody looking in.
OWN_SPELLS = 3


class MeasuredActivity(NamedTuple):
    """NaN where there is no reading."""

    start: float
    requests: Floats  # [minute, app]
    signals: Floats  # [minute, app, signal]


class Activity:
    """Feed it each minute once, in order."""

    def __init__(self, apps: int) -> None:
        self.last_request = np.zeros(apps)  # the end of the minute
        self.read_until = np.zeros(apps)
        self.uncounted_traffic: Mask = np.zeros(apps, np.bool_)
        self._connected_at = np.zeros(apps)
        self._recent = np.full((apps, REMEMBERED, len(SIGNALS)), np.nan, np.float32)
        self._written: Ints = np.zeros(apps, np.int64)
        self._never_quiet: Mask = np.zeros(apps, np.bool_)
        self._prompted_at, self._working_at = np.zeros(apps), np.zeros(apps)
        self._spells = np.zeros((apps, OWN_SPELLS))  # when the latest began

    def take(self, apps: Sequence[int], other: "Activity", theirs: Sequence[int]) -> None:
        for name, column in vars(self).items():
            column[apps] = getattr(other, name)[theirs]

    @property
    def open_connections(self) -> Mask:
        return (self._connected_at > 0) & (self._connected_at >= self.read_until - MINUTE)

    def own_work(self, now: float) -> Mask:
        often: Mask = self._spells.min(axis=1) > now - DAY
        return often | self._never_quiet

    def used(self, measured: MeasuredActivity) -> Floats:
        """[minute, app]: above 0 where it was used, and NaN where that is not known."""
        start, requests, signals = measured
        hours = (slice(first, first + HOUR // MINUTE) for first in range(0, len(requests), HOUR // MINUTE))
        return np.concatenate([self._use(start + part.start * MINUTE, requests[part], signals[part]) for part in hours])

    def _use(self, start: float, requests: Floats, signals: Floats) -> Floats:
        ends = start + MINUTE * np.arange(1, len(requests) + 1)[:, None]
        limits, requested_at = self._limits(signals), self.last_request
        above, known = signals > limits, ~np.isnan(signals[..., RECEIVED] + limits[:, RECEIVED])
        busy, counted = above[..., RECEIVED] | above[..., CORES], ~np.isnan(requests)
        prompted = np.where(counted, requests > 0, above[..., RECEIVED])
        self._note_own_work(ends, busy & (counted | known), prompted)
        self._connected_at = np.maximum(self._connected_at, (ends * above[..., SOCKETS]).max(axis=0))
        self.last_request = np.maximum(self.last_request, (ends * (requests > 0)).max(axis=0))
        self.read_until = np.maximum(self.read_until, (ends * (counted | known)).max(axis=0))
        # Where requests are counted, their own traffic must not stretch them over the next minutes.
        explained = counted & self._near(ends, requests > 0, requested_at)
        self.uncounted_traffic |= (above[..., RECEIVED] & ~explained).any(axis=0)
        return np.where(counted | known, np.fmax(requests, busy & ~explained), np.nan).astype(np.float32)

    def _limits(self, signals: Floats) -> Floats:
        """[app, signal]: where use begins. NaN until enough is known."""
        present = ~np.isnan(signals).all(axis=2)
        minutes, apps = np.nonzero(present)
        places = self._written[apps] + present.cumsum(axis=0)[minutes, apps] - 1
        self._recent[apps, places % REMEMBERED] = signals[minutes, apps]
        self._written += present.sum(axis=0)

        rows = np.flatnonzero(present.any(axis=0))
        ranked = np.sort(self._recent[rows], axis=1)  # NaN comes last
        counts = np.count_nonzero(~np.isnan(ranked), axis=1)
        ranks = (counts * np.array([QUIET_SHARE, QUIET_SHARE, 0])).astype(np.int64)
        quiet = np.where(counts >= NEEDED, np.take_along_axis(ranked, ranks[:, None], axis=1)[:, 0], np.nan)
        self._never_quiet[rows] = (quiet > MOST_QUIET).any(axis=1)
        limits = np.full(signals.shape[1:], np.nan)
        limits[rows] = np.minimum(quiet, MOST_QUIET) * FACTORS + MARGINS
        return limits

    def _note_own_work(self, ends: Floats, busy: Mask, prompted: Mask) -> None:
        working = busy & ~self._near(ends, prompted, self._prompted_at)
        self._prompted_at = np.maximum(self._prompted_at, (ends * prompted).max(axis=0))
        for minute in np.flatnonzero(working.any(axis=1)):
            end, apps = ends[minute, 0], np.flatnonzero(working[minute])
            begun = apps[self._working_at[apps] < end - MINUTE]
            self._spells[begun, self._spells[begun].argmin(axis=1)] = end
            self._working_at[apps] = end

    @staticmethod
    def _near(ends: Floats, marks: Mask, last_before: Floats) -> Mask:
        return maximum_filter1d(marks, 2 * SMEAR + 1, axis=0) | (ends - last_before <= SMEAR * MINUTE)
