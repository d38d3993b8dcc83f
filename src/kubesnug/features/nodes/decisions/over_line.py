"""Which of the pods that were started over the line need a new node. A mere assumption buys none."""

import numpy as np

from kubesnug.core.arrays import Ints, Mask
from kubesnug.core.cluster import Cluster
from kubesnug.core.columns import NOWHERE
from kubesnug.core.counts import Counts
from kubesnug.core.forecast.risk import node_loads, pod_loads, risk_now, size_of
from kubesnug.core.units import CPU
from kubesnug.features.nodes.decisions.fleet import hosts_of
from kubesnug.features.nodes.settings import FleetSettings
from kubesnug.features.placement.decisions.placer import Placer
from kubesnug.features.placement.decisions.spreading import START_UP
from kubesnug.features.placement.decisions.use import by_node, follow_readings, has_settled, present_use

# Replicas of these kinds share one load, whereas each of a Job's pods brings its own.
SERVICES = ("Deployment", "StatefulSet", "Rollout")


def started_over_line(cluster: Cluster, settings: FleetSettings, now: float) -> Mask:
    """Lately. After a while, relief speaks for them."""
    return np.asarray((cluster.pods.node != NOWHERE) & (now - cluster.pods.over_line_at < 3 * settings.give_up_after))


def within_owners_requests(cluster: Cluster) -> Mask:
    """The nodes for whose relief no node is bought, as the bill would pass that of the autoscaler alone.

    Their pods' peaks together stay within the node and within what the owners request, and the cluster still has room
    for all the owners' requests, so there is no saving to spend.
    """
    pods, nodes = cluster.pods, cluster.nodes
    online = pods.live & ~pods.colocated
    peaks = np.maximum(cluster.usage.workloads.ceiling[pods.workload], np.nan_to_num(pods.usage))
    asked, peak, used = (
        by_node(cluster, np.where(online[:, None], each, 0)) for each in (pods.asked, peaks, pods.usage)
    )
    peak += (nodes.usage - nodes.reserved - used).clip(0)
    saves_nothing = (asked[nodes.open].sum(axis=0) <= nodes.allocatable[nodes.open].sum(axis=0)).all()
    return np.asarray(saves_nothing & (peak <= np.minimum(asked, nodes.allocatable)).all(axis=1))


def lift_pods_over_line(placer: Placer) -> Ints:
    """Unassign the latest of them until their nodes are under the line."""
    cluster, pods, nodes = placer.cluster, placer.cluster.pods, placer.cluster.nodes
    recent = started_over_line(cluster, placer.settings.of(FleetSettings), placer.now)
    lifted, rows = [], np.flatnonzero(recent)
    if len(rows):
        _drop_assumptions(placer, hosts_of(cluster, recent)[pods.node] & (pods.node != NOWHERE) & ~pods.colocated)
    for pod in rows[np.argsort(-pods.over_line_at[rows], kind="stable")].tolist():
        node = pods.node.item(pod)
        if risk_now(placer.model, node_loads(cluster), node, pod_loads(cluster)) > size_of(nodes.allocatable[node]):
            cluster.unassign(pod)
            lifted.append(pod)
    return np.array(lifted, np.int64)


def _drop_assumptions(placer: Placer, among: Mask) -> None:
    """Settled pods count as their readings, and others on probation as no more than they declare."""
    cluster, pods, history = placer.cluster, placer.cluster.pods, placer.cluster.usage.workloads
    use = present_use(placer, Counts(), START_UP)
    settled = use.known & has_settled(placer, START_UP)
    follow_readings(placer, use, among & settled)
    replicas = np.bincount(pods.workload[pods.node != NOWHERE], minlength=len(history.live))
    measured = np.minimum(history.replicas_read, replicas)
    for pod in np.flatnonzero(among).tolist():
        node, workload = pods.node[pod], pods.workload[pod]
        cluster.unassign(pod)
        if not (settled[pod] or history.proven[workload]):
            pods.futures[pod] = np.minimum(pods.futures[pod], np.fmax(pods.declared[pod], pods.usage[pod])[:, None])
            pods.surprise[pod] = 0
        if measured[workload] and pods[pod].workload.kind in SERVICES:  # the new replicas take part of the others' load
            pods.futures[pod, CPU] *= measured[workload] / replicas[workload]
        cluster.assign(pod, node)
