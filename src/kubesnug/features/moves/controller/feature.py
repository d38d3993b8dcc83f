"""Looks for moves again and again, on a copy of the cluster, and hands them to the mover."""

import asyncio

from kubesnug.cluster.guard import Guard, keep_going
from kubesnug.cluster.kube.enrolment import GATE, gates
from kubesnug.cluster.kube.schema import Meta
from kubesnug.cluster.kube.watch import follow_all
from kubesnug.cluster.kube.writes import Subject
from kubesnug.cluster.tasks import loop_time, rest_after, together
from kubesnug.cluster.webhook import configuration
from kubesnug.core.actions import Move, MoveBatch
from kubesnug.core.arrays import Ints
from kubesnug.core.cluster import Cluster
from kubesnug.core.errors import KubesnugError
from kubesnug.core.reasons import Why
from kubesnug.features.context import Context
from kubesnug.features.moves.controller.blockers import EvictionBlockers
from kubesnug.features.moves.controller.counter import CountReader
from kubesnug.features.moves.controller.drains import DelayedEvictions
from kubesnug.features.moves.controller.eligibility import EvictionEligibility, GuardedEligibility
from kubesnug.features.moves.controller.mover import Mover
from kubesnug.features.moves.controller.transfer import with_route
from kubesnug.features.moves.decisions.dispatch import MoveDispatcher
from kubesnug.features.moves.decisions.disruption import MoveReason
from kubesnug.features.moves.decisions.rebalancer import Rebalancer
from kubesnug.features.moves.decisions.situation import MoveProposal, Situation
from kubesnug.features.moves.settings import MoveSettings
from kubesnug.features.nodes.kube import requests

TOPIC = " move"


async def run(context: Context) -> None:
    settings, counts = context.settings.of(MoveSettings), CountReader(context)
    blockers = EvictionBlockers(context.kube, context.cache.shared, settings.retry_after)
    guard = Guard("moves", clock=context.clock.monotonic)
    with Mover(context, blockers) as mover:
        await mover.undo_leftovers()
        for watch in blockers.watches:
            await watch.load()
        with DelayedEvictions(context, blockers) as delayed:
            async with together() as parts:
                for work in (*(watch.follow for watch in blockers.watches), counts.keep_reading, mover.renew_records):
                    parts.create_task(keep_going("moves", work))
                controller = _MovesController(context, blockers, counts, mover, delayed, parts)
                while True:
                    began = loop_time()
                    # A reconcile that fails must not cut short the moves that are under way.
                    await guard.call_async(None, controller.reconcile)
                    await rest_after(began, settings.interval)
                    await mover.undo_leftovers()
                    await guard.call_async("taints", mover.keep_taints)


async def stand_by(context: Context) -> None:
    """A standby delays the same evictions as the leader, which makes the moves."""
    blockers = EvictionBlockers(context.kube, context.cache.shared, context.settings.of(MoveSettings).retry_after)
    for watch in blockers.watches:
        await watch.load()
    with DelayedEvictions(context, blockers):
        await follow_all(blockers.watches)


class _MovesController:
    def __init__(
        self,
        context: Context,
        blockers: EvictionBlockers,
        counts: CountReader,
        mover: Mover,
        delayed: DelayedEvictions,
        tasks: asyncio.TaskGroup,
    ) -> None:
        self._context, self._blockers, self._counts, self._mover, self._tasks = context, blockers, counts, mover, tasks
        self._cache, self._settings = context.cache, context.settings.of(MoveSettings)
        self._rebalancer = Rebalancer(self._settings, self._context.clock.now())
        self._dispatcher = MoveDispatcher(context.cache.cluster, context.settings)
        self._delayed, self._seen = delayed, (-1, 0.0)
        self._guard = Guard("moves", clock=context.clock.monotonic)

    async def reconcile(self) -> None:
        if not (self._cache.current and self._blockers.current):
            return
        cluster, now = self._cache.cluster, self._context.clock.now()
        if self._context.changes.allowed:
            self._begin(self._dispatcher.finish_swap(self._under_way(), now))
        waiting = self._rebalancer.waiting(cluster, now, self._is_ready_to_start)
        seen = cluster.usage.version, self._counts.latest.time
        leaving = self._cache.interrupted or self._delayed.pods() or cluster.node_demand.unschedulable
        unsettled = waiting or leaving or cluster.nodes.pressure.any()
        if seen == self._seen and not unsettled:
            return
        self._seen, snapshot = seen, self._context.observer.snapshot()
        snapshot.forecast_new_pods(now)
        fork, pod_counts = snapshot.fork(), cluster.nodes.pod_count.copy()
        proposal = await asyncio.to_thread(self._rebalancer.propose, fork, self._situation(fork.cluster, waiting, now))
        self._publish(proposal)
        await self._act_on(proposal, pod_counts)

    def _is_ready_to_start(self, uid: str) -> bool:
        pods = self._cache.cluster.pods
        return set(gates(self._cache.pods[uid])) <= ({GATE} if pods.held[pods.rows[uid]] else set())

    def _situation(self, fork: Cluster, waiting: list[str], now: float) -> Situation:
        eligibility = EvictionEligibility(self._context.cache, self._blockers)
        return Situation(
            now,
            GuardedEligibility(eligibility, fork, self._settings, self._guard),
            self._counts.latest,
            waiting,
            moving=set(self._mover.under_way),
            resting=self._context.placement.reservations.resting_nodes(now),
            interrupted=set(self._cache.interrupted),
            drained=self._delayed.pods(),
            permanent={name for name, node in self._cache.nodes.items() if requests.is_kept_by_others(node.metadata)},
            catalog=fork.catalog,
            prices=fork.prices,
            repacking=self._dispatcher.is_repacking(self._under_way()),
        )

    async def _act_on(self, proposal: MoveProposal, pod_counts: Ints) -> None:
        changes = self._context.changes
        refusal = await self._refusal() if (proposal.batches or proposal.unschedulable) and changes.allowed else None
        if refusal or not changes.allowed:
            self._dispatcher.stand_down()
            for move in (move for batch in proposal.batches for move in batch.moves if refusal or changes.dry_run):
                if pod := self._cache.pods.get(move.pod):
                    why = refusal or with_route(move, "would move")
                    self._context.events.tell(Subject(pod.metadata), why, topic=TOPIC)
            proposal = MoveProposal(unschedulable=[] if refusal else proposal.unschedulable)
        self._begin(self._dispatcher.accept(proposal, self._under_way(), pod_counts, self._context.clock.now()))

    def _under_way(self) -> list[Move]:
        return [each.move for each in self._mover.under_way.values()]

    def _begin(self, batches: list[MoveBatch]) -> None:
        """Each move is checked again before its pod is touched."""
        for batch in batches:
            self._mover.begin(batch, self._tasks)

    def _publish(self, proposal: MoveProposal) -> None:
        events = self._context.events
        self._dispatcher.publish(proposal)
        for uid in proposal.skipped.keys() & self._cache.pods.keys():
            why = proposal.skipped[uid]
            why = Why(why.reason, f"not moved, as {why.detail}", why.numbers)
            events.tell(Subject(self._cache.pods[uid].metadata), why, topic=TOPIC)
        for name in proposal.stuck:
            why = Why(MoveReason.NO_DESTINATION, "it is overloaded, and none of the pods that may move has a safe node")
            events.tell(Subject(Meta(name=name, uid=name), "Node"), why, warning=True)
        for name in {move.source for batch in proposal.batches for move in batch.moves}:
            events.forget(name)

    async def _refusal(self) -> Why | None:
        """A replacement that does not come to the gate could not be given its node."""
        try:
            await self._context.kube.send("GET", configuration.PATH)
        except KubesnugError as error:
            return Why(MoveReason.NO_WEBHOOK, f"not moved, as its replacement would not come to the gate: {error}")
        return None
