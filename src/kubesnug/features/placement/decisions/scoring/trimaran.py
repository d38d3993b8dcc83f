"""Trimaran's TargetLoadPacking and LoadVariationRiskBalancing."""

from functools import partial

import numpy as np

from kubesnug.core.arrays import Floats, Ints
from kubesnug.core.cluster import Cluster
from kubesnug.core.columns import Pods
from kubesnug.core.objects import Pod
from kubesnug.core.scoring import LoadVariationRiskBalancing, TargetLoadPacking
from kubesnug.core.units import CPU
from kubesnug.features.placement.decisions.scoring.load import NodeUtilization, capacity, mean, share
from kubesnug.features.placement.decisions.scoring.rounding import nearest, settled

WINDOW_MINUTES = 15


def target_load_packing(policy: TargetLoadPacking, cluster: Cluster, pod: int) -> Floats:
    estimate = partial(_expected_cpu, policy, cluster.pods)
    cores = (
        NodeUtilization.of(cluster, estimate).level(mean, WINDOW_MINUTES)[:, CPU] + estimate(np.array([pod]))[0, CPU]
    )
    used, target = settled(100 * share(cores, capacity(cluster)[:, CPU])), policy.target_utilization
    rising, falling = target + (100 - target) * used / target, target * (100 - used).clip(0) / (100 - target)
    return nearest(np.where(used <= target, rising, falling))


def _expected_cpu(policy: TargetLoadPacking, pods: Pods, rows: Ints) -> Floats:
    limited, unset, requested, declared = pods.derived(_cpu_parts, _cpu_parts, (np.float64, 4))[rows].T
    # A resize gives only the pod's total, so its containers keep their shares of that.
    requests = pods.requests[rows, CPU]
    sized = (declared == 0) & (unset > 0) & (requests > 0)
    requested = np.where(sized, requests, requested * share(requests, declared))
    expected = np.zeros((len(rows), 2))
    expected[:, CPU] = limited + ~sized * unset * policy.default_cpu
    expected[:, CPU] += nearest(1000 * requested * policy.requests_multiplier) / 1000
    return expected


def _cpu_parts(pod: Pod) -> tuple[float, float, float, float]:
    """Limits and overhead; containers that declare nothing; requests of those with no limit; the pod's request."""
    declared = [(each.requests, each.limits) for each in pod.containers if each.role == "app"]
    if "cpu" in pod.pod_requests or "cpu" in pod.pod_limits:
        declared = [(pod.pod_requests, pod.pod_limits)]
    limited = sum(limits.get("cpu", 0.0) for _, limits in declared) + pod.overhead.get("cpu", 0.0)
    unlimited = [requests.get("cpu") for requests, limits in declared if "cpu" not in limits]
    return limited, unlimited.count(None), sum(filter(None, unlimited)), pod.request("cpu")


def load_variation_risk_balancing(policy: LoadVariationRiskBalancing, cluster: Cluster, pod: int) -> Floats:
    return nearest(np.minimum(*risk_balance_by_resource(policy, cluster, pod).T))


def risk_balance_by_resource(policy: LoadVariationRiskBalancing, cluster: Cluster, pod: int) -> Floats:
    load, whole = NodeUtilization.of(cluster), capacity(cluster)
    level = share(load.level(mean, WINDOW_MINUTES), whole) + share(
        cluster.pods.requests[pod], cluster.nodes.allocatable
    )
    root = 1 / policy.safe_variance_sensitivity if policy.safe_variance_sensitivity else np.inf
    variation = policy.safe_variance_margin * share(load.deviation(WINDOW_MINUTES), whole).clip(0, 1) ** root
    risk: Floats = (level.clip(0, 1) + variation.clip(0, 1)) / 2
    return 100 * (1 - risk)
