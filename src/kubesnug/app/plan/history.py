"""From containers' histories to the use of each of a workload's pods."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple, SupportsFloat

import numpy as np
from scipy.ndimage import grey_opening

from kubesnug.core.arrays import Floats, Ints
from kubesnug.core.evidence import ContainerEvidence, Evidence
from kubesnug.core.objects import Workload
from kubesnug.core.units import CPU, MEMORY, STEP, Amount

TYPICAL = 0.75
# While pods are replaced, a step sees both the old and the new. A count must last this long to be believed.
LASTING_STEPS = 3


class PodHistory(NamedTuple):
    """Whole pods, for each step. Use is NaN where it is not known."""

    pods: Ints
    mean_cpu: Floats
    top: Floats  # [step, resource], of the busiest pod

    @classmethod
    def unknown(cls, steps: int) -> "PodHistory":
        return cls(np.zeros(steps, np.int64), np.full(steps, np.nan), np.full((steps, 2), np.nan))

    @property
    def measured(self) -> bool:
        return bool(self.pods.any())

    def level(self, otherwise: Amount, quantile: float = TYPICAL) -> Amount:
        return self._reduced(lambda known: np.quantile(known, quantile), otherwise)

    def mean(self, otherwise: Amount) -> Amount:
        return self._reduced(np.mean, otherwise)

    def _reduced(self, reduce: Callable[[Floats], SupportsFloat], otherwise: Amount) -> Amount:
        """Of an average pod's CPU and the largest pod's memory."""
        known = (each[~np.isnan(each)] for each in (self.mean_cpu, self.top[:, MEMORY]))
        pairs = zip(known, otherwise, strict=True)
        return Amount(*(float(reduce(each)) if len(each) else stand_in for each, stand_in in pairs))

    def steady(self, today: int, *, throughout: bool) -> "PodHistory":
        """A service's counts. Where it has no samples, it had as many pods as `today`."""
        gaps = self.pods == 0
        if not throughout:
            gaps &= np.logical_or.accumulate(~gaps) & np.logical_or.accumulate(~gaps[::-1])[::-1]
        count = np.where(gaps, today, self.pods)
        lasting = count if count.min() == count.max() else grey_opening(count, (LASTING_STEPS,))
        return self._replace(pods=np.maximum(lasting, count > 0))

    def by_pod(self, requests: Amount) -> Floats:
        """[step, pod, resource]. The first pod is the busiest, and the others share the rest of the CPU."""
        mean, top = self.mean_cpu, self.top
        if np.isnan(mean).any() or np.isnan(top).any():
            typical = self.level(requests)
            mean, top = np.nan_to_num(mean, nan=typical.cpu), np.where(np.isnan(top), typical, top)
        busiest = np.clip(top[:, CPU], mean, np.maximum(self.pods, 1) * mean)
        usage = np.empty((len(mean), self.pods.max(), 2), np.float32)
        usage[:, :, CPU] = ((self.pods * mean - busiest) / np.maximum(self.pods - 1, 1))[:, None].clip(0)
        usage[:, :1, CPU] = busiest[:, None]
        usage[:, :, MEMORY] = top[:, MEMORY, None]
        usage[np.arange(usage.shape[1]) >= self.pods[:, None]] = np.nan
        return usage


class Histories:
    """From the first step in which anything has a sample to the last."""

    def __init__(self, evidence: Evidence) -> None:
        self._containers: defaultdict[Workload, list[ContainerEvidence]] = defaultdict(list)
        sampled = np.zeros(evidence.steps, np.bool_)
        for (workload, _), container in evidence.containers.items():
            self._containers[workload].append(container)
            sampled |= ~np.isnan(container.replicas)
        first, stop = int(sampled.argmax()), len(sampled) - int(sampled[::-1].argmax())
        self._span = slice(first, stop)
        self.start, self.steps = int(evidence.start) + first * STEP, stop - first
        self.workloads = frozenset(self._containers)

    def of(self, workload: Workload) -> PodHistory:
        if workload not in self.workloads:
            return PodHistory.unknown(self.steps)
        columns = [(each.replicas, each.cpu_mean, each.cpu_max, each.memory) for each in self._containers[workload]]
        series = np.array(columns)[:, :, self._span]
        sums = series[0] if len(series) == 1 else np.where(np.isnan(series).all(axis=0), np.nan, np.nansum(series, 0))
        count = np.fmax.reduce(series[:, 0], initial=0).astype(np.int64)
        return PodHistory(count, sums[1], sums[2:].T)
