"""Asks the snapshot what every pod should request, and what each workload's next pod should."""

from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kubesnug.cluster.kube.enrolment import gates, is_enrolled
from kubesnug.core.arrays import Mask
from kubesnug.core.columns import NOWHERE
from kubesnug.core.forecast.probation import probation_left
from kubesnug.core.objects import Container, Pod, Workload
from kubesnug.core.reasons import Reason, Why
from kubesnug.core.settings import Settings
from kubesnug.core.sizes import Size
from kubesnug.core.snapshot import Snapshot
from kubesnug.core.units import CPU, MEMORY, RESOURCES, Amount
from kubesnug.features.placement.decisions.loans import schedulable_nodes
from kubesnug.features.placement.decisions.memory_line import MemoryLine
from kubesnug.features.placement.decisions.placer import Placer
from kubesnug.features.sizing.controller.replica import NO_RECORD, Replica
from kubesnug.features.sizing.decisions import requests as pooled
from kubesnug.features.sizing.decisions.live import targets
from kubesnug.features.sizing.decisions.live.offers import NextSize, NextSizes
from kubesnug.features.sizing.decisions.live.readings import doubtful_readings
from kubesnug.features.sizing.decisions.live.stateful import is_stateful, next_memory
from kubesnug.features.sizing.decisions.live.terms import TargetRequests
from kubesnug.features.sizing.model.records import SizeReason
from kubesnug.features.sizing.settings import LiveSizingSettings

# A pod whose size was set this recently may be on its way through the gate at that size.
LEAVING_THE_GATE = 5.0


class Drift(NamedTuple):
    aim: TargetRequests
    resources: Sequence[str] = RESOURCES  # one of these must change for a resize to be worth it


class SizeForecast:
    """Make it on the event loop, with a fork. Another thread may then `work_out` and ask it."""

    def __init__(
        self,
        snapshot: Snapshot,
        settings: Settings,
        now: float,
        *,
        partial: bool,
        on_trial: Set[Workload] | None = None,
    ) -> None:
        self.snapshot, self.cluster, self._settings, self._now = snapshot, snapshot.cluster, settings, now
        history, nodes, pods = self.cluster.usage.workloads, self.cluster.nodes, self.cluster.pods
        self._highest, self._on_trial = history.ceiling.copy(), on_trial
        measured = ~np.isnan(self._highest).any(axis=1)
        self._proven, self._cpu_proven = (
            history.proven & measured,
            measured & (probation_left(history, settings)[:, CPU] == 0),
        )
        self._partial, self._blind = partial, partial or not (nodes.live & ~nodes.stale).any()
        self._schedulable: dict[int, Mask] = {}  # by profile
        idle = self._proven & history.live
        idle[pods.workload[pods.live & ~pods.derived("is terminating", lambda pod: pod.terminating, np.bool_)]] = False
        self._stand_ins = {
            workload: self.cluster.put_pod(
                Pod(uid=f"next {row}", name="", workload=workload, containers=(Container("app"),), managed=False), now
            )
            for row in np.flatnonzero(idle).tolist()
            if is_enrolled((workload := history[row]).namespace, self.cluster.namespaces.get(workload.namespace, {}))
        }

    def work_out(self, replicas: Mapping[Workload, Sequence[Replica]], before: NextSizes) -> NextSizes:
        cluster, now = self.cluster, self._now
        pods, nodes = cluster.pods, cluster.nodes
        self._doubtful = doubtful_readings(cluster)
        self._sizes = pooled.sizes(self.snapshot, now)
        self._largest = nodes.allocatable.max(axis=0) if len(nodes) else np.full(2, np.inf)
        for replica in (each for group in replicas.values() for each in group):
            if replica.record.settled and replica.finished_resize:
                pods.resized_at[self.row(replica)] = replica.record.at
        self._due = {each.pod: each for each in pooled.resize(cluster.fork(), self._sizes, now)}
        trial = targets.trial_room(cluster, self.snapshot.model, self._settings, nodes.live)
        offers = {workload: self._offer(group, before) for workload, group in replicas.items()}
        for workload in (self._stand_ins.keys() | before.by_workload.keys()) - offers.keys():
            row = self._stand_ins.get(workload)
            if row is not None or workload in cluster.usage.workloads.rows:
                offers[workload] = before.of(workload)._replace(
                    aim=None if row is None else self._next_size([row]), replicas=0
                )
        trial = trial if self._settings.of(LiveSizingSettings).try_oversized else None
        self.offers = NextSizes(offers, self._blind, Amount(*self._largest.tolist()), trial, self._on_trial)
        self._oldest = {workload: group[0] for workload, group in replicas.items()}
        self._some_wait = (pods.managed & (pods.node == NOWHERE)).any()
        return self.offers

    def row(self, replica: Replica) -> int:
        return self.cluster.pods.rows[replica.source.metadata.uid]

    def drift(self, replica: Replica, with_cache: float) -> Drift | None:
        if not replica.source.spec.node_name:
            aim = self._of_waiting(replica, self.row(replica))
            return Drift(aim) if aim else None
        drift = self._of_running(replica, self.row(replica))
        return self._in_steps(replica, drift, with_cache) if drift and is_stateful(replica.workload) else drift

    def _in_steps(self, replica: Replica, drift: Drift, with_cache: float) -> Drift | None:
        if with_cache == np.inf:  # a resize of CPU alone would put off the first step
            return None
        requests, present = drift.aim.requests, replica.running_requests(replica.sizes).memory
        if requests.get("memory", present) >= present:
            return drift
        rested = self._now - replica.record.at >= pooled.LOWER_AFTER
        memory = next_memory(present, requests["memory"], with_cache) if rested else present
        return drift._replace(aim=drift.aim._replace(requests={**requests, "memory": memory}))

    def _of_running(self, replica: Replica, row: int) -> Drift | None:
        pods, nodes, now = self.cluster.pods, self.cluster.nodes, self._now
        node, workload, (typical, wanted, _) = pods.node[row], pods.workload[row], self._sizes
        if node == NOWHERE or nodes.stale[node]:
            return None
        use = float(pods.usage[row, MEMORY]) if now - pods.measured_at[row] <= self._settings.metrics_max_age else 0.0
        due, proven = self._due.get(replica.source.metadata.uid), bool(self._proven[workload])
        if now < replica.record.kept_until or not self._cpu_proven[workload]:
            due = None
        if due is None or not proven:
            if aim := targets.outgrown(pods.requests[row, MEMORY], use, proven=proven):
                return Drift(aim)
            if (
                not proven
                and use
                and (aim := targets.no_longer_kept_off(pods.requests[row], pods.asked[row], self._highest[workload]))
            ):
                return Drift(aim)
            if due is None or now - replica.record.at < pooled.RAISE_AFTER:
                return None
        low = pods.requests[row] < pooled.TOO_LOW * typical[row]
        high = pods.requests[row] > pooled.TOO_HIGH * wanted[row] + pooled.SLACK
        requests = targets.by_name(due.requests)
        # Cut to the typical use of the last hours, it would be raised again at once.
        if outgrown := targets.outgrown(requests["memory"], use, proven=True):
            requests |= outgrown.requests
            low[MEMORY] |= pods.requests[row, MEMORY] < use
        if use:  # it is not lent what only a sibling uses
            requests["memory"] = min(
                requests["memory"], max(pods.asked[row, MEMORY], pods.requests[row, MEMORY], 2 * use)
            )
        if self._some_wait:  # kube-scheduler could hand them what is freed, though the node's memory is in use
            spare = max(nodes.requested[node, MEMORY] - nodes.futures[node, MEMORY, 0], 0.0)
            requests["memory"] = max(requests["memory"], float(pods.requests[row, MEMORY] - spare))
        if not proven:
            del requests["memory"]
        # Without a reading of its own, nothing shows that it is as small as its workload has been.
        aim = TargetRequests(
            requests, due.why, settled=proven, may_cut=use > 0 and not (self._partial or self._doubtful[row])
        )
        return Drift(
            aim, [name for name, drifted in zip(RESOURCES, low | high, strict=True) if drifted and name in requests]
        )

    def _of_waiting(self, replica: Replica, row: int) -> TargetRequests | None:
        pods, record, source = self.cluster.pods, replica.record, replica.source
        if pods.node[row] != NOWHERE or not (gates(source) or replica.unschedulable):
            return None
        if gates(source) and self._now - record.at < LEAVING_THE_GATE:
            return None
        edited = self._now < min(record.kept_until, source.metadata.created + self._settings.probation_when_waiting)
        if edited:
            aim = None
        elif self._proven[pods.workload[row]]:
            due = self._due[source.metadata.uid]
            aim = TargetRequests(targets.by_name(due.requests), due.why, settled=True, may_cut=not self._blind)
            aim = self.offers.for_new_pod(replica.workload, aim, replica.running_requests(replica.asked))
        else:
            aim = self._on_probation(replica, row)
        return aim if gates(source) else self._for_scheduler(replica, row, aim)

    def _on_probation(self, replica: Replica, row: int) -> TargetRequests | None:
        """Admission has usually sized it. A trial is for one replica, and the others follow its readings."""
        pods, asked = self.cluster.pods, replica.running_requests(replica.asked)
        if not self.is_oversized(replica):
            unsized = gates(replica.source) and replica.record is NO_RECORD
            return self.offers.aim(replica.workload, asked, self._settings) if unsized else None
        if self._blind or not (
            self._settings.of(LiveSizingSettings).try_oversized and self.offers.may_try(replica.workload)
        ):
            return None
        if not np.isnan(highest := self._highest[pods.workload[row]]).any():
            return targets.like_first_replica(asked, highest)
        alone = not ((pods.workload == pods.workload[row]) & (pods.node != NOWHERE)).any()
        if not (alone and self._oldest[replica.workload] is replica):
            return None
        room = targets.trial_room(self.cluster, self.snapshot.model, self._settings, self._nodes_for(row))
        return room and targets.on_trial(asked, room, self._settings)

    def is_oversized(self, replica: Replica) -> bool:
        """Whether a pod that waits asks for more than any node has that it may run on."""
        rooms = self.cluster.nodes.allocatable[self._nodes_for(self.row(replica))]
        return bool(len(rooms)) and replica.is_larger_than(Amount(*rooms.max(axis=0).tolist()))

    def _nodes_for(self, row: int) -> Mask:
        if (profile := int(self.cluster.pods.profile[row])) not in self._schedulable:
            self._schedulable[profile] = schedulable_nodes(self.cluster, row)
        return self._schedulable[profile]

    def _for_scheduler(self, replica: Replica, row: int, aim: TargetRequests | None) -> TargetRequests | None:
        """kube-scheduler judges by requests alone, so the memory request must keep it off nodes that cannot hold it."""
        pods = self.cluster.pods
        aim = aim if aim and aim.may_cut else None
        otherwise = aim.requests["memory"] if aim else pods.requests[row, MEMORY]
        least = min(otherwise, replica.running_requests(replica.asked).memory)
        memory = self._memory_line.request_for_scheduler(row, self._nodes_for(row), least)
        if aim is None and memory == pods.requests[row, MEMORY]:
            return None
        why = Why(SizeReason.FULL_SIZE, "kube-scheduler places it, and judges by requests alone")
        aim = aim or TargetRequests({}, why, replica.record.settled, assumed=replica.record.assumed)
        return aim._replace(requests={**aim.requests, "memory": memory}, why=why if memory > least else aim.why)

    @cached_property
    def _memory_line(self) -> MemoryLine:
        return MemoryLine(Placer(self.snapshot, self._now))

    def _offer(self, group: Sequence[Replica], before: NextSizes) -> NextSize:
        known: defaultdict[str, list[tuple[Size, float]]] = defaultdict(list)
        for replica in group:
            for name, size in replica.asked.items():
                if all(size != other for other, _ in known[name]):
                    known[name].append((size, replica.record.kept_until))
        rows = [self.row(each) for each in group]
        proven = self._proven[self.cluster.pods.workload[rows[0]]]
        running = [each.running_requests(each.sizes).memory for each in group if each.source.spec.node_name]
        memory = min(running, default=before.of(group[0].workload).memory)
        return NextSize(self._next_size(rows) if proven else None, dict(known), len(group), memory)

    def _next_size(self, rows: Sequence[int]) -> TargetRequests:
        """Where nothing may be cut, it is no less than its running replicas have or, without any, than it asks for."""
        pods = self.cluster.pods
        wanted, may_cut = self._sizes.wanted[rows].max(axis=0), True
        if self._blind or self._doubtful[rows].any():
            running = [row for row in rows if pods.node[row] != NOWHERE]
            wanted, may_cut = np.max([wanted, *pods.requests[running]], axis=0), bool(running)
        return TargetRequests(
            targets.by_name(Amount(*wanted.tolist())), Why(Reason.FOLLOWS_USE), settled=may_cut, may_cut=may_cut
        )
