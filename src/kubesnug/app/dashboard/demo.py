"""The dashboard of a generated cluster that began at its declared requests, and that kubesnug has run since."""

import asyncio
import socket
from collections import deque
from dataclasses import replace as with_fields

import polars as pl
from msgspec.structs import replace

from kubesnug.app.blockers.find import find_blockers
from kubesnug.app.blockers.replay import Start, own_price
from kubesnug.app.dashboard.overview import ActionRecord, Overview, PageDetails, SizeChange
from kubesnug.app.dashboard.savings import SavedMonth, with_saving
from kubesnug.app.dashboard.server import Dashboard, serving
from kubesnug.app.dashboard.sizes import SizeHistory
from kubesnug.app.dashboard.tables import ClusterTables, details_of
from kubesnug.app.dashboard.totals import ClusterTotals
from kubesnug.app.replay.product import Product
from kubesnug.app.replay.scenario import RealCluster, Scenario
from kubesnug.app.replay.simulate import drive, simulate
from kubesnug.app.settings import AllSettings
from kubesnug.cluster.kube.convert import Pin
from kubesnug.core.actions import Action, AddNode, Move, Place, RemoveNode, Resize
from kubesnug.core.objects import Container, Node, Pod, Workload
from kubesnug.core.prices import NO_CATALOG, PRICE_ANNOTATION
from kubesnug.core.reasons import Why
from kubesnug.core.sizes import Size
from kubesnug.core.units import GIB, HOUR, RESOURCES, Amount
from kubesnug.features.billing.controller.sampler import Sampler
from kubesnug.features.billing.decisions.meter import meter
from kubesnug.features.billing.decisions.statement import statement_of
from kubesnug.features.billing.decisions.terms import terms_for
from kubesnug.features.billing.model.metering import Measured
from kubesnug.features.billing.model.periods import Span
from kubesnug.features.billing.model.statement import By, Statement, View
from kubesnug.features.billing.model.tariff import BreakEven, Tariff
from kubesnug.features.moves.controller.transfer import with_route
from kubesnug.features.queues.decisions.allocate import Allocation
from kubesnug.features.queues.decisions.deserved import queue_summaries
from kubesnug.features.queues.decisions.shares import POLICIES
from kubesnug.features.queues.decisions.tree import Tree
from kubesnug.features.queues.decisions.usage import UsageByQueue
from kubesnug.features.queues.model import Job, Queue, QueueSummary, Timers
from kubesnug.features.queues.settings import QueueSettings
from kubesnug.features.sizing.controller.pod import describe
from kubesnug.features.sizing.decisions.live.targets import by_name

NAMESPACES = ("checkout", "catalog", "search", "payments", "analytics", "accounts", "platform")
PINNED = 2
RECENT = 500


class Demo(Product):
    """Making it runs the replay."""

    def __init__(self, scenario: Scenario, settings: AllSettings) -> None:
        real = _as_declared(scenario, settings)
        super().__init__(scenario.workloads, scenario.declared, scenario.catalog, settings, real)
        self._actions: deque[ActionRecord] = deque(maxlen=RECENT)
        self._changes: dict[Workload, SizeChange] = {}
        self._arrivals: dict[str, Why] = {}  # by name, which a pod's replacement keeps here
        self._totals, self._sizes, self.months = ClusterTotals(settings), SizeHistory(), list[SavedMonth]()
        self._sampler, self._hours = Sampler(self._cluster, 2 * HOUR), list[Measured]()
        self.on_forecast, self.simulated.on_action = self._note, self._note_action
        drive(scenario, self, lambda: None)
        self.simulated.measure_again()
        blockers, overview = (
            find_blockers(Start.of(self.snapshot, self._now, settings, real, own_price)),
            self._survey(),
        )
        self._overview = replace(
            overview,
            blockers=[*blockers, *overview.blockers],
            months=self.months,
            actions=list(self._actions),
            queues=_queues(settings),
            bills=_bill(self._hours, settings),
        )

    async def overview(self) -> Overview:
        return self._overview

    def details(self, subject: Workload | str) -> PageDetails:
        arrivals = {pod.uid: self._arrivals[pod.name] for _, pod in self._cluster.pods if pod.name in self._arrivals}
        found = details_of(self._cluster, subject, arrivals)
        if isinstance(subject, str):
            return found
        return found._replace(sizes=self._sizes.of(subject), change=self._changes.get(subject))

    async def serve(self, listener: socket.socket) -> None:
        async with serving(listener, Dashboard(self).application()):
            await asyncio.Event().wait()

    def _survey(self) -> Overview:
        return ClusterTables(self.snapshot, self._totals, self._now).overview("Generated cluster", "USD", own_price)

    def _note(self, now: int) -> None:
        self._now = now
        self._totals.note(self._cluster, self.simulated.now)
        if not now % HOUR:
            view = self._survey()
            assert view.saving
            self._sizes.note(view.workloads, now)
            self.months = with_saving(self.months, view.saving, view.currency, now - HOUR * bool(self._hours), now)
            prices = {node.name: {PRICE_ANNOTATION: str(node.price)} for _, node in self._cluster.nodes}
            self._sampler.annotations = prices
            self._hours += filter(None, [self._sampler.measure(Span(now - HOUR, now))])

    def _note_action(self, action: Action) -> None:
        now, pods = self.simulated.now, self._cluster.pods
        if isinstance(action, AddNode | RemoveNode):
            self._actions.appendleft(ActionRecord(now, "Node", "", action.node, action.why))
            return
        why, pod = action.why, pods[pods.rows[action.pod]]
        if isinstance(action, Place | Move):
            why = self._arrivals[pod.name] = with_route(action, "moving") if isinstance(action, Move) else why
        elif isinstance(action, Resize):
            old, new = (
                {"app": Size(by_name(each), {})}
                for each in (Amount(*pods.requests[pods.rows[action.pod]]), action.requests)
            )
            self._changes[pod.workload] = SizeChange(now, pod.name, describe(old, new), {why.reason: why.sentence()})
            why = replace(why, detail=": ".join(filter(None, [why.detail, describe(old, new)])))
        self._actions.appendleft(ActionRecord(now, "Pod", pod.namespace, pod.name, why, pod.workload))


def _as_declared(scenario: Scenario, settings: AllSettings) -> RealCluster:
    """The nodes that the `declared` baseline buys at the start."""
    first = simulate(with_fields(scenario, usage=scenario.usage[: scenario.first_scored + 1]), "declared", settings)
    names = {lease.node: f"first-{lease.node}" for lease in first.leases}
    node_of = {stay.workload: names[stay.node] for stay in first.stays}
    pods = tuple(
        Pod(
            uid=name,
            name=name,
            workload=Workload(NAMESPACES[at % len(NAMESPACES)], "Deployment", name),
            containers=(Container("app", requests=dict(zip(RESOURCES, declared, strict=True))),),
            node=node_of.get(at),
            pinned=Pin.MARKED * (at < PINNED),
        )
        for at, (name, declared) in enumerate(zip(scenario.workloads, scenario.declared.tolist(), strict=True))
    )
    nodes = tuple((Node.of_shape(names[each.node], each.shape, scenario.start), each.shape) for each in first.leases)
    return RealCluster(pods, nodes, {})


def _bill(hours: list[Measured], settings: AllSettings) -> Statement | None:
    """From one sample an hour, for the month of the last."""
    if not hours:
        return None
    month = Span.month_of(hours[-1].span.start)
    coverage, usage = meter(
        [each for each in hours if each.span.start >= month.start], "readings", settings.billing.serverless_minimum
    )
    terms = terms_for(usage["machine"].unique(), Tariff(currency="USD", break_even=BreakEven()), NO_CATALOG)
    view, due = View(month=month, by=By.NAMESPACE), Span(coverage.spans[0].start, coverage.spans[-1].end)
    return statement_of("demo", view, usage.with_columns(time=pl.lit(coverage.hour, pl.Int64)), [coverage], terms, due)


def _queues(settings: AllSettings) -> list[QueueSummary]:
    """One allocation of invented jobs, on capacity apart from the replayed nodes."""
    queues = (
        Queue("reports", reserved={"cpu": 8}, namespaces=("analytics",)),
        Queue("training", weight=2, namespaces=("search",)),
        Queue("imports", limit={"cpu": 12}, namespaces=("catalog",)),
    )
    usage = UsageByQueue(Tree(queues), {"cpu": 32, "memory": 128 * GIB})
    for queue, count in zip(queues, (2, 12, 6), strict=True):
        for number in range(count):
            usage.add(Job(key=f"{queue.name}-{number}", queue=queue.name, task={"cpu": 2, "memory": 6 * GIB}))
    Allocation(usage, settings.of(QueueSettings), 0.0, Timers())
    return queue_summaries(usage, POLICIES[settings.of(QueueSettings).sharing])
