"""Totals over a span. The server adds them up, so that one number comes back for each pod."""

import math
import textwrap
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from kubesnug.cluster.metrics.answers import AnswerSeries
from kubesnug.cluster.metrics.batches import Batches, Query
from kubesnug.cluster.metrics.promql import LONGEST_FILTER, START_TIME, Selection, literal, one_of
from kubesnug.cluster.tasks import all_of
from kubesnug.features.billing.model.periods import Span

Totals = dict[tuple[str, ...], float]

TICKS = (15, 30, 60)
ROUGH_TICK = 60  # for totals that only show what is missing; each tick costs the server
LATE = 20  # seconds; cAdvisor stamps a sample when it takes it, which can be this long before the scrape
# What tells one run of a container from the next.
RUN = ("id", "name")


class Intervals(NamedTuple):
    tick: int  # seconds between two samples of a gauge
    fresh: int  # a sample that is older counts as missing

    @classmethod
    def of(cls, scrape_interval: float) -> "Intervals":
        tick = next((each for each in TICKS if each >= scrape_interval), TICKS[-1])
        return cls(tick, math.ceil(max(scrape_interval + LATE, 1.2 * scrape_interval)))

    @property
    def back(self) -> int:
        """How far before a span its first sample's predecessor is looked for."""
        return 2 * self.fresh

    def recent(self, selector: str) -> str:
        return f"last_over_time({selector}[{self.fresh}s])"


class QueryWindow(NamedTuple):
    batches: Batches
    span: Span
    intervals: Intervals

    def integral(self, gauge: str, tick: int = 0, function: str = "sum") -> str:
        """With the function `count`, the seconds for which the gauge was there."""
        tick = tick or self.intervals.tick
        # A second short, since Prometheus 2 would include both ends.
        return f"{function}_over_time(({gauge})[{self.span.seconds - 1}s:{tick}s]) * {tick}"

    def over(self, function: str, selector: str, before: int = 0) -> str:
        return f"{function}_over_time({selector}[{self.span.seconds + before}s])"

    def growth(self, part: Selection, metric: str, of_run: Sequence[str], parts: Sequence[str] = ()) -> str:
        """How much a counter grew: its last value less the last before the span, so that spans add up exactly.

        `parts` divide one run's counter, as cores and interfaces do. Duplicates collapse before anything is added.
        It is wrong for a counter that fell.
        """
        counter, length, back = part.of(metric), self.span.seconds, self.intervals.back
        run, each = ",".join((*of_run, *RUN)), ",".join((*of_run, *RUN, *parts))
        last, least = (f"max by ({each}) ({self.over(function, counter)})" for function in ("last", "min"))
        before = f"max by ({each}) (last_over_time({counter}[{back}s] offset {length}s))"
        ways = (
            f"clamp_min({last} - {before}, 0)",
            f"{last} and on ({run}) ({self.born(part)})",  # all of it, also what it used before its first scrape
            f"{last} - {least}",
        )
        return " or ".join(f"({way})" for way in ways)

    def born(self, part: Selection) -> str:
        """The runs that began in the span, or just before."""
        return f"{self.over('min', part.of(START_TIME))} >= {self.span.start - self.intervals.back}"

    def divided_by(self, label: str) -> Selection:
        return self.batches.cluster.divisible_by(label, f"exported_{label}")

    async def series(self, query: Query, selection: Selection) -> list[AnswerSeries]:
        return await self.batches.instant(query, selection, self.span.end)

    async def totals(self, query: Query, selection: Selection, by: Sequence[str]) -> Totals:
        found = await self.series(query, selection)
        return highest({tuple(each.labels.get(name, "") for name in by): float(each.values[0])} for each in found)

    async def corrected(
        self, steady: Totals, others: set[tuple[str, ...]], query: Query, selection: Selection, by: Sequence[str]
    ) -> Totals:
        """`steady`, with the query's totals for the other pods. Keys and `by` begin with the namespace and the pod.

        Joining series at every tick costs the server several times as much as adding each up by itself. Only pods
        that came, went or restarted need it, so they are asked for by name, unless they are the most.
        """
        parts = by_name(selection, by[1], (key[1] for key in others))
        found = await all_of(
            self.totals(query, part, by) for part in (parts if len(others) < len(steady) else [selection])
        )
        return highest(found) | steady


def by_name(selection: Selection, label: str, names: Iterable[str]) -> list[Selection]:
    """As few selections as can list these names."""
    text = " ".join(sorted(set(map(literal, names))))
    lines = textwrap.wrap(text, LONGEST_FILTER, break_on_hyphens=False, break_long_words=False)
    return [selection.where(*one_of(label, line.split())) for line in lines]


def highest(answers: Iterable[Totals]) -> Totals:
    """Two jobs that report the same thing count once."""
    merged: Totals = {}
    for answer in answers:
        for key, value in answer.items():
            if value >= merged.get(key, 0):  # which also drops what is negative or not a number
                merged[key] = value
    return merged
