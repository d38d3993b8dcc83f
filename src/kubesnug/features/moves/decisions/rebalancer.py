"""Which moves a live cluster needs, from one look to the next."""

import numpy as np

from kubesnug.core.arrays import Mask
from kubesnug.core.cluster import Cluster
from kubesnug.core.objects import Node
from kubesnug.core.snapshot import Snapshot
from kubesnug.core.units import MINUTE
from kubesnug.features.moves.decisions.reconcile import MovesReconcile
from kubesnug.features.moves.decisions.situation import MoveProposal, Situation
from kubesnug.features.moves.settings import MoveSettings
from kubesnug.features.nodes.decisions.fleet import named
from kubesnug.features.placement.decisions.use import Departure

# A node's reading may be an average over this long, and so still hold a pod that has left.
READINGS_LAG = 5 * MINUTE


class Rebalancer:
    """Remembers, from one look to the next, how long nodes have been overloaded and which pods have left them."""

    def __init__(self, settings: MoveSettings, now: float) -> None:
        self._settings, self._repacked_at = settings, now
        self._overloaded_since: dict[str, float] = {}
        self._departures: dict[str, tuple[Departure, float]] = {}  # with the last time at which it was under way

    def propose(self, fork: Snapshot, situation: Situation) -> MoveProposal:
        """It changes the fork at will."""
        settings, now = self._settings, situation.now
        self._forget(fork.cluster, situation)
        due = settings.repack and now - self._repacked_at >= settings.repack_every
        cautious = fork.fork(situation.catalog) if due and not (situation.moving or situation.swapping) else None
        roomy = fork.fork() if self._overloaded_since and situation.catalog else None
        departures = [departure for departure, _ in self._departures.values()]
        look = MovesReconcile(fork, situation, departures)
        sustained = look.after_offline_pods(self._sustained(look))
        look.evacuate()
        if settings.relief and sustained.any():
            look.relieve(sustained)
        if roomy and look.proposal.stuck:
            look.proposal.unschedulable += _would_leave(roomy, situation, departures, look.proposal.stuck)
        if settings.defragment and situation.waiting:
            look.make_room()
        if cautious and not look.proposal.batches:
            self._repacked_at = now
            look.repack(cautious)
        for batch in look.proposal.batches:
            self._departures |= {move.pod: (look.departure(move), now) for move in batch.moves}
        return look.proposal

    def _forget(self, cluster: Cluster, situation: Situation) -> None:
        for uid, (departure, seen_at) in list(self._departures.items()):
            row = cluster.pods.rows.get(uid)
            if uid in situation.moving or (row is not None and cluster.pods[row].terminating):
                self._departures[uid] = departure, situation.now
            elif row is not None or situation.now - seen_at > READINGS_LAG:
                del self._departures[uid]

    def _sustained(self, look: MovesReconcile) -> Mask:
        """Time is counted in readings, so one that is stuck proves nothing."""
        nodes, since = look.cluster.nodes, self._overloaded_since
        self._overloaded_since, sustained = {}, np.zeros_like(nodes.live)
        for node in np.flatnonzero(look.over_line | look.pressed).tolist():
            read_at = nodes.measured_at[node] if not nodes.stale[node] else look.situation.counts.time
            began = self._overloaded_since[nodes[node].name] = since.get(nodes[node].name, read_at)
            sustained[node] = read_at - began >= self._settings.sustained * look.patience(node)
        return sustained


def _would_leave(fork: Snapshot, situation: Situation, departures: list[Departure], stuck: list[str]) -> list[str]:
    """The pods that relief would take off these nodes, given a new node of every shape."""
    for number, shape in enumerate(situation.catalog):
        fork.cluster.put_node(Node.of_shape(f"offered/{number}", shape, situation.now))
    look = MovesReconcile(fork, situation, departures)
    look.relieve(named(fork.cluster, stuck))
    return [move.pod for batch in look.proposal.batches for move in batch.moves]
