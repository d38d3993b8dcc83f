"""One reconcile: which moves it needs, in batches that are each worth making by themselves."""

from collections import defaultdict
from collections.abc import Collection

import numpy as np

from kubesnug.core.actions import Action, Move, MoveBatch, Place
from kubesnug.core.arrays import Floats, Mask
from kubesnug.core.columns import NOWHERE, Pods
from kubesnug.core.forecast.risk import node_loads, pod_loads, strains
from kubesnug.core.reasons import FleetReason, Why
from kubesnug.core.snapshot import Snapshot
from kubesnug.core.units import MEMORY
from kubesnug.features.moves.decisions.defragmentation import defragment
from kubesnug.features.moves.decisions.evacuation import evacuate
from kubesnug.features.moves.decisions.pressure import Pressure
from kubesnug.features.moves.decisions.relief import relieve
from kubesnug.features.moves.decisions.repack import Repack
from kubesnug.features.moves.decisions.situation import MoveProposal, Situation
from kubesnug.features.moves.settings import MoveSettings
from kubesnug.features.nodes.decisions.fleet import Fleet, hosts_of, named
from kubesnug.features.nodes.decisions.over_line import within_owners_requests
from kubesnug.features.placement.decisions.overflow import overflowed
from kubesnug.features.placement.decisions.placer import Placer
from kubesnug.features.placement.decisions.use import (
    Departure,
    are_bound,
    follow_readings,
    has_settled,
    has_short_history,
    present_use,
)
from kubesnug.features.placement.settings import OverflowSettings

# Running out of memory kills, so it is watched for only this share of `sustained`.
MEMORY_PATIENCE = 1 / 3


class MovesReconcile:
    def __init__(self, fork: Snapshot, situation: Situation, departures: list[Departure], fleet: Fleet) -> None:
        self._fleet = fleet
        self.cluster, self.situation, self._fork = fork.cluster, situation, fork
        self._placer = placer = Placer(fork, situation.now)
        pods, nodes = self.cluster.pods, self.cluster.nodes
        settle = placer.settings.of(MoveSettings).settle
        self._use = use = present_use(placer, situation.counts, settle, departures)
        follow_readings(placer, use, use.leaving | use.known & has_settled(placer, settle) & has_short_history(placer))
        hot = self._strains() > 1
        follow_readings(placer, use, hot[pods.node])
        self._pressure = Pressure(placer, use)
        self._levels = self._pressure.of_threshold()
        self.over_line, self.pressed = self._strains() > 1, (self._levels >= 1).any(axis=1)
        self._growing = self._levels[:, MEMORY] > self._pressure.of_threshold(use.nodes)[:, MEMORY].clip(1)
        # A node that has been relieved takes no pod until its readings show it.
        shown = np.maximum(self._levels, self._pressure.of_threshold(use.read)).max(axis=1)
        self.proposal = MoveProposal({nodes[row].name: shown[row] for row in np.flatnonzero(shown >= 1)})
        # These nodes may now look lighter than they are, so none is a destination.
        self._closed = hot | (shown >= 1) | hosts_of(self.cluster, use.leaving)
        nodes.pressure[:] = self._closed
        self.stuck_at_threshold: list[str] = []  # the nodes whose line names no pod that a new node would take
        self._sources = pods.node.copy()
        self._free = pods.managed & ~pods.daemon & (pods.node != NOWHERE)
        self._free[[pods.rows[uid] for uid in situation.moving if uid in pods.rows]] = False
        self._free &= ~use.leaving

    def patience(self, node: int) -> float:
        if self._growing[node]:
            return 0.0  # growth has lasted for several readings already
        load, line = self._placer.load_and_line(node)
        return MEMORY_PATIENCE if self._levels[node, MEMORY] >= 1 or load.memory > line.memory else 1.0

    def after_offline_pods(self, overloaded: Mask) -> Mask:
        """No online pod leaves a node while an offline pod can. Pressure is what sends offline pods away."""
        nodes, shared = self.cluster.nodes, overloaded & hosts_of(self.cluster, self.cluster.pods.yields)
        self.proposal.pressure = {nodes[row].name: 1.0 for row in np.flatnonzero(shared)} | self.proposal.pressure
        return overloaded & ~shared

    def departure(self, move: Move) -> Departure:
        pod, node = self.cluster.pods.rows[move.pod], self.cluster.nodes.rows[move.source]
        return Departure(move.pod, move.source, self._use.pods[pod].copy(), self._use.unattributed[node].copy())

    def evacuate(self) -> None:
        """Take pods off interrupted and drained nodes, and bring back those that overflowed."""
        pods = self.cluster.pods
        doomed = named(self.cluster, self.situation.interrupted)[pods.node]
        drained = np.zeros_like(doomed)
        drained[[pods.rows[uid] for uid in self.situation.drained]] = True
        urgent = {uid for uid, begun in self.situation.drained.items() if begun}
        for reason, among in (
            (FleetReason.INTERRUPTED, doomed),
            (FleetReason.DRAINED, drained),
            (FleetReason.BACK_FROM_OVERFLOW, overflowed(self.cluster, self._placer.settings.of(OverflowSettings))),
        ):
            if (among & self._free).any():
                self.proposal.skipped |= self._permit(among)
                moves = evacuate(self._placer, np.flatnonzero(pods.movable), Why(reason), urgent)
                self.proposal.batches += [MoveBatch([move]) for move in moves]
                # The autoscaler finds room for the pods of a node that it drains.
                staying = np.flatnonzero(pods.movable & (pods.node == self._sources) & (doomed | ~drained))
                self.proposal.unschedulable += [pods[row].uid for row in staying]

    def relieve(self, overloaded: Mask) -> None:
        pods, nodes = self.cluster.pods, self.cluster.nodes
        self.proposal.skipped |= self._permit(overloaded[pods.node])
        left, resting = overloaded.copy(), named(self.cluster, self.situation.resting)
        for closed in (self._closed | resting, self._closed)[not resting.any() :]:
            nodes.pressure[:] = closed
            pressed = np.flatnonzero(left & self.pressed).tolist()
            moves = [move for node in pressed for move in self._pressure.relieve(node)]
            self._keep_to(left, moves)
            relief = relieve(self._placer, self._fleet)
            self.proposal.unfinished |= bool(moves or (relief.moves and relief.unschedulable))
            moves += [move for move in relief.moves if self._pressure.bears([move])]
            self._keep_to(left, moves)
            self.proposal.batches += [MoveBatch([move]) for move in moves]
        stuck = left & ~hosts_of(self.cluster, self._use.leaving)
        self.proposal.stuck += [nodes[node].name for node in np.flatnonzero(stuck)]
        may_buy = stuck & ~within_owners_requests(self.cluster)
        waiting = [pod for pod in relief.unschedulable if may_buy[pods.node[pod]]]
        self.proposal.unschedulable += [pods[pod].uid for pod in waiting]
        stuck[pods.node[waiting]] = False
        self.stuck_at_threshold = [nodes[node].name for node in np.flatnonzero(stuck & self.pressed)]

    def make_room(self) -> None:
        """For the pods that wait. Where nothing comes of it, the pods that stood in the way are named."""
        pods, now, settle = self.cluster.pods, self.situation.now, self._placer.settings.of(MoveSettings).settle
        rows, obstacles = [pods.rows[uid] for uid in self.situation.waiting], self._permit(self._free)
        batches = _batches(pods, defragment(Placer(self._fork, now), rows))
        # Once the pods that came before it have settled, one move may do.
        long_waiting = {pods[row].workload for row in rows if now - pods[row].created >= settle}
        self.proposal.batches += [
            each for each in batches if self._bears(each) and (len(each.moves) == 1 or each.room_for in long_waiting)
        ]
        if obstacles and self.situation.explain and not batches:
            pods.movable[[pods.rows[uid] for uid in obstacles]] = True
            wanted = (each.pod for each in defragment(Placer(self._fork, now), rows) if isinstance(each, Move))
            self.proposal.skipped |= {uid: obstacles[uid] for uid in wanted if uid in obstacles}

    def repack(self, fork: Snapshot, undrained: Collection[str]) -> None:
        moves = [move for batch in self.proposal.batches for move in batch.moves]
        closed = self._closed | named(self.cluster, (name for move in moves for name in (move.source, move.node)))
        found, proposal = Repack(fork, self.situation, self._fleet, closed, undrained).propose(), self.proposal
        if not (moves and found.nodes):  # a swap would hold up the other moves
            batches = [batch for batch in found.batches if self._bears(batch)]
            destinations = {move.node for batch in batches for move in batch.moves}
            proposal.batches += batches
            proposal.nodes = [each for each in found.nodes if each.node in destinations]
        proposal.skipped |= found.skipped
        proposal.anchors, proposal.left_to_autoscaler = found.anchors, found.left_to_autoscaler

    def _bears(self, batch: MoveBatch) -> bool:
        to_real_nodes = [move for move in batch.moves if move.node in self.cluster.nodes.rows]
        return not to_real_nodes or self._pressure.bears(to_real_nodes)

    def _permit(self, among: Mask) -> dict[str, Why]:
        """Leave movable only those of these pods that may move now, each at the size of its replacement."""
        pods, eligibility = self.cluster.pods, self.situation.eligibility
        pods.movable[:] = among & self._free & (pods.node == self._sources) & are_bound(pods)
        obstacles = eligibility.obstacles(np.flatnonzero(pods.movable))
        pods.movable[list(obstacles)] = False
        rows = np.flatnonzero(pods.movable)
        growth = (eligibility.replacement_requests(rows) - pods.requests[rows]).clip(0)
        pods.requests[rows] += growth
        np.add.at(self.cluster.nodes.requested, pods.node[rows], growth)
        return {pods[row].uid: why for row, why in obstacles.items()}

    def _keep_to(self, left: Mask, moves: list[Move]) -> None:
        """Go on only with the nodes that have no move yet."""
        left[[self.cluster.nodes.rows[move.source] for move in moves]] = False
        self.cluster.pods.movable &= left[self._sources]

    def _strains(self) -> Floats:
        return strains(self._placer.model, node_loads(self.cluster), pod_loads(self.cluster))


def _batches(pods: Pods, actions: list[Action]) -> list[MoveBatch]:
    batches, by_source = [], defaultdict(list)
    for action in actions:
        if isinstance(action, Move):
            by_source[action.source].append(action)
        elif isinstance(action, Place) and action.node in by_source:
            batches.append(MoveBatch(by_source.pop(action.node), room_for=pods[pods.rows[action.pod]].workload))
    return batches + [MoveBatch(moves) for moves in by_source.values()]
