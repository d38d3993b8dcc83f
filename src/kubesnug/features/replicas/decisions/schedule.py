"""The floor that a schedule sets. It follows from the time alone, so a restart changes nothing."""

import math
from collections.abc import Iterator
from datetime import datetime

import numpy as np
from cronsim import CronSim

from kubesnug.core.arrays import Ints
from kubesnug.core.units import HOUR
from kubesnug.features.replicas.model import CronWindow, DateRange, ReplicaSchedule


def spans(schedule: ReplicaSchedule, start: float, end: float) -> Iterator[DateRange]:
    """The windows and dates that are open at any moment from `start` to `end`, both included."""
    yield from (span for span in schedule.dates if span.start <= end and span.end > start)
    for window in schedule.windows:
        yield from (span for span in _occurrences(window, schedule, start, end) if span.end > start)


def highest_span(schedule: ReplicaSchedule, now: float, lead: float) -> DateRange | None:
    return max(spans(schedule, now, now + lead), key=lambda span: span.replicas, default=None)


def scheduled_floors(schedule: ReplicaSchedule, start: int, step: int, steps: int, lead: float) -> Ints:
    """For each step, so that replicas that take `lead` to start are Ready throughout each span."""
    floors = np.zeros(steps, np.int64)
    for span in spans(schedule, start, start + steps * step + lead):
        first, stop = (span.start - lead - start) / step, min((span.end - start) / step, steps)
        part = floors[max(math.floor(first), 0) : math.ceil(stop)]
        np.maximum(part, span.replicas, out=part)
    return floors


def _occurrences(window: CronWindow, schedule: ReplicaSchedule, start: float, end: float) -> Iterator[DateRange]:
    def fires(cron: str, beyond: float, *, reverse: bool = False) -> float:
        found = next(CronSim(cron, datetime.fromtimestamp(beyond, schedule.zone), reverse=reverse), None)
        return found.timestamp() if found else math.inf

    # Begin early: searching backwards from within a change of the clock can miss a start.
    early = start - 3 * HOUR
    opens = min(fires(window.start, early, reverse=True), fires(window.start, early - 1))
    while opens <= end:
        if datetime.fromtimestamp(opens, schedule.zone).date() in schedule.excluded:
            opens = fires(window.start, opens)
            continue
        closes = fires(window.end, opens)
        yield DateRange(window.name, opens, closes, window.replicas)
        opens = fires(window.start, closes - 1) if closes <= end else math.inf
