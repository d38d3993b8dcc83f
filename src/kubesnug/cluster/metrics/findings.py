"""Everything that is read about containers, still by pod."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple, TypeVar

from kubesnug.cluster.metrics.batches import Batches
from kubesnug.cluster.metrics.grid import Grid, Trace
from kubesnug.cluster.metrics.jvm import Heap, read_heaps
from kubesnug.cluster.metrics.layout import ContainerKey
from kubesnug.cluster.metrics.oom_kills import EVENTS, find_killed, read_oom_kills
from kubesnug.cluster.metrics.owners import Live, Owners, read_owners
from kubesnug.cluster.metrics.runs import Runs, read_runs
from kubesnug.cluster.metrics.sources import SeriesSources, find_sources, no_containers
from kubesnug.cluster.metrics.starts import CURVE, Start, read_bursts, read_starts
from kubesnug.cluster.metrics.throttling import read_throttling
from kubesnug.cluster.tasks import all_of, together
from kubesnug.core.evidence import OomKill, StartUp

Value = TypeVar("Value")


class Basics(NamedTuple):
    series: SeriesSources
    runs: list[Runs]
    owners: Owners


class Details(NamedTuple):
    starts: dict[ContainerKey, list[Start]]
    bursts: dict[ContainerKey, StartUp]
    throttled: dict[ContainerKey, Trace]
    kills: dict[ContainerKey, list[OomKill]]
    counts_kills: bool  # cAdvisor's counter exists
    heaps: dict[ContainerKey, Heap]


async def read_basics(batches: Batches, grid: Grid, live: Live, namespaces: Collection[str] = ()) -> Basics:
    found = await find_sources(batches, grid, namespaces)
    async with together() as group:
        owners = group.create_task(read_owners(batches, grid, live, namespaces))
        runs = await all_of(read_runs(batches, source, grid) for source in found.sources)
        if not any(each.cpu or each.memory for each in runs):
            raise no_containers(batches, found, grid, namespaces)
    if any(each.outruns_index for each in runs):
        batches.trusts_index = False
        return Basics(found, runs, await read_owners(batches, grid, live, namespaces))
    return Basics(found, runs, owners.result())


async def read_details(batches: Batches, grid: Grid, basics: Basics, namespaces: Collection[str]) -> Details:
    async with together() as group:
        throttled = group.create_task(all_of(read_throttling(batches, runs) for runs in basics.runs))
        kills = group.create_task(_read_kills(batches, grid, basics, namespaces))
        heaps = group.create_task(read_heaps(batches, grid, namespaces))
        starts = await all_of(read_starts(batches, runs) for runs in basics.runs)
        bursts = await all_of(
            read_bursts(batches, runs, _latest(found, basics.owners, grid))
            for runs, found in zip(basics.runs, starts, strict=True)
        )
    return Details(_united(starts), _united(bursts), _united(throttled.result()), *kills.result(), heaps.result())


async def _read_kills(
    batches: Batches, grid: Grid, basics: Basics, namespaces: Collection[str]
) -> tuple[dict[ContainerKey, list[OomKill]], bool]:
    totals = _united(await all_of(runs.totals(batches, EVENTS) for runs in basics.runs))
    state = await find_killed(batches, grid, namespaces) + basics.owners.recorded_pods
    kills = await read_oom_kills(batches, grid, basics.runs, [place for place in totals if totals[place]], state)
    return {place: kills[place] for place in kills if not namespaces or place.namespace in namespaces}, bool(totals)


def _latest(starts: Mapping[ContainerKey, list[Start]], owners: Owners, grid: Grid) -> dict[ContainerKey, Start]:
    """For each container of a workload, the latest start that has had its full time."""
    candidates: defaultdict[object, list[tuple[Start, ContainerKey]]] = defaultdict(list)
    for place, found in starts.items():
        if workload := owners.of(place.namespace, place.pod):
            candidates[workload, place.container] += [(each, place) for each in found if each.time + CURVE <= grid.end]
    return {place: start for start, place in (max(found) for found in candidates.values() if found)}


def _united(mappings: Iterable[Mapping[ContainerKey, Value]]) -> dict[ContainerKey, Value]:
    return {place: value for mapping in mappings for place, value in mapping.items()}
