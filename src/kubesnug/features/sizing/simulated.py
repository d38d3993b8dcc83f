"""Carries out sizing's decisions in a simulated cluster, whose pods have one container."""

from collections.abc import Iterator, Mapping

import numpy as np
from msgspec.structs import replace

from kubesnug.cluster.simulated.cluster import UNSIZED, SimulatedCluster
from kubesnug.core.actions import Release, Resize
from kubesnug.core.arrays import Floats, Ints, Mask
from kubesnug.core.columns import NOWHERE
from kubesnug.core.forecast.probation import LARGEST_SHARE
from kubesnug.core.objects import Workload
from kubesnug.core.reasons import Why
from kubesnug.core.sizes import SizeRecord
from kubesnug.core.snapshot import Snapshot
from kubesnug.core.units import CPU, MEMORY, RESOURCES, Amount
from kubesnug.features.placement.decisions.raises import is_all_or_nothing, wanted_requests
from kubesnug.features.sizing.decisions.live import targets
from kubesnug.features.sizing.decisions.live.containers import UNBOUNDED, is_large_change
from kubesnug.features.sizing.decisions.live.lending import Loans, WholePod, fit_whole_pod
from kubesnug.features.sizing.decisions.live.next_sizes import NextSizes
from kubesnug.features.sizing.decisions.live.stateful import is_stateful
from kubesnug.features.sizing.decisions.live.terms import TargetRequests, in_rollout
from kubesnug.features.sizing.decisions.reconciler import Drift, SizingReconciler, WaitingPod
from kubesnug.features.sizing.model.records import ResourcePolicy
from kubesnug.features.sizing.settings import LiveSizingSettings, SizingSettings


class SimulatedSizing:
    def __init__(
        self,
        simulated: SimulatedCluster,
        snapshot: Snapshot,
        fixed: Mask | None = None,
        policies: Mapping[Workload, ResourcePolicy] | None = None,
    ) -> None:
        """`fixed` replicas opt out. Of `policies`, the least and the most that a pod may request are read."""
        self._simulated, self._cluster, self._snapshot = simulated, simulated.cluster, snapshot
        self._settings = snapshot.settings
        live, templates = self._settings.of(LiveSizingSettings), simulated.templates
        self._sized = np.array(
            [live.enabled and pod.managed and in_rollout(pod.workload, live.rollout) for pod in templates], np.bool_
        )
        if fixed is not None:
            self._sized &= ~fixed
        self._asked = np.array([pod.requests for pod in templates]).reshape(-1, 2)
        own = [(policies or {}).get(pod.workload, ResourcePolicy()) for pod in templates]
        self._least = np.minimum(self._asked, np.reshape([each.least for each in own], (-1, 2)))
        self._most = np.maximum(self._least, np.reshape([each.most for each in own], (-1, 2)))
        self._has_bounds = ((self._least > 0) | (self._most < np.inf)).any(axis=1).tolist()
        self._workloads = np.array([self._cluster.usage.workloads.row(pod.workload) for pod in templates], np.int64)
        self._plain = np.array([not is_stateful(pod.workload) and all(pod.requests) for pod in templates], np.bool_)
        self._for_sale = np.array([(0.0, 0.0), *(shape.allocatable for shape in simulated.autoscaler.catalog)])
        self._loans = Loans()
        self._reconciler: SizingReconciler | None = None
        self._seen = -1
        self._cluster.next_requests = _NextRequests(self, simulated)

    def reconcile(self) -> None:
        simulated, version = self._simulated, self._cluster.usage.version
        created, simulated.created = simulated.created, []
        if (created or version != self._seen) and self._sized.any():
            self._seen = version
            self._size_all(created)
        if self._reconciler and (simulated.gated or simulated.unschedulable):
            self._give_back()

    def at_admission(self, replica: int) -> tuple[Amount, SizeRecord]:
        """The size of the replica's next pod."""
        template, asked = self._simulated.templates[replica], Amount(*self._asked[replica].tolist())
        if not (self._sized[replica] and self._reconciler):
            return asked, UNSIZED
        if not (desired := self._next_sizes(replica).desired(template.workload, asked, self._settings)):
            return asked, UNSIZED
        desired = self._bounded(replica, desired)
        gets_requests = not any(asked) and desired.settled and self._settings.of(SizingSettings).allow_qos_change
        pod = WholePod(self._settings.min_requests if gets_requests else asked, asked, template.limits, UNBOUNDED)
        lending = self._loans.lending(template.workload, "", desired, self._simulated.now)
        return fit_whole_pod(pod, desired, lending, self._settings), self._record(desired)

    def requests_at_admission(self, replicas: Ints) -> Floats:
        """The same for many at once."""
        requests = self._asked[replicas]
        if self._reconciler:
            workloads, sized = self._workloads[replicas], self._sized[replicas]
            plain = sized & self._plain[replicas] & self._reconciler.proven[workloads]
            wanted = self._reconciler.next_requests[workloads].clip(self._least[replicas], self._most[replicas])
            requests = np.where(plain[:, None], np.minimum(wanted, requests), requests)
            for at in np.flatnonzero(sized & ~plain).tolist():
                requests[at] = self.at_admission(replicas[at])[0]
        return requests

    def raise_requests(self, release: Release) -> str:
        pods, wanted = self._cluster.pods, wanted_requests(self._cluster, release)
        row = pods.rows[release.pod]
        state, present = self._simulated.states[row], pods.requests[row]
        if not (self._sized[state.replica] and present.any()):
            return "it is not to be resized"
        allowed = np.min([wanted, pods.limits[row], self._most[state.replica], self._for_sale.max(axis=0)], axis=0)
        obstacle = "its bounds or the nodes for sale allow no more" if (allowed < wanted).any() else ""
        if (allowed > present).any() and not (obstacle and is_all_or_nothing(release)):
            requests = Amount(*np.maximum(present, allowed).tolist())
            self._resize(row, requests, replace(state.record, at=self._simulated.now), release.why)
        return obstacle

    def _size_all(self, created: list[int]) -> None:
        simulated, pods, states = self._simulated, self._cluster.pods, self._simulated.states
        # The webhook goes by the last reconcile, where that has seen the workload.
        last = self._reconciler
        known = [row for row in created if last and last.next_requests[self._workloads[states[row].replica]].any()]
        admitted = {row: self.at_admission(states[row].replica) for row in known}
        self._reconciler = reconciler = SizingReconciler(self._snapshot, simulated.now, partial=False, blind=False)
        reconciler.work_out(np.flatnonzero(pods.managed))
        for row in created:
            simulated.resize(row, *(admitted.get(row) or self.at_admission(states[row].replica)))
        for row in reconciler.candidates:
            state = states[row]
            just_sized = state.record.at == simulated.now and pods.node[row] == NOWHERE
            if self._sized[state.replica] and not just_sized and (drift := self._drift(reconciler, row)):
                self._follow(reconciler, row, drift)

    def _follow(self, reconciler: SizingReconciler, row: int, drift: Drift) -> None:
        pods, desired = self._cluster.pods, self._bounded(self._simulated.states[row].replica, drift.desired)
        node, present, asked = pods.node.item(row), pods.requests[row].tolist(), pods.asked[row].tolist()
        if node == NOWHERE:
            room = (self._for_sale.max(axis=0) - present).tolist()
        else:
            room = reconciler.room(node, asked[CPU] - present[CPU])
        lending = self._loans.lending((pod := pods[row]).workload, pod.node or "", desired, self._simulated.now)
        requests = fit_whole_pod(
            WholePod(present, asked, pods.limits[row].tolist(), room), desired, lending, self._settings
        )
        changes = zip(RESOURCES, present, requests, strict=True)
        if any(name in drift.resources and is_large_change(old, new) for name, old, new in changes):
            if node != NOWHERE:
                reconciler.take_room(node, requests.cpu - present[CPU], requests.memory - present[MEMORY])
            self._resize(row, requests, self._record(desired), desired.why)

    def _drift(self, reconciler: SizingReconciler, row: int) -> Drift | None:
        simulated, pods, state = self._simulated, self._cluster.pods, self._simulated.states[row]
        if pods.node.item(row) == NOWHERE:
            asked, oldest = (
                Amount(*self._asked[state.replica].tolist()),
                simulated.siblings[state.replica][0] == state.replica,
            )
            waiting = WaitingPod(row, state.record, asked, pods[row].created, row in simulated.gated, oldest)
            desired = reconciler.of_waiting(waiting, self._next_sizes(state.replica))
            return desired and Drift(desired)
        drift = reconciler.of_running(row, state.record)
        if drift and is_stateful(pods[row].workload):  # it has no page cache
            return reconciler.in_steps(
                drift, state.record, pods.requests[row, MEMORY], np.nan_to_num(pods.usage[row, MEMORY])
            )
        return drift

    def _next_sizes(self, replica: int) -> NextSizes:
        """For this replica's workload alone."""
        simulated, pods, reconciler = self._simulated, self._cluster.pods, self._reconciler
        assert reconciler
        workload, asked = simulated.templates[replica].workload, self._asked[replica]
        siblings = simulated.current[simulated.siblings[replica]].tolist() if is_stateful(workload) else []
        running = (pods.requests[row, MEMORY] for row in siblings if row != NOWHERE and pods.node[row] != NOWHERE)
        own = {workload: reconciler.next_size(self._workloads[replica], float(min(running, default=0.0)))}
        if own[workload].desired:
            return NextSizes(own)
        rooms = np.concatenate([self._for_sale, self._cluster.nodes.allocatable])
        if (asked <= rooms).all(axis=1).any():  # a node that holds it is there, or will come
            return reconciler.next_sizes(own, on_trial=())
        # A replay may start without nodes. The trial is then on the one that the autoscaler could add.
        roomiest, found = rooms[np.minimum(rooms, asked).prod(axis=1).argmax()], reconciler.next_sizes(own, None)
        trial = found.trial or Amount(*(LARGEST_SHARE * targets.TRIAL_SHARE * roomiest).tolist())
        may_try = self._settings.of(LiveSizingSettings).try_oversized
        return found._replace(largest_node=Amount(*roomiest.tolist()), trial=trial if may_try else None)

    def _bounded(self, replica: int, desired: TargetRequests) -> TargetRequests:
        if not self._has_bounds[replica]:
            return desired
        wanted = desired.requests
        bounds = zip(RESOURCES, self._least[replica].tolist(), self._most[replica].tolist(), strict=True)
        return desired._replace(
            requests={name: min(max(wanted[name], least), most) for name, least, most in bounds if name in wanted}
        )

    def _record(self, desired: TargetRequests) -> SizeRecord:
        return SizeRecord(
            version=1, containers={}, at=self._simulated.now, settled=desired.settled, assumed=desired.assumed
        )

    def _resize(self, row: int, requests: Amount, record: SizeRecord, why: Why) -> None:
        simulated, pods = self._simulated, self._cluster.pods
        if pods.node[row] != NOWHERE and simulated.states[row].record.settled:
            self._snapshot.count_resizes(1)  # a pod's first cut is not the churn that the budget is for
        simulated.on_action(Resize(pods[row].uid, requests, why))
        simulated.resize(row, requests, record)

    def _give_back(self) -> None:
        simulated, pods, now = self._simulated, self._cluster.pods, self._simulated.now
        unplaced = [*simulated.unschedulable, *simulated.gated]
        for row, resources, why in self._loans.give_back(self._snapshot, unplaced, simulated.gated.__contains__, now):
            requests = np.where([name in resources for name in RESOURCES], pods.asked[row], pods.requests[row])
            self._resize(row, Amount(*requests.tolist()), replace(simulated.states[row].record, at=now), why)


class _NextRequests(Mapping[Workload, Amount]):
    """Worked out when it is read, since a table for every reading would slow a replay."""

    def __init__(self, sizing: SimulatedSizing, simulated: SimulatedCluster) -> None:
        self._sizing = sizing
        self._replicas = {
            pod.workload: at for at, pod in enumerate(simulated.templates) if pod.managed and not pod.daemon
        }

    def __getitem__(self, workload: Workload) -> Amount:
        return self._sizing.at_admission(self._replicas[workload])[0]

    def __iter__(self) -> Iterator[Workload]:
        return iter(self._replicas)

    def __len__(self) -> int:
        return len(self._replicas)
