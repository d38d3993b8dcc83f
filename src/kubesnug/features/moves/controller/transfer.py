"""One pod's move, step by step. Whatever step it stops at, undoing what the cluster shows is safe."""

from collections.abc import Callable, Collection
from contextlib import suppress

from msgspec.structs import replace

from kubesnug.cluster.evictor import evict
from kubesnug.cluster.kube import moves
from kubesnug.cluster.kube.enrolment import GATE, gates
from kubesnug.cluster.kube.schema import KubePod
from kubesnug.cluster.kube.writes import Subject, Write
from kubesnug.cluster.tasks import until
from kubesnug.core.actions import Move
from kubesnug.core.errors import KubesnugError
from kubesnug.core.reasons import Reason, Why
from kubesnug.features.context import Context
from kubesnug.features.moves.controller.blockers import EvictionBlockers
from kubesnug.features.moves.controller.eligibility import EvictionEligibility
from kubesnug.features.moves.controller.reservation import Reservation
from kubesnug.features.moves.decisions.disruption import LONGEST_STOP, MoveReason, Way
from kubesnug.features.moves.settings import MoveSettings

# For what Kubernetes' controllers do at once, such as counting a budget again or making a replacement.
CATCH_UP = 15.0
PAUSED = "kubesnug is paused"


class GivenUpError(KubesnugError):
    pass


class Transfer:
    def __init__(
        self, context: Context, blockers: EvictionBlockers, move: Move, others: Collection["Transfer"]
    ) -> None:
        self._context, self._blockers, self._cache, self._clock = context, blockers, context.cache, context.clock
        self._settings, self._reservations = context.settings.of(MoveSettings), context.placement.reservations
        self._timeout = self._settings.timeout
        self.move, self.meta, self.evicted = move, self._cache.pods[move.pod].metadata, False
        eligibility, pods = EvictionEligibility(context.cache, blockers), self._cache.cluster.pods
        self.reservation = Reservation(context, move, eligibility.replacement_requests(move.pod))
        # Moves that share one of these take turns.
        self.turns = [
            pods[pods.rows[move.pod]].workload,
            *(each.metadata.uid for each in eligibility.budgets(move.pod)[:1]),
        ]
        self._deployment = eligibility.deployment(move.pod)  # as it was at the last check of the pod's rules
        self._others, self._pinned = others, pods[pods.rows[move.pod]].pinned
        # kube-scheduler alone places the replacement of a pod in kube-system, and would avoid a placeholder's room.
        self.gated = bool(pods.managed[pods.rows[move.pod]])
        self.handing_over = False  # its pod has been touched, and the replacement is not past the gate yet
        self._record = moves.record_for(self.meta, move)
        self._detached = False
        self._siblings: set[str] | None = None  # while the replacement is awaited
        self._replacement = ""

    @property
    def holds_gate(self) -> bool:
        return bool(self._deployment and self._deployment.recreates)

    def notice(self, pod: KubePod) -> None:
        """Hears of each pod before the placement controller decides on it."""
        self.reservation.notice(pod)
        if self._siblings is not None and pod.metadata.uid not in self._siblings and self._is_sibling(pod):
            self._siblings, self._replacement = None, pod.metadata.uid
            if self.gated:
                self._reservations.by_pod[self._replacement] = self.reservation.reserved

    async def reserve(self) -> None:
        if not self.gated:
            return
        if not await self.reservation.make(self._record):
            raise GivenUpError(PAUSED)
        await self._expect(lambda: self.reservation.reserved.placeholder, CATCH_UP, "its reservation did not show")

    async def renew(self) -> None:
        """Tell the sweeper that the move is alive."""
        for each in [self.reservation.placeholder] * self.reservation.made + [self.meta] * self._detached:
            with suppress(KubesnugError):
                await self._context.changes.write(moves.renew(each, self._record, self._clock.now()), even_paused=True)

    async def run(self) -> None:
        """Raises KubesnugError if the move is given up."""
        await self._expect(
            self.reservation.is_clear_of_offline_pods, self._timeout, "offline pods did not leave its room"
        )
        await until(lambda: isinstance(self._way(), Way), CATCH_UP)
        await self._expect(self._gate_is_free, self._timeout, "other moves kept its destination busy")
        steps = self._replace_first if self._recheck() is Way.REPLACE_FIRST else self._evict_first
        self._deployment = EvictionEligibility(self._context.cache, self._blockers).deployment(self.move.pod)
        self._siblings = {uid for uid, pod in self._cache.pods.items() if self._is_sibling(pod)}
        self.handing_over = True
        try:
            await steps(with_route(self.move, "moving"), self._clock.monotonic() + self._timeout)
        finally:
            self.handing_over = False
        self._check_destination(self._new())
        moved = Why(
            MoveReason.MOVED, f"it replaces {self.meta.name}, which left because {self.move.why.reason.meaning()}"
        )
        self._context.events.announce(Subject(self._new().metadata), moved)
        await until(lambda: self.move.pod not in self._cache.pods, self._timeout)

    def reattachment(self) -> list[Write]:
        """What puts back a pod that is still detached."""
        if not self._detached:
            return []
        self._detached, new = False, self._cache.pods.get(self._replacement)
        return [*([moves.mark_spare(new.metadata)] if new else []), moves.attach(self.meta, self._record)]

    def forget(self) -> None:
        self.reservation.forget()
        self._reservations.by_pod.pop(self._replacement, None)

    async def _replace_first(self, why: Why, deadline: float) -> None:
        assert self._deployment
        self._detached, self._record = True, replace(self._record, deployment=self._deployment.edition)
        detach = moves.detach(self.meta, self._record, self._clock.now())
        if not await self._context.changes.write(detach, (Subject(self.meta), why)):
            raise GivenUpError(PAUSED)
        await self._hand_over(min(self._clock.monotonic() + CATCH_UP, deadline), deadline)
        await self._await_service(deadline)
        await self._await_recount()
        self._check_deployment()
        self._check_old_pod(self._new())
        if not (self.evicted or self._new().ready):
            raise GivenUpError("its replacement is no longer Ready")
        await evict(self._context.changes, self.meta, even_paused=True)
        self.evicted, self._detached = True, False

    async def _evict_first(self, why: Why, deadline: float) -> None:
        if self.holds_gate:
            self.reservation.reserved.release = self._release_once_stopped
        self.evicted = await evict(self._context.changes, self.meta, why)
        if not self.evicted:
            raise GivenUpError(PAUSED)
        await self._hand_over(deadline, deadline)
        await self._await_service(deadline)

    async def _release_once_stopped(self) -> None:
        """A ReplicaSet replaces a pod that is still stopping. A release by Recreate would not, so the gate stays on."""
        await self.reservation.release()
        await until(lambda: self.move.pod not in self._cache.pods, LONGEST_STOP + CATCH_UP)

    def _gate_is_free(self) -> bool:
        """Replacements pass the gate to one node in turn, and none may wait behind one that is held there."""
        rivals = (each for each in self._others if each.handing_over and each.move.node == self.move.node)
        return not any(self.holds_gate or each.holds_gate for each in rivals)

    async def _await_recount(self) -> None:
        """A budget over a pod with no controller may allow nothing until it has counted the replacement."""
        budgets, namespace = self._blockers.budgets, self.meta.namespace
        if budget := next((each for each in budgets[namespace] if each.covers(self.meta.labels)), None):
            near = (pod for pod in self._cache.pods.values() if pod.metadata.namespace == namespace)
            ready, uid = sum(pod.ready and budget.covers(pod.metadata.labels) for pod in near), budget.metadata.uid

            def lags() -> bool:
                return any(
                    each.metadata.uid == uid and each.status.current_healthy < ready for each in budgets[namespace]
                )

            await self._until(lambda: not lags(), CATCH_UP)

    def _way(self) -> Way | Why | None:
        """None for a pod that is gone."""
        pods = self._cache.cluster.pods
        row = pods.rows.get(self.move.pod)
        if row is None:
            return None
        eligibility = EvictionEligibility(self._context.cache, self._blockers)
        way = eligibility.way(self.move.pod, self._settings, frees_node=self.move.why.reason is Reason.CONSOLIDATION)
        if way is Way.REPLACE_FIRST and eligibility.has_surplus(self.move.pod):
            return Why(MoveReason.ROLLING_OUT, "its workload has more pods than replicas already")
        return way

    def _recheck(self) -> Way:
        if not isinstance(way := self._way(), Way):
            raise GivenUpError(str(way or "it is gone"))
        if not (self._context.placement.healthy and self._blockers.current):
            raise GivenUpError("kubesnug is out of touch with the cluster")
        if self.gated and (flaw := self.reservation.flaw(old_pod_gone=way is Way.EVICT_FIRST)):
            raise GivenUpError(flaw)
        return way

    async def _hand_over(self, made_by: float, deadline: float) -> None:
        reserved = self.reservation.reserved
        await self._expect(lambda: self._replacement, made_by - self._clock.monotonic(), "no replacement came")
        await self._expect(
            lambda: reserved.broken or GATE not in gates(self._new()),
            deadline - self._clock.monotonic(),
            "its replacement did not get past its gates",
        )
        self.handing_over = False
        await self.reservation.release()
        if reserved.broken and not self.evicted:
            raise GivenUpError(f"{self.move.node} cannot take its replacement: {reserved.broken}")
        with suppress(KubesnugError):
            await self._context.changes.write(
                moves.mark_moved(self._new().metadata, self._clock.now()), even_paused=True
            )

    async def _await_service(self, deadline: float) -> None:
        ready_since, min_ready = (
            self._clock.monotonic(),
            self._deployment.spec.min_ready_seconds if self._deployment else 0,
        )

        def serves() -> bool:
            nonlocal ready_since
            new, now = self._new(), self._clock.monotonic()
            self._check_old_pod(new)
            ready_since = ready_since if new.ready else now
            return new.ready and now - ready_since >= min_ready

        await self._expect(
            serves, deadline + min_ready - self._clock.monotonic(), "its replacement was not Ready in time"
        )

    async def _expect(self, condition: Callable[[], object], seconds: float, otherwise: str) -> None:
        if not await self._until(condition, seconds):
            raise GivenUpError(otherwise)

    async def _until(self, condition: Callable[[], object], seconds: float) -> bool:
        def checked() -> object:
            self._check_deployment()
            return condition()

        return await until(checked, seconds)

    def _check_deployment(self) -> None:
        """A detached pod would not follow its Deployment's scaling or rollout, so it is handed back at any change."""
        if self._detached and self._deployment:
            latest = self._blockers.deployments.first(self._deployment.metadata.path)
            if latest is None or latest.edition != self._deployment.edition:
                raise GivenUpError("its Deployment was changed")

    def _check_old_pod(self, new: KubePod) -> None:
        pods = self._cache.cluster.pods
        row = pods.rows.get(self.move.pod)
        if self.evicted or row is None or pods[row].terminating:
            self.evicted, self._detached = True, False
            return
        self._check_destination(new)
        if pods[row].pinned not in ("", self._pinned):
            raise GivenUpError(pods[row].pinned)
        if self.gated and not pods.managed[row]:
            raise GivenUpError("it is no longer enrolled")
        if moves.part_in_move(self._cache.pods[self.move.pod]) != moves.DETACHED:
            raise GivenUpError("it was attached again")

    def _check_destination(self, new: KubePod) -> None:
        """Any node that stays will do for a pod that passes no gate."""
        node = new.spec.node_name
        if node == self.move.source:
            raise GivenUpError("kube-scheduler put its replacement on the same node")
        stays = node in self._cache.nodes and not moves.is_tainted(self._cache.nodes[node])
        if node and node != self.move.node and (self.gated or not stays):
            raise GivenUpError(f"kube-scheduler put its replacement on {node}, and not on {self.move.node}")

    def _new(self) -> KubePod:
        new = self._cache.pods.get(self._replacement)
        if new is None or new.metadata.deletion_timestamp:
            raise GivenUpError("its replacement was deleted")
        return new

    def _is_sibling(self, pod: KubePod) -> bool:
        owner = pod.metadata.controller
        return pod.metadata.namespace == self.meta.namespace and owner is not None and owner.uid == self._record.owner


def with_route(move: Move, verb: str) -> Why:
    detail = "; ".join(filter(None, [f"{verb} from {move.source} to {move.node}", move.why.detail]))
    return Why(move.why.reason, detail, move.why.numbers)
