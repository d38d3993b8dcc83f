"""The requests for nodes that are open. Each is a pod, so they outlive the process."""

import uuid
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple, Self

from msgspec.structs import replace

from kubesnug.cluster.kube.client import ApiError, is_gone
from kubesnug.cluster.kube.schema import KubePod, Meta
from kubesnug.cluster.kube.writes import Subject
from kubesnug.cluster.tasks import until
from kubesnug.core.actions import AddNode
from kubesnug.core.objects import InstanceType, Node
from kubesnug.core.reasons import FleetReason, Why
from kubesnug.core.settings import PlaceholderSettings
from kubesnug.features.context import Context
from kubesnug.features.nodes.controller.offer import identity
from kubesnug.features.nodes.decisions.needs import is_like
from kubesnug.features.nodes.kube import requests
from kubesnug.features.nodes.settings import FleetSettings

CATCH_UP = 10.0


class _Miss(NamedTuple):
    """An instance type that did not come."""

    shape: InstanceType
    asked_at: float
    given_up_at: float


class NodeRequests:
    """Use it in a `with` block. Requests are named as their pods are."""

    def __init__(self, context: Context) -> None:
        self.open: dict[str, InstanceType] = {}
        self.pods: dict[str, str] = {}  # names by uid, also of those that are withdrawn and not yet gone
        self.changes = 0
        self._context, self._cache, self._settings = context, context.cache, context.settings.of(FleetSettings)
        self._unseen: set[str] = set()
        self._misses: list[_Miss] = []
        self._known = self._ready_nodes()  # they answer no request

    def __enter__(self) -> Self:
        self._cache.listeners.append(self._notice)
        for uid in self._cache.pods:
            self._notice(uid)
        return self

    def __exit__(self, *_: object) -> None:
        self._cache.listeners.remove(self._notice)

    def sold_out(self) -> set[tuple[object, ...]]:
        """The identities of the shapes that did not come lately. One that was only late is not among them."""
        nodes, oldest = self._cache.cluster.nodes, self._context.clock.now() - self._settings.retry_after
        self._misses = [
            miss
            for miss in self._misses
            if miss.given_up_at > oldest
            and not any(node.created >= miss.asked_at and _serves_as(node, miss.shape) for _, node in nodes)
        ]
        return {identity(miss.shape) for miss in self._misses}

    async def ask(self, node: AddNode, habits: requests.ClusterConventions) -> str | None:
        """The request's name, or None where none was made."""
        context = self._context
        meta = Meta(name=f"kubesnug-node-{uuid.uuid4().hex[:10]}", namespace=context.home)
        if not self.open:
            self._known = self._ready_nodes()
            # It may be there already. If it is not and cannot be made, the pod is refused for that.
            with suppress(ApiError):
                await context.changes.write(requests.add_priority_class())
        write = requests.order(meta, node.shape, habits, context.settings.of(PlaceholderSettings).placeholder_image)
        # A dry run tells of each shape once.
        about = Subject(replace(meta, uid=node.shape.name) if context.changes.dry_run else meta), node.why
        self._unseen.add(meta.name)
        try:
            if await context.changes.write(write, about) is None:
                return None
            await until(lambda: meta.name not in self._unseen, CATCH_UP)
        finally:
            self._unseen.discard(meta.name)
        return meta.name

    async def settle(self) -> None:
        """Withdraw the requests that are answered or overdue. One that stayed would buy a second node."""
        for uid, name in list(self.pods.items()):
            if name in self.open and (why := self._outcome(self._cache.pods[uid], self.open[name])):
                await self._withdraw(uid, why)
                if why.reason is FleetReason.ARRIVED:
                    self._welcome(why.detail, name)

    async def cancel(self, names: Collection[str]) -> None:
        for uid, name in list(self.pods.items()):
            if name in names and name in self.open:
                await self._withdraw(uid, Why(FleetReason.NOT_NEEDED))

    def _outcome(self, order: KubePod, shape: InstanceType) -> Why | None:
        """How the request has ended, if it has."""
        meta, host, nodes, now = (
            order.metadata,
            order.spec.node_name,
            self._cache.cluster.nodes,
            self._context.clock.now(),
        )
        new = [nodes[nodes.rows[name]] for name in sorted(nodes.rows.keys() - self._known)]
        if node := next((each.name for each in new if each.name == host or _serves_as(each, shape)), None):
            return Why(FleetReason.ARRIVED, node, {"seconds": now - meta.created})
        if host in self._known:
            # It took a node that another request was counted for, or an old one that only looks empty.
            self._misses.append(_Miss(shape, meta.created, now))
            return Why(FleetReason.NOT_COMING, f"it was bound to {host}")
        starting = any(each.created >= meta.created and shape.labels.items() <= each.labels.items() for each in new)
        if now - meta.created > (self._settings.longest_wait if starting else self._settings.give_up_after):
            self._misses.append(_Miss(shape, meta.created, now))
            return Why(FleetReason.NOT_COMING, f"no {shape.name} came in time")
        return None

    def _welcome(self, node: str, order: str) -> None:
        """Only once the request has gone, since it may have been bound to the node and would turn pods away."""
        self._known.add(node)
        if (swap := self._context.board.swap) and order in swap.orders:
            swap.arrived[swap.orders[order]] = node

    def _ready_nodes(self) -> set[str]:
        return {node.name for _, node in self._cache.cluster.nodes if node.ready}

    async def _withdraw(self, uid: str, why: Why) -> None:
        if not (pod := self._cache.pods.get(uid)):
            return
        about = Subject(pod.metadata), why
        try:
            await self._context.changes.write(requests.withdraw(pod.metadata), about, even_paused=True)
        except ApiError as error:
            if not is_gone(error):
                raise
        self.open.pop(pod.metadata.name, None)

    def _notice(self, uid: str) -> None:
        pod = self._cache.pods.get(uid)
        if pod and requests.is_order(pod, self._context.home):
            if uid not in self.pods and (shape := requests.shape_of(pod)):
                self.pods[uid], self.open[pod.metadata.name] = pod.metadata.name, shape
                self._unseen.discard(pod.metadata.name)
                self.changes += 1
        elif uid in self.pods:
            self.open.pop(self.pods.pop(uid), None)
            self.changes += 1


def _serves_as(node: Node, shape: InstanceType) -> bool:
    return node.ready and not node.cordoned and is_like(node, shape, requests.SHARE_OF_NODE)
