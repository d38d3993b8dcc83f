"""Pods that never move. Should they come to peak together, nothing could relieve their node."""

import numpy as np

from kubesnug.core.arrays import Floats, Ints, Mask
from kubesnug.core.cluster import Cluster
from kubesnug.core.columns import NOWHERE

# A peak below this share of a node is pooled as usual. It takes many such pods to fill one, and they rarely all rise.
LARGE = 1 / 8


def peaks(cluster: Cluster, rows: Ints) -> Floats:
    """The most that each has used, up to what it declared. Plain Kubernetes would have kept that much free for it."""
    pods = cluster.pods
    return np.minimum(np.nan_to_num(cluster.usage.workloads.ceiling[pods.workload[rows]]), pods.declared[rows])


def too_small_for_peaks(cluster: Cluster, pod: int) -> Mask:
    """The nodes that could not hold this pod beside their other large pinned ones, each at its peak."""
    pods, room = cluster.pods, cluster.nodes.allocatable
    if not pods[pod].never_moves:
        return np.zeros_like(cluster.nodes.live)
    rows = np.flatnonzero(pods.never_moves & (pods.node != NOWHERE))
    rows = rows[rows != pod]
    own, others, taken = peaks(cluster, np.array([pod])), peaks(cluster, rows), np.zeros_like(room)
    np.add.at(taken, pods.node[rows], others * (others >= LARGE * room[pods.node[rows]]))
    return np.asarray(((own >= LARGE * room) & (taken > 0) & (taken + own > room)).any(axis=1))
