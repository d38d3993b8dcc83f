"""Chooses nodes to empty, or to replace with cheaper ones, where the saving pays for the moves."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kubesnug.core.actions import AddNode
from kubesnug.core.arrays import Floats, Ints, Mask
from kubesnug.core.cluster import Cluster
from kubesnug.core.columns import NOWHERE
from kubesnug.core.forecast.risk import RiskModel, loads_and_lines, node_loads, pod_loads, sizes_of, strains
from kubesnug.core.snapshot import Snapshot
from kubesnug.core.units import DAY, HOUR, STEP
from kubesnug.features.moves.decisions.emptying import Emptying
from kubesnug.features.moves.settings import MoveSettings
from kubesnug.features.nodes.decisions.fleet import Fleet, hosts_of
from kubesnug.features.nodes.decisions.wake_room import price_of_wake_room
from kubesnug.features.placement.decisions import pooled
from kubesnug.features.placement.decisions.placer import Placer
from kubesnug.features.placement.decisions.use import by_node

# How long a saving usually lasts, in hours. With more, smaller savings pay for their moves.
HORIZON = 5.0
# The same for a node that would not be needed even if all pods were at their peaks at once.
LASTING_HORIZON = 7 * DAY / HOUR
# A node is paid for while it boots and while it drains.
IDLE_HOURS = 2 * STEP / HOUR
# Gains are noisy, and some reconcile is lucky. A swap in vain buys two nodes, so this share of its saving is doubted.
DOUBT_IN_SWAP = 0.2
# Which sets of nodes are tried, from the least efficient on: each alone, the first few together, and some by turns.
SINGLES = 4
NODES_PER_SINGLE = 400
LARGEST_GROUP = 3
BY_TURNS = 2
# A longer plan would be out of date before its end, and more failures would make a reconcile slow.
MOST_MOVES, MOST_FAILURES = 100, 30


class _Estimate(NamedTuple):
    nodes: Ints
    only_new: bool  # their pods go to new nodes alone
    new_price: float  # an hour, of the nodes that replace them
    gain: float  # over the horizon, less the moves and the added risk


class Consolidation:
    """Its `emptying` books the moves. Only nodes whose pods are all `movable` are emptied."""

    def __init__(self, placer: Placer, fleet: Fleet, emptying: Emptying) -> None:
        self.savings: dict[int, float] = {}  # an hour, by emptied node; those that go together share one
        self.added: list[AddNode] = []
        self._placer, self._cluster, self._fleet, self._emptying = placer, placer.cluster, fleet, emptying
        self._least_saving = placer.settings.of(MoveSettings).least_saving
        self._price_of_move = placer.snapshot.steering.price_of_move(placer.cluster.nodes)
        # Savings that last move each pod at most once. More moves than that beyond the budget show that they do not.
        moves = placer.snapshot.steering.moves
        self._may_last = moves.debt * moves.budget < 1

    def shrink(self, ranked: Ints, spare: Floats) -> None:
        """Empty the surplus nodes and as many more as will go, the least worth keeping first. Nothing is bought."""
        nodes, failures = self._cluster.nodes, 0
        candidates = ranked[self._free()[ranked]][::-1]
        if not nodes.surplus[candidates].any():
            return
        for node in candidates.tolist():
            lasts = self._may_last and bool((spare >= _room(self._cluster)[node]).all())
            estimate = self._estimate(np.array([node]), LASTING_HORIZON if lasts else HORIZON, may_buy=False)
            if self._carry_out(estimate):
                spare = spare - _room(self._cluster)[node]
            else:
                failures += 1
            if failures >= MOST_FAILURES or len(self._emptying.sources) >= MOST_MOVES:
                return

    def downsize(self) -> None:
        """Replace the dearest node that would be half empty even with every pod at its peak. That saving lasts."""
        cluster, pods, nodes = self._cluster, self._cluster.pods, self._cluster.nodes
        peaks = np.fmax(
            cluster.usage.workloads.ceiling[pods.workload], np.maximum(pods.futures[:, :, 0], pods.requests)
        )
        rows = np.flatnonzero(
            self._free() & self._may_last & (by_node(cluster, peaks) <= nodes.allocatable / 2).all(axis=1)
        )
        for node in rows[np.argsort(-nodes.price[rows], kind="stable")][:SINGLES, None]:
            # Room on the other nodes may be needed at the peak.
            if self._carry_out(self._estimate(node, LASTING_HORIZON, only_new=True)):
                return

    def improve(self) -> None:
        """Empty or replace the nodes that cost the most for what they carry, alone and in small groups."""
        groups = {frozenset(nodes.tolist()): nodes for nodes in self._candidates()}
        estimates = [self._estimate(nodes, HORIZON) for nodes in groups.values()]
        for estimate in sorted(estimates, key=lambda each: -each.gain):
            sources = self._emptying.sources
            touched = {*sources.values(), *self._cluster.pods.node[list(sources)].tolist()}
            if estimate.gain <= 0 or not touched.isdisjoint(estimate.nodes.tolist()):
                continue
            if not self._carry_out(self._estimate(estimate.nodes, HORIZON) if sources else estimate):
                # Pods that must keep apart from those of the other nodes can still have a cheaper node.
                self._carry_out(self._estimate(estimate.nodes, HORIZON, only_new=True))

    def _free(self) -> Mask:
        cluster, now, pods = self._cluster, self._placer.now, self._cluster.pods
        settled = pods.movable & (now - pods.placed_at >= self._placer.settings.move_cooldown)
        # Moving a pod that will soon end would throw its work away, and its room is about to come free anyway.
        settled &= pods.ends_at - now > HORIZON * HOUR
        return np.asarray(
            hosts_of(cluster, settled) & ~hosts_of(cluster, ~settled & ~pods.daemon) & ~cluster.nodes.stale
        )

    def _candidates(self) -> Iterator[Ints]:
        nodes = self._cluster.nodes
        worth = nodes.price - nodes.pod_count * self._price_of_move / HORIZON
        rows = np.flatnonzero(self._free() & (worth > 0))
        rows = rows[np.argsort(sizes_of(nodes.requested[rows]) / worth[rows], kind="stable")]
        for node in rows[: SINGLES + len(rows) // NODES_PER_SINGLE]:
            yield np.array([node])
        for count in range(2, min(len(rows), LARGEST_GROUP) + 1):
            yield rows[:count]
        # The others take turns, or nodes that can never be emptied would hide those that can.
        turns = np.random.default_rng(int(self._placer.now))
        for _ in range(BY_TURNS * (len(rows) > 1)):
            yield rows[[np.argmin(np.arange(1, len(rows) + 1) * turns.exponential(size=len(rows)))]]

    def _estimate(self, nodes: Ints, horizon: float, *, may_buy: bool = True, only_new: bool = False) -> _Estimate:
        """Try emptying these nodes on a copy of the loads. It is quick because it leaves out constraints and scores."""
        cluster, model, market = self._cluster, self._placer.model, self._fleet.market
        pods = pod_loads(cluster)
        rows = self._emptying.pods_to_move(nodes)
        if cluster.nodes.price[nodes].sum() * horizon <= len(rows) * self._price_of_move:
            return _Estimate(nodes, only_new, np.inf, -np.inf)
        rows = pooled.largest_first(pods, rows)
        strains(model, node_loads(cluster), pods)
        trial = node_loads(cluster).copy()
        risk_before = trial.risk.sum()
        among = cluster.nodes.open & ~trial.stale & (trial.pod_count > 0) & (not only_new)
        among[nodes], trial.pod_count[nodes] = False, 0
        unschedulable = rows[pooled.pack(model, pooled.PACKING, trial, among, pods, rows) == NOWHERE]
        purchases = market.cheapest(cluster, model, unschedulable) if may_buy else []
        if sum(len(purchase.pods) for purchase in purchases) < len(unschedulable):
            return _Estimate(nodes, only_new, np.inf, -np.inf)
        strains(model, trial, pods)
        added = pooled.PACKING.risk_weight * (trial.risk.sum() - risk_before) + sum(each.cost for each in purchases)
        old_price, new_price = cluster.nodes.price[nodes].sum(), sum(each.shape.price for each in purchases)
        old_price += price_of_wake_room(cluster, self._fleet, node_loads(cluster))
        old_price -= price_of_wake_room(cluster, self._fleet, trial, purchases)
        saved = (old_price - added * market.unit_price - new_price * IDLE_HOURS / HORIZON) * horizon
        if purchases:
            saved -= DOUBT_IN_SWAP * max(old_price - new_price, 0) * horizon
        return _Estimate(nodes, only_new, new_price, saved - len(rows) * self._price_of_move)

    def _carry_out(self, estimate: _Estimate) -> bool:
        """Under all rules and scores. Where the estimate does not hold, nothing changes."""
        old_price = float(self._cluster.nodes.price[estimate.nodes].sum())
        if estimate.gain <= 0 or old_price - estimate.new_price < self._least_saving:
            return False
        if (added := self._emptying.empty(estimate.nodes, estimate.new_price, only_new=estimate.only_new)) is None:
            return False
        self.added += added
        self.savings |= dict.fromkeys(estimate.nodes.tolist(), old_price - sum(each.shape.price for each in added))
        return True


def lasting_spare(cluster: Cluster, model: RiskModel) -> Floats:
    """CPU, memory and slots that the nodes in use would still have under their lines with every pod at its peak."""
    pods, nodes = cluster.pods, cluster.nodes
    in_use = nodes.open & hosts_of(cluster, ~cluster.pods.daemon)
    rows = np.flatnonzero(in_use[pods.node] & (pods.node != NOWHERE) & ~pods.colocated)
    peaks = np.fmax(cluster.usage.workloads.ceiling.take(pods.workload[rows], 0), pods.futures[:, :, 0].take(rows, 0))
    allocatable, peak = nodes.allocatable[in_use].sum(axis=0), peaks.sum(axis=0)
    if (peak >= allocatable).any():  # nothing is spare, and the lines are dear to work out
        return np.zeros(3)
    loads, lines = loads_and_lines(model, node_loads(cluster), pod_loads(cluster), in_use)
    # What a line keeps free for bursts grows as the root of the load.
    kept_free = (allocatable - lines.sum(axis=0)) * np.sqrt(np.fmax(peak / loads.sum(axis=0).clip(1e-9), 1))
    spare = allocatable - np.maximum(peak + kept_free, pods.requests[rows].sum(axis=0))
    return np.append(spare, nodes.slots[in_use].sum() - len(rows))


def wastes_much(snapshot: Snapshot) -> bool:
    """Whether a whole node in use is spare, even with every pod at its peak."""
    cluster = snapshot.cluster
    in_use = cluster.nodes.open & hosts_of(cluster, ~cluster.pods.daemon) & ~cluster.nodes.permanent
    return bool((_room(cluster)[in_use] <= lasting_spare(cluster, snapshot.model)).all(axis=1).any())


def _room(cluster: Cluster) -> Floats:
    return np.column_stack([cluster.nodes.allocatable, cluster.nodes.slots])
