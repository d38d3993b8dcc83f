"""Cron windows that would have covered a load's regular highs, in UTC."""

import numpy as np

from kubesnug.core.arrays import Floats
from kubesnug.core.units import DAY, HOUR
from kubesnug.features.replicas.decisions.cycles import filters
from kubesnug.features.replicas.model import CronWindow, Load, replicas_for

CELL = HOUR // 2
CELLS = DAY // CELL
SUNDAY = 3 * DAY  # the first since the epoch
# The widest first, so that a narrower group only adds what is particular to it. Cron counts from Sunday.
GROUPS = {
    "daily": range(7),
    "weekdays": range(1, 6),
    "weekend": (0, 6),
    **{name: (day,) for day, name in enumerate(("sun", "mon", "tue", "wed", "thu", "fri", "sat"))},
}
# Needs within this factor share a window, and one is worth having this far above what is there without it.
SIMILAR = 1.4
MOST_WINDOWS = 8


def suggest_windows(load: Load, target: float, minimum: int) -> tuple[CronWindow, ...]:
    week = _usual_week(load) / target
    covered, found = np.full(week.shape, float(minimum)), []
    for name, group in GROUPS.items():
        days = list(group)
        need = np.nan_to_num(week[days].min(axis=0))
        need[need < SIMILAR * covered[days].min(axis=0) + 0.5] = 0
        for first, stop in _runs(need):
            replicas = replicas_for(float(np.quantile(week[days, first:stop], 0.75)), 1)
            gain = (replicas - covered[days, first:stop]).sum()
            covered[days, first:stop] = np.maximum(covered[days, first:stop], replicas)
            cron_days = "*" if len(days) == 7 else ",".join(map(str, days)).replace("1,2,3,4,5", "1-5")
            start, end = f"{_clock(first)} * * {cron_days}", f"{_clock(stop)} * * *"
            if stop - first < CELLS or cron_days != "*":
                end = "59 23 * * *" if stop - first == CELLS else end
                found.append((gain, CronWindow(f"{name}-{first // 2:02}{first % 2 * 30:02}", start, end, replicas)))
    kept = sorted(found, key=lambda each: -each[0])[:MOST_WINDOWS]
    return tuple(window for gain, window in found if (gain, window) in kept)


def _usual_week(load: Load) -> Floats:
    """[weekday, half hour]: the median over the weeks of the mean load, or over all days until there are two weeks."""
    sampled = ~np.isnan(load.values)
    cells = (load.start + load.step * np.arange(len(sampled)) - SUNDAY) // CELL
    cells -= cells.min() // (7 * CELLS) * (7 * CELLS)
    length = -(-(cells.max() + 1) // (7 * CELLS)) * (7 * CELLS)
    counts = np.bincount(cells[sampled], minlength=length)
    means = np.bincount(cells[sampled], load.values[sampled], length) / np.where(counts, counts, np.nan)

    def ranked(period: int) -> Floats:
        lags = np.arange(1, length // period + 1) * period
        return filters.ranked_at_lags(means.astype(np.float32), lags, length + period)[:, length:].copy()

    weeks = ranked(7 * CELLS)
    twice = (weeks >= 0).sum(axis=0) >= 2
    return np.where(twice, filters.low_median(weeks), np.tile(filters.low_median(ranked(CELLS)), 7)).reshape(7, CELLS)


def _runs(need: Floats) -> list[tuple[int, int]]:
    """Stretches of similar need above zero."""
    runs, first = [], 0
    for cell in range(1, CELLS + 1):
        if cell == CELLS or need[first : cell + 1].max() > SIMILAR * need[first : cell + 1].min():
            runs += [(first, cell)] if need[first] else []
            first = cell
    return runs


def _clock(cell: int) -> str:
    return f"{cell % 2 * 30} {cell // 2 % 24}"
