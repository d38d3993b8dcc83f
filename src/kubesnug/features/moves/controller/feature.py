"""Looks for moves again and again, on a copy of the cluster, and hands them to the mover."""

import asyncio

import numpy as np

from kubesnug.cluster.guard import Guard, keep_going
from kubesnug.cluster.kube.enrolment import GATE, gates
from kubesnug.cluster.kube.schema import Meta
from kubesnug.cluster.kube.writes import Subject
from kubesnug.cluster.tasks import loop_time, rest_after, together
from kubesnug.cluster.webhook import configuration
from kubesnug.core.actions import MoveBatch
from kubesnug.core.arrays import Ints
from kubesnug.core.board import Swap
from kubesnug.core.cluster import Cluster
from kubesnug.core.columns import NOWHERE
from kubesnug.core.errors import KubesnugError
from kubesnug.core.reasons import Why
from kubesnug.features.context import Context
from kubesnug.features.moves.controller.blockers import EvictionBlockers
from kubesnug.features.moves.controller.counter import CountReader
from kubesnug.features.moves.controller.eligibility import EvictionEligibility, GuardedPermits
from kubesnug.features.moves.controller.mover import Mover
from kubesnug.features.moves.controller.transfer import with_route
from kubesnug.features.moves.decisions.disruption import MoveReason
from kubesnug.features.moves.decisions.rebalancer import Rebalancer
from kubesnug.features.moves.decisions.situation import MoveProposal, Situation
from kubesnug.features.moves.settings import MoveSettings
from kubesnug.features.nodes.kube import requests

# A pod counts as waiting after this many intervals: most that are held need only a moment.
PATIENCE = 2
MOST_WAITING = 100
TOPIC = " move"


async def run(context: Context) -> None:
    settings, counts = context.settings.of(MoveSettings), CountReader(context)
    blockers = EvictionBlockers(context.kube, context.cache.shared, settings.retry_after)
    guard = Guard("moves")
    with Mover(context, blockers) as mover:
        await mover.undo_leftovers()
        for watch in blockers.watches:
            await watch.load()
        async with together() as parts:
            for work in (*(watch.follow for watch in blockers.watches), counts.keep_reading, mover.renew_records):
                parts.create_task(keep_going("moves", work))
            lookout = _MovesController(context, blockers, counts, mover, parts)
            while True:
                began = loop_time()
                # A look that fails must not cut short the moves that are under way.
                await guard.call_async(None, lookout.look)
                await rest_after(began, settings.interval)
                await mover.undo_leftovers()


class _MovesController:
    def __init__(
        self, context: Context, blockers: EvictionBlockers, counts: CountReader, mover: Mover, tasks: asyncio.TaskGroup
    ) -> None:
        self._context, self._blockers, self._counts, self._mover, self._tasks = context, blockers, counts, mover, tasks
        self._cache, self._settings = context.cache, context.settings.of(MoveSettings)
        self._rebalancer = Rebalancer(self._settings, self._context.clock.now())
        self._board = context.board
        self._seen = (-1, 0.0)
        self._guard = Guard("moves")

    async def look(self) -> None:
        if not (self._cache.current and self._blockers.current):
            return
        self._finish_swap()
        cluster, now = self._cache.cluster, self._context.clock.now()
        waiting, seen = self._waiting(now), (cluster.usage.version, self._counts.latest.time)
        unsettled = waiting or cluster.nodes.pressure.any() or self._cache.interrupted or self._board.unschedulable
        if seen == self._seen and not unsettled:
            return
        self._seen, snapshot = seen, self._context.observer.snapshot()
        snapshot.forecast_new_pods(now)
        fork, pod_counts = snapshot.fork(), cluster.nodes.pod_count.copy()
        proposal = await asyncio.to_thread(self._rebalancer.propose, fork, self._situation(fork.cluster, waiting, now))
        self._publish(proposal)
        await self._act_on(proposal, pod_counts)

    def _situation(self, fork: Cluster, waiting: list[str], now: float) -> Situation:
        return Situation(
            now,
            GuardedPermits(EvictionEligibility.for_moves(self._context, self._blockers), fork, self._guard),
            self._counts.latest,
            waiting,
            moving=set(self._mover.under_way),
            resting=[name for name, end in self._context.placement.reservations.resting.items() if end > now],
            interrupted=set(self._cache.interrupted),
            permanent={name for name, node in self._cache.nodes.items() if requests.is_kept_by_others(node.metadata)},
            catalog=self._board.catalog,
            prices=self._board.prices,
            swapping=self._board.swap is not None,
        )

    async def _act_on(self, proposal: MoveProposal, pod_counts: Ints) -> None:
        changes = self._context.changes
        refusal = await self._refusal() if (proposal.batches or proposal.unschedulable) and changes.allowed else None
        self._board.unschedulable = [] if refusal else proposal.unschedulable
        if refusal or changes.dry_run:
            for move in (move for batch in proposal.batches for move in batch.moves):
                if pod := self._cache.pods.get(move.pod):
                    why = refusal or with_route(move, "would move")
                    self._context.events.tell(Subject(pod.metadata), why, topic=TOPIC)
        elif changes.allowed and proposal.nodes:
            self._board.swap = Swap(proposal.nodes, proposal.batches)
        elif changes.allowed:
            for batch in proposal.batches:
                if self._mover.has_room_for(batch) and self._still_holds(batch, pod_counts):
                    self._mover.begin(batch, self._tasks)

    def _finish_swap(self) -> None:
        """Once the cheaper nodes are there. Each move is checked again before its pod is touched."""
        if self._board.swap and (batches := self._board.swap.ready()):
            self._board.swap = None
            for batch in batches:
                idle = self._mover.under_way.keys().isdisjoint(move.pod for move in batch.moves)
                if idle and self._still_holds(batch, self._cache.cluster.nodes.pod_count):
                    self._mover.begin(batch, self._tasks)

    def _waiting(self, now: float) -> list[str]:
        """Those that need room, and not just a moment. Packing may have taken a DaemonSet's, in any namespace."""
        pods = self._cache.cluster.pods
        unplaced = (
            pods[row] for row in np.flatnonzero((pods.managed | pods.daemon) & ~pods.colocated & (pods.node == NOWHERE))
        )
        waiting = [
            pod
            for pod in unplaced
            if not (pod.node or pod.terminating or pod.workload in self._mover.housing)
            and now - pod.created >= PATIENCE * self._settings.interval
            and set(gates(self._cache.pods[pod.uid])) <= ({GATE} if pods.held[pods.rows[pod.uid]] else set())
        ]
        return [pod.uid for pod in sorted(waiting, key=lambda pod: (-pod.priority, pod.created))[:MOST_WAITING]]

    def _publish(self, proposal: MoveProposal) -> None:
        nodes, events = self._cache.cluster.nodes, self._context.events
        nodes.pressure[:] = 0
        for name in proposal.pressure.keys() & nodes.rows.keys():
            nodes.pressure[nodes.rows[name]] = proposal.pressure[name]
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

    def _still_holds(self, batch: MoveBatch, pod_counts: Ints) -> bool:
        """Its pods are still there, and no destination has been given another pod since the copy was made."""
        pods, nodes = self._cache.cluster.pods, self._cache.cluster.nodes
        rows = [nodes.rows.get(move.node, len(pod_counts)) for move in batch.moves]
        as_full = all(row < len(pod_counts) and nodes.pod_count[row] <= pod_counts[row] for row in rows)
        return as_full and all(move.pod in pods.rows for move in batch.moves)
