"""Which nodes will stay. Pods are placed on those, so that ordinary releases empty the others."""

import numpy as np

from kubesnug.core.arrays import Floats, Ints, Mask
from kubesnug.core.cluster import Cluster
from kubesnug.core.columns import NOWHERE
from kubesnug.core.forecast.risk import RiskModel, loads_and_lines, node_loads, pod_loads, sizes_of
from kubesnug.core.objects import Anchor
from kubesnug.features.placement.decisions.capacity_types import virtual_nodes
from kubesnug.features.placement.decisions.constraints.labels import Topology
from kubesnug.features.placement.decisions.constraints.preferred import best_liked
from kubesnug.features.placement.decisions.constraints.taints import hard


def rank_nodes(cluster: Cluster, model: RiskModel) -> Ints:
    """Set each node's `anchor` and `surplus`. Returns the nodes, the one that is most worth keeping first."""
    pods, nodes = cluster.pods, cluster.nodes
    anchors = np.flatnonzero((pods.anchor > Anchor.NONE) & (pods.node != NOWHERE))
    nodes.anchor[:] = np.where(cluster.staying_nodes, Anchor.FIXED, Anchor.NONE)
    np.maximum.at(nodes.anchor, pods.node[anchors], pods.anchor[anchors])
    needed, of_daemons = _needed(cluster, model)
    carried, rows = (needed - of_daemons).clip(0), np.flatnonzero(nodes.live & ~virtual_nodes(cluster))
    # A full node that is cheap for its size takes the most moves to empty, and saves the least.
    worth = sizes_of(carried[rows]) / _prices(cluster)[rows]
    rows = rows[np.lexsort((-worth, -nodes.anchor[rows], ~nodes.open[rows]))]
    room = np.column_stack([nodes.allocatable, nodes.slots]) - of_daemons
    pools = nodes.derived("hard taints", lambda node: hash(tuple(hard(node.taints))), np.int64)[rows]
    nodes.surplus[:] = 0
    for pool in (rows[pools == each] for each in np.unique(pools)):
        room_before = room[pool].cumsum(axis=0) - room[pool]
        spare = pool[(room_before >= carried[pool].sum(axis=0)).all(axis=1) & (nodes.anchor[pool] < Anchor.FIXED)]
        nodes.surplus[spare] = 1 + np.arange(len(spare))
    cluster.ranked_at = cluster.usage.version, cluster.scales_down
    return rows


def likeliest_to_stay(cluster: Cluster, pod: int, safe: Mask) -> Mask:
    """Of the safe nodes. The owner's preferred nodes come before that, and so does keeping replicas apart."""
    nodes, anchored = cluster.nodes, cluster.pods.anchor[pod] > Anchor.NONE
    if not (anchored or nodes.surplus[safe].any()):
        return safe
    liked = best_liked(cluster, pod, safe)
    among = apart if (apart := liked & _apart_from_newest(cluster, pod)).any() else liked
    # A pod that will keep its node goes where others do so already.
    rank = np.where(nodes.stale, np.inf, nodes.surplus - anchored * nodes.anchor / (1 + Anchor.FIXED))
    return np.asarray(among & (rank == rank[among].min()))


def apart_from_replicas(cluster: Cluster, pod: int) -> Mask:
    """The nodes on which the pod would not leave its whole workload in one place."""
    apart = np.ones_like(cluster.nodes.live)
    for domains in failure_domains(cluster, pod):
        if len(taken := np.unique(domains[hosts_of_replicas(cluster, pod)])) == 1:
            apart &= domains != taken[0]
    return apart


def _apart_from_newest(cluster: Cluster, pod: int) -> Mask:
    """The older replicas may be about to go, in a release, so it is not enough that those are elsewhere."""
    pods, apart = cluster.pods, np.ones_like(cluster.nodes.live)
    rows = _replicas(cluster, pod)
    newest_first = rows[np.argsort(-pods.placed_at[rows])].tolist()
    if (newest := next((row for row in newest_first if not pods[row].terminating), None)) is not None:
        for domains in failure_domains(cluster, pod):
            apart &= domains != domains[pods.node[newest]]
    return apart


def hosts_of_replicas(cluster: Cluster, pod: int) -> Ints:
    pods = cluster.pods
    return np.asarray(pods.node[[row for row in _replicas(cluster, pod).tolist() if not pods[row].terminating]])


def _replicas(cluster: Cluster, pod: int) -> Ints:
    pods = cluster.pods
    rows = np.flatnonzero(pods.workload == pods.workload[pod])
    return np.asarray(rows[pods.node[rows] != NOWHERE])


def failure_domains(cluster: Cluster, pod: int) -> list[Ints]:
    """Numbers by node: of the nodes themselves, and of each topology over which the pod would like to be spread."""
    item, nodes = cluster.pods[pod], cluster.nodes
    if item.workload.is_batch or item.offline:
        return []
    keys = {each.topology_key for each in item.constraints.spread if not each.required}
    keys |= {each.topology_key for each in item.constraints.preferred_pods if each.weight < 0}
    topologies = (Topology.of(nodes, key) for key in sorted(keys))
    return [np.arange(len(nodes.live)), *(each.domain for each in topologies if each.domains_among(nodes.live) > 1)]


def _needed(cluster: Cluster, model: RiskModel) -> tuple[Floats, Floats]:
    """[node, CPU, memory and slots]: what its pods need with their pooled tail, and its DaemonSets' part of that."""
    pods, nodes = cluster.pods, cluster.nodes
    load, line = loads_and_lines(model, node_loads(cluster), pod_loads(cluster), nodes.live)
    with_tail = np.where(line > 0, nodes.allocatable - line + load, load)
    needed = np.maximum(with_tail, nodes.requested * (nodes.allocatable / nodes.advertised.clip(1e-9)))
    needed = np.minimum(needed, 2 * nodes.allocatable)  # one pod's absurd request must not keep every node
    daemons = np.flatnonzero(pods.daemon & ~pods.colocated & (pods.node != NOWHERE))
    of_daemons = np.zeros((len(nodes.live), 3))
    np.add.at(of_daemons, pods.node[daemons], np.column_stack([pods.requests[daemons], np.ones(len(daemons))]))
    return np.column_stack([needed, nodes.pod_count]), of_daemons


def _prices(cluster: Cluster) -> Floats:
    """Sizes stand in for prices unless all are known."""
    nodes, prices = cluster.nodes, cluster.nodes.price.copy()
    for name in cluster.prices.keys() & nodes.rows.keys():
        prices[nodes.rows[name]] = cluster.prices[name]
    return prices if prices[nodes.live].all() else sizes_of(nodes.allocatable).clip(1e-9)
