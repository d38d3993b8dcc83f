"""Keeps the cluster's `wake_room` free: on the nodes in use where they have it, and else on the cheapest others."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from kubesnug.core.actions import Room
from kubesnug.core.arrays import Floats, Mask
from kubesnug.core.cluster import Cluster
from kubesnug.core.forecast.risk import NodeLoads, node_loads
from kubesnug.core.objects import InstanceType
from kubesnug.core.reasons import FleetReason, Why
from kubesnug.features.nodes.decisions.fleet import Fleet, hosts_of, named
from kubesnug.features.nodes.decisions.headroom import KEPT_WORTH, Headroom, general_nodes
from kubesnug.features.nodes.decisions.market import Purchase
from kubesnug.features.placement.decisions.constraints.taints import hard
from kubesnug.features.placement.decisions.placer import Placer

# Wake-ups will fill a new node, so one with more room for its price may cost this share of the fleet's price more.
PRICE_TOLERANCE = 0.1


def keep_wake_room(placer: Placer, fleet: Fleet, staying: Collection[str]) -> Headroom:
    """`staying` are the empty nodes that have another use. Added nodes are booked."""
    cluster, found = placer.cluster, Headroom([], [])
    if not (room := cluster.wake_room).pods:
        return found
    nodes, usable = cluster.nodes, general_nodes(cluster) & (cluster.nodes.pressure < 1)
    in_use = usable & (hosts_of(cluster, ~cluster.pods.daemon) | named(cluster, staying) | nodes.permanent)
    places, empty = _places(room, _free(node_loads(cluster))), np.flatnonzero(usable & ~in_use)
    found.kept.extend(nodes[row].name for row in _holders(cluster, places, in_use))
    shapes = _general(fleet.market.catalog)
    offers = np.concatenate([places[empty], _places(room, _rooms(shapes))])
    prices = np.array([*KEPT_WORTH * nodes.price[empty], *(shape.price for shape in shapes)])
    tolerance = PRICE_TOLERANCE * float(nodes.price[in_use].sum())
    for offer in _cheapest(_missing(room, places[in_use]), offers, prices, len(empty), tolerance):
        if offer < len(empty):
            found.kept.append(nodes[empty[offer]].name)
        else:
            shape, (cpu, memory) = shapes[offer - len(empty)], room.total
            numbers = {"pods": room.pods, "cpu": cpu, "memory": memory, "price": shape.price}
            found.added.append(fleet.add_empty(placer, shape, Why(FleetReason.WAKE_ROOM, shape.name, numbers)))
    return found


def price_of_wake_room(cluster: Cluster, fleet: Fleet, loads: NodeLoads, purchases: Sequence[Purchase] = ()) -> float:
    """An hour, of the further nodes that it would need beside these purchases, if the nodes had these loads."""
    if not (room := cluster.wake_room).pods:
        return 0.0
    general, nodes = general_nodes(cluster), cluster.nodes
    taken = np.array([(*cluster.pods.requests[each.pods].sum(axis=0), len(each.pods)) for each in purchases])
    left = _rooms([each.shape for each in purchases]) - taken.reshape(-1, 3)
    in_use = hosts_of(cluster, ~cluster.pods.daemon) & (loads.pod_count > 0) | nodes.permanent
    free = np.concatenate([_free(loads)[general & in_use], left])
    if shapes := _general(fleet.market.catalog):
        rooms, prices = _rooms(shapes), np.array([shape.price for shape in shapes])
    else:  # with nothing to buy, an emptied node would be kept
        rooms, prices = np.column_stack([nodes.allocatable, nodes.slots])[general], nodes.price[general]
    return float(prices[list(_cheapest(_missing(room, _places(room, free)), _places(room, rooms), prices))].sum())


def _holders(cluster: Cluster, places: Floats, in_use: Mask) -> Iterator[int]:
    """The nodes with most of the room, where it would be short once an autoscaler had drained one of them."""
    nodes, room = cluster.nodes, cluster.wake_room
    whole = _places(room, np.column_stack([nodes.allocatable, nodes.slots]))[:, 0]
    rows = np.flatnonzero(in_use & (places[:, 0] > 0))
    rows = rows[np.argsort(-places[rows, 0], kind="stable")]
    needed = places[rows, 0].cumsum() - places[rows, 0] < room.pods
    yield from rows[needed & (places[rows, 0].sum() - whole[rows] < room.pods)].tolist()


def _cheapest(missing: Floats, offers: Floats, prices: Floats, once: int = 0, tolerance: float = 0.0) -> Iterator[int]:
    """Offers that make up what is missing, as far as any can. The first `once` are nodes, and the others shapes."""
    offers, prices = offers.copy(), prices.clip(1e-9)
    while (short := (missing > 0) & offers.any(axis=0)).any():
        # The price of as many such nodes as would do. One that lacks a part comes last.
        counts = np.ceil(missing[short] / offers[:, short].clip(1e-9)).max(axis=1)
        costs = np.where(offers[:, short].any(axis=1), prices * counts, np.inf)
        if (best := int(costs.argmin())) >= once:
            near = once + np.flatnonzero(
                (costs[once:] <= costs[best] + tolerance) & (KEPT_WORTH * costs[once:] < costs[best])
            )
            best = int(near[(offers[near, 0] / prices[near]).argmax()])
        yield best
        missing = missing - offers[best]
        offers[best] *= best >= once


def _missing(room: Room, places: Floats) -> Floats:
    return np.asarray(np.array([room.pods, 1]) - places.sum(axis=0))


def _places(room: Room, free: Floats) -> Floats:
    """[node, size]: how many pods of the room's mean size, and of its largest, fit. Smaller gaps are of no use."""
    sizes = np.array([(*np.divide(room.total, room.pods), 1), (*room.largest, 1)])
    fitting = np.where(sizes > 0, free[:, None] / sizes.clip(1e-12), np.inf)
    return np.asarray(np.floor(fitting.min(axis=2) + 1e-9).clip(0))


def _free(loads: NodeLoads) -> Floats:
    """[node, CPU or memory or slots], by requests and by the highest forecast."""
    free = np.minimum(loads.advertised - loads.requested, loads.allocatable - loads.futures.max(axis=2))
    return np.column_stack([free, loads.slots - loads.pod_count])


def _general(catalog: Sequence[InstanceType]) -> list[InstanceType]:
    return [shape for shape in catalog if not hard(shape.taints)]


def _rooms(shapes: Sequence[InstanceType]) -> Floats:
    return np.array([(*shape.allocatable, shape.slots) for shape in shapes], np.float64).reshape(-1, 3)
