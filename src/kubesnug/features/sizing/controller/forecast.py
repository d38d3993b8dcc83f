"""Asks the reconciler about the real cluster's pods, and about workloads that have none just now."""

from collections import defaultdict
from collections.abc import Mapping, Sequence, Set

import numpy as np

from kubesnug.cluster.kube.enrolment import gates, is_enrolled
from kubesnug.core.objects import Container, Pod, Workload
from kubesnug.core.sizes import Size
from kubesnug.core.snapshot import Snapshot
from kubesnug.core.units import Amount
from kubesnug.features.sizing.controller.replica import Replica
from kubesnug.features.sizing.decisions.live.containers import UNBOUNDED
from kubesnug.features.sizing.decisions.live.offers import NextSize, NextSizes
from kubesnug.features.sizing.decisions.live.stateful import is_stateful
from kubesnug.features.sizing.decisions.reconciler import Drift, SizingReconciler, WaitingPod


class SizeForecast:
    """Make it on the event loop, with a fork. Another thread may then `work_out` and ask it."""

    def __init__(self, snapshot: Snapshot, now: float, *, partial: bool, on_trial: Set[Workload] | None = None) -> None:
        self.snapshot, self.cluster, self._on_trial = snapshot, snapshot.cluster, on_trial
        history, nodes, pods = self.cluster.usage.workloads, self.cluster.nodes, self.cluster.pods
        blind = partial or not (nodes.live & ~nodes.stale).any()
        self._reconciler = SizingReconciler(snapshot, now, partial=partial, blind=blind)
        idle = self._reconciler.proven & history.live
        idle[pods.workload[pods.live & ~pods.derived("is terminating", lambda pod: pod.terminating, np.bool_)]] = False
        self._stand_ins = {
            workload: self.cluster.put_pod(
                Pod(uid=f"next {row}", name="", workload=workload, containers=(Container("app"),), managed=False), now
            )
            for row in np.flatnonzero(idle).tolist()
            if is_enrolled((workload := history[row]).namespace, self.cluster.namespaces.get(workload.namespace, {}))
        }

    def work_out(self, replicas: Mapping[Workload, Sequence[Replica]], before: NextSizes) -> NextSizes:
        cluster, reconciler, rows = self.cluster, self._reconciler, list(self._stand_ins.values())
        pods, nodes = cluster.pods, cluster.nodes
        for replica in (each for group in replicas.values() for each in group):
            rows.append(self.row(replica))
            if replica.record.settled and replica.finished_resize:
                pods.resized_at[rows[-1]] = replica.record.at
        reconciler.work_out(np.array(rows, np.int64))
        offers = {workload: self._offer(group, before) for workload, group in replicas.items()}
        for workload in (self._stand_ins.keys() | before.by_workload.keys()) - offers.keys():
            row = self._stand_ins.get(workload)
            if row is not None or workload in cluster.usage.workloads.rows:
                aim = None if row is None else reconciler.next_size(pods.workload[row])
                offers[workload] = before.of(workload)._replace(aim=aim, replicas=0)
        largest = Amount(*nodes.allocatable.max(axis=0).tolist()) if len(nodes) else UNBOUNDED
        self.offers = NextSizes(offers, reconciler.blind, largest, reconciler.trial_room(nodes.live), self._on_trial)
        self._oldest = {workload: group[0] for workload, group in replicas.items()}
        return self.offers

    def row(self, replica: Replica) -> int:
        return self.cluster.pods.rows[replica.source.metadata.uid]

    def drift(self, replica: Replica, with_cache: float) -> Drift | None:
        reconciler, source, record, row = self._reconciler, replica.source, replica.record, self.row(replica)
        if source.spec.node_name:
            drift = reconciler.of_running(row, record)
            if drift and is_stateful(replica.workload):
                return reconciler.in_steps(drift, record, replica.running_requests(replica.sizes).memory, with_cache)
            return drift
        if not (gates(source) or replica.unschedulable):
            return None
        asked, oldest = replica.running_requests(replica.asked), self._oldest[replica.workload] is replica
        waiting = WaitingPod(row, record, asked, source.metadata.created, bool(gates(source)), oldest)
        aim = reconciler.of_waiting(waiting, self.offers)
        return aim and Drift(aim)

    def is_oversized(self, replica: Replica) -> bool:
        return self._reconciler.is_oversized(self.row(replica), replica.running_requests(replica.asked))

    def _offer(self, group: Sequence[Replica], before: NextSizes) -> NextSize:
        known: defaultdict[str, list[tuple[Size, float]]] = defaultdict(list)
        for replica in group:
            for name, size in replica.asked.items():
                if all(size != other for other, _ in known[name]):
                    known[name].append((size, replica.record.kept_until))
        running = [each.running_requests(each.sizes).memory for each in group if each.source.spec.node_name]
        memory = min(running, default=before.of(group[0].workload).memory)
        aim = self._reconciler.next_size(self.cluster.pods.workload[self.row(group[0])])
        return NextSize(aim, dict(known), len(group), memory)
