"""From pods to one replica of their workload."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from heapq import heappop, heappush
from typing import NamedTuple

import numpy as np

from kubesnug.cluster.metrics.grid import Grid, Trace, highest
from kubesnug.cluster.metrics.layout import ContainerKey
from kubesnug.cluster.metrics.owners import Owners
from kubesnug.cluster.metrics.runs import ByPlace, Runs
from kubesnug.core.arrays import Floats
from kubesnug.core.objects import Workload
from kubesnug.core.units import CPU, MEMORY
from kubesnug.core.usage import surplus_runs

Pods = dict[str, list[ContainerKey]]  # a workload's containers, by pod


class ReplicaSpread(NamedTuple):
    """For each slot, over the replicas that have a sample in it; NaN where none has."""

    mean: Floats
    top: Floats
    replicas: Floats


def across(replicas: Iterable[Trace], grid: Grid) -> ReplicaSpread:
    replicas = list(replicas)
    if len(replicas) == 1 and len(only := replicas[0].values) == grid.slots and not np.isnan(only).any():
        return ReplicaSpread(only, only, np.broadcast_to(np.float32(1), grid.slots))
    total, count = np.zeros(grid.slots), np.zeros(grid.slots, np.float32)
    top = np.full(grid.slots, np.nan, np.float32)
    for trace in replicas:
        sampled = ~np.isnan(trace.values)
        np.add(total[trace.span], trace.values, out=total[trace.span], where=sampled)
        count[trace.span] += sampled
        np.fmax(top[trace.span], trace.values, out=top[trace.span])
    alone = count.max() <= 1  # as in most workloads, which then need one array less
    count[count == 0] = np.nan
    return ReplicaSpread(top if alone else (total / count).astype(np.float32), top, count)


class Grouped(NamedTuple):
    cpu: ByPlace
    memory: ByPlace
    pods: dict[Workload, Pods]
    surplus: dict[Workload, Pods]  # past runs, too many to give each a history
    unowned: set[tuple[str, str]]

    @classmethod
    def of(cls, all_runs: Sequence[Runs], owners: Owners, unsampled: Iterable[ContainerKey] = ()) -> "Grouped":
        """It takes the traces out of the runs, so that those which it forgets are freed."""
        cpu, memory = _merged(runs.cpu for runs in all_runs), _merged(runs.memory for runs in all_runs)
        pods: defaultdict[Workload, Pods] = defaultdict(lambda: defaultdict(list))
        last_seen: dict[Workload, int] = {}
        unowned = set()
        for place in sorted({*cpu, *memory, *unsampled}):
            if not (workload := owners.of(place.namespace, place.pod)):
                unowned.add(place[:2])
                continue
            pods[workload][place.pod].append(place)
            if workload not in owners.present:
                stops = (trace.stop for trace in memory.get(place, ()))
                last_seen[workload] = max([last_seen.get(workload, 0), *stops])
        surplus = {workload: pods.pop(workload) for workload in sorted(surplus_runs(last_seen))}
        return cls(cpu, memory, dict(sorted(pods.items())), surplus, unowned)

    def lanes(self) -> dict[Workload, list[list[Trace]]]:
        """The surplus' whole pods, dealt to made-up Jobs that run one at a time, so as few as ever ran at once."""
        by_namespace: defaultdict[str, list[list[Trace]]] = defaultdict(list)
        for workload, pods in self.surplus.items():
            by_namespace[workload.namespace] += self.whole(pods)
        lanes = defaultdict(list)
        for namespace, runs in by_namespace.items():
            ends: list[tuple[int, int]] = []  # a heap of each lane's last stop, and its number
            for pod in sorted(runs, key=lambda each: each[CPU].first):
                number = heappop(ends)[1] if ends and ends[0][0] < pod[CPU].first else len(ends)
                heappush(ends, (pod[CPU].stop, number))
                lanes[Workload(namespace, "Job", f"(deleted {number + 1})")].append(pod)
        return lanes

    def forget(self, places: Iterable[ContainerKey]) -> None:
        for place in places:
            self.cpu.pop(place, None)
            self.memory.pop(place, None)

    def whole(self, pods: Pods) -> list[list[Trace]]:
        """[pod, resource], of those that have samples."""
        sampled = (
            places for places in pods.values() if any(each in self.cpu or each in self.memory for each in places)
        )
        return [_whole_pod(places, self.cpu, self.memory) for places in sampled]


def workload_usage(all_runs: Sequence[Runs], owners: Owners, grid: Grid) -> tuple[list[Workload], Floats]:
    """[workload, resource, slot] of whole pods: the replicas' mean for CPU and their maximum for memory."""
    grouped = Grouped.of(all_runs, owners)
    usage = np.empty((len(grouped.pods), 2, grid.slots), np.float32)
    for row, pods in enumerate(map(grouped.whole, grouped.pods.values())):
        usage[row, CPU] = across((pod[CPU] for pod in pods), grid).mean
        usage[row, MEMORY] = across((pod[MEMORY] for pod in pods), grid).top
    return list(grouped.pods), usage


def _merged(sources: Iterable[ByPlace]) -> ByPlace:
    places: defaultdict[ContainerKey, list[Trace]] = defaultdict(list)
    for source in sources:
        for place in list(source):
            places[place] += source.pop(place)
    return dict(places)


def _whole_pod(places: list[ContainerKey], *resources: ByPlace) -> list[Trace]:
    """The sum of a pod's containers; NaN where one that ran has no sample of that resource."""
    traces = [[highest(resource.get(place, [])) for place in places] for resource in resources]
    sampled = [trace for resource in traces for trace in resource if len(trace.values)]
    first, stop = min(trace.first for trace in sampled), max(trace.stop for trace in sampled)
    values = np.array([[trace.over(first, stop) for trace in resource] for resource in traces])
    running = ~np.isnan(values).all(axis=0)
    sums = np.where(running.any(axis=0), np.where(running, values, 0).sum(axis=1), np.nan)
    return [Trace({}, first, each) for each in sums]
