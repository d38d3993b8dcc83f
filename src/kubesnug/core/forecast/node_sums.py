"""Adds up the pods' futures on each node, with the load that no pod explains."""

import numpy as np

from kubesnug.core.arrays import Floats, Ints
from kubesnug.core.cluster import Cluster
from kubesnug.core.columns import NOWHERE, Nodes
from kubesnug.core.forecast.contention import follow_pressure
from kubesnug.core.kernel import lean_kernel
from kubesnug.core.units import MINUTE

# How long a new node's first sample, or a new pod's share of its node's sample, may take to arrive.
FIRST_SAMPLE_DELAY = 3 * MINUTE
OFFLINE_PODS_LINGER = 2 * MINUTE
# Load that no pod explains has no history, so it is taken to vary by this share of itself.
UNEXPLAINED_DEVIATION = (0.2, 0.04)


def mark_stale(nodes: Nodes, now: float, max_age: float) -> None:
    fresh = now - nodes.measured_at <= max_age
    # A node that has just joined holds only just-placed pods. Judging it by requests would let a burst flood it.
    joining = np.isinf(nodes.measured_at) & (now - nodes.created <= FIRST_SAMPLE_DELAY) & fresh.any()
    nodes.stale[:] = nodes.live & ~fresh & ~joining


def add_up(cluster: Cluster, usage: Floats) -> None:
    """`usage` holds the pods' recent samples, and NaN for the others."""
    pods, nodes = cluster.pods, cluster.nodes
    # What each pod is taken to have contributed to its node's last sample.
    settled = pods.placed_at < nodes.measured_at[pods.node] - FIRST_SAMPLE_DELAY
    sampled = np.where(np.isnan(usage), pods.futures[:, :, 0] * settled[:, None], usage)
    nodes.risk[:] = np.nan
    of_offline_pods = _follow_offline_pods(cluster, usage) if pods.colocated.any() or nodes.offline_usage.any() else 0.0
    sums = nodes.futures, nodes.surprise, nodes.requested, nodes.stake, nodes.variance, nodes.jumps
    for column in sums:
        column.fill(0)
    _sum_by_node(
        np.where(pods.colocated, NOWHERE, pods.node),
        (pods.futures, pods.surprise, pods.requests, pods.stake, pods.variance, pods.jumps),
        sums,
        sampled,
        nodes.usage - nodes.reserved - of_offline_pods,
    )
    follow_pressure(nodes)


def _follow_offline_pods(cluster: Cluster, usage: Floats) -> Floats:
    """A node's reading holds an offline pod before its own does, and for a while after it has gone or been squeezed."""
    pods, nodes, rows = cluster.pods, cluster.nodes, cluster.placed_offline_pods()
    present, guessed = np.zeros((2, *nodes.offline_usage.shape))
    np.add.at(present, pods.node[rows], np.nan_to_num(usage[rows]))
    np.add.at(guessed, pods.node[rows], np.minimum(pods.declared[rows], pods.limits[rows]) * np.isnan(usage[rows]))
    renewed = (present >= nodes.offline_usage).all(axis=1) | (
        nodes.measured_at - nodes.offline_usage_at > OFFLINE_PODS_LINGER
    )
    nodes.offline_usage[:] = np.where(renewed[:, None], present, np.maximum(present, nodes.offline_usage))
    nodes.offline_usage_at[renewed] = nodes.measured_at[renewed].clip(0)
    return np.asarray(np.maximum(nodes.offline_usage, present + guessed))


@lean_kernel
def _sum_by_node(
    hosts: Ints,
    pods: tuple[Floats, Floats, Floats, Floats, Floats, Floats],
    nodes: tuple[Floats, Floats, Floats, Floats, Floats, Floats],
    sampled: Floats,
    unexplained: Floats,
) -> None:
    futures, surprise, requested, stake, variance, jumps = nodes
    pod_futures, pod_surprise, requests, pod_stake, pod_variance, pod_jumps = pods
    for pod, node in enumerate(hosts):
        if node == NOWHERE:
            continue
        stake[node] += pod_stake[pod]
        variance[node] += pod_variance[pod]
        for size in range(jumps.shape[1]):
            jumps[node, size] += pod_jumps[pod, size]
        for resource in range(2):
            surprise[node, resource] += pod_surprise[pod, resource]
            requested[node, resource] += requests[pod, resource]
            unexplained[node, resource] -= sampled[pod, resource]
            total, own = futures[node, resource], pod_futures[pod, resource]
            for future in range(len(total)):
                total[future] += own[future]
    for node in range(len(futures)):
        for resource in range(2):
            if unexplained[node, resource] > 0:
                for future in range(futures.shape[2]):
                    futures[node, resource, future] += unexplained[node, resource]
                surprise[node, resource] += (UNEXPLAINED_DEVIATION[resource] * unexplained[node, resource]) ** 2
