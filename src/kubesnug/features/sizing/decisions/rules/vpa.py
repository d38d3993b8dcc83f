"""The Vertical Pod Autoscaler's recommender and updater, with their defaults."""

from typing import NamedTuple

import numpy as np

from kubesnug.core.arrays import Floats, Ints, Mask
from kubesnug.core.units import CPU, HOUR, MEMORY, MIB, STEPS_PER_DAY
from kubesnug.features.sizing.decisions.rules import series
from kubesnug.features.sizing.decisions.rules.histogram import Buckets

BUCKETS = (Buckets(0.01), Buckets(1e7))
POD_FLOORS = np.array([0.025, 250 * MIB])
_PER_UNIT = np.array([1000.0, 1.0])  # it counts in whole millicores and bytes
_PERCENTILES = (0.5, 0.9, 0.95)
_MARGIN = 0.15
_RESCALE_AFTER = 20 * STEPS_PER_DAY
_FORGET_AFTER = 8 * STEPS_PER_DAY


class VpaEstimate(NamedTuple):
    """Each is [row, resource], and NaN for a row without samples."""

    lower: Floats
    target: Floats
    upper: Floats


class Recommender:
    """Takes history in pieces of any length, so a replay feeds it slot by slot and a plan all at once."""

    def __init__(self, rows: int) -> None:
        self._histograms = np.zeros((2, rows, BUCKETS[CPU].count))
        self._slot = 0
        self._weighs_one = 0  # the slot whose samples have weight 1; it doubles with each day after
        self._cpu_samples = np.zeros(rows)
        self._last_seen = np.zeros(rows)
        # Memory counts once a day, by its peak. Each row's days begin at its first sample.
        self._day_ends = np.full(rows, np.nan)
        self._day_peak = np.full(rows, np.nan)
        self._memory = np.full((len(_PERCENTILES), rows), np.nan)

    def observe(self, usage: Floats) -> None:
        """Take the next slots."""
        for start in range(0, usage.shape[2], STEPS_PER_DAY):
            piece = usage[:, :, start : start + STEPS_PER_DAY]
            slots = self._slot + np.arange(piece.shape[2])
            self._age()
            self._observe_cpu(slots, piece[:, CPU])
            self._observe_memory(slots, piece[:, MEMORY])
            self._slot += len(slots)

    def estimate(self, containers_in_pod: Floats | float = 1.0) -> VpaEstimate:
        cpu = BUCKETS[CPU].percentiles(self._histograms[CPU], _PERCENTILES)
        sizes = np.floor(np.stack([cpu, self._memory], axis=2) * _PER_UNIT)
        sizes += np.floor(_MARGIN * sizes)
        days = self._cpu_samples.clip(1)[:, None] / STEPS_PER_DAY  # the fewer, the wider the bounds
        sizes[0] *= (1 + 0.001 / days) ** -2
        sizes[2] *= 1 + 1 / days
        floors = POD_FLOORS / np.reshape(containers_in_pod, (-1, 1))
        return VpaEstimate(*np.maximum(np.floor(sizes) / _PER_UNIT, floors))

    def _age(self) -> None:
        if self._slot - self._weighs_one > _RESCALE_AFTER:
            self._histograms /= self._weight(np.array(self._slot))
            self._weighs_one = self._slot
        gone = np.flatnonzero(self._slot - self._last_seen > _FORGET_AFTER)
        self._histograms[:, gone] = self._cpu_samples[gone] = 0
        self._day_ends[gone] = self._day_peak[gone] = self._memory[:, gone] = np.nan
        self._last_seen[gone] = self._slot

    def _weight(self, slots: Floats | Ints) -> Floats:
        return np.asarray(np.exp2((slots - self._weighs_one) / STEPS_PER_DAY))

    def _observe_cpu(self, slots: Ints, cpu: Floats) -> None:
        BUCKETS[CPU].add(self._histograms[CPU], cpu, self._weight(slots))
        self._cpu_samples += series.count(cpu)

    def _observe_memory(self, slots: Ints, memory: Floats) -> None:
        sampled_at = np.where(np.isnan(memory), np.nan, slots)
        self._last_seen = np.fmax(self._last_seen, series.peak(sampled_at))
        self._day_ends = np.where(np.isnan(self._day_ends), np.fmin.reduce(sampled_at, axis=1), self._day_ends)
        # A piece is at most a day long, but a row that was away may begin a day in it and then end that day.
        while True:
            later = sampled_at >= self._day_ends[:, None]
            self._raise_peaks(series.peak(np.where(later, np.nan, memory)))
            rows = np.flatnonzero(later.any(axis=1))
            if not len(rows):
                return
            memory = np.where(later, memory, np.nan)
            overdue = np.fmin.reduce(np.where(later, sampled_at, np.nan)[rows], axis=1) - self._day_ends[rows]
            self._day_ends[rows] += (overdue // STEPS_PER_DAY + 1) * STEPS_PER_DAY
            self._day_peak[rows] = np.nan

    def _raise_peaks(self, peaks: Floats) -> None:
        rows = np.flatnonzero(peaks > np.fmax(self._day_peak, -1))
        histogram, weights = self._histograms[MEMORY, rows], self._weight(self._day_ends[rows, None])
        BUCKETS[MEMORY].add(histogram, self._day_peak[rows, None], -weights)
        BUCKETS[MEMORY].add(histogram, peaks[rows, None], weights)
        self._histograms[MEMORY, rows], self._day_peak[rows] = histogram, peaks[rows]
        self._memory[:, rows] = BUCKETS[MEMORY].percentiles(histogram, _PERCENTILES)


def recommend(usage: Floats, containers_in_pod: Floats | float = 1.0) -> VpaEstimate:
    recommender = Recommender(len(usage))
    recommender.observe(usage)
    return recommender.estimate(containers_in_pod)


def after_oom_kill(memory: float) -> float:
    """The demand that a kill at this size is taken to prove."""
    return max(memory + 100 * MIB, 1.2 * memory)


def needs_update(requests: Floats, age: Floats, estimate: VpaEstimate) -> Mask:
    """The updater's rule for pods of one container, whose ages are in seconds."""
    outside = (requests < estimate.lower) | (requests > estimate.upper)
    difference = np.abs(requests - estimate.target) / np.maximum(requests, 0.001)
    return np.asarray(outside.any(axis=1) | ((age >= 12 * HOUR) & (difference.sum(axis=1) >= 0.1)))
