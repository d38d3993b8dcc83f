"""Purchases over more than one yearly term."""

from itertools import pairwise

import numpy as np

from kubesnug.features.commitments.decisions.costs import priced
from kubesnug.features.commitments.decisions.rules import optimum
from kubesnug.features.commitments.decisions.timeline import between, month_numbers
from kubesnug.features.commitments.model import MONTHS_PER_TERM, Purchase, Rates, Timeline


def terms(timeline: Timeline) -> list[tuple[int, int]]:
    """Runs of 12 calendar months, as indices. The last takes in what is left, since nobody sells part of a year."""
    elapsed = month_numbers(timeline) - month_numbers(timeline)[0]
    starts = MONTHS_PER_TERM * np.arange(max(1, (elapsed[-1] + 1) // MONTHS_PER_TERM))
    return list(pairwise([*np.unique(np.searchsorted(elapsed, starts)).tolist(), len(elapsed)]))


def resized_each_year(timeline: Timeline, rates: Rates) -> Purchase:
    yearly, monthly = np.zeros((2, len(timeline.months)), np.int64)
    for first, last in terms(timeline):
        yearly[first:last], monthly[first:last] = optimum(between(timeline, first, last), rates)
    return priced(timeline, rates, yearly, monthly)
