"""Squeezes and evicts offline pods as the decisions say."""

import logging
import math
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from kubesnug.cluster.evictor import evict
from kubesnug.cluster.guard import Guard
from kubesnug.cluster.kube.client import ApiError, is_refusal
from kubesnug.cluster.kube.size_records import Seal
from kubesnug.cluster.kube.writes import Subject
from kubesnug.core.arrays import Ints
from kubesnug.core.errors import KubesnugError
from kubesnug.core.offline_settings import ColocationSettings
from kubesnug.core.reasons import Why
from kubesnug.core.units import CPU, HOUR, MINUTE
from kubesnug.features.context import Context
from kubesnug.features.offline.controller.squeeze import change_for, is_squeezable
from kubesnug.features.offline.controller.unschedulable import Unschedulable
from kubesnug.features.offline.decisions.giving_way import give_way
from kubesnug.features.placement.decisions.offline_pods import OfflineReason, offline_pods_of
from kubesnug.features.placement.decisions.placer import Placer
from kubesnug.features.sizing.controller.replica import PodResize, Replica
from kubesnug.features.sizing.controller.resizer import is_overtaken, send_resize
from kubesnug.features.sizing.kube.resize import Support, read_support

log = logging.getLogger(__name__)

Detail = TypeVar("Detail")

# Until then, other offline pods go in place of one whose eviction was refused.
ASK_AGAIN_AFTER = 30.0
# Online pods wait no longer for an offline pod that is slow to stop.
LONGEST_EXIT = MINUTE
MAKES_WAY = Why(OfflineReason.MAKES_WAY, "an online pod waits for its room")
PATIENT = (OfflineReason.SHORT_OF_CPU, OfflineReason.NODE_LEFT)


@dataclass
class OfflinePod:
    """What is remembered of one. Losing it only starts clocks again."""

    replica: Replica
    unwanted_since: float = math.inf
    leaving_since: float = math.inf
    stays_until: float = 0.0  # its eviction was refused
    rigid_until: float = 0.0  # a resize was refused


class OfflineController:
    def __init__(self, context: Context, seal: Seal) -> None:
        self._context, self._cache, self._seal = context, context.cache, seal
        self._support = Support()
        self._offline_pods: dict[str, OfflinePod] = {}  # by uid
        self._unschedulable = Unschedulable(context.cache)
        self._guard = Guard("colocation")

    async def load(self) -> None:
        self._support = await read_support(self._context.kube)

    def look(self) -> list[Awaitable[None]]:
        """Decide, and return the writes that are left to make."""
        cluster, now = self._cache.cluster, self._context.clock.now()
        self._unschedulable.drop_old_bookings(now)
        if not self._cache.current:
            return []
        rows = cluster.placed_offline_pods()
        marked = {row: self._try_marking(row, now) for row in rows.tolist()}
        self._offline_pods = {cluster.pods[row].uid: colocated for row, colocated in marked.items() if colocated}
        if not self._offline_pods:
            return []
        placer = Placer(self._context.observer.snapshot(), now)
        self._unschedulable.make_way(placer)
        staying = [not each or each.leaving_since == math.inf for each in marked.values()]
        return list(self._tend(placer, rows[staying]))

    def _try_marking(self, row: int, now: float) -> OfflinePod | None:
        """One that cannot be read still counts as load, and others give way in its place."""
        pods = self._cache.cluster.pods
        colocated = self._guard.call(f"{pods[row].namespace}/{pods[row].name}", self._mark, row, now)
        if colocated is None:
            pods.squeezable[row] = pods.yields[row] = pods.ousted[row] = False
        return colocated

    def _mark(self, row: int, now: float) -> OfflinePod:
        """Tell the decisions what can be done with this offline pod."""
        pods = self._cache.cluster.pods
        pod, source = pods[row], self._cache.pods[pods[row].uid]
        colocated = self._offline_pods.get(pod.uid)
        if colocated is None or colocated.replica.source is not source:
            replica = Replica.of(source, pod.workload, self._seal.record(source.metadata))
            colocated = replace(colocated, replica=replica) if colocated else OfflinePod(replica)
        if pod.terminating:
            colocated.leaving_since = min(colocated.leaving_since, now)
        squeezable = is_squeezable(colocated.replica, self._cache.nodes.get(pod.node or ""), self._support)
        stays = now < colocated.stays_until or now - colocated.leaving_since > LONGEST_EXIT
        pods.squeezable[row] = squeezable and now >= colocated.rigid_until
        pods.yields[row] = self._context.changes.allowed and not stays
        pods.ousted[row] &= pods.yields[row]
        return colocated

    def _tend(self, placer: Placer, rows: Ints) -> Iterator[Awaitable[None]]:
        pods, settings, now = placer.cluster.pods, placer.settings, placer.now
        for row in rows[pods.ousted[rows]].tolist():
            if colocated := self._offline_pods.get(pods[row].uid):
                yield self._attempt("eviction", colocated, self._evict, MAKES_WAY)
        rows = rows[~pods.ousted[rows]]
        columns = offline_pods_of(placer.cluster, rows, settings, now)
        if self._context.changes.dry_run:
            columns.yields[:] = True
        cpu, evictions = give_way(placer.room, columns)
        for at, row in enumerate(rows.tolist()):
            colocated, why = self._offline_pods.get(pods[row].uid), evictions.get(at)
            if colocated is None:
                continue
            colocated.unwanted_since = min(colocated.unwanted_since, now) if why else math.inf
            if why and (
                why.reason not in PATIENT
                or now - colocated.unwanted_since >= settings.of(ColocationSettings).evict_after
            ):
                pods.ousted[row] = True  # or a pod at the gate would oust another before this one is seen to go
                yield self._attempt("eviction", colocated, self._evict, why)
            elif columns.squeezable[at] and pods[row].started is not None:
                share, room = cpu[at] / columns.wanted[at, CPU], placer.room.now[columns.node[at], CPU]
                sizing = partial(change_for, colocated.replica, float(share), room, keeps_request=columns.may_buy[at])
                if change := self._guard.call(f"the size of {colocated.replica.source.metadata.path}", sizing):
                    yield self._attempt("resize", colocated, self._resize, change)

    def _attempt(
        self, step: str, colocated: OfflinePod, work: Callable[[OfflinePod, Detail], Awaitable[None]], detail: Detail
    ) -> Awaitable[None]:
        return self._guard.call_async(
            f"the {step} of {colocated.replica.source.metadata.path}", work, colocated, detail
        )

    async def _resize(self, colocated: OfflinePod, change: PodResize) -> None:
        meta = colocated.replica.source.metadata
        try:
            await send_resize(self._context.changes, self._seal, change, self._context.clock.now())
        except KubesnugError as error:
            if isinstance(error, ApiError) and is_refusal(error):
                colocated.rigid_until = self._context.clock.now() + HOUR
                why = Why(OfflineReason.REFUSED, f"it cannot be squeezed, only evicted: {error}")
                self._context.events.announce(Subject(meta), why, warning=True)
            elif not is_overtaken(error):
                log.warning("%s: cannot resize: %s", meta.path, error)

    async def _evict(self, colocated: OfflinePod, why: Why) -> None:
        meta = colocated.replica.source.metadata
        try:
            if await evict(self._context.changes, meta, why):
                colocated.leaving_since = self._context.clock.now()
        except KubesnugError as error:
            if not is_overtaken(error):
                colocated.stays_until = self._context.clock.now() + ASK_AGAIN_AFTER
                why = Why(OfflineReason.REFUSED, f"it should make room, but cannot be evicted: {error}")
                self._context.events.tell(Subject(meta), why, warning=True, topic=" offline")
