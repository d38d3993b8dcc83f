"""Finds room for pods that come back at their original size, and asks the node autoscaler for what is missing."""

import secrets
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple
from zlib import crc32

import numpy as np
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
from kubesnug.features.placement.decisions.constraints.node_rules import node_refusals


class RestoreRoom(NamedTuple):
    ready: Collection[str] = ()  # the uids of the pods for which a node has room now
    nodes: Sequence[InstanceType] = ()  # that the others need
    conventions: requests.ClusterConventions = requests.ClusterConventions()


def find_room(inventory: Inventory, uids: Sequence[str], grown: Mapping[str, tuple[Container, ...]]) -> RestoreRoom:
    """By requests, taints, node affinity and volumes, as kube-scheduler will place these pods without kubesnug.

    The pods in `grown` count at those sizes.
    """
    cluster = Cluster(futures=0)
    pods = {pod.uid: replace(pod, containers=grown.get(pod.uid, pod.containers)) for pod in inventory.pods}
    for node in inventory.nodes:
        cluster.put_node(node)
    for pod in pods.values():
        if requests.ORDER not in pod.labels:  # a request for a node is withdrawn once it is bound
            cluster.put_pod(pod, 0)
    shapes, _, conventions, *_ = offer(cluster, {}, NO_CATALOG, spot=False)
    ready, bought = [], dict[int, InstanceType]()
    for pod in (inventory.as_declared.get(uid, pods[uid]) for uid in uids if uid in pods):
        # Each is judged as if the others still held their room, as they may go in any order.
        cluster.drop_pod(pod.uid)
        target = _node_for(cluster, pod)
        for shape in sorted(shapes, key=lambda each: (each.price, each.name)) if target is None else ():
            row = cluster.put_node(Node.of_shape(name := f"new node {len(bought)}", shape, 0))
            if (target := _node_for(cluster, pod)) is not None:
                bought[row] = shape
                break
            cluster.drop_node(name)
        if target is not None:
            cluster.put_pod(replace(pod, uid=f"next {pod.uid}", node=cluster.nodes[target].name), 0)
            ready += [pod.uid] * (target not in bought)
        if target is None or cluster.nodes[target].name != pod.node:
            cluster.put_pod(pods[pod.uid], 0)
    return RestoreRoom(ready, list(bought.values()), conventions)


def _node_for(cluster: Cluster, pod: Pod) -> int | None:
    """Nodes that exist come first."""
    nodes = cluster.nodes
    fits = (nodes.advertised - nodes.requested >= np.array(pod.requests) - 1e-6).all(axis=1)
    fits &= nodes.live & nodes.open & (nodes.pod_count < nodes.slots)
    for refusal in node_refusals(nodes, pod.constraints):
        fits &= ~refusal.nodes
    return int(fits.argmax()) if fits.any() else None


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
