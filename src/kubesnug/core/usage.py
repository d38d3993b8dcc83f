"""The one metrics cache that all policies read."""

import copy
from collections.abc import Mapping
from typing import Self

import numpy as np

from kubesnug.core.arrays import Floats, Ints, Mask, highest_by
from kubesnug.core.columns import JUMP_SIZES, Nodes, Pods
from kubesnug.core.history import History
from kubesnug.core.objects import Workload
from kubesnug.core.units import CPU, MEMORY, MINUTE, STEP, STEPS_PER_DAY

HISTORY_DAYS = 8
BURSTS = 76
# The median of nine jobs in Google's trace of 2019.
TYPICAL_BURSTINESS = 0.57
LONGEST_PAUSE_IN_GROWTH = 2 * MINUTE
# Other kinds, such as Jobs and bare pods, often get a new name for each run. Only so many that are over keep a history.
LASTING_KINDS = frozenset({"Deployment", "StatefulSet", "DaemonSet", "CronJob", "Rollout"})
MOST_PAST_RUNS = 500


class Workloads(History[Workload]):
    """One replica's use: the replicas' mean for CPU, and their maximum for memory, whose overload kills."""

    # Since when its first reading has been awaited. Minus infinity once a pod has come and gone.
    first_placed_at: Floats
    replicas_read: Ints  # in its latest sample
    burstiness: Floats  # how its CPU use varies from second to second; see forecast/contention.py
    burstiness_seen: Floats  # the core-seconds that this rests on
    # Written by the forecast.
    proven: Mask  # past probation
    days_run: Floats  # pod-days, lately
    days_overloaded: Floats
    ceiling: Floats  # [workload, resource]: the highest sample; NaN without one
    usual: Floats  # a level that it mostly stays under
    rise_variance: Floats  # the mean square of its rises from step to step
    rise_size: Floats  # the size of the rises that make up most of that variance
    jumps: Floats  # [workload, size]: the chance that its CPU use rises by more than each of JUMP_SIZES in one step
    burst_rises: Floats  # [workload, resource, burst]: its part in the cluster's largest bursts
    burst_tops: Floats

    def __init__(self, length: int = HISTORY_DAYS * STEPS_PER_DAY) -> None:
        super().__init__(STEP, length)
        self._add_column("first_placed_at", np.inf, np.float64)
        self._add_column("replicas_read", 0, np.int64)
        self._add_column("burstiness", TYPICAL_BURSTINESS, np.float64)
        self._add_column("proven", False, np.bool_)
        for name in ("days_run", "days_overloaded", "burstiness_seen"):
            self._add_column(name, 0, np.float64)
        self._add_column("jumps", 0, np.float32, len(JUMP_SIZES))
        for name in ("burst_rises", "burst_tops"):
            self._add_column(name, 0, np.float32, 2, BURSTS)
        for name in ("ceiling", "usual", "rise_variance", "rise_size"):
            self._add_column(name, np.nan, np.float64, 2)


class Usage:
    def __init__(self, pods: Pods, nodes: Nodes) -> None:
        self._pods = pods
        self._nodes = nodes
        self.workloads = Workloads()
        # Whole machines. Both histories give a node the same row.
        self.node_minutes: History[str] = History(MINUTE, 15)
        self.node_day: History[str] = History(STEP, STEPS_PER_DAY)
        self.version = 0  # rises with every recording

    def fork(self, pods: Pods, nodes: Nodes) -> Self:
        """The workloads' samples and bursts are too large to copy, so record nothing through it."""
        twin = copy.copy(self)
        twin._pods, twin._nodes = pods, nodes
        twin.workloads = self.workloads.fork(sharing=("samples", "burst_rises", "burst_tops"))
        twin.node_minutes, twin.node_day = self.node_minutes.fork(), self.node_day.fork()
        return twin

    def record_pods(self, time: float, rows: Ints, usage: Floats) -> None:
        """Store a sample, [pod, resource], of each of these pods. Pass all replicas of a workload in one call."""
        self._follow_growth(time, rows, usage[:, MEMORY])
        self._pods.usage[rows] = usage
        self._pods.measured_at[rows] = time
        if (squeezed := self._pods.colocated[rows]).any():  # what those used says nothing of their workloads
            rows, usage = rows[~squeezed], usage[~squeezed]
        self.record_replicas(time, self._pods.workload[rows], usage)
        self.version += 1

    def record_replicas(self, time: float, workloads: Ints, usage: Floats) -> None:
        """Store samples in the history alone. `workloads` has the row of each sample's workload."""
        counts = np.bincount(workloads)
        rows = np.flatnonzero(counts)
        cpu, memory = np.bincount(workloads, usage[:, CPU]), highest_by(workloads, usage[:, MEMORY], len(counts))
        self.workloads.record(time, rows, np.array([cpu[rows] / counts[rows], memory[rows]]).T)
        self.workloads.replicas_read[rows] = counts[rows]

    def record_nodes(self, time: float, rows: Ints, usage: Floats) -> None:
        """Store a sample, [node, resource], of each of these nodes, taken at `time`."""
        self._nodes.usage[rows] = usage
        self._nodes.measured_at[rows] = time
        for history in (self.node_minutes, self.node_day):
            history.record(time, self._nodes.history[rows], usage)
        self.version += 1

    def _follow_growth(self, time: float, rows: Ints, memory: Floats) -> None:
        pods = self._pods
        before = pods.usage[rows, MEMORY]
        rose = memory > before
        # A source repeats its reading until it has a new one, so standing still ends a run only after a while.
        ended = ~rose & ((memory != before) | (time - pods.risen_at[rows] > LONGEST_PAUSE_IN_GROWTH))
        pods.rises[rows] = (pods.rises[rows] + rose) * ~ended
        pods.risen_at[rows[rose | ended]] = time
        pods.rising_since[rows[ended]], pods.rising_from[rows[ended]] = time, memory[ended]

    def forget_idle_workloads(self) -> None:
        """Drop workloads without a pod that have no sample left, or are among the surplus."""
        history = self.workloads
        idle = history.live.copy()
        idle[self._pods.workload[self._pods.live]] = False
        slots, last_seen = history.newest - (history.newest - np.arange(history.length)) % history.length, {}
        for row in np.flatnonzero(idle):
            if len(sampled := slots[~np.isnan(history.samples[row]).all(axis=0)]):
                last_seen[history[row]] = int(sampled.max())
            else:
                history.drop(history[row])
        for workload in surplus_runs(last_seen):
            history.drop(workload)


def surplus_runs(last_seen: Mapping[Workload, int]) -> set[Workload]:
    """Of workloads that are over, those that keep no history of their own."""
    runs = sorted((time, workload) for workload, time in last_seen.items() if workload.kind not in LASTING_KINDS)
    return {workload for _, workload in runs[:-MOST_PAST_RUNS]}
