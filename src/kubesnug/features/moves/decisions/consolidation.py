"""Empties nodes, or replaces them with cheaper ones, where the saving pays for the moves."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kubesnug.core.actions import Action, Move
from kubesnug.core.arrays import Ints
from kubesnug.core.columns import NOWHERE
from kubesnug.core.forecast.risk import NodeLoads, node_loads, pod_loads, sizes_of, strains
from kubesnug.core.reasons import Reason, Why
from kubesnug.core.units import HOUR, STEP
from kubesnug.features.nodes.decisions.fleet import Fleet, drop_with_daemons, hosts_of
from kubesnug.features.placement.decisions import pooled
from kubesnug.features.placement.decisions.placer import Placer

# How long a saving usually lasts, in hours, and how far the time until the load rises counts in its place.
HORIZON = 5.0
TRUST_IN_OUTLOOK = 0.7
# A node is paid for while it boots and while it drains.
IDLE_HOURS = 2 * STEP / HOUR
# Which sets of nodes are tried, from the least efficient on: each alone, the first few together, and random groups.
SINGLES = 4
NODES_PER_SINGLE = 400
LARGEST_GROUP = 3
RANDOM_GROUPS = (1, 1, 2, 2, 3, 3)


class ConsolidationEstimate(NamedTuple):
    nodes: Ints
    saving: float  # an hour
    gain: float  # over the horizon, less the moves and the added risk


def consolidate(placer: Placer, fleet: Fleet) -> list[Action]:
    cluster, price_of_move = placer.cluster, placer.snapshot.steering.price_of_move(placer.cluster.nodes)
    if (hours_to_rise := placer.snapshot.hours_until_load_rises()) is not None:
        # A saving that ends sooner has less time in which to pay for its moves.
        price_of_move /= 1 + TRUST_IN_OUTLOOK * (hours_to_rise / HORIZON - 1)
    actions: list[Action] = []
    groups = {frozenset(nodes.tolist()): nodes for nodes in _candidates(placer, price_of_move)}
    offers = [_estimate(placer, fleet, nodes, price_of_move) for nodes in groups.values()]
    touched: set[str] = set()
    for offer in sorted(offers, key=lambda offer: -offer.gain):
        if offer.gain <= 0 or not touched.isdisjoint(cluster.nodes[node].name for node in offer.nodes):
            continue
        current = _estimate(placer, fleet, offer.nodes, price_of_move) if actions else offer
        done = _empty(placer, fleet, current) if current.gain > 0 else []
        touched.update(name for move in done if isinstance(move, Move) for name in (move.source, move.node))
        actions += done
    return actions


def _candidates(placer: Placer, price_of_move: float) -> Iterator[Ints]:
    """The nodes that cost the most for what they carry, alone and in small groups."""
    cluster = placer.cluster
    pods, nodes = cluster.pods, cluster.nodes
    settled = pods.movable & (placer.now - pods.placed_at >= placer.settings.move_cooldown)
    # Moving a pod that will soon end would throw its work away, and its room is about to come free anyway.
    settled &= pods.ends_at - placer.now > HORIZON * HOUR
    free = hosts_of(cluster, settled) & ~hosts_of(cluster, ~settled & ~pods.daemon) & ~nodes.stale
    worth = nodes.price - nodes.pod_count * price_of_move / HORIZON
    rows = np.flatnonzero(free & (worth > 0))
    carried = sizes_of(nodes.requested[rows])
    rows = rows[np.argsort(carried / worth[rows], kind="stable")]
    for node in rows[: SINGLES + len(rows) // NODES_PER_SINGLE]:
        yield np.array([node])
    for count in range(2, min(len(rows), LARGEST_GROUP) + 1):
        yield rows[:count]
    # Other groups take turns, or nodes that can never be emptied would hide those that can.
    turns = np.random.default_rng(int(placer.now))
    for count in RANDOM_GROUPS:
        if count < len(rows):
            yield rows[np.argsort(np.arange(1, len(rows) + 1) * turns.exponential(size=len(rows)))[:count]]


def _leaving(placer: Placer, nodes: Ints) -> Ints:
    pods = placer.cluster.pods
    return np.flatnonzero((pods.node == nodes[:, None]).any(axis=0) & ~pods.daemon)


def _estimate(placer: Placer, fleet: Fleet, nodes: Ints, price_of_move: float) -> ConsolidationEstimate:
    """Try emptying these nodes on a copy of the loads. It is quick because it leaves out constraints and scores."""
    cluster, model, market = placer.cluster, placer.model, fleet.market
    pods = pod_loads(cluster)
    rows = pooled.largest_first(pods, _leaving(placer, nodes))
    strains(model, node_loads(cluster), pods)
    trial = NodeLoads._make(column.copy() for column in node_loads(cluster))
    risk_before = trial.risk.sum()
    among = cluster.nodes.open & ~trial.stale & (trial.pod_count > 0)
    among[nodes], trial.pod_count[nodes] = False, 0
    unschedulable = rows[pooled.pack(model, pooled.PACKING, trial, among, pods, rows) == NOWHERE]
    purchases = market.cheapest(cluster, model, unschedulable)
    if sum(len(purchase.pods) for purchase in purchases) < len(unschedulable):
        return ConsolidationEstimate(nodes, 0.0, -np.inf)
    strains(model, trial, pods)
    added = pooled.PACKING.risk_weight * (trial.risk.sum() - risk_before) + sum(each.cost for each in purchases)
    old_price, new_price = cluster.nodes.price[nodes].sum(), sum(each.shape.price for each in purchases)
    gain = (old_price - added * market.unit_price) * HORIZON - new_price * IDLE_HOURS - len(rows) * price_of_move
    return ConsolidationEstimate(nodes, old_price - new_price, gain)


def _empty(placer: Placer, fleet: Fleet, offer: ConsolidationEstimate) -> list[Action]:
    """Carry out an estimate under all rules and scores, or change nothing where it does not hold."""
    cluster, nodes = placer.cluster, offer.nodes
    rows = _leaving(placer, nodes)
    sources = cluster.pods.node[rows]
    closed = np.union1d(nodes, np.flatnonzero(cluster.nodes.stale | (cluster.nodes.pod_count == 0)))
    for pod in rows:
        cluster.unassign(pod)
    added = fleet.house(placer, rows, closed)
    targets = cluster.pods.node[rows]
    saving = cluster.nodes.price[nodes].sum() - sum(each.shape.price for each in added)
    if (targets == NOWHERE).any() or saving < offer.saving - 1e-9:
        for pod, source in zip(rows, sources, strict=True):
            cluster.assign(pod, source)
        for each in added:
            drop_with_daemons(cluster, each.node)
        return []
    cluster.pods.placed_at[rows] = placer.now
    why = Why(Reason.CONSOLIDATION, "", {"hourly_saving": float(saving), "moves": len(rows)})
    moves = zip(rows, sources, targets, strict=True)
    return [
        *added,
        *(Move(cluster.pods[pod].uid, cluster.nodes[a].name, cluster.nodes[b].name, why) for pod, a, b in moves),
    ]
