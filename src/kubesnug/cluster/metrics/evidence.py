"""Reads each pod's history, and gathers it under the container of its workload."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import chain
from typing import NamedTuple, TypeVar

import numpy as np
from msgspec.structs import replace

from kubesnug.cluster.metrics.batches import Batches
from kubesnug.cluster.metrics.grid import Grid, Trace, highest, peak
from kubesnug.cluster.metrics.jvm import Heap, read_heaps
from kubesnug.cluster.metrics.layout import ContainerKey
from kubesnug.cluster.metrics.oom_kills import EVENTS, find_killed, read_oom_kills
from kubesnug.cluster.metrics.owners import POD_OWNER, Live, Owners, read_owners
from kubesnug.cluster.metrics.promql import CPU_SECONDS, WORKING_SET
from kubesnug.cluster.metrics.replicas import Grouped, across
from kubesnug.cluster.metrics.runs import ByPlace, Runs, read_runs
from kubesnug.cluster.metrics.sources import SeriesSources, find_sources, no_containers
from kubesnug.cluster.metrics.starts import CURVE, ContainerStart, read_bursts, read_starts
from kubesnug.cluster.metrics.throttling import THROTTLED, read_throttling
from kubesnug.cluster.tasks import all_of, together
from kubesnug.core.evidence import ContainerEvidence, Evidence, Jvm, Missing, OomKill, StartUp
from kubesnug.core.objects import Workload
from kubesnug.core.units import CPU, MEMORY

Value = TypeVar("Value")

MESH_PROXIES = ("istio-proxy",)  # serves the application's metrics beside its own


class UsageHistory(NamedTuple):
    series: SeriesSources
    runs: list[Runs]
    owners: Owners


class Details(NamedTuple):
    starts: dict[ContainerKey, list[ContainerStart]]
    bursts: dict[ContainerKey, StartUp]
    throttled: dict[ContainerKey, Trace]
    kills: dict[ContainerKey, list[OomKill]]
    counts_kills: bool  # cAdvisor's counter exists
    heaps: dict[ContainerKey, Heap]


async def read_usage(batches: Batches, grid: Grid, live: Live, namespaces: Collection[str] = ()) -> UsageHistory:
    found = await find_sources(batches, grid, namespaces)
    async with together() as group:
        owners = group.create_task(read_owners(batches, grid, live, namespaces))
        runs = await all_of(read_runs(batches, source, grid) for source in found.sources)
        if not any(each.cpu or each.memory for each in runs):
            raise no_containers(batches, found, grid, namespaces)
    if any(each.outruns_index for each in runs):
        batches.trusts_index = False
        return UsageHistory(found, runs, await read_owners(batches, grid, live, namespaces))
    return UsageHistory(found, runs, owners.result())


async def _read_details(batches: Batches, grid: Grid, history: UsageHistory, namespaces: Collection[str]) -> Details:
    async with together() as group:
        throttled = group.create_task(all_of(read_throttling(batches, runs) for runs in history.runs))
        kills = group.create_task(_read_kills(batches, grid, history, namespaces))
        heaps = group.create_task(read_heaps(batches, grid, namespaces))
        starts = await all_of(read_starts(batches, runs) for runs in history.runs)
        bursts = await all_of(
            read_bursts(batches, runs, _latest(found, history.owners, grid))
            for runs, found in zip(history.runs, starts, strict=True)
        )
    return Details(_united(starts), _united(bursts), _united(throttled.result()), *kills.result(), heaps.result())


async def _read_kills(
    batches: Batches, grid: Grid, history: UsageHistory, namespaces: Collection[str]
) -> tuple[dict[ContainerKey, list[OomKill]], bool]:
    totals = _united(await all_of(runs.totals(batches, EVENTS) for runs in history.runs))
    state = await find_killed(batches, grid, namespaces) + history.owners.recorded_pods
    kills = await read_oom_kills(batches, grid, history.runs, [place for place in totals if totals[place]], state)
    return {place: kills[place] for place in kills if not namespaces or place.namespace in namespaces}, bool(totals)


def _latest(
    starts: Mapping[ContainerKey, list[ContainerStart]], owners: Owners, grid: Grid
) -> dict[ContainerKey, ContainerStart]:
    """For each container of a workload, the latest start that has had its full time."""
    candidates: defaultdict[object, list[tuple[ContainerStart, ContainerKey]]] = defaultdict(list)
    for place, found in starts.items():
        if workload := owners.of(place.namespace, place.pod):
            candidates[workload, place.container] += [(each, place) for each in found if each.time + CURVE <= grid.end]
    return {place: start for start, place in (max(found) for found in candidates.values() if found)}


def _united(mappings: Iterable[Mapping[ContainerKey, Value]]) -> dict[ContainerKey, Value]:
    return {place: value for mapping in mappings for place, value in mapping.items()}


async def read_evidence(batches: Batches, grid: Grid, live: Live, namespaces: Collection[str]) -> Evidence:
    history = await read_usage(batches, grid, live, namespaces)
    details = await _read_details(batches, grid, history, namespaces)
    missing = tuple(_missing(batches, history, details))
    grouped = Grouped.of(history.runs, history.owners, details.kills)
    reader = _ContainerReader(grid, history, details, grouped)
    groups: defaultdict[tuple[Workload, str], list[ContainerKey]] = defaultdict(list)
    for workload, pods in grouped.pods.items():
        for place in chain(*pods.values()):
            groups[workload, place.container].append(place)
    containers = {}
    for key in sorted(groups):
        containers[key] = reader.container(groups[key])
        grouped.forget(groups[key])
    for lane, runs in grouped.lanes().items():
        containers[lane, ""] = _use([pod[CPU] for pod in runs], [pod[MEMORY] for pod in runs], grid)
    sampled = np.zeros(grid.slots, bool)
    for each in containers.values():
        sampled |= ~np.isnan(each.replicas)
    return Evidence(
        start=grid.start,
        steps=grid.slots,
        containers=containers,
        interval=max(runs.resolution.interval for runs in history.runs),
        covered=float(sampled.sum() * grid.step),
        partial=tuple(sorted(batches.warnings)),
        missing=missing,
        unlabelled=frozenset(filter(None, (history.owners.of(*pod) for pod in history.series.unlabelled))),
        unowned_pods=tuple(sorted(map("/".join, grouped.unowned))),
        queries=batches.asked,
    )


def _use(cpu: list[Trace], memory: list[Trace], grid: Grid) -> ContainerEvidence:
    of_cpu, of_memory = across(cpu, grid), across(memory, grid)
    replicas = np.fmax(of_cpu.replicas, of_memory.replicas)
    return ContainerEvidence(
        cpu_mean=of_cpu.mean,
        cpu_max=of_cpu.top,
        memory=of_memory.top,
        steady_cpu=of_cpu.top,
        replicas=np.broadcast_to(replicas[0], grid.slots) if (replicas == replicas[0]).all() else replicas,
        throttled=np.broadcast_to(np.float32(np.nan), grid.slots),
    )


class _ContainerReader:
    def __init__(self, grid: Grid, history: UsageHistory, details: Details, grouped: Grouped) -> None:
        self.grid, self.details, self.cpu, self.memory = grid, details, grouped.cpu, grouped.memory
        self.reach = np.max([runs.resolution.rate_slots() for runs in history.runs], axis=0)
        self.heaps = _by_container(details.heaps, self.memory)

    def container(self, places: list[ContainerKey]) -> ContainerEvidence:
        grid, details = self.grid, self.details
        cpu, memory = ([highest(found.get(place, [])) for place in places] for found in (self.cpu, self.memory))
        use = _use(cpu, memory, grid)
        starts = sorted((start, place) for place in places for start in details.starts.get(place, ()))
        bursts = [details.bursts[place] for _, place in starts if place in details.bursts]
        throttled = [details.throttled[place] for place in places if place in details.throttled]
        return replace(
            use,
            steady_cpu=across(self._steady_cpu(places), grid).top if starts else use.steady_cpu,
            throttled=across(throttled, grid).top if throttled else use.throttled,
            start_up=bursts[-1] if bursts else StartUp(),
            oom_kills=tuple(sorted(kill for place in places for kill in details.kills.get(place, ()))),
            jvm=_jvm([self.heaps[place] for place in places if place in self.heaps]),
        )

    def _steady_cpu(self, places: list[ContainerKey]) -> Iterator[Trace]:
        """Without the slots whose windows reach into a start."""
        for place in places:
            for trace in self.cpu.get(place, ()):
                values = trace.values.copy()
                for start in (each for each in self.details.starts.get(place, ()) if each.began(trace)):
                    slot = self.grid.slot(start.time)
                    values[max(0, slot - trace.first) : max(0, slot + 1 + self.reach[slot] - trace.first)] = np.nan
                yield trace._replace(values=values)


def _by_container(heaps: dict[ContainerKey, Heap], memory: ByPlace) -> dict[ContainerKey, Heap]:
    """A JVM whose series name no container, or only the proxy before it, is taken to be its pod's largest."""
    in_pod = defaultdict(list)
    for place in memory:
        if place.container not in MESH_PROXIES:
            in_pod[place[:2]].append(place)
    by_container = {}
    for place, heap in heaps.items():
        if candidates := in_pod[place[:2]]:
            largest = max(candidates, key=lambda each: peak(highest(memory[each]).values))
            by_container[place if place in candidates else largest] = heap
    return by_container


def _jvm(heaps: list[Heap]) -> Jvm | None:
    if not heaps:
        return None
    latest = max(heap.last_seen for heap in heaps)
    return Jvm(
        heap_limit=peak(np.array([heap.jvm.heap_limit for heap in heaps if heap.last_seen == latest])),
        heap_used=peak(np.array([heap.jvm.heap_used for heap in heaps])),
        non_heap_used=peak(np.array([heap.jvm.non_heap_used for heap in heaps])),
    )


def _missing(batches: Batches, history: UsageHistory, details: Details) -> Iterator[Missing]:
    containers, has_owners = history.runs[0].source.selection, bool(history.owners.recorded_pods)
    checks = (
        (CPU_SECONDS, any(runs.cpu for runs in history.runs), "CPU use is not known"),
        (WORKING_SET, any(runs.memory for runs in history.runs), "memory use is not known"),
        (THROTTLED, details.throttled, "throttling is not known, or no container has a CPU limit"),
        (EVENTS, details.counts_kills or has_owners, "without it or kube-state-metrics, OOM kills are not known"),
    )
    for metric, present, consequence in checks:
        if not present:
            yield Missing(metric, containers.of(metric), consequence)
    if not has_owners:
        yield Missing(POD_OWNER, batches.cluster.of(POD_OWNER), "deleted pods are traced by their names alone")
    if unlabelled := history.series.unlabelled:
        yield Missing(WORKING_SET, containers.of(WORKING_SET), f"{len(unlabelled)} pods' series name no container")
