"""Runs a reconcile whenever pods or their use have changed, and carries out what it decides."""

import asyncio
import logging
from collections.abc import Iterable
from contextlib import suppress

from kubesnug.cluster.kube import kinds
from kubesnug.cluster.kube.enrolment import is_enrolled
from kubesnug.cluster.kube.schema import KubePod
from kubesnug.cluster.kube.watch import Watch
from kubesnug.cluster.tasks import SPARE_TIME, all_of, loop_time, together
from kubesnug.cluster.webhook.admission import Mutation, Review
from kubesnug.features.context import Context
from kubesnug.features.sizing.controller.admission import size_new_pod
from kubesnug.features.sizing.controller.forecast import SizeForecast
from kubesnug.features.sizing.controller.larger_nodes import LargerNodes
from kubesnug.features.sizing.controller.pod import SizedPod
from kubesnug.features.sizing.controller.reconcile import SizingReconcile
from kubesnug.features.sizing.controller.resizer import Resizer
from kubesnug.features.sizing.controller.restarts import Restarter
from kubesnug.features.sizing.controller.state import SizingState
from kubesnug.features.sizing.controller.waiting import WaitingPods

log = logging.getLogger(__name__)

SHORTEST_REST, LONGEST_REST = 0.5, 5.0
MOST_RESIZES = 200  # in one reconcile
# A Job's pod that is OOM-killed may leave the cache without ever showing it.
FAILED_PODS = kinds.Kind(kinds.PODS.path, KubePod, "status.phase=Failed")


async def run(context: Context) -> None:
    try:
        await SizingController(context, SizingState(context, await context.seal())).run()
    finally:
        context.admission.pods.pop("sizes", None)
        context.admission.hpas.pop("sizes", None)
        context.admission.sizing_tried.set()
        context.cache.cluster.next_requests, context.cache.cluster.kept_requests = {}, {}


class SizingController:
    def __init__(self, context: Context, state: SizingState) -> None:
        self._context, self._state = context, state
        self._resizer, self._restarter = Resizer(context, state), Restarter(context, state)
        self._larger_nodes = LargerNodes(context)
        self._replicas: dict[str, SizedPod] = {}
        self._failed: list[KubePod] = []
        self._news = asyncio.Event()
        self._restart: asyncio.Task[None] | None = None

    async def run(self) -> None:
        context, state = self._context, self._state
        failed = Watch(context.kube, FAILED_PODS, self._note_failure, lambda _: None)
        await all_of([state.informers.load(), state.floors.load(), failed.list()])
        if not state.informers.support.resize:
            log.info("the API server cannot resize pods in place, so they are sized when they are created")
        context.cache.listeners.append(self._notice)
        try:
            async with together() as parts:
                for part in (state.informers.follow(), state.metrics.follow(), failed.follow()):
                    parts.create_task(part)
                await self._keep_sizing(parts)
        finally:
            context.cache.listeners.remove(self._notice)

    async def _keep_sizing(self, parts: asyncio.TaskGroup) -> None:
        context = self._context
        done = await self._decide()  # the first also compiles kernels, so its time says nothing
        context.admission.pods["sizes"], context.admission.hpas["sizes"] = self._admit, self._state.hpas.admit
        context.admission.sizing_tried.set()
        waiting = WaitingPods(context, self._state, self._resizer)
        parts.create_task(waiting.keep_raising())
        parts.create_task(waiting.keep_giving_back())
        took = 0.0
        while True:
            await self._act(done, parts)
            await self._rest(took)
            began = loop_time()
            done = await self._decide()
            took = loop_time() - began

    async def _rest(self, took: float) -> None:
        cluster = self._context.cache.cluster
        seen, until = (cluster.usage.version, cluster.nodes.version), loop_time() + LONGEST_REST
        await asyncio.sleep(max(took / SPARE_TIME, SHORTEST_REST))
        while not self._news.is_set() and seen == (cluster.usage.version, cluster.nodes.version):
            if loop_time() > until:
                return
            with suppress(TimeoutError):
                await asyncio.wait_for(self._news.wait(), SHORTEST_REST)

    async def _decide(self) -> SizingReconcile:
        context, now = self._context, self._context.clock.now()
        self._news.clear()
        replicas = self._read_replicas()
        self._learn(replicas, now)
        fork, on_trial = context.observer.snapshot().fork(), self._larger_nodes.not_coming_for()
        forecast = SizeForecast(fork, now, partial=context.observer.partial, on_trial=on_trial)
        done = SizingReconcile(self._state, forecast, replicas, now)
        await asyncio.to_thread(done.decide)
        self._state.hpas.sized, cluster = done.replicas, context.cache.cluster
        cluster.next_requests, cluster.kept_requests = done.next_requests, done.kept_requests
        return done

    async def _act(self, done: SizingReconcile, parts: asyncio.TaskGroup) -> None:
        context = self._context
        self._resizer.review()
        await self._state.floors.save()
        await self._state.hpas.review(self._state.informers.hpas.all())
        if context.changes.paused or not (context.cache.current and self._state.informers.current):
            return
        for subject, why in done.states:
            context.events.tell(subject, why, topic=" size")
        guarded = self._state.guard.call_async
        await all_of(
            guarded(f"HPA {hpa.metadata.path}", self._state.hpas.change, hpa, values)
            for hpa, values in done.triggers.changes
        )
        self._state.hpas.expect(done.changes)
        # Those that wait come first, then those that grow.
        changes = sorted(
            done.changes,
            key=lambda each: (bool(each.pod.source.spec.node_name), not any(each.pod.growth(each.sizes))),
        )
        await self._resizer.resize_all(changes if context.changes.dry_run else changes[:MOST_RESIZES])
        await guarded("the node autoscaler's Events", self._larger_nodes.review, done)
        idle = self._restart is None or self._restart.done()
        if idle and (restart := self._restarter.choose(done, self._context.clock.now())):
            self._restart = parts.create_task(guarded("a restart", self._restarter.restart, restart, done))

    def _read_replicas(self) -> list[SizedPod]:
        cache, replicas = self._context.cache, {}
        for row, item in cache.cluster.pods:
            # Once its namespace has left, a pod that was sized gets its owner's size back.
            ours = item.managed or (item.asked is not None and item.started is not None)
            if ours and not (item.terminating or item.colocated) and (source := cache.pods.get(item.uid)):
                known = self._replicas.get(item.uid)
                fresh = known is not None and known.source is source and known.workload == item.workload
                if pod := known if fresh else self._state.guard.call(item.uid, self._state.pod, source):
                    replicas[item.uid] = pod
                    if pod.unschedulable:  # it waits for room as much as one at the gate
                        cache.cluster.pods.held[row] = True
        self._replicas = replicas
        return list(replicas.values())

    def _learn(self, replicas: list[SizedPod], now: float) -> None:
        state = self._state
        failed, self._failed = self._failed, []
        state.floors.note_kills([*replicas, *self._readable(failed)], state.metrics.take_kills(), now)
        state.metrics.take_in(replicas, now)
        if state.metrics.throttled:
            by_name = {(each.workload.namespace, each.source.metadata.name): each for each in replicas}
            for place in state.metrics.throttled:
                if (pod := by_name.get(place[:2])) and place.container in pod.sizes:
                    state.floors.note_throttling(pod, place.container, now)
        state.floors.age({each.workload for each in replicas}, now)

    def _readable(self, pods: Iterable[KubePod]) -> Iterable[SizedPod]:
        for source in pods:
            with suppress(ValueError):
                yield self._state.pod(source)

    def _admit(self, review: Review) -> Mutation:
        context = self._context
        return size_new_pod(self._state, review) if context.changes.allowed else Mutation()

    def _notice(self, _: str) -> None:
        self._news.set()

    def _note_failure(self, pod: KubePod) -> None:
        namespace = pod.metadata.namespace
        if is_enrolled(namespace, self._context.cache.listers.labels_of(namespace)):
            self._failed.append(pod)
            self._news.set()
