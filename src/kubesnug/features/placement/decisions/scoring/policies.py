"""Every scoring policy but the pooled one, which the placer computes from the forecast."""

from collections.abc import Iterator

import numpy as np

from kubesnug.core import scoring
from kubesnug.core.arrays import Floats, Mask
from kubesnug.core.cluster import Cluster
from kubesnug.features.placement.decisions.refusal import Refusal
from kubesnug.features.placement.decisions.scoring import allocation, overcommitment, thresholds, trimaran


def score(policy: scoring.ScoringPolicy, cluster: Cluster, pod: int, candidates: Mask, now: float) -> Floats:
    """From 0 to 100 for the candidates, and 0 for other nodes."""
    match policy:
        case scoring.TargetLoadPacking():
            scores = trimaran.target_load_packing(policy, cluster, pod)
        case scoring.LoadVariationRiskBalancing():
            scores = trimaran.load_variation_risk_balancing(policy, cluster, pod)
        case scoring.LowRiskOverCommitment():
            scores = overcommitment.low_risk_overcommitment(policy, cluster, pod)
        case scoring.MostAllocated() | scoring.LeastAllocated():
            scores = allocation.allocated(policy, cluster, pod)
        case scoring.SmallestNodeFirst():
            scores = allocation.smallest_node_first(policy, cluster, candidates)
        case scoring.LoadAware():
            scores = thresholds.load_aware(policy, cluster, pod, now)
        case scoring.MultiWindow():
            scores = thresholds.multi_window(policy, cluster, now)
        case scoring.Pooled():
            raise TypeError("the placer computes the pooled score")
    return np.where(candidates, scores, 0.0)


def refusals(policy: scoring.ScoringPolicy, cluster: Cluster, pod: int, now: float) -> Iterator[Refusal]:
    """A DaemonSet's pod has only one node, so no threshold refuses it."""
    if isinstance(policy, scoring.LoadAware) and not cluster.pods.daemon[pod]:
        yield from thresholds.load_aware_refusals(policy, cluster, pod, now)
    elif isinstance(policy, scoring.MultiWindow) and not cluster.pods.daemon[pod]:
        yield from thresholds.multi_window_refusals(policy, cluster)
