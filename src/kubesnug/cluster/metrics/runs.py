"""CPU and memory of every container that ran, on a grid.

Prometheus is asked for each series by itself: merging them here costs far less than its aggregation does.
"""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from itertools import combinations
from typing import NamedTuple

import numpy as np

from kubesnug.cluster.metrics.batches import POINTS_PER_QUERY, Batches
from kubesnug.cluster.metrics.counters import MOST_CORES, rate_of, within
from kubesnug.cluster.metrics.grid import Grid, Trace, highest, peak
from kubesnug.cluster.metrics.layout import ContainerKey
from kubesnug.cluster.metrics.promql import (
    CPU_SECONDS,
    WORKING_SET,
    Selection,
    SelectionPart,
    family,
    highest_of,
    one_of,
)
from kubesnug.cluster.metrics.resolution import Resolution, Windows, measure
from kubesnug.cluster.metrics.sources import Source, several_clusters
from kubesnug.cluster.tasks import all_of, together
from kubesnug.core.arrays import Ints
from kubesnug.core.units import DAY, MINUTE, STEPS_PER_HOUR

ByPlace = dict[ContainerKey, list[Trace]]

_POD_UID = re.compile(r"pod([0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12})")
# Labels that may also be a node's, and so tell of two clusters only when one pod has two values.
_SITE_LABELS = ("env", "environment", "stage", "region", "datacenter", "dc", "site", "project", "project_id")
_OF_A_RUN = {"id", "name", "image", "instance", "node", "__name__"}
SAMPLED_FAMILIES = 20
DOWNSAMPLED_WINDOW = 20 * MINUTE
LINGERING = 3  # slots, beyond the rate's window, in which a dead container may still be reported


class Runs(NamedTuple):
    """The containers of one source. A place has a trace for each run, and for each duplicate of it."""

    source: Source
    resolution: Resolution
    cpu: ByPlace
    memory: ByPlace

    def by_place(self, traces: Iterable[Trace]) -> ByPlace:
        places = defaultdict(list)
        for trace in traces:
            if self.source.wants(place := self.source.layout.place(trace.labels)):
                places[place].append(trace)
        return dict(places)

    async def totals(self, batches: Batches, counter: str) -> dict[ContainerKey, float]:
        """How far a counter that is mostly still has got in each place, to tell which are worth reading in full."""
        traces = await batches.coarse_traces(highest_of(counter), self.source.selection, self.resolution.grid, DAY)
        return {place: peak(highest(found).values) for place, found in self.by_place(traces).items()}

    @property
    def outruns_index(self) -> bool:
        """Azure Monitor, and Mimir under a limit, list only recent series, and do not say so."""
        unlisted = (traces for place, traces in self.memory.items() if place not in self.source.places)
        return any(trace.stop + STEPS_PER_HOUR < self.resolution.grid.slots for each in unlisted for trace in each)

    def narrowed(self, places: Collection[ContainerKey]) -> Selection:
        return self.source.layout.narrowed(self.source.selection, places)


async def read_runs(batches: Batches, source: Source, grid: Grid) -> Runs:
    def rate(part: Selection, windows: Windows) -> str:
        # Where coarse samples meet fine ones, rate() takes the longer gaps for the series' end and reads too low.
        function = "rate" if windows.rate < DOWNSAMPLED_WINDOW else "deriv"
        return source.cpu(f"{function}({part.of(CPU_SECONDS)}[{windows.rate}s])")

    def highest_memory(part: Selection, windows: Windows) -> str:
        return f"max_over_time({part.of(WORKING_SET)}[{windows.peak}s])"

    resolution = await measure(
        batches, lambda part: part.of(CPU_SECONDS), source.selection, grid, len(source.places), _sample(source)
    )
    runs = Runs(source, resolution, {}, {})

    async def read(query: Callable[[Selection, Windows], str], into: ByPlace, part: SelectionPart) -> None:
        series = math.ceil(part.share * resolution.series)
        into.update(runs.by_place(await resolution.read(batches, query, part.selection, series)))

    # Dividing by time alone would cut each of many series into many pieces, at a cost that grows with their square.
    parts = source.parts(resolution.series * grid.slots // (2 * POINTS_PER_QUERY) + 1)
    async with together() as group:
        falls = [group.create_task(_falls(batches, runs, part.selection)) for part in parts]
        await all_of(read(*job, part) for job in ((rate, runs.cpu), (highest_memory, runs.memory)) for part in parts)
    _refuse_same_names(batches, runs)
    await _mend_dips(batches, runs, {place for found in falls for place in found.result()})
    await _count_running_time_only(batches, runs)
    await _keep_within_nodes(batches, runs)
    return runs


async def _falls(batches: Batches, runs: Runs, selection: Selection) -> ByPlace:
    overlap = max(windows.rate for _, windows in runs.resolution.spans)

    def falls(part: Selection, seconds: int) -> str:
        return f"resets({part.of(CPU_SECONDS)}[{seconds + overlap}s]) > 0"

    return runs.by_place(await batches.coarse_traces(falls, selection, runs.resolution.grid, DAY))


async def _mend_dips(batches: Batches, runs: Runs, fell: set[ContainerKey]) -> None:
    """A rate that allows for falls costs the server several times as much, so only those that fell are read again."""
    source, resolution = runs.source, runs.resolution

    def rate(part: Selection, windows: Windows) -> str:
        counter = part.of(CPU_SECONDS)
        samples, mended = f"{counter}[{windows.rate}s]", rate_of(counter, windows.rate)
        if windows.rate < DOWNSAMPLED_WINDOW:
            return source.cpu(mended)
        return source.cpu(f"(deriv({samples}) and resets({samples}) == 0) or {mended}")

    # The query for falls is shown no downsampled data, but there a fall makes the slope negative.
    fell = fell | {place for place, traces in runs.cpu.items() if any((trace.values < 0).any() for trace in traces)}
    if fell:
        mended = runs.by_place(await resolution.read(batches, rate, runs.narrowed(fell), len(fell)))
        for place in fell:
            runs.cpu.pop(place, None)
        runs.cpu.update({place: mended[place] for place in fell if place in mended})


async def _keep_within_nodes(batches: Batches, runs: Runs) -> None:
    """No container uses more CPU than its node has. Every node has a core."""
    busy = [trace for traces in runs.cpu.values() for trace in traces if peak(trace.values) > 1]
    if not busy:
        return

    def sizes(part: Selection, seconds: int) -> str:
        selectors = part.of("machine_cpu_cores"), part.of("kube_node_status_capacity", 'resource="cpu"')
        return " or ".join(f"max_over_time({each}[{seconds}s])" for each in selectors)

    def node_of(trace: Trace) -> str:
        return next(filter(None, map(trace.labels.get, ("exported_node", "node", "instance"))), "")

    found = await batches.coarse_traces(sizes, batches.cluster, runs.resolution.grid, DAY)
    cores = {node_of(trace): peak(trace.values) for trace in sorted(found, key=lambda trace: peak(trace.values))}
    for trace in busy:
        trace.values[:] = within(trace.values, cores.get(node_of(trace)) or MOST_CORES)


def _sample(source: Source) -> SelectionPart | None:
    """Prometheus decodes all samples between the moments that it is asked about, so a few pods should do."""
    families = sorted({family(place.pod) for place in source.places})
    chosen = families[:: max(1, len(families) // SAMPLED_FAMILIES)]
    matchers = one_of(source.layout.pod, chosen)
    if len(chosen) == len(families) or not matchers:
        return None
    return SelectionPart(source.selection.where(*matchers), len(chosen) / len(families))


async def _count_running_time_only(batches: Batches, runs: Runs) -> None:
    """A rate is too low in a window that the samples fill only in part: at each end of a run, and beside a gap."""
    reach = runs.resolution.rate_slots()
    brief = {place for place, traces in runs.cpu.items() for trace in traces if not _mend_edges(trace, reach)}
    if not brief:
        return

    def slope(part: Selection, windows: Windows) -> str:
        return runs.source.cpu(f"deriv({part.of(CPU_SECONDS)}[{windows.rate}s])")

    slopes = runs.by_place(await runs.resolution.read(batches, slope, runs.narrowed(brief), len(brief)))
    for place in brief:
        by_labels = {frozenset(trace.labels.items()): trace for trace in slopes.get(place, ())}
        for trace in runs.cpu[place]:
            if other := by_labels.get(frozenset(trace.labels.items())):
                for first, stop in _stretches(trace):
                    if stop - first <= 2 * reach[first]:
                        part = trace.values[first - trace.first : stop - trace.first]
                        np.fmax(part, other.over(first, stop), out=part)


def _mend_edges(trace: Trace, reach: Ints) -> bool:
    """Raise each edge to the full window next to it. Tells whether every stretch had one."""
    mended = True
    for first, stop in _stretches(trace):
        values, edge = trace.values[first - trace.first : stop - trace.first], reach[first]
        if len(values) <= 2 * edge:
            mended = False
            continue
        if first > 0:
            values[:edge] = np.fmax(values[:edge], values[edge])
        if stop < len(reach):
            values[-edge:] = np.fmax(values[-edge:], values[-edge - 1])
    return mended


def _stretches(trace: Trace) -> list[list[int]]:
    """The first slot and the stop of each part without a gap."""
    changes = np.flatnonzero(np.diff(~np.isnan(trace.values), prepend=False, append=False))
    stretches: list[list[int]] = (trace.first + changes).reshape(-1, 2).tolist()
    return stretches


def _refuse_same_names(batches: Batches, runs: Runs) -> None:
    """Two pods of one name at one time are in two clusters, whatever the label between them is called."""
    allowed = LINGERING + runs.resolution.rate_slots().max()
    for traces in runs.memory.values():
        lasting = [trace for trace in traces if len(trace.values) > allowed]
        pods = {_identity(trace): trace for trace in sorted(lasting, key=lambda trace: len(trace.values))}
        for (one, a), (other, b) in combinations(pods.items(), 2):
            conflict = any(mine and theirs and mine != theirs for mine, theirs in zip(one, other, strict=True))
            together = np.count_nonzero(~np.isnan(a.values + b.over(a.first, a.stop))) if conflict else 0
            differing = [name for name in a.labels.keys() - _OF_A_RUN if a.labels[name] != b.labels.get(name, "")]
            # A pod on a node that was cut off can outlive its replacement's start, but not for most of both lives.
            if differing and together > max(allowed, len(a.values) / 2, len(b.values) / 2):
                label = min(differing, key=lambda name: (name not in _SITE_LABELS, name))
                raise several_clusters(batches, label, (a.labels[label], b.labels.get(label, "")))


def _identity(trace: Trace) -> tuple[str, ...]:
    uid = _POD_UID.search(trace.labels.get("id", ""))
    return uid[1] if uid else "", *(trace.labels.get(name, "") for name in _SITE_LABELS)
