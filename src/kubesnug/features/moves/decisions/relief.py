"""Moves pods off nodes that are about to cross their line."""

from typing import NamedTuple

import numpy as np

from kubesnug.core.actions import Move
from kubesnug.core.arrays import Floats, Ints
from kubesnug.core.columns import NOWHERE
from kubesnug.core.forecast.risk import (
    node_loads,
    pod_loads,
    risk_now,
    risk_with,
    size_of,
    strains,
)
from kubesnug.core.reasons import Reason, Why
from kubesnug.features.nodes.decisions.fleet import Fleet, hosts_of
from kubesnug.features.placement.decisions import pooled
from kubesnug.features.placement.decisions.placer import Placer

# Strains, of which 1 is the line: where relief stops, and the least that a move must take off.
CURED = 0.7
LEAST_GAIN = 0.05
# A destination's strain, as a share of the source's. Less buys fewer moves with more nodes.
CALMER = 1 / 3
# Beyond this many moves, moving the busy pod is the lesser disruption.
MOST_NEIGHBOURS = 3
MOST_TRIED = 8


class Relief(NamedTuple):
    moves: list[Move]  # all are booked
    unschedulable: list[int]  # the pods that should leave too, and that only a new node would take


def relieve(placer: Placer, fleet: Fleet) -> Relief:
    cluster, pods, relief = placer.cluster, placer.cluster.pods, Relief([], [])
    before = strains(placer.model, node_loads(cluster), pod_loads(cluster))
    hot = np.flatnonzero(before > 1)
    sources: dict[int, tuple[int, Why]] = {}
    for node in hot[hosts_of(cluster, pods.movable)[hot]].tolist():
        why = Why(Reason.RELIEF, "", placer.load_numbers(node))
        sources |= dict.fromkeys(_unload(placer, fleet, node), (node, why))
    if sources:
        fleet.fill(placer, np.array(list(sources)), closed=hot)
    for pod, (source, why) in sources.items():
        if (target := pods.node[pod]) != NOWHERE and _would_move_again(placer, target, before[source]):
            cluster.unassign(pod)
        elif target != NOWHERE:
            pods.placed_at[pod] = placer.now
            relief.moves.append(Move(pods[pod].uid, cluster.nodes[source].name, cluster.nodes[target].name, why))
            continue
        cluster.assign(pod, source)
        if fleet.market.holds_safely(placer.model, pod_loads(cluster), pod):
            relief.unschedulable.append(pod)
    return relief


def _would_move_again(placer: Placer, target: int, strain_of_source: float) -> bool:
    """Once the budget for moves is spent, a new node is better than a destination that is nearly as strained."""
    crowded = placer.cluster.nodes.pod_count[target] > 1 and _strain(placer, target) > CALMER * strain_of_source
    return bool(crowded and placer.snapshot.steering.moves.debt > 0)


def _unload(placer: Placer, fleet: Fleet, node: int) -> list[int]:
    """Unassign the pods that cure the node: offline ones, then quiet neighbours, and the busy pod only if need be."""
    cluster, pods = placer.cluster, placer.cluster.pods
    rows = np.flatnonzero((pods.node == node) & pods.movable)
    leaving = _take(placer, fleet, node, rows[pods.offline[rows]])
    online = rows[~pods.offline[rows]]
    if len(online) > 1 and not _cured(placer, node):
        shares = pods.futures[online, :, 0] / cluster.nodes.allocatable[node]
        neighbours = _take(placer, fleet, node, np.delete(online, shares.max(axis=1).argmax()), MOST_NEIGHBOURS)
        if _cured(placer, node):
            return leaving + neighbours
        for pod in neighbours:
            cluster.assign(pod, node)
    return leaving + _take(placer, fleet, node, online)


def _take(placer: Placer, fleet: Fleet, node: int, rows: Ints, most: float = np.inf) -> list[int]:
    """Unassign as few of these pods as cure the node, those that take off the most strain first."""
    cluster = placer.cluster
    nodes, pods = node_loads(cluster), pod_loads(cluster)
    leaving: list[int] = []
    while len(rows) and len(leaving) < most and not _cured(placer, node):
        if nodes.pod_count[node] == 1 and not fleet.market.holds_safely(placer.model, pods, rows[0]):
            break
        risks = [risk_with(placer.model, nodes, node, pods, pod, -1.0) for pod in rows.tolist()]
        without = np.array(risks) / size_of(nodes.allocatable[node])
        pick = _pick(placer, node, rows, without)
        if _strain(placer, node) - without[pick] < LEAST_GAIN:
            break
        leaving.append(int(rows[pick]))
        cluster.unassign(leaving[-1])
        rows = np.delete(rows, pick)
    return leaving


def _pick(placer: Placer, node: int, rows: Ints, without: Floats) -> int:
    """The best of these pods to move, by the strain that each leaves. One that needs no new node is preferred."""
    nodes, pods = node_loads(placer.cluster), pod_loads(placer.cluster)
    # One that only just cures the node would soon be followed by the next.
    order = np.argsort(without, kind="stable")[:MOST_TRIED]
    among = placer.cluster.nodes.open.copy()
    among[node] = False
    for each in order[without[order] <= CURED]:
        if pooled.costs_of_adding(placer.model, pooled.PACKING, nodes, among, pods, rows[each]).min() < np.inf:
            return int(each)
    return int(order[0])


def _strain(placer: Placer, node: int) -> float:
    nodes = node_loads(placer.cluster)
    return risk_now(placer.model, nodes, int(node), pod_loads(placer.cluster)) / size_of(nodes.allocatable[node])


def _cured(placer: Placer, node: int) -> bool:
    return _strain(placer, node) <= CURED
