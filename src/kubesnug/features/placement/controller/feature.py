"""Brings the pods at the gate before the snapshot: new ones at once, and held ones again and again."""

import asyncio
import heapq
import logging
import math
from collections import defaultdict
from collections.abc import Coroutine
from contextlib import suppress
from itertools import islice

from kubesnug.cluster.guard import Guard
from kubesnug.cluster.informers import InformerCache
from kubesnug.cluster.kube.convert import is_colocated
from kubesnug.cluster.kube.enrolment import GATE, gates, may_gate, waits_for_node
from kubesnug.cluster.kube.schema import KubePod
from kubesnug.cluster.observer import Observer
from kubesnug.core.actions import Hold, Place, Release
from kubesnug.core.objects import Workload
from kubesnug.core.reasons import Reason, Why
from kubesnug.core.snapshot import Snapshot
from kubesnug.features.placement.controller.executor import GateExecutor, is_momentary
from kubesnug.features.placement.controller.reservations import HandOvers
from kubesnug.features.placement.decisions.placer import Placer
from kubesnug.features.placement.decisions.reconciler import PlacementReconciler

log = logging.getLogger(__name__)

BATCH = 64
TICK = 0.25
RETRY_AFTER = 1.0
RETRIES_A_SECOND = 200
# Each binding makes way for only a few of the replicas that wait for it, so no more than that are judged again.
WOKEN_BY_A_BINDING = 4
# A namespace's label can reach us a moment after the first pod that it brought to the gate.
ENROLMENT_DELAY = 1.0
# A loop that has not come round for this long is stuck, and no more pods should wait for it.
STUCK_AFTER = 10.0


class PlacementController:
    """Make it before the cache is loaded, so that it hears of the pods that wait already."""

    def __init__(self, cache: InformerCache, observer: Observer, executor: GateExecutor) -> None:
        self._cache, self._observer, self._executor = cache, observer, executor
        self._clock = cache.clock
        self.reservations, self._hand_overs = PlacementReconciler(), HandOvers()
        self._met: dict[str, float] = {}  # when each pod that is ours to decide was first seen
        self._due: dict[str, float] = {}  # those of them that are not on their way through yet
        self._offline_pods: set[str] = set()  # of those met; a backlog of them must not slow online pods
        self._awaiting: defaultdict[Workload, set[str]] = defaultdict(
            set
        )  # those that wait for others' binding or resize
        self._arrival = asyncio.Event()
        self._beat = -math.inf
        self._guard = Guard("placement", clock=cache.clock.monotonic)
        cache.listeners.append(self._notice)

    @property
    def healthy(self) -> bool:
        """Whether a pod that is gated now would be let through. Any thread may ask."""
        return self._clock.monotonic() - self._beat < STUCK_AFTER and self._cache.current and self._executor.working

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as under_way:
                while True:
                    if STUCK_AFTER < (stall := self._clock.monotonic() - self._beat) < math.inf:
                        log.warning("the controller was stalled for %.0f s, and pods started without it", stall)
                    self._beat = self._clock.monotonic()
                    self._arrival.clear()
                    snapshot, batch = self._guard.call("the forecast", self._observer.snapshot), self._next_batch()
                    for action in self._decide(snapshot, batch):
                        self._carry_out(action, under_way)
                    with suppress(TimeoutError):
                        async with asyncio.timeout(0 if len(batch) == BATCH else TICK):
                            await self._arrival.wait()
        finally:
            self._beat = -math.inf
            for uid in self._met:  # this replica may lead again, and must then take up what was cut short
                self._due[uid] = 0.0
                self._cache.forget_assumed(uid)

    def _notice(self, uid: str) -> None:
        pod = self._cache.pods.get(uid)
        if pod is None or not self._is_ours(pod):
            self._met.pop(uid, None)
            self._due.pop(uid, None)
            self._offline_pods.discard(uid)
        elif uid not in self._met and not (self._executor.dry_run and pod.spec.node_name):
            self._met[uid], self._due[uid] = self._clock.monotonic(), 0.0
            if is_colocated(pod, self._cache.listers):
                self._offline_pods.add(uid)
            self._arrival.set()
        if pod and pod.spec.node_name:
            self._wake_awaiting()

    def _wake_awaiting(self) -> None:
        for workload, waiting in list(self._awaiting.items()):
            for uid in list(islice(filter(self._due.__contains__, waiting), WOKEN_BY_A_BINDING)):
                waiting.remove(uid)
                self._due[uid] = 0.0
                self._arrival.set()
            if self._due.keys().isdisjoint(waiting):
                del self._awaiting[workload]

    def _is_ours(self, pod: KubePod) -> bool:
        if pod.metadata.deletion_timestamp:
            return False
        if not self._executor.dry_run:
            return gates(pod) == [GATE]
        # Nothing waits for a dry run, so a pod may be bound by the time of its turn.
        fit = pod.metadata.uid in self._met or may_gate(pod)
        return fit and set(gates(pod)) <= {GATE} and not self._objection(pod.metadata.uid)

    def _next_batch(self) -> list[str]:
        now, pods = self._clock.monotonic(), self._cache.pods
        due = [uid for uid, at in self._due.items() if at <= now]
        batch = heapq.nsmallest(
            BATCH, due, key=lambda uid: (uid in self._offline_pods, -pods[uid].spec.priority, self._due[uid])
        )
        for uid in batch:
            del self._due[uid]
        return batch

    def _decide(self, snapshot: Snapshot | None, batch: list[str]) -> list[Place | Hold | Release]:
        """A pod over which the decision fails is left to kube-scheduler at once."""
        cluster = self._cache.cluster
        actions: list[Place | Hold | Release] = []
        judged = []
        for uid in batch:
            if not (objection := self._objection(uid)):
                judged.append(uid)
                cluster.unassign(cluster.pods.rows[uid])
            elif self._clock.monotonic() - self._met[uid] < ENROLMENT_DELAY:
                self._due[uid] = self._clock.monotonic() + TICK
            else:
                actions.append(Release(uid, Why(Reason.CANNOT_JUDGE, objection)))
        placer = self._guard.call("new pods", Placer, snapshot, self._clock.now()) if snapshot and judged else None
        for uid in judged:
            action = placer and self._guard.call(self._cache.pods[uid].metadata.path, self._admit, placer, uid)
            actions.append(action or Release(uid, Why(Reason.CANNOT_JUDGE, "choosing a node failed; see the log")))
        return actions

    def _admit(self, placer: Placer, uid: str) -> Place | Hold | Release:
        pods = placer.cluster.pods
        row = pods.rows[uid]
        pods.waits_for_node[row] = waits_for_node(self._cache.pods[uid].metadata, self._cache.listers)
        return self.reservations.decide(placer, row)

    def _objection(self, uid: str) -> str:
        pods, nodes = self._cache.cluster.pods, self._cache.cluster.nodes
        if uid not in pods.rows:
            return "its resources cannot be read"
        if not (pod := pods[pods.rows[uid]]).managed or pod.daemon:
            return "it is not in an enrolled namespace, or is placed by others"
        for name in () if pod.colocated else pod.extended_requests:
            # A DRA driver or a scheduler's extender may provide it.
            if "/" in name and not any(name in node.extended for _, node in nodes):
                return f"no node lists {name}"
        return ""

    def _carry_out(self, action: Place | Hold | Release, under_way: asyncio.TaskGroup) -> None:
        reserved = self.reservations.by_pod.get(action.pod)
        if work := self._executor.begin(action, reserved.release if reserved else None):
            if reserved and isinstance(action, Place):
                work = self._hand_overs.in_turn(action.node, work, lambda: self._has_left(action.pod))
            under_way.create_task(self._see_through(action.pod, work))
        elif not self._executor.dry_run:
            self._retry(action.pod)
            if is_momentary(action):
                pods = self._cache.cluster.pods
                self._awaiting[pods[pods.rows[action.pod]].workload].add(action.pod)

    async def _see_through(self, uid: str, work: Coroutine[None, None, bool]) -> None:
        through = False
        with self._guard.over(uid):
            through = await work
        if not through:
            self._retry(uid)

    def _has_left(self, uid: str) -> bool:
        return uid not in self._cache.pods or bool(self._cache.pods[uid].spec.node_name)

    def _retry(self, uid: str) -> None:
        if uid in self._met:
            ahead = len(self._due) - len(self._offline_pods) * (uid not in self._offline_pods)
            self._due[uid] = self._clock.monotonic() + max(RETRY_AFTER, ahead / RETRIES_A_SECOND)
