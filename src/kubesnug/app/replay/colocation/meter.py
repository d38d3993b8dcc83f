"""What offline work got and what it did to online pods, from recorded usage and not from any forecast."""

import numpy as np

from kubesnug.app.replay.colocation.backlog import Backlog
from kubesnug.core.arrays import Floats, Ints
from kubesnug.core.columns import NOWHERE, Nodes
from kubesnug.core.units import CPU, HOUR, MEMORY, STEP, STEPS_PER_DAY
from kubesnug.features.offline.model import Harm, OfflineFigures

# The least weight in cgroup v2, as the CPU request that it stands for.
LEAST_WEIGHT = 0.026


class OfflineMeter:
    """Counts twice: with all offline demand against online pods, and with only what its CPU weight would win."""

    def __init__(self, workloads: int) -> None:
        self._steps_run = np.zeros(workloads)
        self._suffered = np.zeros((2, workloads))  # by way of counting
        self._overloaded = np.zeros((2, 2))  # pod-steps, by way and resource
        self._unserved = np.zeros(2)
        self._online = self._allocatable = self._wanted = self._allowed = 0.0

    def step(self, nodes: Nodes, hosts: Ints, usage: Floats, backlog: Backlog) -> Floats:
        """Returns the cores that each running job got."""
        size, ran, room = len(nodes.live), np.flatnonzero(hosts != NOWHERE), nodes.allocatable
        hosts, wanted = hosts[ran], backlog.wanted[backlog.running]
        cpu, memory = (np.bincount(hosts, column, size) for column in usage[ran].T)
        demand = np.bincount(backlog.node, backlog.limit, size)
        weight = LEAST_WEIGHT * np.bincount(backlog.node, minlength=size)
        won = np.minimum(demand, room[:, CPU] * weight / np.maximum(weight + nodes.requested[:, CPU], 1e-9))
        out_of_memory = (memory + np.bincount(backlog.node, wanted[:, MEMORY], size) > room[:, MEMORY])[hosts]
        for way, offline in enumerate((demand, won)):
            excess = (cpu + offline - room[:, CPU]).clip(0)
            self._overloaded[way] += np.count_nonzero(excess[hosts]), np.count_nonzero(out_of_memory)
            self._suffered[way, ran] += (excess[hosts] > 0) | out_of_memory
            self._unserved[way] += np.minimum(excess, cpu).sum()
        self._steps_run[ran] += 1
        self._online += cpu.sum()
        self._allocatable += room[:, CPU].sum()
        self._wanted += wanted[:, CPU].sum()
        self._allowed += backlog.limit.sum()
        got = np.minimum(demand, np.maximum(room[:, CPU] - cpu, won))
        return np.asarray(backlog.limit * got[backlog.node] / demand[backlog.node])

    def figures(self, backlog: Backlog, end: float) -> OfflineFigures:
        came = backlog.due < end
        finished, running, too_large = (
            int(backlog.finished.sum()),
            len(backlog.running),
            int(backlog.too_large[came].sum()),
        )
        kept = self._online + backlog.done.sum() / STEP
        return OfflineFigures(
            jobs=int(came.sum()),
            finished=finished,
            running=running,
            waiting=int(came.sum()) - finished - running - too_large,
            too_large=too_large,
            evictions=backlog.evictions,
            finished_core_hours=float(backlog.done[backlog.finished].sum()) / HOUR,
            running_core_hours=float(backlog.done[backlog.running].sum()) / HOUR,
            lost_core_hours=float(backlog.lost) / HOUR,
            squeezed_pct=_percent(self._wanted - self._allowed, self._wanted),
            cpu_utilisation_pct=_percent(kept + backlog.lost / STEP, self._allocatable),
            cpu_utilisation_kept_pct=_percent(kept, self._allocatable),
            by_demand=self._harm(0),
            by_weight=self._harm(1),
        )

    def _harm(self, way: int) -> Harm:
        return Harm(
            cpu_overload_pct=_percent(self._overloaded[way, CPU], self._steps_run.sum()),
            memory_overload_pct=_percent(self._overloaded[way, MEMORY], self._steps_run.sum()),
            cpu_unserved_pct=_percent(self._unserved[way], self._online),
            worst_workload_overload_pct=100 * float((self._suffered[way] / self._steps_run.clip(STEPS_PER_DAY)).max()),
        )


def _percent(part: float, whole: float) -> float:
    return float(100 * part / whole) if whole else 0.0
