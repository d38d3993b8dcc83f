"""Which nodes to keep from a node autoscaler, which reads requests alone. Requests hold less than pods need."""

from collections import defaultdict
from collections.abc import Collection, Sequence

import numpy as np

from kubesnug.core.arrays import Floats, Ints, Mask
from kubesnug.core.cluster import Cluster
from kubesnug.core.columns import NOWHERE
from kubesnug.core.forecast.risk import NodeLoads, node_loads, pod_loads, risk_with, size_of, sizes_of
from kubesnug.core.objects import Anchor, InstanceType
from kubesnug.core.units import Amount
from kubesnug.features.nodes.decisions.fleet import hosts_of, named
from kubesnug.features.nodes.decisions.node_pools import BY_SIZE, NodePool, is_karpenters
from kubesnug.features.nodes.decisions.removable import in_pools
from kubesnug.features.nodes.settings import FleetSettings
from kubesnug.features.placement.decisions.capacity_types import virtual_nodes
from kubesnug.features.placement.decisions.constraints.affinity import anti_affinity_terms
from kubesnug.features.placement.decisions.constraints.taints import hard
from kubesnug.features.placement.decisions.constraints.terms import anyone_has, watchers
from kubesnug.features.placement.decisions.loans import fits, schedulable_nodes, unrequested
from kubesnug.features.placement.decisions.placer import Placer
from kubesnug.features.placement.decisions.pooled import PACKING, largest_first, pack
from kubesnug.features.placement.decisions.spot import tolerates_spot
from kubesnug.features.placement.decisions.use import by_node

# A node is busy from this share of its allocatable, and stays so down to a share of that.
BUSY, STILL_BUSY = 0.5, 0.8
# Draining is tried on this many of the emptiest nodes, and of the youngest. The others go by those.
EMPTIEST, YOUNGEST = 12, 4
# A real machine may have this much more room than a shape that is known by its size alone.
ROOMIER = 1.1
# An autoscaler acts in the first quiet moment. So pods must stay under the line of nodes that are this share as large.
CLEARLY_UNDER = 0.85


def nodes_to_keep(
    placer: Placer,
    shapes: Sequence[InstanceType],
    pools: Sequence[NodePool],
    marked: Collection[str],
    drifted: Collection[str] = (),
) -> set[str]:
    """A mark would also keep Karpenter from replacing a drifted node, which must go on."""
    cluster = placer.cluster
    among = ~in_pools(cluster, {pool.name for pool in pools if not pool.drains}) & ~named(cluster, drifted)
    found = misjudged_nodes(placer, shapes, among, named(cluster, marked))
    return {cluster.nodes[row].name for row in np.flatnonzero(found)}


def misjudged_nodes(placer: Placer, shapes: Sequence[InstanceType], among: Mask, marked: Mask) -> Mask:
    """The nodes whose removal, or replacement by one of these shapes, would take pods over the line.

    kubesnug would then buy the node again. It changes the placer's cluster at will.
    """
    cluster, pods, nodes = placer.cluster, placer.cluster.pods, placer.cluster.nodes
    real = nodes.open & ~virtual_nodes(cluster)
    among = among & real & hosts_of(cluster, pods.managed & ~pods.daemon)
    unread = nodes.stale & (placer.now - nodes.created > placer.settings.of(FleetSettings).longest_wait)
    load = np.fmax(nodes.usage - nodes.reserved, nodes.futures[:, :, 0]) / np.where(marked, STILL_BUSY, 1)[:, None]
    busy = ~nodes.stale & ((load >= BUSY * nodes.allocatable) & (load > nodes.requested)).any(axis=1)
    kept = among & np.where(unread, marked, busy)
    free, carried = (
        unrequested(cluster).clip(0) * real[:, None],
        by_node(cluster, pods.requests * ~pods.daemon[:, None]),
    )
    replaceable = nodes.derived("is Karpenter's", is_karpenters, np.bool_)
    rows = np.flatnonzero(among & ~kept & ~unread & (replaceable | fits(carried, free.sum(axis=0) - free)))
    rows = rows[np.argsort(sizes_of(carried[rows]), kind="stable")]
    rest = rows[EMPTIEST:][np.argsort(-nodes.created[rows[EMPTIEST:]], kind="stable")]
    # An empty node is either going or has a use.
    destinations = real & ~nodes.stale & hosts_of(cluster, ~pods.daemon)
    # Repacking has taken the other pods off such a node, and counts on these fitting under the line itself.
    left_behind = ~hosts_of(cluster, (pods.anchor < Anchor.UNTIL_DRAINED) & ~pods.daemon)
    harmful, allocatable = False, nodes.allocatable.copy()
    for node in (*rows[:EMPTIEST].tolist(), *rest[:YOUNGEST].tolist()):
        share = 1.0 if left_behind[node] else CLEARLY_UNDER
        nodes.allocatable[:], nodes.risk[:] = share * allocatable, np.nan
        kept[node] = _draining_harms(placer, node, destinations, shapes if replaceable[node] else (), share)
        harmful |= kept[node]
    kept[rest[YOUNGEST:]] = harmful
    return np.asarray(kept)


def _draining_harms(
    placer: Placer, node: int, destinations: Mask, shapes: Sequence[InstanceType], share: float
) -> bool:
    """A node whose pods all find room is taken to be gone, so that no other counts on that room."""
    cluster, pods, nodes = placer.cluster, placer.cluster.pods, placer.cluster.nodes
    rows = largest_first(pod_loads(cluster), np.flatnonzero((pods.node == node) & ~pods.daemon))
    nodes.open[node], pods.node[rows] = False, NOWHERE  # the nodes' sums change only in the trial
    trial, groups = node_loads(cluster).copy(), _with_same_rules(cluster, rows)
    for group in groups:
        among = placer.allowed(group[0], destinations & nodes.open)
        pods.node[group] = pack(placer.model, PACKING, trial, among, pod_loads(cluster), group)
    left = [group[pods.node[group] == NOWHERE] for group in groups if (pods.node[group] == NOWHERE).any()]
    count, requests = _left_by_requests(cluster, trial, left) if left else (0, np.zeros(2))
    targets, pods.node[rows], nodes.open[node] = pods.node[rows], node, bool(left)
    if not left:
        for pod, target in zip(rows, targets, strict=True):
            cluster.assign(pod, target)
        return False
    gone = rows[targets != NOWHERE]
    return not (count or requests.any()) or _may_be_too_small(placer, node, gone, count, requests, shapes, share)


def _with_same_rules(cluster: Cluster, rows: Ints) -> list[Ints]:
    """The first of a group is asked for all, which is quick. One whose place depends on other pods is alone in it."""
    groups, any_anti_affinity = defaultdict(list), anyone_has(cluster.profiles, anti_affinity_terms)
    for row in rows.tolist():
        pod, rules = cluster.pods[row], cluster.pods[row].constraints
        repelled = any_anti_affinity and any(watchers(cluster, pod, anti_affinity_terms))
        alone = repelled or pod.counts_pods or pod.extended_requests or rules.host_ports or rules.volume_drivers
        groups[row if alone else (rules, tolerates_spot(pod))].append(row)
    return sorted(map(np.array, groups.values()), key=len)


def _left_by_requests(cluster: Cluster, trial: NodeLoads, groups: list[Ints]) -> tuple[int, Floats]:
    """The least that an autoscaler would find no room for, of these pods that have none under the line."""
    requests = cluster.pods.requests[np.concatenate(groups)]
    free = (unrequested(cluster) + cluster.nodes.requested - trial.requested).clip(0)
    allowed = [schedulable_nodes(cluster, group[0]) for group in groups]
    takers = np.repeat(allowed, list(map(len, groups)), axis=0) & cluster.nodes.open & (trial.pod_count < trial.slots)
    takers &= ((requests[:, None] == 0) | (requests[:, None] <= free)).all(axis=2)
    stay = ~takers.any(axis=1)
    beyond_room = requests.sum(axis=0) - free[takers.any(axis=0)].sum(axis=0)
    return int(stay.sum()), np.maximum(requests[stay].sum(axis=0), beyond_room)


def _may_be_too_small(
    placer: Placer, node: int, gone: Ints, count: int, requests: Floats, shapes: Sequence[InstanceType], share: float
) -> bool:
    """Whether a cheaper shape holds these requests, and would be over the line with the pods that are not `gone`."""
    cluster, nodes = placer.cluster, placer.cluster.nodes
    taints, daemons = set(nodes[node].taints), cluster.pods.requests[(cluster.pods.node == node) & cluster.pods.daemon]
    rooms = {
        shape.allocatable
        for shape in shapes
        if shape.price < nodes.price[node] and count <= shape.slots and taints.issuperset(hard(shape.taints))
        if (requests <= np.multiply(shape.allocatable, ROOMIER if shape.name.startswith(BY_SIZE) else 1)).all()
    }
    if not rooms:
        return False
    for pod in gone:
        cluster.unassign(pod)
    trial = node_loads(cluster)._replace(allocatable=nodes.allocatable.copy(), stale=np.zeros_like(nodes.stale))

    def is_over_line(room: Amount) -> bool:
        trial.allocatable[node] = size = share * (daemons.sum(axis=0) + room)
        return risk_with(placer.model, trial, node, pod_loads(cluster), 0, 0.0) > PACKING.most_risk * size_of(size)

    too_small = any(map(is_over_line, rooms))
    for pod in gone:
        cluster.assign(pod, node)
    return too_small
