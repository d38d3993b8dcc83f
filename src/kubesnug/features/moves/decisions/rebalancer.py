"""Which moves a cluster needs, from one reconcile to the next."""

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
# Requests have stopped falling once they change by less than this share between two reconciles.
STEADY = 0.02
SAME_LOAD, WEEK = 0.1, 7 * DAY


class _EarlyRepack:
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

    def note_attempt(self, now: float, *, fruitful: bool) -> None:
        self._pause = self._settings.settle if fruitful else min(2 * self._pause, self._settings.repack_every)
        self._at = now + self._pause * (not fruitful)


class _RepackBackOff:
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
    """Remembers, from one reconcile to the next, how long nodes have been overloaded and which pods have left them."""

    def __init__(self, settings: MoveSettings, now: float) -> None:
        self._settings = settings
        self.repack_at = now + settings.repack_every if settings.repack else math.inf
        self.sustained_at = math.inf  # when an overload that is being watched will have lasted long enough
        self._overloaded_since: dict[str, float] = {}
        self._departures: dict[str, tuple[Departure, float]] = {}  # with the last time at which it was under way
        self._fleet: Fleet | None = None
        self._early, self._back_off = _EarlyRepack(settings), _RepackBackOff(now)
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
        """A quick check that needs no fork. Where it is true, it stands for a proposal with nothing in it."""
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
        reconcile = MovesReconcile(fork, situation, departures, fleet)
        sustained = reconcile.after_offline_pods(self._sustained(reconcile))
        reconcile.evacuate()
        if settings.relief and sustained.any():
            reconcile.relieve(sustained)
        if reconcile.stuck_at_threshold and situation.catalog:
            reconcile.proposal.unschedulable += _would_leave(
                fork.fork(), situation, departures, fleet, reconcile.stuck_at_threshold
            )
        if settings.defragment and situation.waiting:
            reconcile.make_room()
        if cautious and (not reconcile.proposal.batches or self._repack_is_overdue(now)):
            self._repack(reconcile, cautious)
        for batch in reconcile.proposal.batches:
            self._departures |= {move.pod: (reconcile.departure(move), now) for move in batch.moves}
        return reconcile.proposal

    def _repack_is_due(self, snapshot: Snapshot, situation: Situation) -> bool:
        now = situation.now
        if situation.repacking or not self._settings.repack:
            return False
        if self._back_off.holds(snapshot.cluster, now) and not wastes_much(snapshot):
            self.repack_at = now + self._settings.repack_every
        elif self._early.is_due(snapshot, now):
            self.repack_at = min(self.repack_at, now)
        return now >= self.repack_at and (not situation.moving or self._repack_is_overdue(now))

    def _repack_is_overdue(self, now: float) -> bool:
        """It waits for other moves, but in a large cluster there are always some."""
        return now >= self.repack_at + self._settings.repack_every

    def _repack(self, reconcile: MovesReconcile, fork: Snapshot) -> None:
        now, every, proposal = reconcile.situation.now, self._settings.repack_every, reconcile.proposal
        # A reconcile that was put off does not put off the later ones.
        self.repack_at = now + every - (now - self.repack_at) % (every or math.inf)
        overdue = now - DRAIN_OVERDUE * fork.settings.of(FleetSettings).removal
        earlier = {name: at for name, at in self._left_at.items() if name in fork.cluster.nodes.rows}
        room = _room_in_use(fork.cluster)
        reconcile.repack(fork, [name for name, at in earlier.items() if at < overdue])
        self._left_at = dict.fromkeys(proposal.left_to_autoscaler, now) | earlier
        self._early.note_attempt(now, fruitful=(fruitful := any(batch.empties for batch in proposal.batches)))
        if fruitful:
            self._back_off.note_repacking(room, now)

    def _forget(self, cluster: Cluster, situation: Situation) -> None:
        for uid, (departure, seen_at) in list(self._departures.items()):
            row = cluster.pods.rows.get(uid)
            if uid in situation.moving or (row is not None and cluster.pods[row].terminating):
                self._departures[uid] = departure, situation.now
            elif row is not None or situation.now - seen_at > READINGS_LAG:
                del self._departures[uid]

    def _sustained(self, reconcile: MovesReconcile) -> Mask:
        """Time is counted in readings, so one that is stuck proves nothing."""
        nodes, since = reconcile.cluster.nodes, self._overloaded_since
        self._overloaded_since, self.sustained_at, sustained = {}, math.inf, np.zeros_like(nodes.live)
        for node in np.flatnonzero(reconcile.over_line | reconcile.pressed).tolist():
            read_at = nodes.measured_at[node] if not nodes.stale[node] else reconcile.situation.counts.time
            began = since.get(nodes[node].name, min(read_at, reconcile.situation.unchanged_since))
            self._overloaded_since[nodes[node].name], patience = began, self._settings.sustained
            if read_at - began < patience:
                patience *= reconcile.patience(node)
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
    reconcile = MovesReconcile(fork, situation, departures, fleet)
    reconcile.relieve(named(fork.cluster, stuck))
    return [move.pod for batch in reconcile.proposal.batches for move in batch.moves]
