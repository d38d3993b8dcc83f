"""The two policies that also refuse nodes: Koordinator's load awareness and Crane's dynamic score."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from kubesnug.core.arrays import Floats, Ints
from kubesnug.core.cluster import Cluster
from kubesnug.core.columns import NOWHERE, Pods
from kubesnug.core.reasons import Reason, Why
from kubesnug.core.scoring import LoadAware, MultiWindow
from kubesnug.core.units import DAY, HOUR, MIB, MINUTE, RESOURCES, Amount
from kubesnug.features.placement.decisions.refusal import Refusal
from kubesnug.features.placement.decisions.scoring.load import (
    NodeUtilization,
    capacity,
    declared_limits,
    mean,
    peak,
    share,
)
from kubesnug.features.placement.decisions.scoring.rounding import nearest, settled, weighted_mean, whole_units

# What load awareness expects of a pod with no request and no limit.
UNDECLARED_USE = Amount(0.25, 200 * MIB)
WINDOWS = (("5 minutes", mean, 5), ("1 hour", peak, HOUR // MINUTE), ("1 day", peak, DAY // MINUTE))
HOT_PENALTY = 10


def load_aware(policy: LoadAware, cluster: Cluster, pod: int, now: float) -> Floats:
    size = whole_units(cluster.nodes.allocatable)
    free = np.floor(share(100 * (size - _load_with(policy, cluster, pod, now)).clip(0), size))
    weights = np.array([*policy.resource_weights, policy.dominant_resource_weight])
    return weighted_mean(np.column_stack([free, np.minimum(*free.T)]), weights)


def load_aware_refusals(policy: LoadAware, cluster: Cluster, pod: int, now: float) -> Iterator[Refusal]:
    used = nearest(100 * share(_load_with(policy, cluster, pod, now), whole_units(cluster.nodes.allocatable)))
    return _above(cluster, used, policy.usage_thresholds, "with this pod")


def _load_with(policy: LoadAware, cluster: Cluster, pod: int, now: float) -> Floats:
    estimate = partial(_expected_use, policy, cluster.pods)
    load = NodeUtilization.of(cluster, estimate, now - policy.estimate_for if policy.estimate_for else np.inf)
    return whole_units(load.level(mean, 5) + estimate(np.array([pod])))


def _expected_use(policy: LoadAware, pods: Pods, rows: Ints) -> Floats:
    limits = declared_limits(pods)[rows]
    declared = np.maximum(pods.requests[rows], limits)
    scaled = declared * np.array(policy.estimated_scaling_factors) / 100
    return np.where(declared > 0, np.where(limits > 0, np.minimum(scaled, limits), scaled), UNDECLARED_USE)


def multi_window(policy: MultiWindow, cluster: Cluster, now: float) -> Floats:
    weights = np.array([window.weight for window in policy.windows]).repeat(len(RESOURCES))
    idle = weighted_mean(100 - np.hstack(_percent_by_window(cluster)), weights)
    pods, hot = cluster.pods, np.zeros(len(idle))
    for rule in policy.hot_values:
        hosts = pods.node[np.flatnonzero(pods.placed_at > now - rule.within)]
        hot += np.bincount(hosts[hosts != NOWHERE], minlength=len(idle)) // rule.count
    return (idle - HOT_PENALTY * hot).clip(0, 100)


def multi_window_refusals(policy: MultiWindow, cluster: Cluster) -> Iterator[Refusal]:
    for window, (span, _, _), used in zip(policy.windows, WINDOWS, _percent_by_window(cluster), strict=True):
        yield from _above(cluster, used, (window.threshold, window.threshold), f"over {span}")


def _percent_by_window(cluster: Cluster) -> list[Floats]:
    load, whole = NodeUtilization.of(cluster), capacity(cluster)
    return [settled(100 * share(load.level(statistic, minutes), whole)) for _, statistic, minutes in WINDOWS]


def _above(cluster: Cluster, percents: Floats, thresholds: tuple[float, float], when: str) -> Iterator[Refusal]:
    def why(resource: int, row: int) -> Why:
        detail = f"{RESOURCES[resource]} {when}" + (", by requests" if cluster.nodes.stale[row] else "")
        numbers = {"percent": float(percents[row, resource]), "threshold": thresholds[resource]}
        return Why(Reason.OVER_THRESHOLD, detail, numbers)

    for resource, threshold in enumerate(thresholds):
        if threshold:
            yield Refusal(percents[:, resource] > threshold, partial(why, resource))
