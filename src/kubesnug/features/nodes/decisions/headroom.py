"""Spare nodes for a tightly packed cluster, as far as they cost less than the waiting that they prevent."""

from typing import NamedTuple

import numpy as np

from kubesnug.core.actions import AddNode
from kubesnug.core.arrays import Floats, Mask
from kubesnug.core.cluster import Cluster
from kubesnug.core.columns import NOWHERE
from kubesnug.core.reasons import FleetReason, Why
from kubesnug.core.units import HOUR
from kubesnug.features.nodes.decisions.fleet import Fleet, hosts_of
from kubesnug.features.nodes.settings import FleetSettings
from kubesnug.features.placement.decisions.capacity_types import virtual_nodes
from kubesnug.features.placement.decisions.constraints.taints import hard
from kubesnug.features.placement.decisions.placer import Placer
from kubesnug.features.placement.decisions.use import by_node

# A spare node is kept down to this share of the packing, and of the worth, at which it was bought.
KEPT_PACKING, KEPT_WORTH = 0.9, 0.5


class Headroom(NamedTuple):
    kept: list[str]  # empty nodes that serve as spare ones
    added: list[AddNode]


def headroom_budget(cluster: Cluster, settings: FleetSettings, now: float) -> float:
    """What spare nodes may cost an hour. The coming hour is taken to bring as many pods as the last one did."""
    pods = cluster.pods
    # A move waits for its node while the old pod runs on.
    young = pods.derived("came at", lambda pod: -np.inf if pod.moved else pod.created, np.float64) > now - HOUR
    waiting = np.count_nonzero(young & pods.managed & ~pods.daemon) * settings.arrival / HOUR
    return float(waiting * settings.waiting_cost / (1 + settings.removal / HOUR))


def may_need_headroom(cluster: Cluster, settings: FleetSettings, now: float) -> bool:
    """A quick check that changes nothing."""
    if not (budget := headroom_budget(cluster, settings, now)):
        return False
    has_empty = (cluster.nodes.open & ~hosts_of(cluster, ~cluster.pods.daemon)).any()
    if not (has_empty or any(shape.price <= budget for shape in cluster.catalog)):
        return False
    _, needed, room = _packing(cluster, settings)
    return bool((needed > KEPT_PACKING * room).any())


def headroom(placer: Placer, fleet: Fleet) -> Headroom:
    """Added nodes are booked."""
    cluster, settings, found = placer.cluster, placer.settings.of(FleetSettings), Headroom([], [])
    if not (budget := headroom_budget(cluster, settings, placer.now)):
        return found
    nodes, (empty, needed, room) = cluster.nodes, _packing(cluster, settings)
    for node in np.flatnonzero(empty).tolist():
        if (needed > KEPT_PACKING * room).any() and KEPT_WORTH * nodes.price[node] <= budget:
            found.kept.append(nodes[node].name)
            room, budget = room + nodes.allocatable[node], budget - nodes.price[node]
    while (needed > room).any():
        shapes = [shape for shape in fleet.market.catalog if not hard(shape.taints) and shape.price <= budget]
        if not shapes:
            break
        # The price of as many nodes of that shape as would do.
        shape = min(shapes, key=lambda each: each.price * np.ceil(((needed - room) / each.allocatable).max()))
        numbers = {"packing": float((needed / room).max() * settings.threshold), "price": shape.price}
        found.added.append(fleet.add_empty(placer, shape, Why(FleetReason.HEADROOM, shape.name, numbers)))
        room, budget = room + shape.allocatable, budget - shape.price
    return found


def general_nodes(cluster: Cluster) -> Mask:
    """Those that any pod may use."""
    dedicated = cluster.nodes.derived("dedicated", lambda node: bool(hard(node.taints)), np.bool_)
    return np.asarray(cluster.nodes.open & ~virtual_nodes(cluster) & ~dedicated)


def _packing(cluster: Cluster, settings: FleetSettings) -> tuple[Mask, Floats, Floats]:
    """Of the general nodes: the empty ones, and the room that the others need and have."""
    nodes = cluster.nodes
    general = general_nodes(cluster)
    used = general & hosts_of(cluster, ~cluster.pods.daemon)
    requested, expected = _without_assumptions(cluster)
    load = np.maximum(requested * nodes.allocatable / nodes.advertised.clip(1e-9), expected)
    return general & ~used, load[used].sum(axis=0) / (settings.threshold / 100), nodes.allocatable[used].sum(axis=0)


def _without_assumptions(cluster: Cluster) -> tuple[Floats, Floats]:
    """Each node's requests and load. A pod on probation counts as its reading, so a mere assumption buys no node."""
    pods, nodes = cluster.pods, cluster.nodes
    requested, load = nodes.requested, nodes.futures[:, :, 0]
    assumed = pods.managed & (pods.node != NOWHERE) & ~cluster.usage.workloads.proven[pods.workload]
    assumed &= ~nodes.stale[pods.node]
    if not assumed.any():
        return requested, load
    read = np.nan_to_num(pods.usage)
    in_requests, in_load = (
        by_node(cluster, (each - read).clip(0) * assumed[:, None]) for each in (pods.requests, pods.futures[:, :, 0])
    )
    return requested - in_requests, load - in_load
