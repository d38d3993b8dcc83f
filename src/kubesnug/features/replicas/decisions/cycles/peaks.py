"""The forecast itself: for each slot, from earlier slots alone, the peak of the next few and its likely error."""

from typing import NamedTuple

import numpy as np

from kubesnug.core.arrays import Floats, Ints
from kubesnug.features.replicas.decisions.cycles import filters
from kubesnug.features.replicas.decisions.cycles.blend import blend
from kubesnug.features.replicas.decisions.cycles.detection import find_cycles
from kubesnug.features.replicas.decisions.cycles.filters import delayed, smoothed

DAYS, WEEKS, HOURS = np.arange(1, 8), np.arange(1, 4), np.arange(5)
ERROR_HOURS = np.arange(12)
# A stronger pull towards equal weights fits less, and strays less. Misses are far noisier than peaks.
PEAK_RIDGE, ERROR_RIDGE = 1e-4, 0.03
# No moment is taken to be safer than this share of the usual error for its size. With none, the recorded
# series cost 2% more replica-hours, and were no less overloaded.
LEAST_ERROR = 0.5
TINY = np.float32(1e-30)


class PeakForecast(NamedTuple):
    """Each has an entry for every slot, and one for the slot after the last."""

    peak: Floats
    error: Floats  # by how much the true peak exceeds it, on average
    rise: Floats  # how much higher the usual peak is a quarter of an hour later
    cycles: Ints  # `Cycle` flags


def forecast_peaks(peaks: Floats, per_hour: int, ahead: int) -> PeakForecast:
    """`peaks` holds each slot's highest load. Each forecast covers `ahead` slots, its own included."""
    length, per_day, half_hour = len(peaks) + 1, 24 * per_hour, per_hour // 2
    peaks = peaks.astype(np.float32, copy=False)
    limits = filters.outlier_limits(peaks, per_day, length + half_hour)
    believed = np.minimum(peaks, limits[: len(peaks)])
    # Medians need no limit, so a weekly rush counts in full once it has come again.
    coming = filters.highest_of_next(peaks, ahead)
    usual = np.minimum(_usual(coming, per_day, length + half_hour), limits)
    truth = np.minimum(coming, limits[: len(peaks)])
    whole_hours = -(-ahead // per_hour)

    recent = smoothed(delayed(believed, 1, length), 0.3)
    nearby = filters.mean_at_lags(usual, np.arange(0, 2 * half_hour + 1, 2), length + half_hour)[half_hour:]
    hourly = filters.low_median(filters.ranked_at_lags(truth, (whole_hours + HOURS) * per_hour, length))
    grown = usual[:length] * _growth(truth, usual[: len(peaks)], ahead, per_day)
    # Without `nearby`, `recent` or the last guess, the recorded series were overloaded 5 to 7% more.
    guesses = [
        *(np.where(np.isnan(guess), recent, guess) for guess in (grown, nearby, hourly)),
        recent,
        smoothed(delayed(truth - grown[:-1], ahead, length), 0.5),  # how unusual the last minutes were
    ]
    truth[:per_day] = np.nan  # without a day before it, the first would teach that the usual level is the recent one
    peak = np.maximum(blend(np.array(guesses), truth, ahead, per_day, PEAK_RIDGE), 0)
    error = _error(peak, truth, per_hour, ahead, whole_hours)
    rise = np.fmax(usual[half_hour // 2 :][:length] - usual[:length], 0)
    return PeakForecast(peak, error, rise, find_cycles(believed, per_hour))


def _usual(coming: Floats, per_day: int, length: int) -> Floats:
    """The same time on the last days, unless the same weekday has twice been higher, or always lower."""
    daily = filters.low_median(filters.ranked_at_lags(coming, DAYS * per_day, length))
    highest, second, _ = filters.ranked_at_lags(coming, WEEKS * 7 * per_day, length)
    return np.where(second >= 0, np.minimum(np.fmax(daily, second), highest), daily)


def _growth(truth: Floats, usual: Floats, ahead: int, per_day: int) -> Floats:
    """How the last day or so compares with what was usual for it, which carries a trend.

    The recorded series gain nothing by it. A load that grows by 3% a day costs 5% fewer replica-hours.
    """
    both = np.where(np.isnan(truth + usual), np.float32(np.nan), np.array([truth, usual]))
    seen, expected = (smoothed(delayed(each, ahead, len(truth) + 1), 1 / per_day) + TINY for each in both)
    return (seen / expected).clip(1 / filters.OUTLIER, filters.OUTLIER)


def _error(peak: Floats, truth: Floats, per_hour: int, ahead: int, whole_hours: int) -> Floats:
    """From the size of the peak, and the misses of late, at this time of day and at this minute of the hour."""
    missed = np.maximum(truth - peak[:-1], 0)
    known = delayed(missed, ahead, len(peak))
    long_run = smoothed(known, 0.002)
    by_size = peak * (long_run / (smoothed(np.where(np.isnan(known), known, peak), 0.002) + TINY))
    daily, hourly = (
        np.fmax(filters.mean_at_lags(missed, lags * per_hour, len(peak)), 0)
        for lags in (DAYS * 24, whole_hours + ERROR_HOURS)
    )
    # Without `by_size`, rushes are missed. Without one of the others, the recorded series were overloaded 1 to 9% more.
    guesses = np.array([long_run, by_size, smoothed(known, 0.02), daily, hourly])
    least = LEAST_ERROR * (long_run + by_size) / 2
    error: Floats = np.maximum(blend(guesses, missed, ahead, 24 * per_hour, ERROR_RIDGE), least)
    return error
