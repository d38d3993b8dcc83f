"""What each whole pod should request, and what each workload's next pod should. `live` shares that among containers."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kubesnug.core.arrays import Floats, Ints, Mask
from kubesnug.core.columns import NOWHERE
from kubesnug.core.forecast.probation import probation_left
from kubesnug.core.reasons import Reason, Why
from kubesnug.core.sizes import SizeRecord
from kubesnug.core.snapshot import Snapshot
from kubesnug.core.units import CPU, MEMORY, RESOURCES, Amount
from kubesnug.features.placement.decisions.loans import schedulable_nodes
from kubesnug.features.placement.decisions.memory_line import MemoryLine
from kubesnug.features.placement.decisions.placer import Placer
from kubesnug.features.sizing.decisions import requests as pooled
from kubesnug.features.sizing.decisions.live import targets
from kubesnug.features.sizing.decisions.live.offers import NextSizes
from kubesnug.features.sizing.decisions.live.readings import doubtful_readings
from kubesnug.features.sizing.decisions.live.stateful import next_memory
from kubesnug.features.sizing.decisions.live.terms import TargetRequests
from kubesnug.features.sizing.model.records import SizeReason
from kubesnug.features.sizing.settings import LiveSizingSettings

# A pod whose size was set this recently may be on its way through the gate at that size.
LEAVING_THE_GATE = 5.0


class Drift(NamedTuple):
    aim: TargetRequests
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
    """For one moment, and it changes nothing. Once it is made with a fork, another thread may `work_out` and ask it."""

    def __init__(self, snapshot: Snapshot, now: float, *, partial: bool, blind: bool) -> None:
        """`partial`: some history is missing. `blind`: that, or no node's use is known."""
        self._snapshot, self._cluster, self._settings, self._now = snapshot, snapshot.cluster, snapshot.settings, now
        self._partial, self.blind, history = partial, blind, snapshot.cluster.usage.workloads
        self._highest = history.ceiling.copy()
        measured = ~np.isnan(self._highest[:, CPU] + self._highest[:, MEMORY])
        self.proven: Mask = history.proven & measured  # by workload
        self._cpu_proven = measured & (probation_left(history, self._settings)[:, CPU] == 0)
        self._schedulable: dict[int, Mask] = {}  # by profile

    def work_out(self, rows: Ints) -> None:
        """For the pods that are sized. A pod's `resized_at` is the time of its last size that came from history."""
        pods, now = self._cluster.pods, self._now
        self._sizes = pooled.sizes(self._snapshot, now)
        self._due = pooled.due_requests(self._cluster, self._sizes, now)
        self._memory = np.where(now - pods.measured_at <= self._settings.metrics_max_age, pods.usage[:, MEMORY], 0.0)
        self._some_wait = bool((pods.managed & (pods.node == NOWHERE)).any())
        workloads, wanted, running = pods.workload[rows], self._sizes.wanted[rows], pods.node[rows] != NOWHERE
        unsettled = ~self.proven[workloads] | targets.is_far_outgrown(pods.requests[rows, MEMORY], self._memory[rows])
        # The pods that may have drifted, with the cuts first. All others keep their sizes.
        self.candidates = dict.fromkeys([*self._due, *rows[unsettled & running].tolist()])
        self._may_cut = np.full(len(self.proven), not self.blind)
        self._doubtful = doubtful_readings(self._cluster)
        kept = self.blind | np.isin(workloads, workloads[self._doubtful[rows]])
        if kept.any():  # a new pod gets no less than its running replicas have or, without any, than it asks for
            wanted = np.maximum(wanted, pods.requests[rows] * (kept & running)[:, None])
            self._may_cut[workloads[running]] = True
        self.next_requests: Floats = np.zeros((len(self.proven), 2))  # by workload
        for resource in (CPU, MEMORY):
            np.maximum.at(self.next_requests[:, resource], workloads, wanted[:, resource])

    def next_size(self, workload: int) -> TargetRequests | None:
        """None on probation."""
        if not self.proven[workload]:
            return None
        requests, may_cut = Amount(*self.next_requests[workload].tolist()), bool(self._may_cut[workload])
        return TargetRequests(targets.by_name(requests), Why(Reason.FOLLOWS_USE), settled=may_cut, may_cut=may_cut)

    def of_running(self, row: int, record: SizeRecord) -> Drift | None:
        pods, nodes, now = self._cluster.pods, self._cluster.nodes, self._now
        if row not in self.candidates or (node := pods.node[row]) == NOWHERE or nodes.stale[node]:
            return None
        workload, present, use = pods.workload[row], Amount(*pods.requests[row].tolist()), float(self._memory[row])
        proven = bool(self.proven[workload])
        due = self._due.get(row) if now >= record.kept_until and self._cpu_proven[workload] else None
        if due is None or not proven:
            aim = targets.outgrown(present.memory, use, proven=proven)
            if not (aim or proven) and use:
                aim = targets.no_longer_kept_off(pods.requests[row], pods.asked[row], self._highest[workload])
            if aim:
                return Drift(aim)
            if due is None or now - record.at < pooled.RAISE_AFTER:
                return None
        drifted = [
            request < pooled.TOO_LOW * typical or request > pooled.TOO_HIGH * wanted + slack
            for request, typical, wanted, slack in zip(
                present,
                self._sizes.typical[row].tolist(),
                self._sizes.wanted[row].tolist(),
                pooled.SLACK.tolist(),
                strict=True,
            )
        ]
        requests = targets.by_name(due)
        # Cut to the typical use of the last hours, it would be raised again at once.
        if outgrown := targets.outgrown(due.memory, use, proven=True):
            requests |= outgrown.requests
            drifted[MEMORY] |= present.memory < use
        if use:  # it is not lent what only a sibling uses
            requests["memory"] = min(requests["memory"], max(pods.asked[row, MEMORY], present.memory, 2 * use))
        if self._some_wait:  # kube-scheduler could hand them what is freed, though the node's memory is in use
            spare = max(nodes.requested[node, MEMORY] - nodes.futures[node, MEMORY, 0], 0.0)
            requests["memory"] = max(requests["memory"], float(present.memory - spare))
        if not proven:
            del requests["memory"]
        # Without a reading of its own, nothing shows that it is as small as its workload has been.
        may_cut = use > 0 and not (self._partial or self._doubtful[row])
        aim = TargetRequests(requests, self._follows_use(row), settled=proven, may_cut=may_cut)
        return Drift(aim, [name for name, each in zip(RESOURCES, drifted, strict=True) if each and name in requests])

    def in_steps(self, drift: Drift, record: SizeRecord, present: float, with_cache: float) -> Drift | None:
        """For a StatefulSet's pod that requests `present` bytes."""
        if with_cache == np.inf:  # a resize of CPU alone would put off the first step
            return None
        requests = drift.aim.requests
        if requests.get("memory", present) >= present:
            return drift
        rested = self._now - record.at >= pooled.LOWER_AFTER
        memory = next_memory(present, requests["memory"], with_cache) if rested else present
        return drift._replace(aim=drift.aim._replace(requests={**requests, "memory": memory}))

    def of_waiting(self, pod: WaitingPod, offers: NextSizes) -> TargetRequests | None:
        pods, row, record = self._cluster.pods, pod.row, pod.record
        if pods.node[row] != NOWHERE or (pod.gated and self._now - record.at < LEAVING_THE_GATE):
            return None
        if self._now < min(record.kept_until, pod.created + self._settings.probation_when_waiting):
            aim = None  # its owner has just edited it
        elif self.proven[pods.workload[row]]:
            requests = targets.by_name(self._due[row])
            aim = TargetRequests(requests, self._follows_use(row), settled=True, may_cut=not self.blind)
            aim = offers.for_new_pod(pods[row].workload, aim, pod.asked)
        else:
            aim = self._on_probation(pod, offers)
        return aim if pod.gated else self._for_scheduler(pod, aim)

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

    def _on_probation(self, pod: WaitingPod, offers: NextSizes) -> TargetRequests | None:
        """Admission has usually sized it. A trial is for one replica, and the others follow its readings."""
        pods, row = self._cluster.pods, pod.row
        if not self.is_oversized(row, pod.asked):
            unsized = pod.gated and not pod.record.at
            return offers.aim(pods[row].workload, pod.asked, self._settings) if unsized else None
        if self.blind or not (
            self._settings.of(LiveSizingSettings).try_oversized and offers.may_try(pods[row].workload)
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

    def _for_scheduler(self, pod: WaitingPod, aim: TargetRequests | None) -> TargetRequests | None:
        """kube-scheduler judges by requests alone, so the memory request must keep it off nodes that cannot hold it."""
        present = self._cluster.pods.requests[pod.row, MEMORY]
        aim = aim if aim and aim.may_cut else None
        least = min(aim.requests["memory"] if aim else present, pod.asked.memory)
        memory = self._memory_line.request_for_scheduler(pod.row, self._nodes_for(pod.row), least)
        if aim is None and memory == present:
            return None
        why = Why(SizeReason.FULL_SIZE, "kube-scheduler places it, and judges by requests alone")
        aim = aim or TargetRequests({}, why, pod.record.settled, assumed=pod.record.assumed)
        return aim._replace(requests={**aim.requests, "memory": memory}, why=why if memory > least else aim.why)

    @cached_property
    def _memory_line(self) -> MemoryLine:
        return MemoryLine(Placer(self._snapshot, self._now))
