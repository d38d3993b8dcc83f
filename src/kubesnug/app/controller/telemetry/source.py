"""The dashboard's view of the running controller. Most of it is gathered only while someone looks."""

import asyncio
import logging
from collections.abc import Mapping

import numpy as np
from msgspec.structs import replace

from kubesnug.app.blockers.live import LiveBlockers
from kubesnug.app.blockers.model import Blocker
from kubesnug.app.controller.telemetry.cached import Cached
from kubesnug.app.controller.telemetry.stored_savings import add_saving, read_months
from kubesnug.app.dashboard.overview import NODE_REQUEST, ActionRecord, Overview, PageDetails, SizeChange, Trouble
from kubesnug.app.dashboard.settings import DashboardSettings
from kubesnug.app.dashboard.sizes import SizeHistory
from kubesnug.app.dashboard.tables import ClusterTables, details_of
from kubesnug.app.dashboard.totals import ClusterTotals
from kubesnug.cluster.events import RecordedEvent
from kubesnug.cluster.guard import Guard
from kubesnug.cluster.kube.moves import MOVE, PLACEHOLDER, part_in_move
from kubesnug.core.objects import Node, Workload
from kubesnug.core.prices import NO_CATALOG, Price, PriceList
from kubesnug.core.units import MINUTE, STEP
from kubesnug.features.billing.controller.prices import current_prices
from kubesnug.features.billing.controller.sampler import price_annotations
from kubesnug.features.billing.ledger.statements import this_month
from kubesnug.features.billing.model.statement import Statement
from kubesnug.features.billing.settings import BillingSettings
from kubesnug.features.context import Context
from kubesnug.features.nodes.kube.requests import ORDER, is_order
from kubesnug.features.queues.controller.reporting import read_queue_summaries
from kubesnug.features.queues.model import QueueSummary
from kubesnug.features.queues.settings import QueueSettings
from kubesnug.features.sizing.controller.pod import SizedPod, describe
from kubesnug.features.sleep.kube.records import read_records
from kubesnug.features.sleep.model import SleepRecord
from kubesnug.features.sleep.settings import SleepSettings

log = logging.getLogger(__name__)

# A page does not wait longer for the API server or the ledger. It shows what they said last.
READ_TIMEOUT = 0.1
# The blockers' replays begin with a copy of the history, for which the page that asked should not wait.
BLOCKERS_AFTER, BLOCKERS_LAST = 0.5, 15 * MINUTE
REFRESHES_PER_RECORD = 20


class LiveSource:
    def __init__(self, context: Context, totals: ClusterTotals) -> None:
        self._context, self._totals = context, totals
        self._refresh = refresh = context.settings.of(DashboardSettings).refresh
        billed = context.settings.of(BillingSettings).write_interval
        self._queues = Cached("Queues", "queues", self._read_queues, refresh)
        self._sleepers = Cached("Sleeping apps", "sleep", self._read_sleepers, refresh)
        self._months = Cached("The months' savings", "savings", lambda: read_months(context), refresh)
        self._prices = Cached("Node prices", "nodes", self._read_prices, billed)
        self._statement = Cached("Bills", "bills", self._read_statement, min(billed, MINUTE))
        self._blockers = Cached("The blockers of more savings", "", self._find_blockers, BLOCKERS_LAST)
        self._sizes = SizeHistory(context.state_dir / "history" / context.cluster_id / "sizes.npz")
        self._latest: Overview | None = None
        self._surveying = asyncio.Lock()

    async def overview(self) -> Overview:
        context, services = self._context, (self._queues, self._sleepers, self._months, self._prices, self._statement)
        waiting = [read for each in services if (read := each.refresh())]
        patience = asyncio.create_task(asyncio.wait(waiting, timeout=READ_TIMEOUT)) if waiting else None
        overview = await self._survey()
        if patience:
            await patience
        self._blockers.refresh()
        troubles = [trouble for each in (*services, self._blockers) if (trouble := each.trouble)]
        if not context.cache.current:
            troubles.append(Trouble("The API server cannot be watched, so this may be old."))
        if not context.observer.source:
            troubles.append(Trouble("No current use is known, so figures of use are old or missing."))
        queues, blockers = self._queues.value or (), [*(self._blockers.value or ()), *overview.blockers]
        return replace(
            overview,
            blockers=blockers,
            actions=list(map(self._action, reversed(context.events.recent))),
            queues=queues,
            blocked_jobs=[job for each in queues for job in each.blocked],
            sleepers=self._sleepers.value or (),
            months=self._months.value or (),
            bills=self._statement.value,
            why_no_bill=self._why_no_bill(),
            troubles=troubles,
        )

    def details(self, subject: Workload | str) -> PageDetails:
        found = details_of(self._context.cache.cluster, subject, self._context.events.arrivals)
        if isinstance(subject, str):
            return found
        return found._replace(sizes=self._sizes.of(subject), change=self._latest_change(subject))

    async def keep_records(self) -> None:
        """Of the sizes in every replica, and of the money saved in the leader."""
        context, guard = self._context, Guard("dashboard", clock=self._context.clock.monotonic)
        every, since = min(REFRESHES_PER_RECORD * self._refresh, STEP), None
        while True:
            now = context.clock.now()
            # Nothing is known of a time in which the process stood still.
            await guard.call_async("its records", self._record, since and max(since, now - 2 * every), now)
            since = now
            await asyncio.sleep(every)

    async def _record(self, since: float | None, now: float) -> None:
        context = self._context
        if reading := self._prices.refresh() or self._prices.reading:
            await asyncio.wait([reading], timeout=MINUTE)
        if not context.cache.current:
            return
        view = await self._survey()
        await asyncio.to_thread(self._sizes.note, view.workloads, view.time)
        if since is None:
            return
        try:
            await asyncio.to_thread(self._sizes.save)
        except OSError as error:
            log.warning("the history of sizes is not saved, and a restart would lose what is new: %s", error)
        if view.saving and self._prices.value and context.kube.may_write():
            await add_saving(context, view.saving, view.currency, since, now)

    async def _survey(self) -> Overview:
        context = self._context
        async with self._surveying:
            if not (self._latest and 0 <= context.clock.now() - self._latest.time < self._refresh):
                tables = ClusterTables(
                    context.observer.snapshot(), self._totals, context.clock.now(), self._placeholders()
                )
                currency = (self._prices.value or (NO_CATALOG,))[0].currency
                self._latest = await asyncio.to_thread(tables.overview, self._mode(), currency, self._price_of)
            return self._latest

    def _placeholders(self) -> set[str]:
        context = self._context
        labelled = (
            pod for pod in context.cache.pods.values() if ORDER in pod.metadata.labels or MOVE in pod.metadata.labels
        )
        return {pod.metadata.uid for pod in labelled if is_order(pod, context.home) or part_in_move(pod) == PLACEHOLDER}

    def _latest_change(self, workload: Workload) -> SizeChange | None:
        """From the record that each pod carries, which outlasts this process."""
        cache = self._context.cache
        pods, row = cache.cluster.pods, cache.cluster.usage.workloads.rows.get(workload)
        if row is None or not (seal := cache.listers.seal):
            return None
        sources = (cache.pods[pods[each].uid] for each in np.flatnonzero(pods.live & (pods.workload == row)))
        records = [(record, source) for source in sources if (record := seal.record(source.metadata))]
        if not records:
            return None
        record, source = max(records, key=lambda each: each[0].at)
        pod, given = (
            SizedPod.of(source, workload, record),
            {name: each.given for name, each in record.containers.items()},
        )
        if record.overruled(pod.sizes):
            return None
        # A pod that was sized as it was made never had any other size than its template's.
        before = {name: each.before for name, each in record.containers.items()}
        asked = {name: each.asked for name, each in record.containers.items()}
        change = describe(before, given) or describe(asked, given)
        return SizeChange(record.at, source.metadata.name, change, record.reasons) if change else None

    def _price_of(self, node: Node) -> Price:
        prices, stated = self._prices.value or (NO_CATALOG, {})
        return prices.price_of(node, stated.get(node.name, {}))

    async def _find_blockers(self) -> list[Blocker]:
        await asyncio.sleep(BLOCKERS_AFTER)
        return await asyncio.to_thread(LiveBlockers(self._context, self._placeholders()).find, self._price_of)

    async def _read_queues(self) -> list[QueueSummary]:
        return (
            await read_queue_summaries(self._context.kube) if self._context.settings.of(QueueSettings).enabled else []
        )

    async def _read_sleepers(self) -> list[SleepRecord]:
        context = self._context
        return await read_records(context.kube, context.home) if context.settings.of(SleepSettings).enabled else []

    async def _read_prices(self) -> tuple[PriceList, Mapping[str, Mapping[str, str]]]:
        prices, cache = await current_prices(self._context), self._context.cache
        return prices.for_fleet(node for _, node in cache.cluster.nodes), price_annotations(cache)

    async def _read_statement(self) -> Statement | None:
        context, settings = self._context, self._context.settings.of(BillingSettings)
        if not settings.enabled:
            return None
        return await asyncio.to_thread(this_month, settings, context.state_dir, context.cluster_id, context.clock.now())

    def _why_no_bill(self) -> str:
        if not self._context.settings.of(BillingSettings).enabled:
            return "Metering is switched off in this cluster, so there are no bills."
        if self._statement.trouble:
            return "The bill cannot be shown at present. That does not mean that nothing is owed."
        return "No use has been stored for this cluster, so all its time so far is unmetered."

    def _mode(self) -> str:
        changes = self._context.changes
        if changes.dry_run:
            return "Dry run"
        if not self._context.kube.may_write():
            return "Standby"
        return "Paused" if changes.paused else "Running"

    def _action(self, record: RecordedEvent) -> ActionRecord:
        meta, kind, _ = record.subject
        if meta.namespace == self._context.home and ORDER in meta.labels:
            return ActionRecord(record.time, NODE_REQUEST, "", meta.name, record.why)
        itself = Workload(meta.namespace, kind, meta.name) if kind in ("Deployment", "StatefulSet", "Job") else None
        workload = self._context.cache.listers.workload_of(meta) if kind == "Pod" else itself
        return ActionRecord(record.time, kind, meta.namespace, meta.name, record.why, workload)
