"""Counts of pods by node."""

from typing import NamedTuple

import numpy as np

from kubesnug.core.arrays import Floats, Ints, Mask
from kubesnug.core.cluster import Cluster
from kubesnug.core.kernel import lean_kernel

# Few pods match, so a scan first asks a whole block at once, which vectorises.
BLOCK = 256


class Census(NamedTuple):
    bound: Ints  # by node
    nominated: Ints  # booked there, but not yet bound by kube-scheduler

    @property
    def booked(self) -> Ints:
        return self.bound + self.nominated


def take_census(cluster: Cluster, weights: Ints | Mask) -> Census:
    """Count pods, each as the weight of its profile."""
    pods = cluster.pods
    counts = np.zeros((2, len(cluster.nodes.live)), np.int64)
    if len(rows := np.flatnonzero(weights != 0)):
        unbound = pods.derived("unbound", lambda pod: pod.started is None, np.bool_)
        _count_profiles(pods.profile, pods.node, unbound, weights.astype(np.int32), rows[0], rows[-1], counts)
    return Census(counts[0], counts[1])


def count_nominated(cluster: Cluster, profile_rows: Ints) -> Ints:
    chosen = np.zeros_like(cluster.profiles.live)
    chosen[profile_rows] = True
    return take_census(cluster, chosen).nominated


def count_image(cluster: Cluster, image: int) -> Ints:
    counts = np.zeros(len(cluster.nodes.live), np.int64)
    _count_equal(cluster.pods.image, image, cluster.pods.node, counts)
    return counts


def sum_by_node(cluster: Cluster, by_pod: Floats) -> Floats:
    sums = np.zeros(len(cluster.nodes.live))
    _add_up(by_pod, cluster.pods.node, sums)
    return sums


@lean_kernel
def _count_profiles(
    profile: Ints, node: Ints, unbound: Mask, weights: Ints, first: int, last: int, counts: Ints
) -> None:
    low, high = np.int32(first), np.int32(last)
    for start in range(0, len(profile), BLOCK):
        block = profile[start : start + BLOCK]
        found = False
        for each in range(len(block)):
            found |= (low <= block[each]) & (block[each] <= high)
        if found:
            for pod in range(start, start + len(block)):
                if weights[np.uint32(max(profile[pod], 0))] and node[pod] >= 0:
                    counts[1 if unbound[pod] else 0, node[pod]] += weights[profile[pod]]


@lean_kernel
def _count_equal(codes: Ints, code: int, node: Ints, counts: Ints) -> None:
    for start in range(0, len(codes), BLOCK):
        block = codes[start : start + BLOCK]
        found = False
        for each in range(len(block)):
            found |= block[each] == code
        if found:
            for pod in range(start, start + len(block)):
                if codes[pod] == code and node[pod] >= 0:
                    counts[node[pod]] += 1


@lean_kernel
def _add_up(by_pod: Floats, node: Ints, sums: Floats) -> None:
    for pod in range(len(by_pod)):
        if by_pod[pod] and node[pod] >= 0:
            sums[node[pod]] += by_pod[pod]
