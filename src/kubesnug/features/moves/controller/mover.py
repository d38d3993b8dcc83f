"""Carries out moves in batches: every destination is reserved before the first pod is touched."""

import asyncio
import logging
import math
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Collection, Hashable
from contextlib import AsyncExitStack
from typing import Self
from weakref import WeakValueDictionary

import numpy as np

from kubesnug.cluster.guard import Guard
from kubesnug.cluster.kube import moves
from kubesnug.cluster.kube.client import is_gone
from kubesnug.cluster.kube.schema import KubePod, Meta
from kubesnug.cluster.kube.writes import Subject, Write
from kubesnug.cluster.tasks import until
from kubesnug.core.actions import MoveBatch, NodeDemand
from kubesnug.core.columns import NOWHERE
from kubesnug.core.errors import KubesnugError
from kubesnug.core.objects import Workload
from kubesnug.core.reasons import Why
from kubesnug.features.context import Context
from kubesnug.features.moves.controller.blockers import UNEXPECTED, EvictionBlockers
from kubesnug.features.moves.controller.transfer import CATCH_UP, Transfer
from kubesnug.features.moves.decisions.disruption import MoveReason
from kubesnug.features.moves.settings import MoveSettings
from kubesnug.features.nodes.decisions.fleet import hosts_of
from kubesnug.features.placement.decisions.reconciler import ReservedRoom

log = logging.getLogger(__name__)

# Records are renewed this many times before the sweeper would take them for abandoned.
RENEWALS = 3


class Mover:
    """Use it in a `with` block."""

    def __init__(self, context: Context, blockers: EvictionBlockers) -> None:
        self.under_way: dict[str, Transfer] = {}  # by the uid of the pod that leaves
        self._housing: Counter[Workload] = Counter()  # how many waiting pods room is being made for
        self._context, self._blockers, self._settings = context, blockers, context.settings.of(MoveSettings)
        self._reservations = context.placement.reservations
        self._guard = Guard("moves", clock=context.clock.monotonic)
        self._taints_hold = False
        self._going: Collection[str] = ()  # by the latest plan to empty nodes
        self._marked: set[str] = set()  # the pods that have a part in some move
        self._slots: defaultdict[str, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(self._settings.at_once)
        )
        self._turns: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()

    def __enter__(self) -> Self:
        self._context.cache.listeners.append(self._notice)
        for uid in self._context.cache.pods:
            self._notice(uid)
        return self

    def __exit__(self, *_: object) -> None:
        """The placement controller and the fleet outlive it, and must not wait for what nobody works on."""
        self._context.cache.listeners.remove(self._notice)
        cluster = self._context.cache.cluster
        cluster.node_demand, cluster.making_room_for = NodeDemand(), frozenset()
        self._reservations.resting = {node: end for node, end in self._reservations.resting.items() if end < math.inf}

    def begin(self, batch: MoveBatch, tasks: asyncio.TaskGroup) -> None:
        """Book a batch of pods and nodes that exist, and start the work."""
        transfers = []
        for move in batch.moves:
            try:
                transfers.append(Transfer(self._context, self._blockers, move, self.under_way.values()))
            except Exception as error:  # noqa: BLE001
                self._note_failure(self._context.cache.pods[move.pod].metadata, error)
                return
        self.under_way |= {each.move.pod: each for each in transfers}
        self._taints_hold, self._going = False, batch.going or self._going
        self._count_room(batch, 1)
        if batch.empties or batch.room_for:
            self._reservations.resting[batch.moves[0].source] = math.inf
        tasks.create_task(self._carry_out(batch, transfers))

    async def renew_records(self) -> None:
        while True:
            await asyncio.sleep(max(self._context.settings.release_after / RENEWALS, 1))
            for transfer in list(self.under_way.values()):
                with self._guard.over(f"the record of {transfer.meta.path}"):
                    await transfer.renew()

    async def undo_leftovers(self) -> None:
        """Of a controller that died, or of an undoing that failed."""
        for uid in list(self._marked):
            pod = self._context.cache.pods.get(uid)
            ours = {each.reservation.placeholder.path for each in self.under_way.values()}
            if pod and uid not in self.under_way and pod.metadata.path not in ours:
                await self._guard.call_async(f"the leftover {pod.metadata.path}", self._undo_leftover, pod)

    async def keep_taints(self) -> None:
        """While a pod that passes no gate is to move, kube-scheduler must prefer the nodes that stay.

        It would choose the emptiest, and a node that has taken a moved pod is not emptied until that has cooled down.
        """
        cache, cluster, wanted = self._context.cache, self._context.cache.cluster, set[str]()
        if any(not each.gated for each in self.under_way.values()):
            unused = cluster.nodes.live & ~cluster.nodes.permanent & ~hosts_of(cluster, ~cluster.pods.daemon)
            wanted = {cluster.nodes[row].name for row in np.flatnonzero(unused | (cluster.nodes.surplus > 0))}
            wanted = wanted.union(self._going) - {each.move.node for each in self.under_way.values()}
            wanted |= {*self._reservations.resting_nodes(self._context.clock.now())}
        differing = [node for name, node in cache.nodes.items() if moves.is_tainted(node) != (name in wanted)]
        self._taints_hold = bool(wanted) and not differing
        for node in differing:
            await self._undo(moves.toggle_taint(node))

    async def _undo_leftover(self, pod: KubePod) -> None:
        if write := moves.undo(pod):
            why = Why(MoveReason.UNDONE, "it was left over from a move that did not finish")
            await self._undo(write, (Subject(pod.metadata), why))

    def _count_room(self, batch: MoveBatch, change: int) -> None:
        self._housing += Counter({batch.room_for: change} if batch.room_for else {})
        self._context.cache.cluster.making_room_for = frozenset(self._housing)

    def _notice(self, uid: str) -> None:
        pod = self._context.cache.pods.get(uid)
        if pod and moves.part_in_move(pod) and not pod.metadata.deletion_timestamp:
            self._marked.add(uid)
        else:
            self._marked.discard(uid)
        if pod:
            for transfer in self.under_way.values():
                with self._guard.over(transfer.meta.uid):
                    transfer.notice(pod)

    async def _carry_out(self, batch: MoveBatch, transfers: list[Transfer]) -> None:
        source, failed = batch.moves[0].source, asyncio.Event()
        try:
            for transfer in transfers:
                await self._attempt(transfer, transfer.reserve, failed)
            for stage in (transfers[: batch.risky], transfers[batch.risky :]):
                await asyncio.gather(*(self._take_turn(transfer, failed) for transfer in stage))
            self._context.observer.snapshot().count_moves(sum(each.evicted for each in transfers))
            if batch.room_for and all(each.evicted for each in transfers):
                await self._house(batch.room_for, source)
        except Exception as error:  # noqa: BLE001
            self._guard.failed(f"the moves off {source}", error)
        finally:
            for transfer in transfers:
                transfer.forget()
                del self.under_way[transfer.move.pod]
            self._count_room(batch, -1)
            if batch.empties or batch.room_for:
                # Also a node that is only partly emptied, or the work so far would be undone.
                rests = batch.empties and any(each.evicted for each in transfers)
                self._reservations.resting[source] = self._context.clock.now() + self._settings.keep_empty * rests

    async def _take_turn(self, transfer: Transfer, failed: asyncio.Event) -> None:
        async with AsyncExitStack() as held:
            for key in transfer.turns:
                await held.enter_async_context(self._turns.setdefault(key, asyncio.Lock()))
            async with self._slots[transfer.move.why.reason]:
                await until(lambda: transfer.gated or self._taints_hold, CATCH_UP)
                await self._attempt(transfer, transfer.run, failed)
                # Whatever these two fail to undo is a leftover once the batch has ended.
                with self._guard.over(f"the undoing of {transfer.meta.path}"):
                    for write in transfer.reattachment():
                        await self._undo(write)
                with self._guard.over(f"the placeholder of {transfer.meta.path}"):
                    await transfer.reservation.release()

    async def _attempt(self, transfer: Transfer, step: Callable[[], Awaitable[None]], failed: asyncio.Event) -> None:
        if failed.is_set():
            return
        try:
            await step()
        except Exception as error:  # noqa: BLE001
            failed.set()
            cause = self._note_failure(transfer.meta, error)
            reason = MoveReason.FAILED if transfer.evicted else MoveReason.UNDONE
            self._context.events.announce(Subject(transfer.meta), Why(reason, cause), warning=True)

    def _note_failure(self, pod: Meta, error: Exception) -> str:
        """The pod stays for a while, and others are tried. Returns the cause, as its owner may read it."""
        if isinstance(error, KubesnugError):
            cause, back_off = str(error), 0.0
        else:
            cause, back_off = UNEXPECTED, self._guard.failed(pod.path, error)
        self._blockers.note_failure(pod.uid, cause, back_off)
        return cause

    async def _house(self, workload: Workload, node: str) -> None:
        """Give the room to a waiting pod. The one that it was made for may have been replaced meanwhile."""
        cache = self._context.cache
        pods = cache.cluster.pods
        unplaced = (pods[row] for row in np.flatnonzero(pods.managed & (pods.node == NOWHERE)))
        waiting = [pod for pod in unplaced if pod.workload == workload and pod.uid not in self._reservations.by_pod]
        if not waiting:
            return
        uid = min(waiting, key=lambda pod: pod.created).uid
        reserved = self._reservations.by_pod[uid] = ReservedRoom(node)
        try:
            await until(lambda: reserved.broken or uid not in cache.pods or cache.pods[uid].spec.node_name, CATCH_UP)
        finally:
            del self._reservations.by_pod[uid]

    async def _undo(self, write: Write, about: tuple[Subject, Why] | None = None) -> None:
        try:
            await self._context.changes.write(write, about, even_paused=True)
        except KubesnugError as error:
            if not is_gone(error):
                log.warning("cannot undo a move, and will try again: %s", error)
