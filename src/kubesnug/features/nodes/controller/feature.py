"""Looks at what the cluster needs again and again, on a copy, and tells the node autoscaler."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence

from kubesnug.cluster.kube.enrolment import GATE, gates
from kubesnug.cluster.tasks import loop_time, rest_after, together
from kubesnug.core.errors import KubesnugError
from kubesnug.core.objects import InstanceType
from kubesnug.core.prices import PriceList
from kubesnug.core.snapshot import Snapshot
from kubesnug.features.billing.controller.prices import current_prices
from kubesnug.features.billing.settings import BillingSettings
from kubesnug.features.context import Context
from kubesnug.features.nodes.controller.karpenter import Karpenter
from kubesnug.features.nodes.controller.marks import keep_nodes_marked, own_marks, read_marks
from kubesnug.features.nodes.controller.nominations import withdraw_failed_nominations
from kubesnug.features.nodes.controller.offer import offer
from kubesnug.features.nodes.controller.orders import NodeRequests
from kubesnug.features.nodes.decisions.marks import nodes_to_keep
from kubesnug.features.nodes.decisions.pools import Machine
from kubesnug.features.nodes.decisions.reconciler import NodesReconciler
from kubesnug.features.nodes.decisions.removable import RemovableNodes
from kubesnug.features.nodes.settings import FleetSettings
from kubesnug.features.placement.decisions.placer import Placer
from kubesnug.formats.prices.load import load_prices

log = logging.getLogger(__name__)

SETTLE_EVERY = 0.1  # well under the second for which Karpenter gathers pods


async def run(context: Context) -> None:
    # Without the metrics at first, so that a slow Prometheus delays no node.
    billing = context.settings.of(BillingSettings)
    prices = await asyncio.to_thread(load_prices, billing.prices, billing.discount)
    settings = context.settings.of(FleetSettings)
    reconciler = NodesReconciler(context.cache.cluster, settings)
    await (karpenter := Karpenter(context.kube)).load()
    with NodeRequests(context, reconciler) as orders:
        controller = _NodesController(context, reconciler, orders, prices, karpenter)
        async with together() as parts:
            parts.create_task(karpenter.follow())
            parts.create_task(withdraw_failed_nominations(context))
            parts.create_task(_repeat(orders.read_answers, 2 * settings.interval))
            parts.create_task(_repeat(orders.settle, SETTLE_EVERY))
            parts.create_task(_repeat(controller.reconcile, settings.interval))
            parts.create_task(_repeat(controller.read_prices, billing.write_interval))


async def _repeat(step: Callable[[], Awaitable[None]], interval: float) -> None:
    failing = False
    while True:
        began = loop_time()
        try:
            await step()
            failing = False
        except KubesnugError as error:
            if not failing:
                log.warning("cannot tell the node autoscaler what is needed, and will try again: %s", error)
            failing = True
        await rest_after(began, interval)


class _NodesController:
    def __init__(
        self,
        context: Context,
        reconciler: NodesReconciler,
        orders: NodeRequests,
        prices: PriceList,
        karpenter: Karpenter,
    ) -> None:
        self._context, self._reconciler, self._orders, self._prices = context, reconciler, orders, prices
        self._cache, self._settings, self._karpenter = context.cache, context.settings.of(FleetSettings), karpenter
        self._removable = RemovableNodes(context.cache.cluster, self._settings)
        self._seen: object = None
        self._launched: Sequence[Machine] = ()
        self._needed_soon: frozenset[str] = frozenset()
        self._misjudged = own_marks(self._cache)  # an earlier leader's stay until they have been judged

    async def read_prices(self) -> None:
        self._prices = await current_prices(self._context)
        self._context.events.currency = self._prices.currency

    async def reconcile(self) -> None:
        if not self._cache.current:
            return
        now = self._context.clock.now()
        self._removable.follow_emptied(self._context.placement.reservations.resting_nodes(now))
        self._removable.observe(now, *read_marks(self._cache), self._karpenter.pools)
        try:
            await self._decide()
        finally:
            await keep_nodes_marked(self._context, self._misjudged, self._needed_soon)

    async def _decide(self) -> None:
        cluster, orders, now = self._cache.cluster, self._orders, self._context.clock.now()
        if not ((cluster.pods.managed | cluster.pods.colocated).any() or cluster.wake_room.pods or cluster.queued_pods):
            self._misjudged, self._needed_soon = set(), frozenset()
            await orders.cancel(set(orders.open))
            await orders.unpark()
            return
        demand = self._reconciler.demand(now, orders.open, lambda uid: gates(self._cache.pods[uid]) == [GATE])
        pools, nodes = self._karpenter.pools, cluster.nodes
        state = cluster.usage.version, nodes.version, nodes.requested.tobytes(), cluster.pods.over_line_at.max()
        seen = state, orders.changes, demand[1:], pools, self._karpenter.drifted_nodes
        if seen == self._seen and not demand.waiting:
            return
        snapshot, changes, joined = self._context.observer.snapshot(), orders.changes, self._cache.nodes_joined
        snapshot.forecast_new_pods(now)
        fork = snapshot.fork()
        # A request that has been bound fills its node, and would have the next one bought.
        for uid in orders.pods.keys() & cluster.pods.rows.keys():
            fork.cluster.drop_pod(uid)
        sources, spot = dict(self._cache.nodes), self._settings.spot.enabled
        offered = await asyncio.to_thread(
            offer, fork.cluster, sources, self._prices, spot=spot, node_pools=pools, launched=self._launched
        )
        self._launched = offered.launched
        cluster.prices = fork.cluster.prices = offered.prices
        cluster.catalog = self._reconciler.available(offered.to_save_money, now)
        fork.cluster.catalog = self._reconciler.available(offered.shapes, now)
        actions = await asyncio.to_thread(self._reconciler.reconcile, fork, demand)
        if (changes, joined) == (orders.changes, self._cache.nodes_joined):
            self._needed_soon = actions.kept.difference(self._karpenter.drifted_nodes)
            # A machine that is on its way comes in any case, and later demand should count on it.
            await orders.cancel(set(actions.cancel) - orders.under_way)
            for node in actions.ask:
                await orders.ask(node, offered.conventions)
            # By the decision, not by what is open: a new request can be bound and parked before this line.
            if not actions.ask and len(actions.cancel) == len(demand.coming):
                await orders.unpark()
            self._seen = seen
        if self._settings.keep_busy:
            await self._judge_nodes(fork, offered.shapes, now)

    async def _judge_nodes(self, fork: Snapshot, shapes: Sequence[InstanceType], now: float) -> None:
        cluster, karpenter = fork.cluster, self._karpenter
        for name, price in cluster.prices.items():
            cluster.nodes.price[cluster.nodes.rows[name]] = price
        known = karpenter.pools, own_marks(self._cache), karpenter.drifted_nodes
        self._misjudged = await asyncio.to_thread(nodes_to_keep, Placer(fork, now), shapes, *known)
