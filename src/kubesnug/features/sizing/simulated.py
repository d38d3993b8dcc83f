"""Carries out sizing's decisions in a simulated cluster, whose pods have one container."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from kubesnug.cluster.simulated.cluster import UNSIZED, SimulatedCluster
from kubesnug.core.actions import Release, Resize
from kubesnug.core.arrays import Floats, Ints
from kubesnug.core.columns import NOWHERE
from kubesnug.core.forecast.probation import LARGEST_SHARE
from kubesnug.core.objects import Workload
from kubesnug.core.reasons import Why
from kubesnug.core.sizes import SizeRecord
from kubesnug.core.snapshot import Snapshot
from kubesnug.core.units import CPU, MEMORY, RESOURCES, Amount
from kubesnug.features.placement.decisions.loans import cpu_not_lent, loans, recalls, room_to_raise
from kubesnug.features.placement.decisions.placer import Placer
from kubesnug.features.sizing.decisions.containers import rounding
from kubesnug.features.sizing.decisions.live import targets
from kubesnug.features.sizing.decisions.live.containers import LEAST_CUT, LEAST_RAISE
from kubesnug.features.sizing.decisions.live.offers import NextSize, NextSizes
from kubesnug.features.sizing.decisions.live.stateful import is_stateful
from kubesnug.features.sizing.decisions.live.terms import TargetRequests, in_rollout
from kubesnug.features.sizing.decisions.reconciler import Drift, SizingReconciler, WaitingPod
from kubesnug.features.sizing.decisions.requests import RAISE_AFTER
from kubesnug.features.sizing.model.records import SizeReason
from kubesnug.features.sizing.settings import LiveSizingSettings, SizingSettings


class SimulatedSizing:
    def __init__(self, simulated: SimulatedCluster, snapshot: Snapshot) -> None:
        self._simulated, self._cluster, self._snapshot = simulated, simulated.cluster, snapshot
        self._settings, live, templates = (
            snapshot.settings,
            snapshot.settings.of(LiveSizingSettings),
            simulated.templates,
        )
        self._sized = np.array(
            [live.enabled and pod.managed and in_rollout(pod.workload, live.rollout) for pod in templates], np.bool_
        )
        self._asked = np.array([pod.requests for pod in templates]).reshape(-1, 2)
        self._workloads = np.array([self._cluster.usage.workloads.row(pod.workload) for pod in templates], np.int64)
        self._plain = np.array([not is_stateful(pod.workload) and all(pod.requests) for pod in templates], np.bool_)
        self._rooms = np.array([(0.0, 0.0), *(shape.allocatable for shape in simulated.autoscaler.catalog)])
        self._recalled: dict[tuple[str | Workload, int], float] = {}  # until when nothing more is lent there
        self._reconciler: SizingReconciler | None = None
        self._not_lent: Floats = np.zeros(0)  # CPU, by node
        self._seen = -1

    def reconcile(self) -> None:
        simulated, version = self._simulated, self._cluster.usage.version
        created, simulated.created = simulated.created, []
        if self._sized.any() and (created or version != self._seen):
            self._seen, self._not_lent = version, cpu_not_lent(self._cluster)
            self._size_all(created)
        if self._reconciler and (simulated.gated or simulated.unschedulable):
            self._give_back()

    def at_admission(self, replica: int) -> tuple[Amount, SizeRecord]:
        """The size of the replica's next pod."""
        template, asked = self._simulated.templates[replica], Amount(*self._asked[replica].tolist())
        if not (self._sized[replica] and self._reconciler):
            return asked, UNSIZED
        if not (aim := self._offers(replica).aim(template.workload, asked, self._settings)):
            return asked, UNSIZED
        present, most = asked, asked
        if not any(asked) and aim.settled and self._settings.of(SizingSettings).allow_qos_change:
            present, most = self._settings.min_requests, template.limits
        return self._fitted(present, aim, most), self._record(aim)

    def requests_at_admission(self, replicas: Ints) -> Floats:
        """The same for many at once."""
        requests = self._asked[replicas]
        if self._reconciler:
            workloads, sized = self._workloads[replicas], self._sized[replicas]
            plain = sized & self._plain[replicas] & self._reconciler.proven[workloads]
            requests = np.where(
                plain[:, None], np.minimum(requests, self._reconciler.next_requests[workloads]), requests
            )
            for at in np.flatnonzero(sized & ~plain).tolist():
                requests[at] = self.at_admission(replicas[at])[0]
        return requests

    def raise_requests(self, release: Release) -> bool:
        pods = self._cluster.pods
        row = pods.rows[release.pod]
        state, present = self._simulated.states[row], pods.requests[row]
        if not (release.requests and self._sized[state.replica] and present.any()):
            return False
        allowed = np.minimum(release.requests, np.minimum(pods.limits[row], self._rooms.max(axis=0)))
        self._resize(
            row,
            Amount(*np.maximum(present, allowed).tolist()),
            replace(state.record, at=self._simulated.now),
            release.why,
        )
        return bool((allowed >= release.requests).all())

    def _size_all(self, created: list[int]) -> None:
        simulated, pods, states = self._simulated, self._cluster.pods, self._simulated.states
        self._reconciler = reconciler = SizingReconciler(self._snapshot, simulated.now, partial=False, blind=False)
        reconciler.work_out(np.flatnonzero(pods.managed))
        for row in created:
            simulated.resize(row, *self.at_admission(states[row].replica))
        for row in reconciler.candidates:
            state = states[row]
            if not self._sized[state.replica] or (state.record.at == simulated.now and pods.node[row] == NOWHERE):
                continue
            if drift := self._drift(reconciler, row):
                present = Amount(*pods.requests[row].tolist())
                requests = self._fitted(present, drift.aim, self._most(row, present, drift.aim))
                if _is_worth_it(present, requests, drift.resources):
                    self._resize(row, requests, self._record(drift.aim), drift.aim.why)

    def _drift(self, reconciler: SizingReconciler, row: int) -> Drift | None:
        simulated, pods, state = self._simulated, self._cluster.pods, self._simulated.states[row]
        if pods.node[row] == NOWHERE:
            asked, oldest = (
                Amount(*self._asked[state.replica].tolist()),
                simulated.siblings[state.replica][0] == state.replica,
            )
            waiting = WaitingPod(row, state.record, asked, pods[row].created, row in simulated.gated, oldest)
            aim = reconciler.of_waiting(waiting, self._offers(state.replica))
            return aim and Drift(aim)
        drift = reconciler.of_running(row, state.record)
        if drift and is_stateful(pods[row].workload):  # it has no page cache
            return reconciler.in_steps(
                drift, state.record, pods.requests[row, MEMORY], np.nan_to_num(pods.usage[row, MEMORY])
            )
        return drift

    def _offers(self, replica: int) -> NextSizes:
        """For this replica's workload alone."""
        assert self._reconciler
        simulated, nodes, pods = self._simulated, self._cluster.nodes, self._cluster.pods
        workload, asked = simulated.templates[replica].workload, self._asked[replica]
        if aim := self._reconciler.next_size(self._workloads[replica]):
            siblings = simulated.current[simulated.siblings[replica]].tolist() if is_stateful(workload) else []
            running = (pods.requests[row, MEMORY] for row in siblings if row != NOWHERE and pods.node[row] != NOWHERE)
            return NextSizes({workload: NextSize(aim, memory=float(min(running, default=0.0)))}, blind=False)
        rooms = np.concatenate([self._rooms, nodes.allocatable])
        if (asked <= rooms).all(axis=1).any():  # a node that holds it is there, or will come
            largest = Amount(*(nodes.allocatable if len(nodes) else rooms).max(axis=0).tolist())
            return NextSizes({}, False, largest, on_trial=())
        # Without room on a node, the trial is on the one that the autoscaler could add.
        roomiest = rooms[np.minimum(rooms, asked).prod(axis=1).argmax()]
        trial = self._reconciler.trial_room(nodes.live) or Amount(
            *(LARGEST_SHARE * targets.TRIAL_SHARE * roomiest).tolist()
        )
        may_try = self._settings.of(LiveSizingSettings).try_oversized
        return NextSizes({}, False, Amount(*roomiest.tolist()), trial if may_try else None)

    def _most(self, row: int, present: Amount, aim: TargetRequests) -> list[float]:
        """By its limits, by its node's room and by what may be lent to it."""
        pods, nodes, now = self._cluster.pods, self._cluster.nodes, self._simulated.now
        node, pod, most = int(pods.node[row]), pods[row], list(present)
        for resource, name in enumerate(RESOURCES):
            had = present[resource]
            if aim.requests.get(name, had) <= had:
                continue
            if node == NOWHERE:
                room = self._rooms[:, resource].max()
                lends = resource == MEMORY and aim.why.reason == SizeReason.FULL_SIZE
            else:
                free = nodes.advertised.item(node, resource) - nodes.requested.item(node, resource)
                not_lent = self._not_lent.item(node) if resource == CPU else 0.0
                room = had + room_to_raise(free, not_lent, pods.asked.item(row, resource) - had)
                lends = all(now >= self._recalled.get((place, resource), 0) for place in (pod.node or "", pod.workload))
            ceiling = (pods.limits if lends else pods.asked).item(row, resource)
            most[resource] = max(min(rounding.down(name, room), ceiling), had)
        return most

    def _fitted(self, present: Amount, aim: TargetRequests, most: Sequence[float]) -> Amount:
        """A request of zero stays, as adding one could change the QoS class."""
        requests = list(present)
        for resource, name in enumerate(RESOURCES):
            had, wanted = present[resource], aim.requests.get(name, present[resource])
            if had and wanted != had and (aim.may_cut or wanted > had):
                least = min(self._settings.min_requests[resource], had)
                requests[resource] = float(min(rounding.up(name, max(wanted, least)), most[resource]))
        return Amount(*requests)

    def _record(self, aim: TargetRequests) -> SizeRecord:
        return SizeRecord(version=1, containers={}, at=self._simulated.now, settled=aim.settled, assumed=aim.assumed)

    def _resize(self, row: int, requests: Amount, record: SizeRecord, why: Why) -> None:
        simulated, pods = self._simulated, self._cluster.pods
        if pods.node[row] != NOWHERE and simulated.states[row].record.settled:
            self._snapshot.count_resizes(1)  # a pod's first cut is not the churn that the budget is for
        simulated.resize(row, requests, record)
        simulated.on_action(Resize(pods[row].uid, requests, why))

    def _give_back(self) -> None:
        simulated, pods, now = self._simulated, self._cluster.pods, self._simulated.now
        waiting = [
            *simulated.unschedulable,
            *(row for row in simulated.gated if pods.awaits_resize[row] or pods.held[row]),
        ]
        if not (waiting and loans(self._cluster).any()):
            return
        self._recalled = {place: until for place, until in self._recalled.items() if now < until}
        for row, resource, _ in recalls(Placer(self._snapshot, now), waiting):
            if resource == MEMORY and row in simulated.unschedulable:
                continue  # it keeps the pod off other nodes too
            requests = pods.requests[row].tolist()
            requests[resource] = float(pods.asked[row, resource])
            for place in (pods[row].workload, pods[row].node or ""):
                self._recalled[place, resource] = now + RAISE_AFTER
            why = Why(SizeReason.GIVEN_BACK, "what it had beyond its owner's requests kept a pod from a node")
            self._resize(row, Amount(*requests), replace(simulated.states[row].record, at=now), why)


def _is_worth_it(before: Amount, after: Amount, resources: Sequence[str]) -> bool:
    return any(
        name in resources and not LEAST_CUT * old <= new <= LEAST_RAISE * old
        for name, old, new in zip(RESOURCES, before, after, strict=True)
    )
