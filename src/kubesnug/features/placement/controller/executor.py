"""Carries out what is decided for pods at the gate."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from typing import Protocol

from kubesnug.cluster.events import Events
from kubesnug.cluster.informers import InformerCache
from kubesnug.cluster.kube import writes
from kubesnug.cluster.kube.client import ApiError, Kube, is_gone, is_refusal
from kubesnug.cluster.kube.schema import KubePod
from kubesnug.cluster.tasks import until
from kubesnug.core.actions import Hold, Place, Release
from kubesnug.core.errors import KubesnugError
from kubesnug.core.reasons import Reason, Why
from kubesnug.core.units import Amount
from kubesnug.features.placement.decisions.over_line import GateReason, uncompressed

log = logging.getLogger(__name__)

Step = Callable[[], Awaitable[None]]

IN_FLIGHT = 32
LONGEST_NOMINATION = 1.0
# One pod that refuses every change is that pod's trouble. This many in a row are ours.
FAILURES_THAT_STOP_GATING = 3
WARNINGS = (Reason.DEADLINE_PASSED, Reason.FITS_NO_NODE, GateReason.NOT_ENOUGH_MEMORY)
NO_SIZING = "sizing is not running"


class Raising(Protocol):
    """Raises the requests of a pod that is left to kube-scheduler."""

    def obstacle(self, source: KubePod, wanted: Amount) -> str:
        """Why they cannot go as high as is wanted, if so."""

    async def raise_requests(self, source: KubePod, wanted: Amount) -> str:
        """As far as they can go. Returns the obstacle, if there was one."""


class GateExecutor:
    def __init__(self, kube: Kube, cache: InformerCache, *, dry_run: bool) -> None:
        self.events = Events(kube, dry_run=dry_run)
        self.dry_run = dry_run
        self.raising: Raising | None = None
        self._kube, self._cache = kube, cache
        self._slots = asyncio.Semaphore(IN_FLIGHT)
        self._failed: set[str] = set()  # since the last success
        self._unnominated: set[str] = set()  # booked, and kube-scheduler has yet to hear of it
        cache.listeners.append(self._notice)

    @property
    def working(self) -> bool:
        return len(self._failed) < FAILURES_THAT_STOP_GATING

    def begin(
        self, action: Place | Hold | Release, nominated: Step | None = None
    ) -> Coroutine[None, None, bool] | None:
        """Book the action at once. Returns the work that is left, which says whether the pod got past the gate.

        `nominated` runs between a nomination and the lifting of the gate.
        """
        source = self._cache.pods[action.pod]
        if isinstance(action, Release) and action.requests and action.why.reason == GateReason.NOT_ENOUGH_MEMORY:
            obstacle = self.raising.obstacle(source, action.requests) if self.raising else NO_SIZING
            if obstacle:
                detail = f"a node is needed: {action.why.detail}, and its requests cannot say so, as {obstacle}"
                action = Hold(action.pod, Why(Reason.NO_SAFE_NODE, detail, action.why.numbers))
        if isinstance(action, Place):
            self._cache.assume(action.pod, action.node)
        if self.dry_run:
            deed = f"nominate {action.node}" if isinstance(action, Place) else type(action).__name__.lower()
            log.info("dry run: %s: would %s: %s", source.metadata.path, deed, action.why)
            self._cache.forget_assumed(action.pod)
            return None
        if isinstance(action, Hold):
            if not is_momentary(action):
                self.events.tell(writes.Subject(source.metadata), action.why, warning=True)
            return None
        if isinstance(action, Place):
            self._unnominated.add(action.pod)
        return self._attempt(source, action, nominated)

    async def _attempt(self, source: KubePod, action: Place | Release, nominated: Step | None) -> bool:
        uid = action.pod
        if isinstance(action, Release) and (earlier := set(self._unnominated)):  # or it could take their room
            await until(lambda: earlier.isdisjoint(self._unnominated), LONGEST_NOMINATION)
        try:
            async with self._slots:
                if uid not in self._cache.pods:
                    return True
                if isinstance(action, Place):
                    why = await self._place(source, action, nominated)
                else:
                    why = await self._release(source, action)
        except KubesnugError as error:
            self._cache.forget_assumed(uid)
            if uid in self._cache.pods and not is_gone(error) and uid not in self._failed:
                log.warning("%s: %s; trying again", source.metadata.path, error)
                self._failed.add(uid)
            return False
        finally:
            self._unnominated.discard(uid)
        if why is None:
            return False
        self._failed.clear()
        self.events.tell(writes.Subject(source.metadata), why, warning=why.reason in WARNINGS)
        self._notice(uid)
        return True

    async def _place(self, source: KubePod, action: Place, nominated: Step | None) -> Why | None:
        try:
            await writes.nominate(self._kube, source.metadata, action.node)
        except ApiError as error:
            if not is_refusal(error):
                raise
            self._cache.forget_assumed(action.pod)
            row = self._cache.cluster.pods.rows.get(action.pod)
            requests = None if row is None else uncompressed(self._cache.cluster, row)
            return await self._release(
                source, Release(action.pod, Why(Reason.NOMINATION_REFUSED, str(error)), requests)
            )
        self._unnominated.discard(action.pod)
        if nominated:
            await nominated()
        await writes.lift_gate(self._kube, source.metadata)
        return action.why

    async def _release(self, source: KubePod, action: Release) -> Why | None:
        """None where the pod stays, since kube-scheduler would bind it to a node that cannot hold it."""
        why = action.why
        if action.requests:
            obstacle = await self.raising.raise_requests(source, action.requests) if self.raising else NO_SIZING
            if obstacle and why.reason == GateReason.NOT_ENOUGH_MEMORY:
                return None
            outcome = f"requests not raised in full, as {obstacle}" if obstacle else "requests raised"
            why = Why(why.reason, f"{why.detail}; {outcome}", why.numbers)
        await release(self._kube, self._cache.pods.get(action.pod, source))
        return why

    def _notice(self, uid: str) -> None:
        pod = self._cache.pods.get(uid)
        if pod is None or not pod.spec.scheduling_gates:
            self._failed.discard(uid)
            self.events.forget(uid)


async def release(kube: Kube, pod: KubePod) -> None:
    """Leave the pod to kube-scheduler, without any nomination that an interrupted placement left behind."""
    if pod.status.nominated_node_name:
        try:
            await writes.nominate(kube, pod.metadata, None)
        except ApiError as error:
            if not is_refusal(error):
                raise
    await writes.lift_gate(kube, pod.metadata)


def is_momentary(action: Place | Hold | Release) -> bool:
    """The pod only waits for others to be bound or resized, which is not worth an Event."""
    return isinstance(action, Hold) and action.why.reason in (Reason.AWAITING_BINDING, GateReason.AWAITING_RESIZE)
