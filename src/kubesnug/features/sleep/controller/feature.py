"""Judges each app that has opted in, and starts the step that it needs. An app has one step under way at most."""

import asyncio
import math
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from prometheus_client import Gauge

from kubesnug.cluster.guard import Guard, keep_going
from kubesnug.cluster.kube.schema import Object
from kubesnug.cluster.tasks import loop_time, together
from kubesnug.core.objects import Workload
from kubesnug.core.reasons import Why
from kubesnug.features.context import Context
from kubesnug.features.replicas.decisions.schedule import scheduled_count
from kubesnug.features.replicas.settings import ReplicaSettings
from kubesnug.features.sleep.controller.forecasts import ActivityForecasts, Tracked
from kubesnug.features.sleep.controller.record_book import RecordBook
from kubesnug.features.sleep.controller.sightings import Sightings
from kubesnug.features.sleep.controller.transitions import BY_OTHERS, Transitions
from kubesnug.features.sleep.decisions.verdict import Circumstances, Verdict, judge, used_at
from kubesnug.features.sleep.kube.apps import Apps, Described
from kubesnug.features.sleep.kube.draining import is_draining
from kubesnug.features.sleep.kube.objects import Scalable
from kubesnug.features.sleep.kube.scaling import is_claimed
from kubesnug.features.sleep.model import App, SleepReason, SleepRecord, SleepState
from kubesnug.features.sleep.settings import SleepSettings

APPS = Gauge("kubesnug_sleep_apps", "Apps that have opted in to sleep, on the leader.", ["state"])
TICK = 1.0
FALLING_AT_ONCE = 200
JUDGED_AT_ONCE = 200
JUDGED_A_SECOND = 1000  # of those apps to which nothing has happened
STARTING_AT_ONCE = 32  # steps that are not urgent, so that a wake-up never queues behind thousands
# An Event is for what somebody has to do something about.
PASSING = (SleepReason.IN_USE, SleepReason.SCHEDULE, SleepReason.ROLLOUT, SleepReason.NO_DATA, SleepReason.PAUSED)
NO_PORT = Why(SleepReason.NO_PORT, "it has too many ports, or the activators have none left")

Step = Callable[[], Awaitable[None]]


async def run(context: Context) -> None:
    await _SleepController(context).run()


class _SleepController:
    def __init__(self, context: Context) -> None:
        self._context, self._settings = context, context.settings.of(SleepSettings)
        self._apps = Apps(context.kube, context.settings, context.home, context.cache.listers.namespaces)
        self._book, self._seen = RecordBook(context), Sightings(context, self._apps, self._changed)
        self._steps = Transitions(context, self._apps, self._book, self._seen)
        self._forecasts = ActivityForecasts(context, self._tracked, self._judge_all_soon)
        self._described: dict[str, dict[Workload, Described]] = {}  # by namespace; all that need attention
        self._namespaces: dict[str, Object] = {}  # as they were described
        self._namespace_used_at: defaultdict[str, float] = defaultdict(float)
        self._serving_since: dict[Workload, float] = {}
        self._due, self._busy, self._falling = set[Workload](), set[Workload](), set[Workload]()
        self._avoided_ports: set[int] = set()
        self._news, self._next_pass = asyncio.Event(), -math.inf
        self._unhurried = asyncio.Semaphore(STARTING_AT_ONCE)
        self._guard = Guard("sleep", clock=context.clock.monotonic)

    async def run(self) -> None:
        context, apps = self._context, self._apps
        await self._book.load()
        async with together() as tasks:
            if (replicas := context.settings.of(ReplicaSettings)).enabled:
                await apps.policies.load()
                tasks.create_task(apps.policies.follow(replicas.interval))
            # Until then, nothing more is watched.
            while not (self._book.stored or any(map(apps.is_opted_in, context.cache.listers.namespaces))):  # noqa: ASYNC110
                await asyncio.sleep(TICK)
            await apps.load()
            await self._seen.watch.list()
            tasks.create_task(apps.follow())
            tasks.create_task(self._seen.watch.follow())
            for kind in apps.workloads.values():
                kind.listeners.append(lambda found: self._changed(found.workload))
            context.cache.listeners.append(self._seen.notice)
            try:
                for uid in context.cache.pods:
                    self._seen.notice(uid)
                await self._describe_outdated()
                tasks.create_task(keep_going("sleep", self._forecasts.run))
                await self._keep_judging(tasks)
            finally:
                context.cache.listeners.remove(self._seen.notice)
                APPS.clear()

    async def _keep_judging(self, tasks: asyncio.TaskGroup) -> None:
        paused = self._context.changes.paused
        while True:
            self._news.clear()
            await self._describe_outdated()
            if loop_time() >= self._next_pass or paused != self._context.changes.paused:
                interval = max(self._settings.propagation, len(self._book.stored) / JUDGED_A_SECOND)
                paused, self._next_pass = self._context.changes.paused, loop_time() + interval
                self._begin_pass()
            due, self._due = self._due - self._busy, set()
            for count, workload in enumerate(due, 1):
                if step := self._guard.call((*workload, "judging"), self._next_step, workload):
                    self._busy.add(workload)
                    tasks.create_task(self._take(workload, step))
                if not count % JUDGED_AT_ONCE:
                    await asyncio.sleep(0)
            with suppress(TimeoutError):
                async with asyncio.timeout(min(TICK, self._settings.propagation)):
                    await self._news.wait()

    async def _take(self, workload: Workload, step: Step) -> None:
        try:
            await self._guard.call_async(workload, step)
        finally:
            self._busy.discard(workload)
            self._falling.discard(workload)
        self._changed(workload)

    def _changed(self, workload: Workload) -> None:
        if workload in self._described.get(workload.namespace, ()):
            self._due.add(workload)
            self._news.set()

    def _judge_all_soon(self) -> None:
        self._next_pass = -math.inf
        self._news.set()

    def _begin_pass(self) -> None:
        live = self._context.cache.listers.namespaces
        self._apps.outdated.update(name for name, each in live.items() if self._namespaces.get(name) is not each)
        if live.get(self._context.home) is not self._namespaces.get(self._context.home):
            self._apps.network_changed(self._context.home)
        self._namespaces = dict(live)
        self._due.update(self._book.stored, *self._described.values())
        self._namespace_used_at.clear()
        for app, record in self._tracked():
            self._note_use(app, record)
        counts = Counter(each.state for each in self._book.stored.values())
        for state in SleepState:
            APPS.labels(state).set(counts[state])

    async def _describe_outdated(self) -> None:
        apps = self._apps
        if not apps.outdated:
            return
        if (names := apps.take_outdated()) is None:
            names = {name for kind in apps.workloads.values() for name in kind.groups} | self._described.keys()
        recorded = {each.namespace for each in self._book.stored}
        self._avoided_ports = apps.ports_in_use()
        for name in names:
            marked = any(each.marked for kind in apps.workloads.values() for each in kind[name])
            with self._guard.over(name):
                self._describe(
                    name, apps.describe(name) if marked or name in recorded or apps.is_opted_in(name) else []
                )
            await asyncio.sleep(0)

    def _describe(self, namespace: str, described: list[Described]) -> None:
        def matters(app: App) -> bool:
            found = self._apps.find(app.workload)
            return app.opted_in or app.workload in self._book.stored or (found is not None and found.marked)

        before = self._described.pop(namespace, {})
        if now := {each.app.workload: each for each in described if matters(each.app)}:
            self._described[namespace] = now
        self._due.update(before, now)
        if any(each.kind != "CronJob" and each not in self._forecasts.of for each in now.keys() - before.keys()):
            self._forecasts.newcomer.set()

    def _tracked(self) -> Tracked:
        apps = (each.app for described in self._described.values() for each in described.values())
        tracked = ((app, self._book[app.workload]) for app in apps if app.workload.kind != "CronJob")
        return sorted(tracked, key=lambda each: each[0].workload)

    def _note_use(self, app: App, record: SleepRecord) -> None:
        if app.with_namespace and app.routes:
            latest = used_at(record, self._forecasts.of.get(app.workload))
            name = app.workload.namespace
            self._namespace_used_at[name] = max(self._namespace_used_at[name], latest)

    def _judge(self, described: Described, found: Scalable) -> tuple[Verdict, int]:
        """With the replicas that its schedule asks for."""
        if self._context.changes.paused:
            return Verdict(True, Why(SleepReason.PAUSED, "kubesnug is paused")), 0
        (app, scaling), now = described, self._context.clock.now()
        # A CronJob has nothing to start ahead of time.
        lead = scaling.startup if scaling and found.KIND != "CronJob" else 0.0
        case = Circumstances(
            now=now,
            asleep=found.asleep,
            scheduled=scheduled_count(scaling.schedule, now, lead) if scaling else None,
            forecast=self._forecasts.of.get(app.workload),
            activators=not self._seen.activators_missed if found.asleep else self._seen.activator_ready,
            rolling_out=found.rolling_out,
            namespace_used_at=self._namespace_used_at.get(app.workload.namespace, 0.0),
        )
        limits = self._settings.keep_awake, self._context.settings.metrics_max_age
        least = min(case.scheduled or 0, scaling.maximum) if scaling else 0
        return judge(app, self._book[app.workload], case, *limits), least

    def _next_step(self, workload: Workload) -> Step | None:
        described, found = self._described.get(workload.namespace, {}).get(workload), self._apps.find(workload)
        if self._guard.backing_off(workload) or workload in self._busy:
            return None
        if not (described and found):
            self._serving_since.pop(workload, None)
            gone = workload in self._book.stored and not found and not self._context.changes.dry_run
            return partial(self._steps.forget, workload) if gone else None
        self._note_use(described.app, self._book[workload])
        verdict, least = self._judge(described, found)
        if self._context.changes.dry_run:
            told = verdict.why if verdict.up else Why(verdict.why.reason, f"would sleep, as {verdict.why.detail}")
            self._context.events.tell(found.subject, told, topic=f" sleep {verdict.up}")
            return None
        if found.asleep:
            self._serving_since.pop(workload, None)
            return self._step_asleep(described.app, found, verdict, least)
        return self._step_awake(described, found, verdict, least)

    def _step_asleep(self, app: App, found: Scalable, verdict: Verdict, least: int) -> Step | None:
        workload, record, steps = app.workload, self._book[app.workload], self._steps
        routes = self._book.routes_for(app, self._avoided_ports)
        if verdict.up or routes is None:
            return partial(steps.wake, found, verdict.why if verdict.up else NO_PORT, least)
        generation = record.generation if record.state is SleepState.ASLEEP else found.metadata.generation
        if found.metadata.generation > generation and found.KIND != "CronJob":  # such as by a release
            return partial(steps.wake, found, BY_OTHERS, least)
        if is_claimed(found):
            return partial(steps.give_up_fields, found)
        if found.KIND == "StatefulSet" and steps.is_stuck_in_order(workload):
            return partial(steps.stop_last_pod, workload)
        if self._seen.activators_missed and self._seen.slices_for(record):  # other pods may get their addresses
            return partial(steps.remove_slices, workload)
        asleep = {"state": SleepState.ASLEEP, "routes": routes, "follows": app.follows, "generation": generation}
        if (forecast := self._forecasts.of.get(workload)) and forecast.uncounted_traffic:
            asleep["uncounted_traffic"] = True
        return self._recording(workload, verdict.why, **asleep)

    def _step_awake(self, described: Described, found: Scalable, verdict: Verdict, least: int) -> Step | None:
        workload, record, steps, pods = found.workload, self._book[found.workload], self._steps, self._seen.pods
        if found.marked:
            return partial(steps.wake, found, BY_OTHERS, least)
        if record.state is SleepState.ASLEEP and not found.stopped:
            return partial(steps.note_wake_up, found, BY_OTHERS, self._context.clock.now())
        if is_claimed(found):
            return partial(steps.give_up_fields, found)
        if any(map(is_draining, pods(workload))):
            return partial(steps.undrain, workload)
        ready = found.KIND != "CronJob" and any(pod.ready for pod in pods(workload))
        if ready and record.state is SleepState.WAKING and record.wake_seconds is None:
            return partial(steps.note_ready, workload)
        why = (
            Why(SleepReason.STOPPED, "its owner has stopped it, so no request wakes it")
            if found.stopped
            else verdict.why
        )
        if not (verdict.up or found.stopped):
            if (routes := self._book.routes_for(described.app, self._avoided_ports)) is None:
                why = NO_PORT
            elif len(self._falling) < FALLING_AT_ONCE and self._is_informed():
                self._falling.add(workload)
                self._serving_since.pop(workload, None)
                return partial(
                    steps.fall_asleep, described.app, routes, why, partial(self._may_sleep, described, found)
                )
            else:
                return None
        return self._step_staying(described.app, found, why, ready)

    def _step_staying(self, app: App, found: Scalable, why: Why, ready: bool) -> Step | None:
        workload, record = app.workload, self._book[app.workload]
        if why.reason not in PASSING and app.opted_in and not found.stopped:
            self._context.events.tell(found.subject, Why(why.reason, f"it stays up, as {why.detail}"), topic=" sleep")
        if record.state is not SleepState.AWAKE and not (found.stopped or found.KIND == "CronJob"):
            # The activators stand in until its pods are in every kube-proxy's rules, unless they may no longer.
            since = self._serving_since.pop(workload, loop_time())
            if ready:
                self._serving_since[workload] = since
            if not (ready and loop_time() >= since + self._settings.propagation) and (app.routes or not record.routes):
                return None
        self._serving_since.pop(workload, None)
        if not app.opted_in:
            return partial(self._steps.forget, workload) if workload in self._book.stored else None
        if record.state is SleepState.AWAKE and not self._seen.activator_ready and self._seen.slices_for(record):
            return partial(self._steps.remove_slices, workload)
        return self._recording(workload, why, state=SleepState.AWAKE)

    def _recording(self, workload: Workload, why: Why, **fields: object) -> Step | None:
        async def record() -> None:
            async with self._unhurried:
                await self._book.update(workload, **fields)

        fields |= {"reason": why.reason, "detail": why.detail}
        return record if self._book.would_change(workload, **fields) else None

    def _is_informed(self) -> bool:
        return self._apps.current and self._seen.watch.current and self._context.cache.current

    def _may_sleep(self, described: Described, before: Scalable) -> bool:
        """Still, and with nothing changed that the decision rested on."""
        workload = before.workload
        now, found = self._described.get(workload.namespace, {}).get(workload), self._apps.find(workload)
        if not (now and found and now.app.routes == described.app.routes and self._is_informed()):
            return False
        return found.metadata.generation == before.metadata.generation and not self._judge(now, found)[0].up
