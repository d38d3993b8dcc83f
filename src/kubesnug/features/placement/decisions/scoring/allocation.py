"""Policies that read requests and sizes alone."""

import numpy as np

from kubesnug.core.arrays import Floats, Ints, Mask
from kubesnug.core.cluster import Cluster
from kubesnug.core.columns import NOWHERE, Pods
from kubesnug.core.objects import Pod
from kubesnug.core.scoring import LeastAllocated, MostAllocated, SmallestNodeFirst
from kubesnug.core.units import MIB, RESOURCES, Amount
from kubesnug.features.placement.decisions.memo import memo
from kubesnug.features.placement.decisions.scoring.load import share
from kubesnug.features.placement.decisions.scoring.rounding import weighted_mean, whole_units

# What kube-scheduler scores a container without a request as.
UNSET_REQUEST = Amount(0.1, 200 * MIB)


def allocated(policy: MostAllocated | LeastAllocated, cluster: Cluster, pod: int) -> Floats:
    size = whole_units(cluster.nodes.allocatable)
    taken = np.minimum(whole_units(_requested_with(cluster, pod)), size)
    scores = np.floor(share(100 * (taken if isinstance(policy, MostAllocated) else size - taken), size))
    return weighted_mean(scores, np.array(policy.resource_weights))


def smallest_node_first(policy: SmallestNodeFirst, cluster: Cluster, candidates: Mask) -> Floats:
    weights = np.array(policy.resource_weights)
    rank = weighted_mean(whole_units(cluster.nodes.allocatable), weights) * (1 if policy.reverse else -1)
    rank -= rank[candidates].min(initial=rank.max())
    scores: Floats = np.floor(100 * rank / rank[candidates].max(initial=1))
    return scores


def _requested_with(cluster: Cluster, pod: int) -> Floats:
    pods = cluster.pods
    requested: Floats = cluster.nodes.requested + pods.requests[pod]
    rows, padding = memo(_undeclared, pods)
    if len(rows):
        padding = padding * (pods.resized_at[rows, None] == -np.inf)
        hosts = pods.node[rows] - NOWHERE
        for resource, column in enumerate(padding.T):
            requested[:, resource] += np.bincount(hosts, column, len(requested) + 1)[1:] + column[rows == pod].sum()
    return requested


def _undeclared(pods: Pods) -> tuple[Ints, Floats]:
    """The pods with a container that lacks a request, and what that adds until they are resized."""
    padding = pods.derived(_padding, _padding, (np.float64, 2))
    rows = np.flatnonzero(pods.live & np.logical_or(*padding.T))
    return rows, padding[rows]


def _padding(pod: Pod) -> list[float]:
    return [pod.request(name, unset) - pod.request(name) for name, unset in zip(RESOURCES, UNSET_REQUEST, strict=True)]
