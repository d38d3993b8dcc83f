"""Reads each minute's use, and keeps what the forecast says of each app. Only its own task touches the forecaster."""

import asyncio
import logging
import statistics
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

import numpy as np

from kubesnug.cluster.archive import read_archive, write_archive
from kubesnug.cluster.guard import Guard
from kubesnug.cluster.metrics.client import Client
from kubesnug.core.actions import Room
from kubesnug.core.arrays import Floats
from kubesnug.core.objects import Workload
from kubesnug.core.units import DAY, HOUR, MINUTE
from kubesnug.features.context import Context
from kubesnug.features.nodes.settings import FleetSettings
from kubesnug.features.sleep.decisions.activity import Activity
from kubesnug.features.sleep.decisions.forecaster import SleepForecaster
from kubesnug.features.sleep.decisions.room import wake_room
from kubesnug.features.sleep.decisions.verdict import used_at
from kubesnug.features.sleep.metrics import CELLS_AT_ONCE, UseReader
from kubesnug.features.sleep.model import ActivityForecast, App, SleepRecord, SleepState
from kubesnug.features.sleep.settings import SleepSettings

log = logging.getLogger(__name__)

HISTORY = 14 * DAY
MOST_HISTORY = 3000 * HISTORY  # of all apps that come at once, as Prometheus would take too long over more
LAG = 20.0  # for a minute's last samples to be stored
SAVE_EVERY = HOUR

Tracked = Sequence[tuple[App, SleepRecord]]


class ActivityForecasts:
    def __init__(self, context: Context, tracked: Callable[[], Tracked], changed: Callable[[], None]) -> None:
        self.of: Mapping[Workload, ActivityForecast] = {}
        self.newcomer = asyncio.Event()
        self._changed = changed
        self._context, self._tracked, self._settings = context, tracked, context.settings.of(SleepSettings)
        self._file = context.state_dir / "sleep" / f"{context.cluster_id}.v1.npz"
        self._forecaster = SleepForecaster(self._settings.cold_start_cost)
        self._activity, self._rows = Activity(0), dict[Workload, int]()
        self._unread: dict[Workload, float] = {}  # how much of the past each newcomer needs
        self._read_until = self._last_minute()
        self._guard = Guard("sleep")

    async def run(self) -> None:
        """Without a Prometheus there is no forecast, and only schedules apply."""
        context = self._context
        if not context.prometheus:
            return
        with self._guard.over("the stored forecast"):
            await asyncio.to_thread(self._load)
        client, saved_at = Client(context.prometheus), context.clock.monotonic()
        try:
            while True:
                self.newcomer.clear()
                await self._update(client, self._tracked())
                if context.clock.monotonic() > saved_at + SAVE_EVERY:
                    saved_at = context.clock.monotonic()
                    await asyncio.to_thread(self._save)
                with suppress(TimeoutError):
                    async with asyncio.timeout(MINUTE - (context.clock.now() - LAG) % MINUTE):
                        await self.newcomer.wait()
        finally:
            context.cache.cluster.wake_room = Room()
            await client.close()
            await asyncio.to_thread(self._save)

    async def _update(self, client: Client, tracked: Tracked) -> None:
        await asyncio.to_thread(self._track, [app.workload for app, _ in tracked])
        # One that cannot be read would otherwise hold up the others.
        for past in sorted(set(self._unread.values())):
            with self._guard.over("the past requests"):
                newcomers = [each for each in tracked if self._unread.get(each[0].workload) == past]
                await self._read_past(client, newcomers, past)
        with self._guard.over("the requests"):
            if known := [each for each in tracked if each[0].workload not in self._unread]:
                await self._read_present(client, known)
        self.of, room = await asyncio.to_thread(self._work_out, tracked, self._context.clock.now())
        self._context.cache.cluster.wake_room = room if self._context.changes.allowed else Room()
        self._changed()

    def _track(self, workloads: Sequence[Workload]) -> None:
        remembered = set(self._forecaster.apps)
        self._forecaster.track(list(map(_name, workloads)))
        if list(self._rows) == workloads:
            return
        activity = Activity(len(workloads))
        staying = [at for at, each in enumerate(workloads) if each in self._rows]
        activity.take(staying, self._activity, [self._rows[workloads[at]] for at in staying])
        self._unread = {
            each: self._unread.get(each) or (DAY if _name(each) in remembered else HISTORY)
            for each in workloads
            if each in self._unread or each not in self._rows
        }
        self._activity, self._rows = activity, {each: at for at, each in enumerate(workloads)}

    async def _read_past(self, client: Client, newcomers: Tracked, past: float) -> None:
        if len(self._unread) == len(self._rows):
            self._read_until = self._last_minute()
        activity, past = Activity(len(newcomers)), min(past, max(MOST_HISTORY / len(newcomers), DAY))
        await self._read(client, newcomers, activity, self._read_until - past, self._read_until)
        self._activity.take(self._rows_of(newcomers), activity, range(len(newcomers)))
        for app, _ in newcomers:
            del self._unread[app.workload]

    async def _read_present(self, client: Client, known: Tracked) -> None:
        end, rows, activity = self._last_minute(), self._rows_of(known), Activity(len(known))
        activity.take(range(len(rows)), self._activity, rows)
        await self._read(client, known, activity, max(self._read_until, end - DAY), end)
        self._activity.take(rows, activity, range(len(rows)))
        self._read_until = max(self._read_until, end)

    async def _read(self, client: Client, tracked: Tracked, activity: Activity, start: float, end: float) -> None:
        reader = UseReader(client, [app for app, _ in tracked], self._settings.requests_query)
        async for measured in reader.pieces(start, end):
            await asyncio.to_thread(
                self._learn, tracked, measured.start, await asyncio.to_thread(activity.used, measured)
            )

    def _learn(self, tracked: Tracked, start: float, used: Floats) -> None:
        """The activators know more of a sleeping app than any metric does."""
        for at, (_, record) in enumerate(tracked):
            if record.state is SleepState.ASLEEP:
                np.nan_to_num(used[max(int(record.since - start) // MINUTE, 0) :, at], copy=False)
            if 0 <= (minute := int((used_at(record, None) - start) // MINUTE)) < len(used):
                used[minute, at] = np.fmax(used[minute, at], 1)
        rows, length = self._rows_of(tracked), CELLS_AT_ONCE // len(self._rows) or 1
        for first in range(0, len(used), length):
            if not np.isnan(part := used[first : first + length]).all():
                whole = np.full((len(part), len(self._rows)), np.nan, np.float32)
                whole[:, rows] = part
                self._forecaster.observe(start + first * MINUTE, whole)

    def _work_out(self, tracked: Tracked, now: float) -> tuple[dict[Workload, ActivityForecast], Room]:
        if not tracked:
            return {}, Room()
        activity, every = self._activity, np.ones(len(tracked), np.bool_)
        lead = LAG + statistics.median([each.wake_seconds for _, each in tracked if each.wake_seconds] or [0])
        stay_up, wake_up = (self._forecaster.up(now, awake, lead) for awake in (every, ~every))
        # An app of which nothing is known yet is no reason to start pods.
        wake_up &= self._forecaster.idle_for(now) > 0
        columns = activity.read_until, activity.last_request, stay_up, wake_up, activity.own_work(now)
        more = activity.open_connections, activity.uncounted_traffic
        forecasts = map(ActivityForecast._make, zip(*(each.tolist() for each in (*columns, *more)), strict=True))
        asleep = np.array([record.state is SleepState.ASLEEP and app.by_idleness for app, record in tracked])
        asleep &= [not record.on_tainted_nodes for _, record in tracked]
        sizes = np.array([np.array([*record.pod_requests, 1]) * app.replicas for app, record in tracked])
        room = wake_room(self._forecaster, now, asleep, sizes, self._context.settings.of(FleetSettings).arrival)
        return dict(zip(self._rows, forecasts, strict=True)), room

    def _rows_of(self, tracked: Tracked) -> list[int]:
        return [self._rows[app.workload] for app, _ in tracked]

    def _last_minute(self) -> float:
        return (self._context.clock.now() - LAG) // MINUTE * MINUTE

    def _load(self) -> None:
        if stored := read_archive(self._file, "forecast"):
            self._forecaster = SleepForecaster.from_bytes(stored[0].tobytes(), self._settings.cold_start_cost)

    def _save(self) -> None:
        try:
            write_archive(self._file, forecast=np.frombuffer(self._forecaster.to_bytes(), np.uint8))
        except OSError as error:
            log.warning("the forecast of requests is not saved, so a restart reads the past again: %s", error)


def _name(workload: Workload) -> str:
    return "/".join(workload)
