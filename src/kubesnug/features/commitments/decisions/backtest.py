"""What advice from earlier months would have cost in later ones."""

from dataclasses import replace

import numpy as np

from kubesnug.features.commitments.decisions.costs import priced, uncommitted
from kubesnug.features.commitments.decisions.rules import Rule, optimum, resized_each_year, simple, terms
from kubesnug.features.commitments.decisions.timeline import between, month_numbers, summed
from kubesnug.features.commitments.model import (
    MONTHS_PER_TERM,
    CommitmentBacktest,
    CommitmentPurchase,
    CommitmentRates,
    DemandCalendar,
)

LEAST_HOURS_LEARNED = 7 * 24


def default_start(timeline: DemandCalendar) -> int | None:
    """The index of the first month to test: after half of the months or a year, and after at least a week of data."""
    learned = summed(timeline).cumsum()
    start = max(min(len(learned) // 2, MONTHS_PER_TERM), int(np.searchsorted(learned, LEAST_HOURS_LEARNED)) + 1)
    return start if start < len(learned) else None


def backtest(timeline: DemandCalendar, rates: CommitmentRates, start: int) -> CommitmentBacktest:
    later = between(timeline, start, len(timeline.months))
    return CommitmentBacktest(
        advice=_followed(optimum, timeline, rates, start),
        simple=_followed(simple, timeline, rates, start),
        uncommitted=uncommitted(later, rates),
        hindsight=resized_each_year(later, rates),
    )


def _followed(rule: Rule, timeline: DemandCalendar, rates: CommitmentRates, start: int) -> CommitmentPurchase:
    """Size each yearly term on the year before it, and each month on the month before it."""
    later, numbers = between(timeline, start, len(timeline.months)), month_numbers(timeline)
    yearly, monthly = np.zeros((2, len(later.months)), np.int64)
    for first, last in terms(later):
        year_ago = int(np.searchsorted(numbers, numbers[start + first - 1] - MONTHS_PER_TERM + 1))
        past = between(timeline, year_ago, start + first)
        yearly[first:last] = rule(_owning(past, between(later, first, last), 0), rates)[0]
    for month in range(len(later.months)):
        past = between(timeline, start + month - 1, start + month)
        ahead = _owning(past, between(later, month, month + 1), yearly[month])
        monthly[month] = rule(ahead, replace(rates, yearly=None))[1][0]
    return priced(later, rates, yearly, monthly)


def _owning(past: DemandCalendar, coming: DemandCalendar, more: int) -> DemandCalendar:
    """Past demand against what will be owned, on average: end dates are known ahead, and demand is not."""
    return replace(past, owned=np.full_like(past.owned, np.average(coming.owned, weights=coming.hours) + more))
