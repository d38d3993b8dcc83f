"""From a load's samples to a forecast for each of its slots, on the clock that its users live by."""

import math
from datetime import datetime, tzinfo

import numpy as np

from kubesnug.core.arrays import Floats, Ints
from kubesnug.core.units import DAY, HOUR, STEP
from kubesnug.features.replicas.decisions.cycles.peaks import PeakForecast, forecast_peaks
from kubesnug.features.replicas.model import Load


def steps_per_slot(step: int) -> int:
    """A slot is the shortest run of samples that lasts five minutes and divides an hour."""
    return next(count for count in range(math.ceil(STEP / step), HOUR + 1) if HOUR % (count * step) == 0)


def slot_peaks(load: Load) -> Floats:
    """Of the whole slots, counted from the load's start."""
    count = steps_per_slot(load.step)
    whole = load.values[: len(load.values) // count * count]
    peaks = whole[::count].astype(np.float32)
    for offset in range(1, count):
        np.fmax(peaks, whole[offset::count], out=peaks)
    return peaks


def forecast_load(load: Load, startup: float, zone: tzinfo) -> PeakForecast:
    """Each forecast reaches to the end of the slot in which replicas asked for at its start are Ready."""
    slot, peaks = steps_per_slot(load.step) * load.step, slot_peaks(load)
    per_hour, ahead = HOUR // slot, math.ceil(startup / slot) + 1
    shifts = clock_offsets(load.start, slot, len(peaks) + 1, zone)
    if shifts.min() == shifts.max():
        return forecast_peaks(peaks, per_hour, ahead)
    # An hour that the clock skips is a gap, and of one that it repeats the first pass counts.
    places = np.maximum(np.arange(len(shifts)) + (shifts - shifts[0]) // slot, 0)
    distinct, firsts = np.unique(places[:-1], return_index=True)
    local = np.full(places.max() + 1, np.nan, np.float32)
    local[distinct] = peaks[firsts]
    peak, error, rise, cycles = forecast_peaks(local, per_hour, ahead)
    return PeakForecast(peak[places], error[places], rise[places], cycles[places])


def clock_offsets(start: int, step: int, length: int, zone: tzinfo) -> Ints:
    """Seconds ahead of UTC at each step."""

    def offset(place: int) -> int:
        ahead = datetime.fromtimestamp(start + place * step, zone).utcoffset()
        return int(ahead.total_seconds()) if ahead else 0

    offsets, stride = np.empty(length, np.int64), 7 * DAY // step
    for first in range(0, length, stride):
        stop = min(first + stride, length)
        steady = offset(first) == offset(stop - 1)
        offsets[first:stop] = offset(first) if steady else [offset(place) for place in range(first, stop)]
    return offsets
