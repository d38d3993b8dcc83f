"""Carries out the fleet's decisions in a simulated cluster."""

import math
from collections.abc import Set

from kubesnug.cluster.simulated.cluster import SimulatedCluster
from kubesnug.core.reasons import FleetReason
from kubesnug.core.snapshot import Snapshot
from kubesnug.core.units import MINUTE, STEP
from kubesnug.features.nodes.decisions.fleet import named
from kubesnug.features.nodes.decisions.marks import nodes_to_keep
from kubesnug.features.nodes.decisions.node_pools import NodePool
from kubesnug.features.nodes.decisions.reconciler import NodesReconciler
from kubesnug.features.nodes.decisions.removable import RemovableNodes
from kubesnug.features.nodes.settings import FleetSettings
from kubesnug.features.placement.decisions.placer import Placer

# `run` judges nodes at every reading. For speed, here they are judged before each drain. While any is marked, they are
# also judged this often, and at each step in which nodes change.
JUDGE_EVERY = 30 * MINUTE


class SimulatedNodes:
    """It sets the marks that `run` sets, but judges nodes with pods only where the autoscaler may drain them."""

    def __init__(self, simulated: SimulatedCluster, snapshot: Snapshot, *, known_to_scale_down: bool) -> None:
        self.due = math.inf
        self._simulated, self._snapshot, self._settings = simulated, snapshot, snapshot.settings.of(FleetSettings)
        self._reconciler = NodesReconciler(simulated.cluster, self._settings)
        rules = simulated.autoscaler.rules
        removes_any = known_to_scale_down and rules.scales_node_groups
        self._removable = RemovableNodes(simulated.cluster, self._settings, removes_any=removes_any)
        self._pools = [
            NodePool(name, removes_empty=delays.empty < math.inf, drains=delays.with_pods < math.inf)
            for name, delays in rules.node_pools.items()
        ]
        self._needed_soon: Set[str] = frozenset()
        self._misjudged = simulated.autoscaler.marked  # an earlier leader's stay until they have been judged
        self._judged_at, self._judged_nodes = -math.inf, -1
        simulated.autoscaler.before_drain = self._judge_nodes
        self._seen: object = None
        self._observed: object = None
        self._rested_at = -math.inf

    def reconcile(self) -> None:
        simulated, cluster, now = self._simulated, self._simulated.cluster, self._simulated.now
        autoscaler, reconciler = simulated.autoscaler, self._reconciler
        for name, request in list(autoscaler.requests.items()):
            if why := reconciler.outcome(request, now, adding=True):
                del autoscaler.requests[name]
                if why.reason is FleetReason.ARRIVED:
                    reconciler.note_arrival(why.detail)
        observed = cluster.nodes.version, list(autoscaler.remove_at)
        if observed != self._observed or autoscaler.remove_at or cluster.nodes.permanent.any():
            self._observed = observed
            protected = autoscaler.rules.protected
            self._removable.observe(now, {*autoscaler.marked, *protected}, protected, self._pools)
        self.due = self._order_nodes(now)
        if simulated.drainer.enabled and self._misjudged:
            emptied = not cluster.nodes.pod_count[named(cluster, self._misjudged)].all()
            pause = JUDGE_EVERY if cluster.nodes.version == self._judged_nodes else STEP
            if emptied or now >= self._judged_at + pause:
                self._judge_nodes()
        for request in autoscaler.requests.values():
            if (overdue := request.created + self._settings.longest_wait + self._settings.interval) > now:
                self.due = min(self.due, overdue)

    def _order_nodes(self, now: float) -> float:
        """Returns the time of a reconcile that must wait."""
        simulated, cluster, reconciler = self._simulated, self._simulated.cluster, self._reconciler
        autoscaler, pods = simulated.autoscaler, cluster.pods
        coming = {name: request.shape for name, request in autoscaler.requests.items()}
        demand = reconciler.demand(now, coming, lambda uid: pods.rows[uid] in simulated.gated)
        state = cluster.usage.version, cluster.nodes.version, pods.over_line_at.max()
        if (state, demand[1:]) == self._seen:
            return math.inf
        if now < self._rested_at:
            return self._rested_at
        cluster.catalog = reconciler.available(autoscaler.catalog, now)
        actions = reconciler.reconcile(self._snapshot, demand)
        for name in actions.cancel:
            del autoscaler.requests[name]
        if actions.ask and not autoscaler.requests:
            reconciler.note_present_nodes()
        for node in actions.ask:
            autoscaler.request(cluster, node.shape, now)
        self._needed_soon = actions.kept
        self._mark()
        # The requests that it has just made change nothing in its next answer.
        coming = {name: request.shape for name, request in autoscaler.requests.items()}
        self._seen, self._rested_at = (state, demand._replace(coming=coming)[1:]), now + self._settings.interval
        return math.inf

    def _judge_nodes(self) -> None:
        simulated = self._simulated
        self._judged_at, self._judged_nodes = simulated.now, simulated.cluster.nodes.version
        if self._settings.enabled and self._settings.keep_busy:
            simulated.measure_again()
            placer, marked = Placer(self._snapshot.fork(), simulated.now), simulated.autoscaler.marked
            self._misjudged = nodes_to_keep(placer, simulated.autoscaler.catalog, self._pools, marked)
            self._mark()

    def _mark(self) -> None:
        wanted = self._settings.enabled and self._settings.keep_busy
        self._simulated.autoscaler.marked = {*self._needed_soon, *self._misjudged} if wanted else frozenset()
