"""Carries out what is decided for pods at the gate."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine

from kubesnug.cluster.events import Events
from kubesnug.cluster.informers import InformerCache
from kubesnug.cluster.kube import writes
from kubesnug.cluster.kube.client import ApiError, Kube, is_gone, is_refusal
from kubesnug.cluster.kube.schema import KubePod
from kubesnug.cluster.tasks import until
from kubesnug.core.actions import Hold, Place, Release
from kubesnug.core.errors import KubesnugError
from kubesnug.core.reasons import Reason, Why
from kubesnug.features.placement.decisions.over_line import GateReason, uncompressed
from kubesnug.features.placement.decisions.raises import after_raise

log = logging.getLogger(__name__)

Step = Callable[[], Awaitable[None]]

IN_FLIGHT = 32
LONGEST_NOMINATION, LONGEST_RAISE = 1.0, 10.0
# One pod that refuses every change is that pod's trouble. This many in a row are ours.
FAILURES_THAT_STOP_GATING = 3
WARNINGS = (Reason.DEADLINE_PASSED, Reason.FITS_NO_NODE, GateReason.NOT_ENOUGH_MEMORY)


class GateExecutor:
    def __init__(self, kube: Kube, cache: InformerCache, *, dry_run: bool) -> None:
        self.events = Events(kube, dry_run=dry_run)
        self.dry_run = dry_run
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
        if isinstance(action, Place):
            self._cache.assume(action.pod, action.node)
        if self.dry_run:
            deed = f"nominate {action.node}" if isinstance(action, Place) else type(action).__name__.lower()
            log.info("dry run: %s: would %s: %s", source.metadata.path, deed, action.why, extra={"why": action.why})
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
        done: Place | Hold | Release
        if isinstance(action, Release) and (earlier := set(self._unnominated)):  # or it could take their room
            await until(lambda: earlier.isdisjoint(self._unnominated), LONGEST_NOMINATION)
        try:
            if isinstance(action, Place):
                async with self._slots:
                    if uid not in self._cache.pods:
                        return True
                    done = await self._place(source, action, nominated)
            else:
                done = action
            if isinstance(done, Release):
                done = await self._release(done)
        except KubesnugError as error:
            self._cache.forget_assumed(uid)
            if uid in self._cache.pods and not is_gone(error) and uid not in self._failed:
                log.warning("%s: %s; trying again", source.metadata.path, error)
                self._failed.add(uid)
            return False
        finally:
            self._unnominated.discard(uid)
        if uid not in self._cache.pods:
            return True
        held = isinstance(done, Hold)
        self.events.tell(writes.Subject(source.metadata), done.why, warning=held or done.why.reason in WARNINGS)
        if held:
            return False
        self._failed.clear()
        self._notice(uid)
        return True

    async def _place(self, source: KubePod, action: Place, nominated: Step | None) -> Place | Release:
        """Returns the Release that must follow where the nomination is refused."""
        try:
            await writes.nominate(self._kube, source.metadata, action.node)
        except ApiError as error:
            if not is_refusal(error):
                raise
            self._cache.forget_assumed(action.pod)
            row = self._cache.cluster.pods.rows.get(action.pod)
            requests = None if row is None else uncompressed(self._cache.cluster, row)
            self._unnominated.discard(action.pod)
            return Release(action.pod, Why(Reason.NOMINATION_REFUSED, str(error)), requests)
        self._unnominated.discard(action.pod)
        if nominated:
            await nominated()
        await writes.lift_gate(self._kube, source.metadata)
        return action

    async def _release(self, action: Release) -> Hold | Release:
        done = after_raise(action, await self._await_raise(action)) if action.requests else action
        async with self._slots:
            if isinstance(done, Release) and (source := self._cache.pods.get(action.pod)):
                await release(self._kube, source)
        return done

    async def _await_raise(self, action: Release) -> str:
        """Sizing finds the action in the snapshot, and answers there. Returns the obstacle, if there was one."""
        cluster = self._cache.cluster

        def obstacle() -> str | None:
            if cluster.raises_done is None:
                return "sizing is not running"
            answered, cause = cluster.raises_done.get(action.pod, (None, None))
            return cause if answered is action else None

        cluster.raises_wanted = {**cluster.raises_wanted, action.pod: action}
        try:
            await until(lambda: obstacle() is not None, LONGEST_RAISE)
        finally:
            cluster.raises_wanted = {uid: each for uid, each in cluster.raises_wanted.items() if each is not action}
        return "sizing has not answered" if (cause := obstacle()) is None else cause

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
