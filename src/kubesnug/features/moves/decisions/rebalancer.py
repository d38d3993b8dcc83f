"""Which moves a cluster needs, from one look to the next."""

import math
from collections.abc import Callable

import numpy as np

from kubesnug.core.arrays import Mask
from kubesnug.core.cluster import Cluster
from kubesnug.core.columns import NOWHERE
from kubesnug.core.forecast.risk import node_loads, pod_loads, sizes_of, strains
from kubesnug.core.objects import Node
from kubesnug.core.snapshot import Snapshot
from kubesnug.core.units import DAY, HOUR, MEMORY, MINUTE
from kubesnug.features.moves.decisions.consolidation import wastes_much
from kubesnug.features.moves.decisions.pressure import limits_of
from kubesnug.features.moves.decisions.reconcile import MovesReconcile
from kubesnug.features.moves.decisions.situation import MoveProposal, Situation
from kubesnug.features.moves.settings import MoveSettings
from kubesnug.features.nodes.decisions.fleet import Fleet, hosts_of, named
from kubesnug.features.nodes.settings import FleetSettings
from kubesnug.features.placement.decisions.constraints.census import sum_by_node
from kubesnug.features.placement.decisions.placer import Placer
from kubesnug.features.placement.decisions.use import FORECAST, Departure, has_settled, has_short_history, memory_growth
from kubesnug.features.placement.settings import OverflowSettings

# A node's reading may be an average over this long, and so still hold a pod that has left.
READINGS_LAG = 5 * MINUTE
# A pod counts as waiting after this many intervals: most that are held need only a moment.
PATIENCE = 2
MOST_WAITING = 100
# A node that the autoscaler has not drained after this many times `fleet.removal` is taken to stay.
DRAIN_OVERDUE = 3
# Requests have stopped falling once they change by less than this share between two looks.
STEADY = 0.02
SAME_LOAD, WEEK = 0.1, 7 * DAY


class _Hurry:
    """While much is wasted, repacking waits only for requests to settle, and ever longer while nothing comes of it."""

    def __init__(self, settings: MoveSettings) -> None:
        self._settings, self._pause, self._at = settings, settings.settle, math.inf
        self._share = np.full(2, np.inf)  # that requests are of what their owners wrote

    def is_due(self, snapshot: Snapshot, now: float) -> bool:
        pods = snapshot.cluster.pods
        share = pods.managed @ pods.requests / (pods.managed @ pods.asked).clip(1e-9)
        if (abs(share - self._share) > STEADY * share).any():
            self._pause, self._at = self._settings.settle, now + self._settings.settle
        self._share = share
        return now >= self._at and wastes_much(snapshot)

    def note_look(self, now: float, *, fruitful: bool) -> None:
        self._pause = self._settings.settle if fruitful else min(2 * self._pause, self._settings.repack_every)
        self._at = now + self._pause * (not fruitful)


class _InVain:
    """Once the room that repacking gave back has had to be added again, it is not tried again at the same load."""

    def __init__(self, now: float) -> None:
        self._load, self._read_at = np.full(2, np.nan), now  # the cluster's use, over about an hour
        self._load_then, self._room_then, self._until, self._shrank = self._load, 0.0, -math.inf, False

    def note_repacking(self, room: float, now: float) -> None:
        self._load_then, self._room_then, self._until, self._shrank = self._load, room, now + WEEK, False

    def holds(self, cluster: Cluster, now: float) -> bool:
        use, weight = np.nansum(cluster.nodes.usage[cluster.nodes.live], axis=0), min((now - self._read_at) / HOUR, 1)
        self._load, self._read_at = np.where(self._load > 0, self._load + weight * (use - self._load), use), now
        if now >= self._until:
            return False
        room = _room_in_use(cluster) / self._room_then
        if not (abs(self._load - self._load_then) <= SAME_LOAD * self._load_then).all():
            self._until = -math.inf
        self._shrank |= room < 1 - 1e-6
        return self._shrank and 1 - 1e-6 <= room <= 1 + SAME_LOAD


def _room_in_use(cluster: Cluster) -> float:
    return float(sizes_of(cluster.nodes.allocatable[hosts_of(cluster, ~cluster.pods.daemon)]).sum())


class Rebalancer:
    """Remembers, from one look to the next, how long nodes have been overloaded and which pods have left them."""

    def __init__(self, settings: MoveSettings, now: float) -> None:
        self._settings = settings
        self.repack_at = now + settings.repack_every if settings.repack else math.inf
        self.sustained_at = math.inf  # when an overload that is being watched will have lasted long enough
        self._overloaded_since: dict[str, float] = {}
        self._departures: dict[str, tuple[Departure, float]] = {}  # with the last time at which it was under way
        self._fleet: Fleet | None = None
        self._hurry, self._in_vain = _Hurry(settings), _InVain(now)
        self._left_at: dict[str, float] = {}  # when each of these nodes was first left to the autoscaler

    def waiting(self, cluster: Cluster, now: float, is_ready_to_start: Callable[[str], bool]) -> list[str]:
        """The pods to make room for. One that has another controller's gate is not ready to start."""
        pods = cluster.pods
        ours = (pods.managed | pods.daemon) & ~pods.colocated  # packing may have taken any DaemonSet's slot
        unplaced = (pods[row] for row in np.flatnonzero(ours & (pods.node == NOWHERE)))
        waiting = [
            pod
            for pod in unplaced
            if not (pod.node or pod.terminating or pod.workload in cluster.making_room_for)
            and now - pod.created >= PATIENCE * self._settings.interval
            and is_ready_to_start(pod.uid)
        ]
        return [pod.uid for pod in sorted(waiting, key=lambda pod: (-pod.priority, pod.created))[:MOST_WAITING]]

    def comes_to_rest(self, snapshot: Snapshot, situation: Situation) -> bool:
        """A quick look that needs no fork. Where it is true, it stands for a proposal with nothing in it."""
        placer, cluster, nodes = Placer(snapshot, situation.now), snapshot.cluster, snapshot.cluster.nodes
        settled = has_settled(placer, self._settings.settle)
        urgent = situation.waiting or situation.interrupted or situation.drained or situation.counts.nodes
        if urgent or self._repack_is_due(snapshot, situation) or snapshot.settings.of(OverflowSettings).enabled:
            return False
        if (settled & has_short_history(placer)).any() or (
            strains(placer.model, node_loads(cluster), pod_loads(cluster)) > 1
        ).any():
            return False
        expected, growth = nodes.usage.copy(), memory_growth(cluster.pods, np.flatnonzero(cluster.pods.live))
        expected[:, MEMORY] += sum_by_node(cluster, growth)
        thresholds = limits_of(nodes, self._settings.pressure).threshold.min(axis=1)[:, FORECAST]
        capacity = np.where(nodes.allocatable > 0, nodes.allocatable + nodes.reserved, np.nan)
        if (expected >= thresholds * capacity).any():
            return False
        self._overloaded_since, self.sustained_at = {}, math.inf
        return True

    def propose(self, fork: Snapshot, situation: Situation) -> MoveProposal:
        """It changes the fork at will."""
        settings, now = self._settings, situation.now
        self._forget(fork.cluster, situation)
        self._fleet = fleet = Fleet.reusing(self._fleet, situation.catalog, fork.settings)
        cautious = fork.fork(situation.catalog) if self._repack_is_due(fork, situation) else None
        departures = [departure for departure, _ in self._departures.values()]
        look = MovesReconcile(fork, situation, departures, fleet)
        sustained = look.after_offline_pods(self._sustained(look))
        look.evacuate()
        if settings.relief and sustained.any():
            look.relieve(sustained)
        if look.stuck_at_threshold and situation.catalog:
            look.proposal.unschedulable += _would_leave(
                fork.fork(), situation, departures, fleet, look.stuck_at_threshold
            )
        if settings.defragment and situation.waiting:
            look.make_room()
        if cautious and (not look.proposal.batches or self._repack_is_overdue(now)):
            self._repack(look, cautious)
        for batch in look.proposal.batches:
            self._departures |= {move.pod: (look.departure(move), now) for move in batch.moves}
        return look.proposal

    def _repack_is_due(self, snapshot: Snapshot, situation: Situation) -> bool:
        now = situation.now
        if situation.repacking or not self._settings.repack:
            return False
        if self._in_vain.holds(snapshot.cluster, now) and not wastes_much(snapshot):
            self.repack_at = now + self._settings.repack_every
        elif self._hurry.is_due(snapshot, now):
            self.repack_at = min(self.repack_at, now)
        return now >= self.repack_at and (not situation.moving or self._repack_is_overdue(now))

    def _repack_is_overdue(self, now: float) -> bool:
        """It waits for other moves, but in a large cluster there are always some."""
        return now >= self.repack_at + self._settings.repack_every

    def _repack(self, look: MovesReconcile, fork: Snapshot) -> None:
        now, every, proposal = look.situation.now, self._settings.repack_every, look.proposal
        # A look that was put off does not put off the later ones.
        self.repack_at = now + every - (now - self.repack_at) % (every or math.inf)
        overdue = now - DRAIN_OVERDUE * fork.settings.of(FleetSettings).removal
        earlier = {name: at for name, at in self._left_at.items() if name in fork.cluster.nodes.rows}
        room = _room_in_use(fork.cluster)
        look.repack(fork, [name for name, at in earlier.items() if at < overdue])
        self._left_at = dict.fromkeys(proposal.left_to_autoscaler, now) | earlier
        self._hurry.note_look(now, fruitful=(fruitful := any(batch.empties for batch in proposal.batches)))
        if fruitful:
            self._in_vain.note_repacking(room, now)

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
        self._overloaded_since, self.sustained_at, sustained = {}, math.inf, np.zeros_like(nodes.live)
        for node in np.flatnonzero(look.over_line | look.pressed).tolist():
            read_at = nodes.measured_at[node] if not nodes.stale[node] else look.situation.counts.time
            began = since.get(nodes[node].name, min(read_at, look.situation.unchanged_since))
            self._overloaded_since[nodes[node].name], patience = began, self._settings.sustained
            if read_at - began < patience:
                patience *= look.patience(node)
            sustained[node] = read_at - began >= patience
            if not sustained[node]:
                self.sustained_at = min(self.sustained_at, began + patience)
        return sustained


def _would_leave(
    fork: Snapshot, situation: Situation, departures: list[Departure], fleet: Fleet, stuck: list[str]
) -> list[str]:
    """The pods that relief would take off these nodes, given a new node of every shape."""
    for number, shape in enumerate(situation.catalog):
        fork.cluster.put_node(Node.of_shape(f"offered/{number}", shape, situation.now))
    look = MovesReconcile(fork, situation, departures, fleet)
    look.relieve(named(fork.cluster, stuck))
    return [move.pod for batch in look.proposal.batches for move in batch.moves]
