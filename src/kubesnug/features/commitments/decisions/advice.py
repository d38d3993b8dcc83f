"""All that `kubesnug commit` reports."""

from collections.abc import Sequence

from kubesnug.core.errors import InputError
from kubesnug.core.notation import quote
from kubesnug.features.commitments.decisions.backtest import backtest, default_start
from kubesnug.features.commitments.decisions.costs import uncommitted
from kubesnug.features.commitments.decisions.rules import bought, optimum, resized_each_year, simple, terms
from kubesnug.features.commitments.decisions.timeline import calendar_hours, lay_out, summed
from kubesnug.features.commitments.model import Advice, CommitmentRates, DemandCalendar, NodeDemand, Owned

# A month counts as partial when it lacks more than this share of its hours.
MOST_MISSING = 0.05


def advise(
    demand: NodeDemand, rates: CommitmentRates, owned: Sequence[Owned] = (), backtest_from: str | None = None
) -> Advice:
    timeline = lay_out(demand, owned)
    start = default_start(timeline) if backtest_from is None else _chosen_start(timeline, backtest_from)
    hours = summed(timeline)
    partial = hours < (1 - MOST_MISSING) * calendar_hours(timeline, demand.zone)
    return Advice(
        demand=demand,
        rates=rates,
        owned=tuple(owned),
        timeline=timeline,
        optimum=bought(optimum, timeline, rates),
        simple=bought(simple, timeline, rates),
        uncommitted=uncommitted(timeline, rates),
        resized=resized_each_year(timeline, rates) if rates.yearly and len(terms(timeline)) > 1 else None,
        backtest=None if start is None else backtest(timeline, rates, start),
        month_hours=hours,
        partial_months=tuple(month for month, short in zip(timeline.months, partial, strict=True) if short),
    )


def _chosen_start(timeline: DemandCalendar, month: str) -> int:
    if month not in timeline.months[1:]:
        span = f"the demand runs from {timeline.months[0]} to {timeline.months[-1]}"
        raise InputError("--backtest-from", f"{quote(month)} is not a month with demand after the first; {span}")
    return timeline.months.index(month)
