"""Finds room for pods that come back at their original size, and asks the node autoscaler for what is missing."""

import secrets
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple
from zlib import crc32

from msgspec.structs import replace

from kubesnug.app.plan.model import Inventory
from kubesnug.cluster.changes import Changes
from kubesnug.cluster.kube.client import ApiError, Kube
from kubesnug.cluster.kube.moves import pods_labelled
from kubesnug.cluster.kube.schema import KubePod, Meta
from kubesnug.core.cluster import Cluster
from kubesnug.core.objects import Container, InstanceType, Node, Pod
from kubesnug.core.prices import NO_CATALOG
from kubesnug.core.settings import PlaceholderSettings
from kubesnug.features.nodes.controller.offer import offer
from kubesnug.features.nodes.decisions.needs import identity
from kubesnug.features.nodes.kube import requests
from kubesnug.features.placement.decisions.loans import fits, schedulable_nodes, unrequested


class RestoreRoom(NamedTuple):
    ready: Collection[str] = ()  # the uids of the pods for which a node has room now
    nodes: Sequence[InstanceType] = ()  # that the others need
    conventions: requests.ClusterConventions = requests.ClusterConventions()


def find_room(inventory: Inventory, uids: Sequence[str], grown: Mapping[str, tuple[Container, ...]]) -> RestoreRoom:
    """By requests and every required constraint, as kube-scheduler will place these pods without kubesnug.

    The pods in `grown` count at those sizes.
    """
    cluster = Cluster(futures=0)
    cluster.namespaces.update(inventory.namespace_labels)
    pods = {pod.uid: replace(pod, containers=grown.get(pod.uid, pod.containers)) for pod in inventory.pods}
    for node in inventory.nodes:
        cluster.put_node(node)
    for pod in pods.values():
        if requests.ORDER not in pod.labels:  # a request for a node is withdrawn once it is bound
            cluster.put_pod(pod, 0)
    shapes, _, conventions, *_ = offer(cluster, {}, NO_CATALOG, spot=False)
    successors = {uid: inventory.as_declared.get(uid, pods[uid]) for uid in uids if uid in pods}
    ready = {uid for uid, new in successors.items() if _book_now(cluster, pods[uid], new)}
    by_price = sorted(shapes, key=lambda each: (each.price, each.name))
    needed = [_book_later(cluster, pods[uid], new, by_price) for uid, new in successors.items() if uid not in ready]
    return RestoreRoom(ready, list(filter(None, needed)), conventions)


def _book_now(cluster: Cluster, old: Pod, new: Pod) -> bool:
    """Each is judged as if the others were still in their places, as they may go in any order."""
    target = _node_for(cluster, new)
    cluster.put_pod(replace(new, node=target) if target and old.node in (target, None) else old, 0)
    if target and old.node not in (target, None):  # without labels, so that no spread counts it twice
        cluster.put_pod(replace(new, uid=f"next {new.uid}", node=target, labels={}), 0)
    return bool(target)


def _book_later(cluster: Cluster, old: Pod, new: Pod, shapes: Sequence[InstanceType]) -> InstanceType | None:
    """The node to add for it, unless one that is added anyway will do, or none would."""
    target, added = _node_for(cluster, new), None
    for shape in () if target else shapes:
        cluster.put_node(Node.of_shape(name := f"new node {len(cluster.nodes)}", shape, 0))
        if target := _node_for(cluster, new):
            added = shape
            break
        cluster.drop_node(name)
    cluster.put_pod(replace(new, node=target) if target else old, 0)
    if target and old.node not in (target, None):  # its room is held until it has gone
        cluster.put_pod(replace(old, uid=f"last {old.uid}", labels={}), 0)
    return added


def _node_for(cluster: Cluster, pod: Pod) -> str | None:
    """It takes the pod off its node. Nodes that exist come first."""
    row = cluster.put_pod(replace(pod, node=None), 0)
    allowed = schedulable_nodes(cluster, row) & fits(cluster.pods.requests[row], unrequested(cluster))
    return cluster.nodes[allowed.argmax()].name if allowed.any() else None


async def withdraw_spare(kube: Kube, needed: Sequence[InstanceType]) -> list[InstanceType]:
    """Returns the nodes that no open request asks for. One that is bound would keep pods off its node."""
    orders, missing = await _orders(kube), list(needed)
    for order in orders:
        asked = next((each for each in missing if order.metadata.name.startswith(_prefix(each))), None)
        if asked and not order.spec.node_name:
            missing.remove(asked)
        else:
            await Changes.direct(kube).write(requests.withdraw(order.metadata))
    if orders and not needed and not await pods_labelled(kube, requests.ORDER):
        with suppress(ApiError):  # it is gone already, and does no harm if it stays
            await Changes.direct(kube).write(requests.REMOVE_PRIORITY_CLASS)
    return missing


async def ask_for_nodes(
    kube: Kube, home: str, shapes: Sequence[InstanceType], conventions: requests.ClusterConventions
) -> None:
    with suppress(ApiError):  # it is there already, or the pod is refused for its lack
        await Changes.direct(kube).write(requests.add_priority_class())
    for shape in shapes:
        meta = Meta(name=f"{_prefix(shape)}-{secrets.token_hex(4)}", namespace=home)
        write = requests.order(meta, shape, conventions, PlaceholderSettings().placeholder_image)
        assert isinstance(write.body, dict)
        # A running controller would take a request with a record for its own, and withdraw it as not needed.
        del write.body["metadata"]["annotations"]
        await Changes.direct(kube).write(write)


async def _orders(kube: Kube) -> list[KubePod]:
    return [
        each
        for each in await pods_labelled(kube, requests.ORDER)
        if each.metadata.name.startswith(requests.FOR_RESTORE)
    ]


def _prefix(shape: InstanceType) -> str:
    return f"{requests.FOR_RESTORE}{crc32(repr(identity(shape)).encode()):08x}"
