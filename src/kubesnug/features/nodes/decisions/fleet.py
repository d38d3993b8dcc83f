"""Adds and removes nodes in the snapshot."""

import itertools
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Self

import numpy as np
from msgspec.structs import replace

from kubesnug.core.actions import AddNode
from kubesnug.core.arrays import Ints, Mask
from kubesnug.core.cluster import Cluster
from kubesnug.core.columns import NOWHERE
from kubesnug.core.forecast.risk import pod_loads
from kubesnug.core.objects import InstanceType, Node
from kubesnug.core.prices import is_spot
from kubesnug.core.reasons import Reason, Why
from kubesnug.core.settings import Settings
from kubesnug.features.nodes.decisions.market import Market, Purchase
from kubesnug.features.placement.decisions.pinned import too_small_for_peaks
from kubesnug.features.placement.decisions.placer import Placer
from kubesnug.features.placement.decisions.pooled import largest_first
from kubesnug.features.placement.decisions.spot import may_use_spot, next_in_mix
from kubesnug.features.placement.settings import SpotSettings


class Fleet:
    """One thread's, as it remembers what it has worked out."""

    def __init__(self, catalog: Sequence[InstanceType], settings: Settings) -> None:
        self._catalog, spot = catalog, settings.of(SpotSettings)
        self._spot_shapes = [shape for shape in catalog if spot.enabled and is_spot(shape)]
        self.market = Market([shape for shape in catalog if not (spot.enabled and is_spot(shape))])
        self._market_of = lru_cache(Market)
        self._numbers = itertools.count(1)

    @classmethod
    def reusing(cls, known: Self | None, catalog: Sequence[InstanceType], settings: Settings) -> Self:
        """Making one costs more than most decisions, and catalogs rarely change."""
        return known if known and known._catalog == catalog else cls(catalog, settings)

    def house(self, placer: Placer, rows: Ints, closed: Ints) -> list[AddNode]:
        """Assign these pods to safe nodes other than `closed`, buying what is missing. Some may be left on none."""
        unschedulable = self.fill(placer, rows, closed) if len(rows) else rows
        added: list[AddNode] = []
        # Rules between pods can turn a pod away from the node that was bought for it, so this may take rounds.
        while len(unschedulable):
            bought = self._buy_each(placer, self._next_spot_node(placer, unschedulable))
            bought = bought or self._buy_each(placer, self.market.cheapest(placer.cluster, placer.model, unschedulable))
            if not bought:
                break
            added += bought
            unschedulable = self.fill(placer, unschedulable[placer.cluster.pods.node[unschedulable] == NOWHERE], closed)
        return added

    def fill(self, placer: Placer, rows: Ints, closed: Ints) -> Ints:
        """Without buying. Returns the pods that are left, largest first."""
        cluster, unschedulable = placer.cluster, []
        among = cluster.nodes.live.copy()
        among[closed] = False
        for pod in largest_first(pod_loads(cluster), rows).tolist():
            node = placer.choose(pod, among)
            if node == NOWHERE:
                unschedulable.append(pod)
            else:
                cluster.assign(pod, node)
        return np.array(unschedulable, np.int64)

    def add_empty(self, placer: Placer, shape: InstanceType, why: Why) -> AddNode:
        return AddNode(self._put_node(placer, shape), shape, why)

    def _next_spot_node(self, placer: Placer, rows: Ints) -> list[Purchase]:
        """One at a time, since each changes the mix and the workloads' shares."""
        cluster, spot = placer.cluster, placer.settings.of(SpotSettings)
        if not self._spot_shapes:
            return []
        market = self._market_of(next_in_mix(cluster, self._spot_shapes, spot))
        return market.cheapest(cluster, placer.model, may_use_spot(cluster, rows, spot))[:1]

    def _buy_each(self, placer: Placer, purchases: list[Purchase]) -> list[AddNode]:
        return [node for purchase in purchases if (node := self._buy(placer, purchase))]

    def _buy(self, placer: Placer, purchase: Purchase) -> AddNode | None:
        cluster, shape = placer.cluster, purchase.shape
        name = self._put_node(placer, shape)
        node, housed = cluster.nodes.rows[name], 0
        for pod in purchase.pods.tolist():
            if placer.constraints_allow(pod, node) and not too_small_for_peaks(cluster, pod)[node]:
                cluster.assign(pod, node)
                housed += 1
        if not housed:
            drop_with_daemons(cluster, name)
            return None
        return AddNode(name, shape, Why(Reason.NODE_NEEDED, shape.name, {"pods": housed, "price": shape.price}))

    def _put_node(self, placer: Placer, shape: InstanceType) -> str:
        name = f"planned-{next(self._numbers)}"
        put_with_daemons(placer.cluster, name, shape, placer.now)
        return name


def put_with_daemons(cluster: Cluster, name: str, shape: InstanceType, now: float) -> None:
    """A new node, whose DaemonSets' pods are taken to use what they request."""
    node = cluster.put_node(Node.of_shape(name, shape, now))
    for daemon in shape.daemons:
        pod = cluster.put_pod(replace(daemon, uid=f"{name}/{daemon.uid}", node=name, started=None), now)
        cluster.unassign(pod)
        cluster.pods.futures[pod], cluster.pods.forecast[pod] = cluster.pods.requests[pod, :, None], True
        cluster.assign(pod, node)


def drop_with_daemons(cluster: Cluster, name: str) -> None:
    for daemon in cluster.pods_on(cluster.nodes.rows[name]):
        cluster.drop_pod(cluster.pods[daemon].uid)
    cluster.drop_node(name)


def hosts_of(cluster: Cluster, pods: Mask) -> Mask:
    """The nodes that hold any of these pods."""
    hosts = np.zeros(len(cluster.nodes.live) + 1, np.bool_)  # the last is for NOWHERE
    hosts[cluster.pods.node.compress(pods).astype(np.intp)] = True
    return hosts[:-1]


def named(cluster: Cluster, names: Iterable[str]) -> Mask:
    named = np.zeros_like(cluster.nodes.live)
    named[[cluster.nodes.rows[name] for name in names if name in cluster.nodes.rows]] = True
    return named
