"""A replay's pass over the cluster: every feature's decisions in turn, carried out at once."""

import numpy as np

from kubesnug.core.actions import Action, Hold, Move, Place
from kubesnug.core.columns import NOWHERE
from kubesnug.core.reasons import Reason, Why
from kubesnug.core.snapshot import Snapshot
from kubesnug.core.units import MINUTE, STEP
from kubesnug.features.moves.decisions.consolidation import consolidate
from kubesnug.features.moves.decisions.relief import relieve
from kubesnug.features.moves.decisions.room_first import room_first
from kubesnug.features.nodes.decisions.fleet import Fleet, remove_empty_nodes
from kubesnug.features.nodes.decisions.headroom import headroom
from kubesnug.features.nodes.settings import FleetSettings
from kubesnug.features.placement.decisions.admission import hold
from kubesnug.features.placement.decisions.placer import Placer
from kubesnug.features.sizing.decisions.requests import resize, sizes

CONSOLIDATE_EVERY = 15 * MINUTE


class Passes:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self.cluster, self.fleet = snapshot, snapshot.cluster, Fleet(snapshot)
        self._consolidated_at = -np.inf

    def decide(self, now: float) -> list[Action]:
        """A full pass: sizes, places for waiting pods, relief, consolidation and the nodes that all this needs."""
        placer = Placer(self._snapshot, now)
        resizes, places = resize(self.cluster, sizes(self._snapshot, now), now), self._place_waiting(placer)
        self._snapshot.count_resizes(len(resizes) - sum(isinstance(action, Place | Hold) for action in places))
        actions = [*resizes, *places, *relieve(placer, self.fleet)]
        if now - self._consolidated_at >= CONSOLIDATE_EVERY:
            self._consolidated_at = now
            actions += consolidate(placer, self.fleet)
        self._snapshot.count_moves(sum(isinstance(action, Move) for action in actions))
        # A node that arrives before the next pass makes no pod wait.
        spare = headroom(placer, self.fleet, placer.settings.of(FleetSettings).arrival - STEP)
        kept = [*spare.kept, *(each.node for each in spare.added)]
        return [*actions, *spare.added, *remove_empty_nodes(self.cluster, kept)]

    def _place_waiting(self, placer: Placer) -> list[Action]:
        pods, nodes = self.cluster.pods, self.cluster.nodes
        rows = np.flatnonzero(pods.managed & (pods.node == NOWHERE))
        if not len(rows):
            return []
        unschedulable = self.fleet.fill(placer, rows, closed=rows[:0])
        actions: list[Action] = [
            *room_first(
                placer, self.fleet, unschedulable, rows, self._snapshot.steering.price_of_move(self.cluster.nodes)
            )
        ]
        actions += self.fleet.buy_for(placer, unschedulable[pods.node[unschedulable] == NOWHERE], closed=rows[:0])
        for pod in rows.tolist():
            if pods.node[pod] == NOWHERE:
                actions.append(hold(placer, pod))
            else:
                pods.placed_at[pod] = placer.now
                actions.append(Place(pods[pod].uid, nodes[pods.node[pod]].name, Why(Reason.NOMINATED)))
        return actions
