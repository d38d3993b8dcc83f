"""How far apart the samples are, which changes over time where old data is downsampled, and windows that fit."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from kubesnug.cluster.metrics.batches import Batches, Query, joined
from kubesnug.cluster.metrics.grid import Grid, Trace
from kubesnug.cluster.metrics.promql import Selection, SelectionPart
from kubesnug.cluster.tasks import all_of
from kubesnug.core.arrays import Ints
from kubesnug.core.units import HOUR, MINUTE, STEP

PROBES = 14
SAMPLES_PER_RATE = 4
USUAL_INTERVAL = MINUTE
# Thanos shows downsampled blocks only when asked, and then prefers them, so finer data is looked for first.
LEVELS = (("", 15 * MINUTE), ("5m", 15 * MINUTE), ("1h", 3 * HOUR))


class Windows(NamedTuple):
    rate: int  # seconds
    peak: int
    downsampled: str


class Resolution(NamedTuple):
    grid: Grid
    spans: list[tuple[Grid, Windows]]
    series: int  # the most that were seen at one time
    interval: float  # the coarsest

    async def read(
        self,
        batches: Batches,
        query: Callable[[Selection, Windows], str],
        selection: Selection,
        series: int | None = None,
        dtype: DTypeLike = np.float32,
    ) -> list[Trace]:
        """Read the whole grid, each span with its own windows."""

        async def read_span(span: Grid, windows: Windows) -> list[Trace]:
            traces = await batches.traces(
                lambda part: query(part, windows),
                selection,
                span,
                series=min(series or self.series, self.series),
                downsampled=windows.downsampled,
                dtype=dtype,
            )
            return [trace._replace(first=trace.first + self.grid.slot(span.start)) for trace in traces]

        return joined(trace for traces in await all_of(read_span(*span) for span in self.spans) for trace in traces)

    def rate_slots(self) -> Ints:
        """For each slot, how many slots its rate looks back over."""
        lengths = [math.ceil(windows.rate / self.grid.step) for _, windows in self.spans]
        return np.repeat(lengths, [span.slots for span, _ in self.spans])


class _Probe(NamedTuple):
    interval: float
    downsampled: str
    series: int


async def measure(
    batches: Batches,
    counter: Query,
    selection: Selection,
    grid: Grid,
    expected: int,
    sample: SelectionPart | None = None,
) -> Resolution:
    """Look at a counter at a few moments, first in the sample. `expected` series are assumed if it never shows."""
    step = math.ceil(grid.slots * grid.step / PROBES / STEP) * STEP
    count = math.ceil(grid.slots * grid.step / step) + 1
    probes = Grid(grid.end - count * step, count, step)
    tries = [(sample, LEVELS[0])] if sample else []
    seen: dict[int, _Probe] = {}
    for (among, share), level in tries + [(SelectionPart(selection, 1), level) for level in LEVELS]:
        # The first moment lies at or before the start, where young data has nothing yet; alone it is not worth asking.
        if missing := [probe for probe in range(1, count) if probe not in seen]:
            first = 0 if missing[0] == 1 else missing[0]
            for probe, found in await _probe(batches, counter, among, probes.part(first, missing[-1] + 1), *level):
                seen.setdefault(first + probe, found._replace(series=math.ceil(found.series / share)))
    seen = seen or {0: _Probe(USUAL_INTERVAL, "", expected)}
    series = max(each.series for each in seen.values())
    return Resolution(grid, list(_spans(grid, probes, seen)), series, max(seen.values()).interval)


def _spans(grid: Grid, probes: Grid, seen: dict[int, _Probe]) -> Iterator[tuple[Grid, Windows]]:
    nearest = [seen[min(seen, key=lambda known: abs(known - probe))] for probe in range(probes.slots)]
    # A slot lies between two moments, and takes the coarser.
    before = [_windows(max(nearest[max(probe - 1, 0) : probe + 1]), grid.step) for probe in range(probes.slots)]
    first = 0
    for windows, slots in groupby(before[probes.slot(time)] for time in range(grid.start, grid.end, grid.step)):
        stop = first + len(list(slots))
        yield grid.part(first, stop), windows
        first = stop


async def _probe(
    batches: Batches, counter: Query, selection: Selection, probes: Grid, downsampled: str, window: int
) -> Iterator[tuple[int, _Probe]]:
    def query(part: Selection) -> str:
        samples = f"{counter(part)}[{window}s]"
        # The last increase over its rate is the time between the last two samples, however young the series.
        return f'count_values("seconds", round(idelta({samples}) / irate({samples}), 5))'

    counts: defaultdict[int, Counter[float]] = defaultdict(Counter)
    for trace in await batches.traces(query, selection, probes, downsampled=downsampled):
        interval = float(trace.labels.get("seconds", "nan"))
        for probe in np.flatnonzero(trace.values > 0).tolist():
            counts[trace.first + probe][interval if 0 < interval < math.inf else 0] += int(trace.values[probe])
    return ((probe, _probe_of(intervals, downsampled)) for probe, intervals in counts.items())


def _probe_of(intervals: Counter[float], downsampled: str) -> _Probe:
    known = sorted(filter(None, intervals.elements()))  # an idle counter tells nothing
    interval = known[len(known) * 9 // 10] if known else USUAL_INTERVAL  # past the few that missed a scrape
    return _Probe(interval, downsampled if interval > STEP / 2 else "", intervals.total())


def _windows(probed: _Probe, step: int) -> Windows:
    rate = math.ceil(SAMPLES_PER_RATE * probed.interval / MINUTE) * MINUTE
    peak = math.ceil(1.2 * probed.interval / MINUTE) * MINUTE  # so that no slot falls between two samples
    return Windows(max(step, rate), max(step, peak), probed.downsampled)
