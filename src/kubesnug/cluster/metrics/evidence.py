"""Gathers what was read of each pod under the container of its workload."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain

import numpy as np
from msgspec.structs import replace

from kubesnug.cluster.metrics.batches import Batches
from kubesnug.cluster.metrics.findings import Basics, Details
from kubesnug.cluster.metrics.grid import Grid, Trace, highest, peak
from kubesnug.cluster.metrics.jvm import Heap
from kubesnug.cluster.metrics.layout import ContainerKey
from kubesnug.cluster.metrics.oom_kills import EVENTS
from kubesnug.cluster.metrics.owners import POD_OWNER
from kubesnug.cluster.metrics.promql import CPU_SECONDS, WORKING_SET
from kubesnug.cluster.metrics.replicas import Grouped, across
from kubesnug.cluster.metrics.runs import ByPlace
from kubesnug.cluster.metrics.throttling import THROTTLED
from kubesnug.core.evidence import ContainerEvidence, Evidence, Jvm, Missing, StartUp
from kubesnug.core.objects import Workload
from kubesnug.core.units import CPU, MEMORY

MESH_PROXIES = ("istio-proxy",)  # serves the application's metrics beside its own


def assemble(batches: Batches, grid: Grid, basics: Basics, details: Details) -> Evidence:
    grouped = Grouped.of(basics.runs, basics.owners, details.kills)
    gatherer = _Gatherer(grid, basics, details, grouped)
    groups: defaultdict[tuple[Workload, str], list[ContainerKey]] = defaultdict(list)
    for workload, pods in grouped.pods.items():
        for place in chain(*pods.values()):
            groups[workload, place.container].append(place)
    containers = {key: gatherer.container(groups[key]) for key in sorted(groups)}
    for lane, runs in grouped.lanes().items():
        containers[lane, ""] = _use([pod[CPU] for pod in runs], [pod[MEMORY] for pod in runs], grid)
    sampled = np.zeros(grid.slots, bool)
    for each in containers.values():
        sampled |= ~np.isnan(each.replicas)
    return Evidence(
        start=grid.start,
        steps=grid.slots,
        containers=containers,
        interval=max(runs.resolution.interval for runs in basics.runs),
        covered=float(sampled.sum() * grid.step),
        partial=tuple(sorted(batches.warnings)),
        missing=tuple(_missing(batches, basics, details)),
        unlabelled=frozenset(filter(None, (basics.owners.of(*pod) for pod in basics.series.unlabelled))),
        unowned_pods=tuple(sorted(map("/".join, grouped.unowned))),
        queries=batches.asked,
    )


def _use(cpu: list[Trace], memory: list[Trace], grid: Grid) -> ContainerEvidence:
    of_cpu, of_memory = across(cpu, grid), across(memory, grid)
    return ContainerEvidence(
        cpu_mean=of_cpu.mean,
        cpu_max=of_cpu.top,
        memory=of_memory.top,
        steady_cpu=of_cpu.top,
        replicas=np.fmax(of_cpu.replicas, of_memory.replicas),
        throttled=np.broadcast_to(np.float32(np.nan), grid.slots),
    )


class _Gatherer:
    def __init__(self, grid: Grid, basics: Basics, details: Details, grouped: Grouped) -> None:
        self.grid, self.details, self.cpu, self.memory = grid, details, grouped.cpu, grouped.memory
        self.reach = np.max([runs.resolution.rate_slots() for runs in basics.runs], axis=0)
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


def _missing(batches: Batches, basics: Basics, details: Details) -> Iterator[Missing]:
    containers, has_owners = basics.runs[0].source.selection, bool(basics.owners.recorded_pods)
    checks = (
        (CPU_SECONDS, any(runs.cpu for runs in basics.runs), "CPU use is not known"),
        (WORKING_SET, any(runs.memory for runs in basics.runs), "memory use is not known"),
        (THROTTLED, details.throttled, "throttling is not known, or no container has a CPU limit"),
        (EVENTS, details.counts_kills or has_owners, "without it or kube-state-metrics, OOM kills are not known"),
    )
    for metric, present, consequence in checks:
        if not present:
            yield Missing(metric, containers.of(metric), consequence)
    if not has_owners:
        yield Missing(POD_OWNER, batches.cluster.of(POD_OWNER), "deleted pods are traced by their names alone")
    if unlabelled := basics.series.unlabelled:
        yield Missing(WORKING_SET, containers.of(WORKING_SET), f"{len(unlabelled)} pods' series name no container")
