"""One search for nodes to give back: which pods keep their nodes, which nodes go, and in what order their pods move."""

from collections import defaultdict
from collections.abc import Collection

import numpy as np

from kubesnug.core.actions import Move, MoveBatch
from kubesnug.core.arrays import Mask
from kubesnug.core.objects import DRAIN_THRESHOLD, Anchor, DrainedBy, SoftPin
from kubesnug.core.prices import NO_CATALOG
from kubesnug.core.reasons import Reason, Why
from kubesnug.core.snapshot import Snapshot
from kubesnug.core.units import MEMORY
from kubesnug.features.moves.decisions.consolidation import Consolidation, lasting_spare
from kubesnug.features.moves.decisions.disruption import MoveReason, Way, way_to_move
from kubesnug.features.moves.decisions.emptying import Emptying
from kubesnug.features.moves.decisions.situation import MoveProposal, Situation
from kubesnug.features.moves.settings import MoveSettings
from kubesnug.features.nodes.decisions.fleet import Fleet, hosts_of, named
from kubesnug.features.nodes.decisions.node_pools import is_karpenters
from kubesnug.features.nodes.settings import FleetSettings
from kubesnug.features.placement.decisions.capacity_types import virtual_nodes
from kubesnug.features.placement.decisions.placer import Placer
from kubesnug.features.placement.decisions.surplus import rank_nodes
from kubesnug.features.placement.decisions.use import are_bound, by_node


class Repack:
    """Savings are not urgent, so they rest on the whole forecast, with probation. It changes the fork at will."""

    def __init__(
        self, fork: Snapshot, situation: Situation, fleet: Fleet, closed: Mask, undrained: Collection[str]
    ) -> None:
        """`closed` nodes neither give nor take a pod. The autoscaler has been seen not to drain the `undrained`."""
        self._fork, self._situation, self._fleet, self._eligibility = fork, situation, fleet, situation.eligibility
        self._settings, cluster = fork.settings.of(MoveSettings), fork.cluster
        pods, nodes = cluster.pods, cluster.nodes
        fork.forecast_new_pods(situation.now)
        for row, node in nodes:
            nodes.price[row] = situation.prices.get(node.name, node.price) or NO_CATALOG.price_of(node, {}).hourly
        nodes.permanent |= named(cluster, situation.permanent)
        # While nothing is known to remove nodes, one is emptied to find out, as a part of the whole plan.
        self._on_trial, cluster.scales_down = not cluster.scales_down, True
        # A node that has registered anew is as old as its pods show.
        since = situation.now - self._settings.least_node_age
        old = (nodes.created <= since) | hosts_of(cluster, are_bound(pods) & (pods.placed_at <= since))
        worth = old & ~virtual_nodes(cluster)  # pods come back from a virtual node by its own prices
        self._worth, self._closed = worth & ~nodes.permanent & ~closed, closed
        self._bound = are_bound(pods) & ~pods.daemon
        self._ours = self._bound & pods.managed
        if self._settings.kube_system:
            in_system = pods.derived("is in kube-system", lambda pod: SoftPin.KUBE_SYSTEM in pod.soft_pins, np.bool_)
            self._ours |= self._bound & in_system
        self._obstacles = self._eligibility.obstacles(np.flatnonzero(self._ours), frees_node=True)
        self._undrained = named(cluster, undrained) | self._on_trial

    def propose(self) -> MoveProposal:
        cluster, anchors = self._fork.cluster, self._set_anchors()
        pods = cluster.pods
        if self._on_trial and self._has_node_on_trial():
            return MoveProposal(anchors=anchors)
        pods.movable[:] = self._ours & self._worth[pods.node]
        obstacles = {row: why for row, why in self._obstacles.items() if pods.movable[row]}
        pods.movable[list(obstacles)] = False
        untouched = self._fork.fork() if obstacles and self._situation.explain else None
        proposal = self._plan(self._fork)
        if untouched and not proposal.batches:  # name the pods that stood in the way
            untouched.cluster.pods.movable[list(obstacles)] = True
            untouched.cluster.pods.anchor[list(obstacles)] = Anchor.NONE
            wanted = (pods.rows[move.pod] for batch in self._plan(untouched).batches for move in batch.moves)
            proposal.skipped = {pods[row].uid: obstacles[row] for row in wanted if row in obstacles}
        proposal.anchors = anchors
        return proposal

    def _set_anchors(self) -> dict[str, int]:
        """Returns those that have changed."""
        pods = self._fork.cluster.pods
        stays, anchors = self._bound & ~self._ours, np.zeros_like(pods.anchor)
        stays[[row for row, why in self._obstacles.items() if self._lasts(row, why)]] = True
        for row in np.flatnonzero(stays | self._bound & ~pods.movable).tolist():
            if not stays[row]:
                anchors[row] = min(pods[row].anchor, Anchor.RARELY_MOVED)
            elif not pods[row].workload.is_batch:  # which lets go when it ends
                anchors[row] = Anchor.UNTIL_DRAINED if self._would_be_drained(row) else Anchor.FIXED
        changed = np.flatnonzero(self._bound & (anchors != pods.anchor))
        pods.anchor[changed] = anchors[changed]
        return {pods[row].uid: int(anchors[row]) for row in changed.tolist()}

    def _would_be_drained(self, row: int) -> bool:
        pods, nodes = self._fork.cluster.pods, self._fork.cluster.nodes
        if pods[row].drained_by is DrainedBy.NONE or self._undrained[pods.node[row]]:
            return False
        budgets, karpenter = self._eligibility.facts(row).budgets, is_karpenters(nodes[pods.node[row]])
        evictable = len(budgets) <= 1 and all(each.allows for each in budgets)
        return evictable and pods[row].drained_by.holds(karpenter=karpenter, has_budget=bool(budgets))

    def _lasts(self, row: int, why: Why) -> bool:
        pods, nodes = self._fork.cluster.pods, self._fork.cluster.nodes
        if why.reason is MoveReason.COOLING_DOWN:  # a StatefulSet's pod rests for days, which Karpenter does not heed
            return SoftPin.STATEFUL_SET in pods[row].soft_pins and is_karpenters(nodes[pods.node[row]])
        if why.reason not in (MoveReason.BUDGET, MoveReason.NEEDS_DOWNTIME):
            return why.reason is MoveReason.PINNED
        facts = self._eligibility.facts(row)
        return facts.all_ready and not facts.rolling_out

    def _has_node_on_trial(self) -> bool:
        """A new empty node does not count, as it may await a swap."""
        cluster = self._fork.cluster
        old = self._situation.now - cluster.nodes.created > self._fork.settings.of(FleetSettings).removal
        return bool((old & cluster.nodes.open & ~hosts_of(cluster, ~cluster.pods.daemon)).any())

    def _plan(self, fork: Snapshot) -> MoveProposal:
        cluster, placer = fork.cluster, Placer(fork, self._situation.now)
        pods, nodes = cluster.pods, cluster.nodes
        ranked, spare = rank_nodes(cluster, placer.model), lasting_spare(cluster, placer.model)
        # No pod goes back to a node that pods have just been taken off.
        nodes.open &= ~self._closed & hosts_of(cluster, ~pods.daemon) & ~named(cluster, self._situation.resting)
        rows = np.flatnonzero(pods.movable)
        growth = (self._eligibility.replacement_requests(rows) - pods.requests[rows]).clip(0)
        pods.requests[rows] += growth  # but not their nodes' sums: on those that receive pods, nothing is replaced
        left = self._left_to_autoscaler(fork)
        emptying = Emptying(placer, self._fleet, self._is_replaced_first)
        consolidation = Consolidation(placer, self._fleet, emptying)
        pods.movable[left] = True
        consolidation.shrink(ranked, spare)
        if not consolidation.savings:
            consolidation.downsize()
        # An autoscaler's eviction may mean downtime, which a close swap is not worth.
        pods.movable[left] = False
        if not consolidation.savings:
            consolidation.improve()
        by_source = defaultdict(list)
        for row, source in emptying.sources.items():
            by_source[source].append(row)
        going = frozenset(nodes[source].name for source in by_source)
        batches = [
            self._batch(fork, source, rows_there, consolidation.savings[source])._replace(going=going)
            for source, rows_there in by_source.items()
            if pods.movable[rows_there].any()
        ]
        if self._on_trial:  # with no memory overcommitted for it
            for row, source in emptying.sources.items():
                cluster.assign(row, source)
            batches = [each for each in batches if _keeps_within_declared(fork, each)][:1]
        return MoveProposal(
            batches=batches,
            nodes=consolidation.added,
            left_to_autoscaler=[nodes[node].name for node, there in by_source.items() if not pods.movable[there].all()],
        )

    def _left_to_autoscaler(self, fork: Snapshot) -> list[int]:
        """The pods that the node autoscaler would evict, once they are all that their node holds."""
        pods, nodes = fork.cluster.pods, fork.cluster.nodes
        left = self._bound & ~pods.movable & (pods.anchor == Anchor.UNTIL_DRAINED) & self._worth[pods.node]
        if not left.any():
            return []
        requested = by_node(fork.cluster, pods.requests * (left | pods.daemon)[:, None])
        light = (requested < DRAIN_THRESHOLD * nodes.advertised).all(axis=1)
        light |= nodes.derived("is Karpenter's", is_karpenters, np.bool_)
        return list(map(int, np.flatnonzero(left & light[pods.node])))

    def _is_replaced_first(self, row: int) -> bool:
        pod = self._fork.cluster.pods[row]
        return way_to_move(pod, self._eligibility.facts(row), self._settings, frees_node=True) is Way.REPLACE_FIRST

    def _batch(self, fork: Snapshot, source: int, there: list[int], saving: float) -> MoveBatch:
        pods, nodes = fork.cluster.pods, fork.cluster.nodes
        rows = [row for row in there if pods.movable[row]]
        risks = {row: self._risk(row) for row in rows}
        left = {"pods_left": len(there) - len(rows)} if len(rows) < len(there) else {}
        why = Why(Reason.CONSOLIDATION, "", {"hourly_saving": saving, "moves": len(rows), **left})
        order = sorted(rows, key=lambda row: -risks[row])
        moves = [Move(pods[row].uid, nodes[source].name, nodes[pods.node[row]].name, why) for row in order]
        return MoveBatch(moves, empties=True, risky=sum(map(bool, risks.values())))

    def _risk(self, row: int) -> int:
        """How many things could go wrong with this move that cannot with a plain one."""
        pod = self._fork.cluster.pods[row]
        causes = (
            not pod.managed,
            pod.counts_pods,
            pod.constraints.volume_affinity,
            self._eligibility.facts(row).budgets,
        )
        return sum(map(bool, causes))


def _keeps_within_declared(fork: Snapshot, batch: MoveBatch) -> bool:
    pods, nodes = fork.cluster.pods, fork.cluster.nodes
    targets = [nodes.rows[move.node] for move in batch.moves]
    added = np.bincount(targets, pods.declared[[pods.rows[move.pod] for move in batch.moves], MEMORY], len(nodes.live))
    return bool((nodes.declared[:, MEMORY] + added <= nodes.advertised[:, MEMORY])[targets].all())
