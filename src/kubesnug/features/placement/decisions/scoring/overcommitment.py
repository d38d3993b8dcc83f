"""Trimaran's LowRiskOverCommitment."""

import numpy as np

from kubesnug.core.arrays import Floats, Ints
from kubesnug.core.cluster import Cluster
from kubesnug.core.columns import Nodes
from kubesnug.core.kernel import kernel
from kubesnug.core.scoring import LowRiskOverCommitment
from kubesnug.features.placement.decisions.memo import memo
from kubesnug.features.placement.decisions.scoring.load import NodeUtilization, capacity, declared_limits, mean, share
from kubesnug.features.placement.decisions.scoring.rounding import nearest, whole_units
from kubesnug.features.placement.decisions.scoring.trimaran import WINDOW_MINUTES

# Of the largest variance that a fraction with a given mean can have.
MOST_VARIANCE = 0.99


def low_risk_overcommitment(policy: LowRiskOverCommitment, cluster: Cluster, pod: int) -> Floats:
    if not (cluster.pods.requests[pod].any() or declared_limits(cluster.pods)[pod].any()):
        return np.zeros(len(cluster.nodes.live))
    from_limits, from_load = risks(policy, cluster, pod)
    weights = np.array(policy.risk_limit_weights)
    return nearest(100 * (1 - np.maximum(*(weights * from_limits + (1 - weights) * from_load).clip(0, 1).T)))


def risks(policy: LowRiskOverCommitment, cluster: Cluster, pod: int) -> tuple[Floats, Floats]:
    """The risk from limits and the risk from load, each [node, resource]."""
    pods, nodes = cluster.pods, cluster.nodes
    declared, limits = declared_limits(pods), np.zeros_like(nodes.requested)
    _add_limits(pods.node, pods.requests, declared, limits)
    size, requested, limited = whole_units(nodes.allocatable), whole_units(nodes.requested), whole_units(limits)
    requested_after = np.minimum(requested + whole_units(pods.requests[pod]), size)
    limited_after = limited + whole_units(np.maximum(pods.requests[pod], declared[pod]))
    from_limits = share((limited_after - size).clip(0), limited_after - requested_after)

    load, whole = NodeUtilization.of(cluster), capacity(cluster)
    level = share(load.level(mean, WINDOW_MINUTES), whole).clip(0, 1)
    deviation = share(load.deviation(WINDOW_MINUTES), whole) * policy.smoothing_window_size**0.5
    inputs = np.stack([level, deviation, share(requested, size).clip(0, 1), share(limited, size)])
    # The beta function is slow, and from one pod to the next only one node's inputs change.
    known, from_load = memo(_last_load_risk, nodes)
    changed = (inputs != known).any(axis=0)
    known[:], from_load[changed] = inputs, _load_risk(*inputs[:, changed])
    return from_limits, from_load.copy()


def _last_load_risk(nodes: Nodes) -> tuple[Floats, Floats]:
    return np.full((4, *nodes.requested.shape), np.nan), np.zeros_like(nodes.requested)


def _load_risk(level: Floats, deviation: Floats, requested: Floats, limited: Floats) -> Floats:
    """The chance that use passes requests, given that it stays within limits. All are fractions of the node."""
    from scipy.special import betainc

    variance = np.minimum(deviation**2, MOST_VARIANCE * level * (1 - level))
    within = (level <= requested + 1e-6).astype(np.float64)
    fitted = variance > 0
    level = level[fitted]
    concentration = level * (1 - level) / variance[fitted] - 1
    alpha, beta = level * concentration, (1 - level) * concentration
    chance, possible = betainc(alpha, beta, requested[fitted]), betainc(alpha, beta, limited[fitted].clip(0, 1))
    within[fitted] = (chance / np.where(possible > 0, possible, 1)).clip(0, 1)
    return np.where(limited == 0, 0, 1 - within)


@kernel
def _add_limits(node: Ints, requests: Floats, limits: Floats, sums: Floats) -> None:
    for pod in range(len(node)):
        if node[pod] >= 0:
            for resource in range(2):
                sums[node[pod], resource] += max(requests[pod, resource], limits[pod, resource])
