"""Looks at what the cluster needs again and again, on a copy, and tells the node autoscaler."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection
from pathlib import Path

import numpy as np

from kubesnug.cluster.kube.enrolment import GATE, gates
from kubesnug.cluster.kube.schema import KubeNode
from kubesnug.cluster.tasks import loop_time, rest_after, together
from kubesnug.core.columns import NOWHERE
from kubesnug.core.errors import KubesnugError
from kubesnug.core.prices import NO_CATALOG, PriceList
from kubesnug.core.snapshot import Snapshot
from kubesnug.features.billing.settings import BillingSettings
from kubesnug.features.context import Context
from kubesnug.features.nodes.controller.autoscaler import Autoscaler
from kubesnug.features.nodes.controller.marks import keep_nodes_marked
from kubesnug.features.nodes.controller.offer import Purchasable, identity, offer
from kubesnug.features.nodes.controller.orders import NodeRequests
from kubesnug.features.nodes.decisions.needs import NodeNeeds, PodDemand, idle_node_like, needs
from kubesnug.features.nodes.kube import requests
from kubesnug.features.nodes.settings import FleetSettings
from kubesnug.formats.prices.catalog import read_catalog

log = logging.getLogger(__name__)

SETTLE_EVERY = 0.1  # well under the second for which Karpenter gathers pods
# A held pod buys a node after this many intervals, which lets a burst gather and moves make room first.
PATIENCE = 3


async def run(context: Context) -> None:
    path = context.settings.of(BillingSettings).prices
    prices = await asyncio.to_thread(read_catalog, Path(path)) if path else NO_CATALOG
    with NodeRequests(context) as orders:
        async with together() as parts:
            parts.create_task(_repeat(orders.settle, SETTLE_EVERY))
            parts.create_task(
                _repeat(_NodesController(context, orders, prices).look, context.settings.of(FleetSettings).interval)
            )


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
    def __init__(self, context: Context, orders: NodeRequests, prices: PriceList) -> None:
        self._context, self._orders, self._prices = context, orders, prices
        self._cache, self._board, self._settings = context.cache, context.board, context.settings.of(FleetSettings)
        self._offer = Purchasable((), {}, requests.ClusterConventions())
        self._seen: object = None
        self._kept: set[str] = set()
        self._autoscaler = Autoscaler(context.cache, self._settings)

    async def look(self) -> None:
        if not self._cache.current:
            return
        self._autoscaler.observe(self._context.clock.now())
        try:
            await self._buy()
        finally:
            await keep_nodes_marked(self._context, self._kept)

    async def _buy(self) -> None:
        cluster, orders, now = self._cache.cluster, self._orders, self._context.clock.now()
        if not (cluster.pods.managed | cluster.pods.colocated).any():
            self._kept = set()
            await orders.cancel(set(orders.open))
            return
        swapping = await self._ask_for_swap()
        coming = {name: shape for name, shape in orders.open.items() if name not in swapping}
        demand = PodDemand(now, self._waiting(now), self._board.unschedulable, dict(cluster.expected_replicas), coming)
        seen = cluster.usage.version, cluster.nodes.version, orders.changes, demand[1:], cluster.pods.over_line_at.max()
        if seen == self._seen and not demand.waiting:
            return
        snapshot, changes, joined = self._context.observer.snapshot(), orders.changes, self._cache.nodes_joined
        snapshot.forecast_new_pods(now)
        fork = snapshot.fork()
        # A request that has been bound fills its node, and would have the next one bought.
        for uid in orders.pods.keys() & cluster.pods.rows.keys():
            fork.cluster.drop_pod(uid)
        sources, sold_out = dict(self._cache.nodes), orders.sold_out()
        self._offer, found = await asyncio.to_thread(self._decide, fork, sources, sold_out, demand)
        self._board.prices = self._offer.prices
        self._board.catalog = self._offer.shapes if self._settings.enabled else ()
        if (changes, joined) != (orders.changes, self._cache.nodes_joined):
            return
        self._kept = found.kept
        await orders.cancel(coming.keys() - found.kept)
        for node in found.added[: max(self._settings.at_once - len(orders.open), 0)]:
            await orders.ask(node, self._offer.habits)
        self._seen = seen

    def _decide(
        self, fork: Snapshot, sources: dict[str, KubeNode], sold_out: Collection[object], demand: PodDemand
    ) -> tuple[Purchasable, NodeNeeds]:
        nodes = fork.cluster.nodes
        offered = offer(fork.cluster, sources, self._prices, spot=self._settings.spot.enabled)
        offered = offered._replace(shapes=[each for each in offered.shapes if identity(each) not in sold_out])
        if not self._settings.enabled:
            return offered, NodeNeeds([], set())
        for name, price in offered.prices.items():
            nodes.price[nodes.rows[name]] = price
        return offered, needs(fork.fork(offered.shapes), demand)

    async def _ask_for_swap(self) -> Collection[str]:
        """Returns the requests that the moves wait for. Without one of them, the whole swap is off."""
        if not (swap := self._board.swap):
            return ()
        try:
            for node in swap.unasked():
                if idle := idle_node_like(self._cache.cluster, node.shape, swap.arrived.values()):
                    swap.arrived[node.node] = idle
                elif identity(node.shape) in self._orders.sold_out():
                    break
                elif name := await self._orders.ask(node, self._offer.habits):
                    swap.orders[name] = node.node
        finally:
            awaited = {name: node for name, node in swap.orders.items() if name in self._orders.open}
            if len({*awaited.values(), *swap.arrived}) < len(swap.nodes):
                self._board.swap, awaited = None, {}
        return awaited

    def _waiting(self, now: float) -> list[str]:
        """Only pods at the gate. One that has been released speaks to the autoscaler itself."""
        pods = self._cache.cluster.pods
        held = (pods[row] for row in np.flatnonzero(pods.held & ~pods.colocated & (pods.node == NOWHERE)))
        return [
            pod.uid
            for pod in held
            if gates(self._cache.pods[pod.uid]) == [GATE]
            and now - pod.created >= PATIENCE * self._settings.interval
            and not (pod.terminating or pod.workload in self._board.housing)
        ]
