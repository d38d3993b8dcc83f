"""The requests for nodes that are open. Each is a pod, so they outlive the process."""

import uuid
from collections.abc import Collection
from contextlib import suppress
from typing import Self

from msgspec.structs import replace

from kubesnug.cluster.kube.client import ApiError, is_gone
from kubesnug.cluster.kube.schema import Meta
from kubesnug.cluster.kube.writes import Subject
from kubesnug.cluster.tasks import until
from kubesnug.core.actions import AddNode, NodeRequest
from kubesnug.core.objects import InstanceType
from kubesnug.core.reasons import FleetReason, Why
from kubesnug.core.settings import PlaceholderSettings
from kubesnug.features.context import Context
from kubesnug.features.nodes.decisions.reconciler import NodesReconciler
from kubesnug.features.nodes.decisions.removable import has_cluster_autoscaler
from kubesnug.features.nodes.kube import requests
from kubesnug.features.nodes.kube.autoscalers import is_adding_node_for

CATCH_UP = 10.0


class NodeRequests:
    """Use it in a `with` block. Requests are named as their pods are."""

    def __init__(self, context: Context, reconciler: NodesReconciler) -> None:
        self.open: dict[str, InstanceType] = {}
        self.pods: dict[str, str] = {}  # names by uid, also of those that are withdrawn and not yet gone
        self.changes = 0
        self._context, self._cache, self._reconciler = context, context.cache, reconciler
        self._unseen: set[str] = set()
        self._parked: set[str] = set()  # by uid: they occupy an empty node, so that other requests cannot take it
        self._adding: dict[str, bool | None] = {}  # the autoscaler's answers, by name

    def __enter__(self) -> Self:
        self._cache.listeners.append(self._notice)
        for uid in self._cache.pods:
            self._notice(uid)
        return self

    def __exit__(self, *_: object) -> None:
        self._cache.listeners.remove(self._notice)

    async def ask(self, node: AddNode, conventions: requests.ClusterConventions) -> None:
        context = self._context
        meta = Meta(name=f"kubesnug-node-{uuid.uuid4().hex[:10]}", namespace=context.home)
        if not self.open:
            self._reconciler.note_present_nodes()
            # It may be there already. If it is not and cannot be made, the pod is refused for that.
            with suppress(ApiError):
                await context.changes.write(requests.add_priority_class())
        write = requests.order(
            meta, node.shape, conventions, context.settings.of(PlaceholderSettings).placeholder_image
        )
        # A dry run tells of each shape once.
        about = Subject(replace(meta, uid=node.shape.name) if context.changes.dry_run else meta), node.why
        self._unseen.add(meta.name)
        try:
            if await context.changes.write(write, about) is not None:
                await until(lambda: meta.name not in self._unseen, CATCH_UP)
        finally:
            self._unseen.discard(meta.name)

    @property
    def under_way(self) -> set[str]:
        """The requests for which the autoscaler is adding a node."""
        return {name for name, adding in self._adding.items() if adding}

    async def read_answers(self) -> None:
        asking = [self._cache.pods[uid].metadata for uid, name in self.pods.items() if name in self.open]
        self._adding = {meta.name: await is_adding_node_for(self._context.kube, meta) for meta in asking}

    async def settle(self) -> None:
        """Withdraw the requests that are answered or overdue. One that stayed would buy a second node."""
        for uid, name in list(self.pods.items()):
            if name not in self.open:
                continue
            pod = self._cache.pods[uid]
            request = NodeRequest(self.open[name], pod.metadata.created, pod.spec.node_name)
            if self._cache.cluster.queued_pods and self._reconciler.was_present(pod.spec.node_name):
                # A gang leaves its first nodes empty until the last has come.
                self._parked.add(uid)
                del self.open[name]
                self.changes += 1
                continue
            # Cluster Autoscaler refuses in words, and says nothing of a pod that fits a node already on its way.
            if (adding := self._adding.get(name)) is None and has_cluster_autoscaler(self._cache.cluster):
                adding = True
            if why := self._reconciler.outcome(request, self._context.clock.now(), adding=adding):
                await self._withdraw(uid, why)
                # Only once the request has gone, since it may have been bound to the node and would turn pods away.
                if why.reason is FleetReason.ARRIVED:
                    self._reconciler.note_arrival(why.detail)

    async def cancel(self, names: Collection[str]) -> None:
        for uid, name in list(self.pods.items()):
            if name in names and name in self.open:
                await self._withdraw(uid, Why(FleetReason.NOT_NEEDED))

    async def unpark(self) -> None:
        """Once no request is open."""
        for uid in () if self.open else list(self._parked):
            await self._withdraw(uid, Why(FleetReason.NOT_NEEDED))
            self._parked.discard(uid)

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
