"""What each whole pod should request, and what each workload's next pod should. `live` shares that among containers."""

from collections.abc import Container, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kubesnug.core.arrays import Floats, Ints, Mask, highest_by
from kubesnug.core.columns import NOWHERE
from kubesnug.core.forecast.probation import SHARES_OF_PROBATION, probation_left
from kubesnug.core.objects import Workload
from kubesnug.core.reasons import Reason, Why
from kubesnug.core.sizes import SizeRecord
from kubesnug.core.snapshot import Snapshot
from kubesnug.core.units import CPU, MEMORY, RESOURCES, Amount
from kubesnug.features.placement.decisions.loans import schedulable_nodes
from kubesnug.features.placement.decisions.memory_line import MemoryLine
from kubesnug.features.placement.decisions.placer import Placer
from kubesnug.features.placement.decisions.spreading import START_UP
from kubesnug.features.sizing.decisions import requests as pooled
from kubesnug.features.sizing.decisions.live import targets
from kubesnug.features.sizing.decisions.live.containers import UNBOUNDED
from kubesnug.features.sizing.decisions.live.full_size import FULL_SIZE
from kubesnug.features.sizing.decisions.live.next_sizes import NextSize, NextSizes
from kubesnug.features.sizing.decisions.live.stateful import next_memory
from kubesnug.features.sizing.decisions.live.terms import TargetRequests
from kubesnug.features.sizing.settings import LiveSizingSettings

# A pod whose size was set this recently may be on its way through the gate at that size.
LEAVING_THE_GATE = 5.0
SHARE_NOT_LENT = 0.25  # of a node's CPU


class Drift(NamedTuple):
    desired: TargetRequests
    resources: Sequence[str] = RESOURCES  # one of these must change for a resize to be worth it


class WaitingPod(NamedTuple):
    """One that is at a gate, or for which kube-scheduler has found no node."""

    row: int
    record: SizeRecord
    asked: Amount  # for its containers that last
    created: float
    gated: bool
    oldest: bool  # of its workload's pods


class SizingReconciler:
    """For one moment, and it changes no pod. Once it is made with a fork, another thread may `work_out` and ask it."""

    def __init__(self, snapshot: Snapshot, now: float, *, partial: bool, blind: bool) -> None:
        """`partial`: some history is missing. `blind`: that, or no node's use is known."""
        self._snapshot, self._cluster, self._settings, self._now = snapshot, snapshot.cluster, snapshot.settings, now
        self._partial, self.blind, history = partial, blind, snapshot.cluster.usage.workloads
        self._highest = history.ceiling.copy()
        measured = ~np.isnan(self._highest[:, CPU] + self._highest[:, MEMORY])
        self.proven: Mask = history.proven & measured  # by workload
        self._cpu_proven = measured & (probation_left(history, self._settings)[:, CPU] == 0)
        self._cpu_proven_at = history.first_at + SHARES_OF_PROBATION[CPU] * self._settings.probation
        self._schedulable: dict[int, Mask] = {}  # by profile

    def work_out(self, rows: Ints) -> None:
        """For the pods that are sized. A pod's `resized_at` is the time of its last size that came from history."""
        pods, now = self._cluster.pods, self._now
        self._sizes = pooled.sizes(self._snapshot, now)
        self._due = pooled.due_requests(self._cluster, self._sizes, now)
        self._drifted = (pods.requests < pooled.TOO_LOW * self._sizes.typical) | (pooled.excess(pods, self._sizes) > 0)
        self._memory = np.where(now - pods.measured_at <= self._settings.metrics_max_age, pods.usage[:, MEMORY], 0.0)
        self._some_wait = bool((pods.managed & (pods.node == NOWHERE)).any())
        workloads, wanted, running = pods.workload[rows], self._sizes.wanted.take(rows, 0), pods.node[rows] != NOWHERE
        unsettled = ~self.proven[workloads] | targets.is_far_outgrown(pods.requests[rows, MEMORY], self._memory[rows])
        # The pods that may have drifted, with the cuts first. All others keep their sizes.
        self.candidates = dict.fromkeys([*self._due, *rows[unsettled & running].tolist()])
        self._may_cut = np.full(len(self.proven), not self.blind)
        self._doubtful = targets.doubtful_readings(self._cluster)
        if self.blind or self._doubtful[rows].any():
            # A new pod gets no less than its running replicas have or, without any, than it asks for.
            kept = self.blind | np.isin(workloads, workloads[self._doubtful[rows]])
            wanted = np.maximum(wanted, pods.requests[rows] * (kept & running)[:, None])
            self._may_cut[workloads[running]] = True
        # By workload.
        self.next_requests: Floats = np.array([highest_by(workloads, each, len(self.proven)) for each in wanted.T]).T

    def next_size(self, workload: int, smallest_memory: float) -> NextSize:
        requests, may_cut = Amount(*self.next_requests[workload].tolist()), bool(self._may_cut[workload])
        if self.proven[workload]:
            desired = TargetRequests(
                targets.by_name(requests), Why(Reason.FOLLOWS_USE), settled=may_cut, may_cut=may_cut
            )
            return NextSize(desired, memory=smallest_memory)
        highest = self._highest.item(workload, MEMORY)
        measured = None if np.isnan(highest) else Amount(requests.cpu or np.inf, highest or np.inf)
        return NextSize(None, measured, memory=smallest_memory)

    def next_sizes(self, by_workload: Mapping[Workload, NextSize], on_trial: Container[Workload] | None) -> NextSizes:
        nodes = self._cluster.nodes
        largest = Amount(*nodes.allocatable.max(axis=0).tolist()) if len(nodes) else UNBOUNDED
        trial = self.trial_room(nodes.live) if on_trial is None or on_trial else None
        any_stale = bool((nodes.open & nodes.stale).any())
        return NextSizes(by_workload, self.blind, largest, trial, on_trial, self._cluster.similar, any_stale)

    def room(self, node: int, cpu_cut: float) -> Amount:
        """How far a pod's requests may grow on this node. What was cut from them may always come back."""
        cpu, memory, not_lent = self._free[node]
        return Amount(min(cpu, max(cpu - not_lent, cpu_cut)), memory)

    def take_room(self, node: int, cpu: float, memory: float) -> None:
        self._free[node][CPU] -= cpu
        self._free[node][MEMORY] -= memory

    def of_running(self, row: int, record: SizeRecord) -> Drift | None:
        pods, nodes, now = self._cluster.pods, self._cluster.nodes, self._now
        if row not in self.candidates or (node := pods.node.item(row)) == NOWHERE or nodes.stale[node]:
            return None
        workload, present, use = (
            pods.workload.item(row),
            Amount._make(pods.requests[row].tolist()),
            self._memory.item(row),
        )
        proven = bool(self.proven[workload])
        due = self._due.get(row) if now >= record.kept_until and self._cpu_proven[workload] else None
        if due is None or not proven:
            desired = (
                targets.outgrown(present.memory, use, proven=True) if proven else self._misjudged(row, present, use)
            )
            if desired:
                return Drift(desired)
            # A size that was only a guess need not be kept for long.
            if due is None or (now - record.at < pooled.RAISE_AFTER and record.at >= self._cpu_proven_at[workload]):
                return None
        drifted = self._drifted[row].tolist()
        requests = targets.by_name(due)
        # Cut to the typical use of the last hours, it would be raised again at once.
        if outgrown := targets.outgrown(due.memory, use, proven=True):
            requests |= outgrown.requests
            drifted[MEMORY] |= present.memory < use
        if use:  # it is not lent what only a sibling uses
            requests["memory"] = min(requests["memory"], max(pods.asked.item(row, MEMORY), present.memory, 2 * use))
        if self._some_wait:  # kube-scheduler could hand them what is freed, though the node's memory is in use
            spare = max(nodes.requested.item(node, MEMORY) - nodes.futures.item(node, MEMORY, 0), 0.0)
            requests["memory"] = max(requests["memory"], present.memory - spare)
        if not proven:
            del requests["memory"]
        # Without a reading of its own, nothing shows that it is as small as its workload has been.
        may_cut = use > 0 and not (self._partial or self._doubtful[row])
        desired = TargetRequests(requests, self._follows_use(row), settled=proven, may_cut=may_cut)
        return Drift(
            desired, [name for name, each in zip(RESOURCES, drifted, strict=True) if each and name in requests]
        )

    def in_steps(self, drift: Drift, record: SizeRecord, present: float, with_cache: float) -> Drift | None:
        """For a StatefulSet's pod that requests `present` bytes."""
        if with_cache == np.inf:  # a resize of CPU alone would put off the first step
            return None
        requests = drift.desired.requests
        if requests.get("memory", present) >= present:
            return drift
        rested = self._now - record.at >= pooled.LOWER_AFTER
        memory = next_memory(present, requests["memory"], with_cache) if rested else present
        return drift._replace(desired=drift.desired._replace(requests={**requests, "memory": memory}))

    def of_waiting(self, pod: WaitingPod, next_sizes: NextSizes) -> TargetRequests | None:
        pods, row, record = self._cluster.pods, pod.row, pod.record
        if pods.node[row] != NOWHERE or (pod.gated and self._now - record.at < LEAVING_THE_GATE):
            return None
        if self._now < min(record.kept_until, pod.created + self._settings.probation_when_waiting):
            desired = None  # its owner has just edited it
        elif self.proven[pods.workload[row]]:
            requests = targets.by_name(self._due[row])
            desired = TargetRequests(requests, self._follows_use(row), settled=True, may_cut=not self.blind)
            desired = next_sizes.for_new_pod(pods[row].workload, desired, pod.asked)
        else:
            desired = self._on_probation(pod, next_sizes)
        return desired if pod.gated else self._for_scheduler(pod, desired)

    def is_oversized(self, row: int, asked: Amount) -> bool:
        """Whether a pod that waits asks for more than any node has that it may run on."""
        rooms = self._cluster.nodes.allocatable[self._nodes_for(row)]
        return bool(len(rooms) and np.greater(asked, rooms.max(axis=0)).any())

    def trial_room(self, among: Mask) -> Amount | None:
        if not self._settings.of(LiveSizingSettings).try_oversized:
            return None
        return targets.trial_room(self._cluster, self._snapshot.model, self._settings, among)

    def _follows_use(self, row: int) -> Why:
        cpu, memory = self._sizes.typical[row].tolist()
        return Why(Reason.FOLLOWS_USE, "", {"typical_cpu": cpu, "typical_memory": memory})

    def _misjudged(self, row: int, present: Amount, memory: float) -> TargetRequests | None:
        """For a running pod on probation. Once it has passed what similar workloads use, they say nothing of it."""
        pods, workload = self._cluster.pods, self._cluster.pods.workload[row]
        if not memory:
            return None
        usual = targets.compressed(Amount(*np.minimum(pods.asked[row], pods.declared[row]).tolist()), self._settings)
        desired = targets.outgrown(present.memory, memory, proven=False, least=usual.memory)
        desired = desired or targets.no_longer_kept_off(pods.requests[row], pods.asked[row], self._highest[workload])
        if desired or self._cpu_proven[workload] or self._now - pods.placed_at[row] < START_UP:
            return desired
        return targets.busier_than_expected(present.cpu, pods.usage.item(row, CPU), usual.cpu)

    def _on_probation(self, pod: WaitingPod, next_sizes: NextSizes) -> TargetRequests | None:
        """Admission has usually sized it. A trial is for one replica, and the others follow its readings."""
        pods, row = self._cluster.pods, pod.row
        if not self.is_oversized(row, pod.asked):
            unsized = pod.gated and not pod.record.at
            return next_sizes.desired(pods[row].workload, pod.asked, self._settings) if unsized else None
        if self.blind or not (
            self._settings.of(LiveSizingSettings).try_oversized and next_sizes.may_try(pods[row].workload)
        ):
            return None
        if not np.isnan(highest := self._highest[pods.workload[row]]).any():
            return targets.like_first_replica(pod.asked, highest)
        if not pod.oldest or ((pods.workload == pods.workload[row]) & (pods.node != NOWHERE)).any():
            return None
        room = self.trial_room(self._nodes_for(row))
        return room and targets.on_trial(pod.asked, room, self._settings)

    def _nodes_for(self, row: int) -> Mask:
        if (profile := int(self._cluster.pods.profile[row])) not in self._schedulable:
            self._schedulable[profile] = schedulable_nodes(self._cluster, row)
        return self._schedulable[profile]

    def _for_scheduler(self, pod: WaitingPod, desired: TargetRequests | None) -> TargetRequests | None:
        """kube-scheduler judges by requests alone, so the memory request must keep it off nodes that cannot hold it."""
        present = self._cluster.pods.requests[pod.row, MEMORY]
        desired = desired if desired and desired.may_cut else None
        least = min(desired.requests["memory"] if desired else present, pod.asked.memory)
        memory = self._memory_line.request_for_scheduler(pod.row, self._nodes_for(pod.row), least)
        if desired is None and memory == present:
            return None
        desired = desired or TargetRequests({}, FULL_SIZE, pod.record.settled, assumed=pod.record.assumed)
        return desired._replace(
            requests={**desired.requests, "memory": memory}, why=FULL_SIZE if memory > least else desired.why
        )

    @cached_property
    def _free(self) -> list[list[float]]:
        """By node: its unrequested CPU and memory, and the CPU that is not lent.

        A pod that does not pass the gate would preempt others before a loan could be given back.
        """
        pods, nodes = self._cluster.pods, self._cluster.nodes
        priorities = pods.priority
        ungated = pods.live & (pods.daemon | ~pods.managed) & (priorities > priorities[pods.managed].min(initial=0))
        not_lent = np.maximum(SHARE_NOT_LENT * nodes.allocatable[:, CPU], pods.requests[ungated, CPU].max(initial=0))
        return list(np.column_stack([nodes.advertised - nodes.requested, not_lent]).tolist())

    @cached_property
    def _memory_line(self) -> MemoryLine:
        return MemoryLine(Placer(self._snapshot, self._now))
