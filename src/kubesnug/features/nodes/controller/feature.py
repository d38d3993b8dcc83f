"""Looks at what the cluster needs again and again, on a copy, and tells the node autoscaler."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from pathlib import Path

from kubesnug.cluster.kube.enrolment import GATE, gates
from kubesnug.cluster.tasks import loop_time, rest_after, together
from kubesnug.core.errors import KubesnugError
from kubesnug.core.prices import NO_CATALOG, PriceList
from kubesnug.features.billing.settings import BillingSettings
from kubesnug.features.context import Context
from kubesnug.features.nodes.controller.marks import keep_nodes_marked, read_marks
from kubesnug.features.nodes.controller.offer import offer
from kubesnug.features.nodes.controller.orders import NodeRequests
from kubesnug.features.nodes.decisions.reconciler import NodesReconciler
from kubesnug.features.nodes.decisions.removable import RemovableNodes
from kubesnug.features.nodes.settings import FleetSettings
from kubesnug.formats.prices.catalog import read_catalog

log = logging.getLogger(__name__)

SETTLE_EVERY = 0.1  # well under the second for which Karpenter gathers pods


async def run(context: Context) -> None:
    path = context.settings.of(BillingSettings).prices
    prices = await asyncio.to_thread(read_catalog, Path(path)) if path else NO_CATALOG
    settings = context.settings.of(FleetSettings)
    reconciler = NodesReconciler(context.cache.cluster, settings)
    with NodeRequests(context, reconciler) as orders:
        async with together() as parts:
            parts.create_task(_repeat(orders.settle, SETTLE_EVERY))
            parts.create_task(_repeat(_NodesController(context, reconciler, orders, prices).look, settings.interval))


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
    def __init__(self, context: Context, reconciler: NodesReconciler, orders: NodeRequests, prices: PriceList) -> None:
        self._context, self._reconciler, self._orders, self._prices = context, reconciler, orders, prices
        self._cache, self._settings = context.cache, context.settings.of(FleetSettings)
        self._removable = RemovableNodes(context.cache.cluster, self._settings)
        self._seen: object = None
        self._kept: frozenset[str] = frozenset()

    async def look(self) -> None:
        if not self._cache.current:
            return
        self._removable.observe(self._context.clock.now(), *read_marks(self._cache))
        try:
            await self._buy()
        finally:
            await keep_nodes_marked(self._context, self._kept)

    async def _buy(self) -> None:
        cluster, orders, now = self._cache.cluster, self._orders, self._context.clock.now()
        if not (cluster.pods.managed | cluster.pods.colocated).any():
            self._kept = frozenset()
            await orders.cancel(set(orders.open))
            return
        demand = self._reconciler.demand(now, orders.open, lambda uid: gates(self._cache.pods[uid]) == [GATE])
        seen = cluster.usage.version, cluster.nodes.version, orders.changes, demand[1:], cluster.pods.over_line_at.max()
        if seen == self._seen and not demand.waiting:
            return
        snapshot, changes, joined = self._context.observer.snapshot(), orders.changes, self._cache.nodes_joined
        snapshot.forecast_new_pods(now)
        fork = snapshot.fork()
        # A request that has been bound fills its node, and would have the next one bought.
        for uid in orders.pods.keys() & cluster.pods.rows.keys():
            fork.cluster.drop_pod(uid)
        sources, spot = dict(self._cache.nodes), self._settings.spot.enabled
        offered = await asyncio.to_thread(offer, fork.cluster, sources, self._prices, spot=spot)
        cluster.prices = fork.cluster.prices = offered.prices
        cluster.catalog = fork.cluster.catalog = self._reconciler.available(offered.shapes, now)
        actions = await asyncio.to_thread(self._reconciler.reconcile, fork, demand)
        if (changes, joined) != (orders.changes, self._cache.nodes_joined):
            return
        self._kept = actions.kept
        await orders.cancel(actions.cancel)
        for node in actions.ask:
            await orders.ask(node, offered.habits)
        self._seen = seen
