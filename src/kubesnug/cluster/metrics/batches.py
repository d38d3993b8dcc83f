"""Few large queries: as much at a time as a server comfortably takes, and half of that whenever it refuses."""

import math
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from itertools import chain
from typing import TypeVar

import numpy as np
from numpy.typing import DTypeLike

from kubesnug.cluster.metrics.answers import AnswerSeries, Labels
from kubesnug.cluster.metrics.client import Client, NotServedError, TooLargeError
from kubesnug.cluster.metrics.grid import Grid, Trace, highest
from kubesnug.cluster.metrics.promql import Selection, equal
from kubesnug.cluster.tasks import all_of

Item = TypeVar("Item")
Query = Callable[[Selection], str]

POINTS_PER_QUERY = 700_000  # about 25 MB of JSON
MOST_SLOTS = 10_000  # Prometheus allows 11,000
FEW_SLOTS = 12  # below this, dividing the series is better than dividing the time again


class Batches:
    """The queries of one job, and the warnings that they got."""

    def __init__(self, client: Client) -> None:
        self.endpoint = client.endpoint
        self.cluster = Selection(equal(client.endpoint.cluster))
        self.warnings: set[str] = set()
        self.asked = 0
        self.trusts_index = True
        self._client = client

    async def instant(self, query: Query, selection: Selection, time: float) -> list[AnswerSeries]:
        async def fetch(part: Selection, _: Grid) -> list[AnswerSeries]:
            return await self._ask("query", [("query", query(part)), ("time", f"{time:.3f}")])

        return await _halving(fetch, selection, Grid(int(time), 1))

    async def traces(
        self,
        query: Query,
        selection: Selection,
        grid: Grid,
        *,
        series: int = 1,
        downsampled: str = "",
        dtype: DTypeLike = np.float64,
    ) -> list[Trace]:
        """A range query. `series` is how many are expected at a time; `downsampled` is Thanos' coarsest source."""

        async def fetch(part: Selection, slots: Grid) -> list[Trace]:
            asked = {"query": query(part), "start": slots.start + slots.step, "end": slots.end, "step": slots.step}
            extra = {"max_source_resolution": downsampled} if downsampled else {}
            found = await self._ask("query_range", (asked | extra).items())
            return [trace for each in found if (trace := _lay_out(each, grid, dtype))]

        pieces = math.ceil(max(grid.slots * series / POINTS_PER_QUERY, grid.slots / MOST_SLOTS))
        length = math.ceil(grid.slots / pieces)
        parts = [grid.part(first, first + length) for first in range(0, grid.slots, length)]
        answers = await all_of(_halving(fetch, selection, part) for part in parts)
        return joined(trace for answer in answers for trace in answer)

    async def coarse_traces(
        self, function: Callable[[Selection, int], str], selection: Selection, grid: Grid, step: int, series: int = 1
    ) -> list[Trace]:
        """In longer slots, whose length `function` gets. They lie on its multiples, where caches would move them."""

        async def read(slots: Grid) -> list[Trace]:
            return await self.traces(lambda part: function(part, step), selection, slots, series=series)

        whole = Grid(grid.start // step * step, (grid.end - 1) // step - grid.start // step, step)
        # The last is cut short, as Mimir drops what lies in the future.
        last, *earlier = await all_of(read(each) for each in (Grid(grid.end - grid.step, 1), whole) if each.slots)
        return joined(chain(*earlier, (trace._replace(first=whole.slots) for trace in last)))

    async def label_sets(
        self, selectors: Callable[[Selection], Iterable[str]], selection: Selection, grid: Grid
    ) -> list[Labels]:
        """The labels of the series that match any selector. A server's index knows them without reading samples."""

        async def fetch(part: Selection, slots: Grid) -> list[AnswerSeries]:
            if self.trusts_index:
                with suppress(NotServedError):
                    matches = (("match[]", selector) for selector in selectors(part))
                    return await self._ask("series", [*matches, ("start", slots.start), ("end", slots.end)])
            query = " or ".join(f"last_over_time({each}[{slots.end - slots.start}s])" for each in selectors(part))
            return await self._ask("query", [("query", query), ("time", slots.end)])

        return [series.labels for series in await _halving(fetch, selection, grid)]

    async def _ask(self, path: str, parameters: Iterable[tuple[str, object]]) -> list[AnswerSeries]:
        self.asked += 1
        answer = await self._client.ask(path, parameters)
        self.warnings.update(answer.warnings)
        return answer.series


def joined(pieces: Iterable[Trace]) -> list[Trace]:
    """One trace for each set of labels."""
    by_labels = defaultdict(list)
    for piece in pieces:
        by_labels[frozenset(piece.labels.items())].append(piece)
    return [highest(by_labels.pop(labels)) for labels in list(by_labels)]


async def _halving(
    fetch: Callable[[Selection, Grid], Awaitable[list[Item]]], selection: Selection, grid: Grid
) -> list[Item]:
    try:
        return await fetch(selection, grid)
    except TooLargeError as error:
        middle = grid.slots // 2
        by_time = [(selection, grid.part(0, middle)), (selection, grid.part(middle, grid.slots))] if middle else []
        by_series = [(half, grid) for half in selection.halves()]
        halves = (by_series or by_time) if error.of_series or grid.slots <= FEW_SLOTS else by_time
        if not halves:
            raise
    # One after the other, so that a server that refuses everything is found out in a few requests.
    return [item for half in halves for item in await _halving(fetch, *half)]


def _lay_out(series: AnswerSeries, grid: Grid, dtype: DTypeLike) -> Trace | None:
    slots = np.rint((series.times - grid.start) / grid.step).astype(np.int64) - 1
    usable = (slots >= 0) & (slots < grid.slots) & ~np.isnan(series.values)
    if not usable.any():
        return None
    if usable.all() and slots[-1] - slots[0] + 1 == len(slots):  # as most are: one value for each slot
        return Trace(series.labels, int(slots[0]), series.values.astype(dtype))
    slots = slots[usable]
    first = int(slots.min())
    values = np.full(slots.max() - first + 1, np.nan, dtype)
    values[slots - first] = series.values[usable]
    return Trace(series.labels, first, values)
