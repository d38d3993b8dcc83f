"""When containers started, and how much CPU a start takes."""

import math
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import NamedTuple

import numpy as np

from kubesnug.cluster.metrics.batches import Batches
from kubesnug.cluster.metrics.grid import Grid, Trace, peak
from kubesnug.cluster.metrics.layout import ContainerKey
from kubesnug.cluster.metrics.promql import CPU_SECONDS, START_TIME, Selection, equal, highest_of
from kubesnug.cluster.metrics.runs import Runs
from kubesnug.cluster.tasks import all_of
from kubesnug.core.evidence import START_UP, StartUp
from kubesnug.core.units import HOUR, STEP

CURVE = START_UP + STEP  # long enough also for a start that is only known to a step
CURVE_STEP = 5  # seconds; how exactly the samples of a start are dated
MOST_CORES = 16  # that a start is believed to keep busy before its first sample
LONGEST_QUERY = 14_000  # characters; VictoriaMetrics allows 16,384


class ContainerStart(NamedTuple):
    time: float
    run: str  # the cgroup; empty where series do not tell a container's runs apart
    exact: bool = True  # otherwise the time is that of the slot with the first sample

    def began(self, trace: Trace) -> bool:
        run = trace.labels.get("id", "")
        return run == self.run or not (run and self.run)


async def read_starts(batches: Batches, runs: Runs) -> dict[ContainerKey, list[ContainerStart]]:
    grid = runs.resolution.grid
    # A restart begins a new series, unless nothing in the labels tells runs apart.
    possible = {
        place for place, traces in runs.memory.items() if any(each.first or "id" not in each.labels for each in traces)
    }
    if not possible:
        return {}
    series = min(len(possible), runs.resolution.series)
    traces = await batches.coarse_traces(highest_of(START_TIME), runs.narrowed(possible), grid, HOUR, series)
    recorded = runs.by_place(traces)
    earliest = min(trace.first for traces in runs.memory.values() for trace in traces)
    seen_from = grid.start + max(0, earliest - 1) * grid.step
    starts = {}
    for place in possible:
        if place in recorded:
            found = {
                ContainerStart(time, each.labels.get("id", "")) for each in recorded[place] for time in set(each.values)
            }
        else:  # the first sample has to stand for the start
            late = (each for each in runs.memory[place] if each.first > earliest)
            found = {
                ContainerStart(grid.start + each.first * grid.step, each.labels.get("id", ""), False) for each in late
            }
        starts[place] = _distinct(sorted(each for each in found if seen_from <= each.time < grid.end))
    return starts


async def read_bursts(
    batches: Batches, runs: Runs, chosen: Mapping[ContainerKey, ContainerStart]
) -> dict[ContainerKey, StartUp]:
    """The CPU of one start of each place. Offsets line the starts up, so that one short query covers many."""
    grid = Grid(runs.resolution.grid.end - CURVE, CURVE // CURVE_STEP, CURVE_STEP)
    answers = await all_of(_ask(batches, query, grid) for query in _queries(batches.cluster, runs, chosen, grid))
    # Duplicates are scraped at other moments, so each is measured alone.
    bursts = {}
    for place, curves in runs.by_place(chain(*answers)).items():
        if found := [burst for curve in filter(chosen[place].began, curves) if (burst := _burst(curve, chosen[place]))]:
            bursts[place] = max(found)
    return bursts


def _distinct(starts: list[ContainerStart]) -> list[ContainerStart]:
    """The kubelet and cAdvisor date the same start a little differently; cAdvisor's also names the run."""
    kept: list[ContainerStart] = []
    for start in starts:
        if kept and start.time - kept[-1].time < 5:
            kept[-1] = max(kept[-1], start, key=lambda each: each.run)
        else:
            kept.append(start)
    return kept


def _queries(
    cluster: Selection, runs: Runs, chosen: Mapping[ContainerKey, ContainerStart], grid: Grid
) -> Iterator[str]:
    terms: list[str] = []
    length = 0
    for place, start in sorted(chosen.items(), key=lambda each: each[1]):
        selection = cluster.where(*equal(dict(zip(runs.source.layout, place, strict=True))))
        offset = max(1, math.ceil(grid.start - start.time))
        term = f"{selection.of(CPU_SECONDS)} offset {offset}s"
        if terms and length + len(term) > LONGEST_QUERY:
            yield runs.source.cpu(_union(terms))
            terms, length = [], 0
        terms.append(term)
        length += len(term) + len("( or )")
    if terms:
        yield runs.source.cpu(_union(terms))


def _union(terms: list[str]) -> str:
    """As a balanced tree, since each `or` copies all that is on both its sides."""
    middle = len(terms) // 2
    return f"({_union(terms[:middle])} or {_union(terms[middle:])})" if middle else terms[0]


async def _ask(batches: Batches, query: str, grid: Grid) -> list[Trace]:
    return await batches.traces(lambda _: query, Selection(), grid)


def _burst(curve: Trace, start: ContainerStart) -> StartUp | None:
    sampled = np.flatnonzero(~np.isnan(curve.values))
    ages, used = (curve.first + sampled + 1) * CURVE_STEP, curve.values[sampled]
    # Until its first sample, a restarted container's series still shows the counter of the run before.
    if len(resets := np.flatnonzero(2 * used[1:] < used[:-1])):
        ages, used = ages[resets[0] + 1 :], used[resets[0] + 1 :]
    used = np.maximum.accumulate(used)  # any other fall is a dip
    # A series can also begin because a label changed, with a counter that has run for days.
    if used[0] > MOST_CORES * START_UP:
        return None
    kept = (np.diff(used, prepend=-1) != 0) & (ages <= START_UP + (0 if start.exact else ages[0]))
    rates = np.diff(used[kept], prepend=0) / np.diff(ages[kept], prepend=0)
    return StartUp(peak(rates if start.exact else rates[1:]), peak(used[kept]))
