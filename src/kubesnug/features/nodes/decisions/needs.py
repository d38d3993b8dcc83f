"""One reconcile: the nodes to ask for, beside those that are on their way."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from kubesnug.core.actions import AddNode, Room
from kubesnug.core.arrays import Ints
from kubesnug.core.cluster import Cluster
from kubesnug.core.columns import NOWHERE
from kubesnug.core.objects import InstanceType, Node, Pod, Workload
from kubesnug.core.prices import TYPE_LABELS, is_spot
from kubesnug.core.reasons import FleetReason, Why
from kubesnug.core.snapshot import Snapshot
from kubesnug.features.nodes.decisions.fleet import Fleet, drop_with_daemons, hosts_of, put_with_daemons
from kubesnug.features.nodes.decisions.headroom import headroom
from kubesnug.features.nodes.decisions.marks import BUSY
from kubesnug.features.nodes.decisions.over_line import lift_pods_over_line
from kubesnug.features.nodes.decisions.wake_room import keep_wake_room
from kubesnug.features.placement.decisions.constraints.taints import hard
from kubesnug.features.placement.decisions.overflow import overflow_prices, overflowed
from kubesnug.features.placement.decisions.placer import Placer
from kubesnug.features.placement.settings import OverflowSettings

# What a request asks of its node: over half, so that no two share one, and well under all, as catalogs are not exact.
SHARE_OF_NODE = 0.7
MOST_EXPECTED = 1000  # replicas of one workload


class PodDemand(NamedTuple):
    now: float
    waiting: Collection[str] = ()  # the pods at the gate that have no safe node
    unschedulable: Collection[str] = ()  # running pods that would move if there were a new node
    expected: Mapping[Workload, int] = {}
    coming: Mapping[str, InstanceType] = {}  # the nodes that have been asked for, by a name that no real node has
    replacements: Sequence[AddNode] = ()  # cheaper nodes that moves wait for
    wake_room: Room | None = None
    queued: Sequence[Sequence[Pod]] = ()


class NodeNeeds(NamedTuple):
    added: list[AddNode]
    kept: set[str]  # the nodes, real or coming, whose free room has a use


def needs(fork: Snapshot, fleet: Fleet, demand: PodDemand) -> NodeNeeds:
    """It changes the fork at will."""
    cluster, now = fork.cluster, demand.now
    pods, nodes, real = cluster.pods, cluster.nodes, np.flatnonzero(cluster.nodes.live)
    for name, shape in demand.coming.items():
        put_with_daemons(cluster, name, shape, now)
    found = _for_replacements(cluster, demand)
    empty = [nodes[row].name for row in _idle(cluster)]
    added = [
        *_for_present_pods(fork, fleet, demand, real),
        *_for_over_line(fork, fleet, now),
        *_for_queued(fork, fleet, demand),
        *_for_forecast(fork, fleet, demand),
    ]
    hosts = hosts_of(cluster, ~pods.daemon)
    idle = [name for name in empty if not hosts[nodes.rows[name]]]
    found.kept.update(set(empty) - set(idle))
    for each in added:
        # A pod that is over the line of every shape takes no empty node, and must not buy one after another.
        if twin := next((name for name in idle if is_like(nodes[nodes.rows[name]], each.shape)), None):
            idle.remove(twin)
            found.kept.add(twin)
        else:
            found.added.append(each)
    spare = headroom(Placer(fork, now), fleet)
    added, kept = found.added + spare.added, found.kept.union(spare.kept)
    for_wake_ups = keep_wake_room(Placer(fork, now), fleet, kept.union(each.node for each in added))
    return NodeNeeds(added + for_wake_ups.added, kept.union(for_wake_ups.kept))


def _for_replacements(cluster: Cluster, demand: PodDemand) -> NodeNeeds:
    """Their room is spoken for, so each node that serves as one is closed to all other demand."""
    found = NodeNeeds([], set())
    for wanted in demand.replacements:
        asked = (name for name, shape in demand.coming.items() if identity(shape) == identity(wanted.shape))
        name = next((name for name in asked if name not in found.kept), None)
        if name := name or idle_node_like(cluster, wanted.shape, found.kept):
            found.kept.add(name)
            cluster.put_node(replace(cluster.nodes[cluster.nodes.rows[name]], cordoned=True))
        elif is_listed(wanted.shape, cluster.catalog):
            found.added.append(wanted)
    return found


def _for_present_pods(fork: Snapshot, fleet: Fleet, demand: PodDemand, real: Ints) -> Iterator[AddNode]:
    """The real nodes have refused the unschedulable pods. Those that overflowed get a node if it is cheaper."""
    if not (demand.waiting or demand.unschedulable):
        return
    cluster, placer = fork.cluster, Placer(fork, demand.now)
    unschedulable, overflow = _rows(cluster, demand.unschedulable), placer.settings.of(OverflowSettings)
    away = overflowed(cluster, overflow)[unschedulable]
    for row in unschedulable:
        cluster.unassign(row)
    yield from fleet.house(placer, _rows(cluster, demand.waiting), closed=real[:0])
    yield from fleet.house(placer, unschedulable[~away], closed=real)
    for each in fleet.house(placer, unschedulable[away], closed=real):
        requests = cluster.pods.requests[cluster.pods_on(cluster.nodes.rows[each.node])]
        if overflow_prices(requests, overflow).sum() > each.shape.price:
            yield each
        else:
            drop_with_daemons(cluster, each.node)


def _for_over_line(fork: Snapshot, fleet: Fleet, now: float) -> Iterator[AddNode]:
    placer = Placer(fork, now)
    leaving = lift_pods_over_line(placer)
    yield from fleet.house(placer, leaving, closed=leaving[:0])


def _for_queued(fork: Snapshot, fleet: Fleet, demand: PodDemand) -> Iterator[AddNode]:
    """Work that cannot have nodes for all its pods buys none, and keeps none."""
    cluster = fork.cluster
    for pods in demand.queued:
        rows = np.array([cluster.put_pod(pod, demand.now) for pod in pods], np.int64)
        added = fleet.house(Placer(fork, demand.now), rows, closed=rows[:0])
        if (cluster.pods.node[rows] != NOWHERE).all():
            yield from added
            continue
        for pod in pods:
            cluster.drop_pod(pod.uid)
        for each in added:
            drop_with_daemons(cluster, each.node)


def _for_forecast(fork: Snapshot, fleet: Fleet, demand: PodDemand) -> Iterator[AddNode]:
    expected = _expect(fork.cluster, demand)
    for each in fleet.house(Placer(fork, demand.now), expected, closed=expected[:0]):
        yield replace(each, why=Why(FleetReason.FORECAST, each.why.detail, each.why.numbers))


def _expect(cluster: Cluster, demand: PodDemand) -> Ints:
    """Add the forecast replicas as waiting pods like the youngest of their workload, less those that wait already."""
    pods = cluster.pods
    left = Counter(demand.expected) - Counter(pods[row].workload for row in _rows(cluster, demand.waiting))
    alike = (pod for _, pod in pods if pod.workload in left and pod.managed and not pod.terminating) if left else ()
    examples = {pod.workload: pod for pod in sorted(alike, key=lambda pod: pod.created)}
    clones = (
        replace(pod, uid=f"{pod.uid}/{number}", node=None, started=None, created=0.0)
        for workload, pod in examples.items()
        for number in range(min(left[workload], MOST_EXPECTED))
    )
    return np.array([cluster.put_pod(pod, demand.now) for pod in clones], np.int64)


def _rows(cluster: Cluster, uids: Collection[str]) -> Ints:
    return np.array([cluster.pods.rows[uid] for uid in uids if uid in cluster.pods.rows], np.int64)


def idle_node_like(cluster: Cluster, shape: InstanceType, taken: Collection[str]) -> str | None:
    idle = (cluster.nodes[row] for row in _idle(cluster))
    return next((node.name for node in idle if node.name not in taken and is_like(node, shape, SHARE_OF_NODE)), None)


def _idle(cluster: Cluster) -> Ints:
    """A node without pods may still be busy with load that is no pod's."""
    nodes = cluster.nodes
    busy = (nodes.futures[:, :, 0] - nodes.requested >= BUSY * nodes.allocatable).any(axis=1) | (nodes.pressure >= 1)
    return np.flatnonzero(nodes.open & ~busy & ~hosts_of(cluster, ~cluster.pods.daemon))


def identity(shape: InstanceType) -> tuple[object, ...]:
    return shape.name, *sorted(shape.labels.items()), shape.taints


def is_listed(shape: InstanceType, catalog: Sequence[InstanceType]) -> bool:
    return identity(shape) in map(identity, catalog)


def is_like(node: Node, shape: InstanceType, share: float = 1.0) -> bool:
    """Where the shape names no instance type, the node must have this share of its size."""
    large = TYPE_LABELS[0] in shape.labels or all(np.divide(node.allocatable, share) >= shape.allocatable)
    same = shape.labels.items() <= node.labels.items() and is_spot(node) == is_spot(shape)
    return large and same and set(hard(node.taints)) <= set(shape.taints)
