"""Demand laid on the calendar."""

from collections.abc import Sequence
from datetime import datetime, tzinfo

import numpy as np

from kubesnug.core.arrays import Floats, Ints
from kubesnug.core.units import HOUR
from kubesnug.features.commitments.model import DemandCalendar, DemandHistory, Owned


def lay_out(demand: DemandHistory, owned: Sequence[Owned] = ()) -> DemandCalendar:
    first, last = (datetime.fromtimestamp(time, demand.zone) for time in (demand.starts[0], demand.ends[-1]))
    numbers = range(12 * first.year + first.month - 1, 12 * last.year + last.month)
    edges = np.array([_start_of(number, demand.zone) for number in numbers])
    changes = [time for each in owned for time in (each.start, each.end)]
    cuts = np.unique(np.concatenate([demand.starts, demand.ends, edges, changes]))
    span = np.searchsorted(demand.starts, cuts[:-1], side="right") - 1
    known = (span >= 0) & (cuts[:-1] < demand.ends[span])
    starts, ends = cuts[:-1][known], cuts[1:][known]
    seen, month = np.unique(np.searchsorted(edges, starts, side="right") - 1, return_inverse=True)
    held, price = np.zeros((2, len(starts)))
    for each in owned:
        during = (each.start <= starts) & (starts < each.end)
        held[during] += each.nodes
        price[during] += each.nodes * each.price
    names = tuple(f"{numbers[at] // 12}-{numbers[at] % 12 + 1:02}" for at in seen)
    return DemandCalendar(names, month, starts, (ends - starts) / HOUR, demand.nodes[span[known]], held, price)


def between(timeline: DemandCalendar, first: int, last: int) -> DemandCalendar:
    """The months from index `first` up to, but without, `last`."""
    return _part(timeline, slice(*np.searchsorted(timeline.month, [first, last])))


def last_days(timeline: DemandCalendar, days: int, skipped: int = 0) -> DemandCalendar:
    """The spans of this many days with data, before the `skipped` last ones. There is at least one."""
    after = timeline.hours.sum() - timeline.hours.cumsum()
    first, last = (np.count_nonzero(after.round(6) >= 24 * each) for each in (skipped + days, skipped))
    return _part(timeline, slice(first, max(last, first + 1)))


def _part(timeline: DemandCalendar, spans: slice) -> DemandCalendar:
    month = timeline.month[spans]
    columns = (timeline.starts, timeline.hours, timeline.nodes, timeline.owned, timeline.owned_price)
    return DemandCalendar(
        timeline.months[month[0] : month[-1] + 1], month - month[0], *(each[spans] for each in columns)
    )


def summed(timeline: DemandCalendar, hourly: Floats | float = 1.0) -> Floats:
    """For each month, the sum over its hours."""
    return np.bincount(timeline.month, timeline.hours * hourly).astype(np.float64)


def month_numbers(timeline: DemandCalendar) -> Ints:
    """Counted from January of the year 0, so that months without data keep their place."""
    return np.array([12 * int(name[:-3]) + int(name[-2:]) - 1 for name in timeline.months])


def calendar_hours(timeline: DemandCalendar, zone: tzinfo) -> Floats:
    return np.array([(_start_of(each + 1, zone) - _start_of(each, zone)) / HOUR for each in month_numbers(timeline)])


def _start_of(month_number: int, zone: tzinfo) -> float:
    return datetime(month_number // 12, month_number % 12 + 1, 1, tzinfo=zone).timestamp()
