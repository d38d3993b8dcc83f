"""What owners have said about disrupting their pods."""

import math
from typing import NamedTuple

from kubesnug.core.constraints import Selector, selects
from kubesnug.core.objects import Pod


class ReplacementStrategy(NamedTuple):
    """How a workload's pod may be replaced."""

    surges: bool = True  # its replacement may start beside it
    may_stop: bool = False  # downtime is allowed
    stops_in: float = 0.0  # under Recreate, the seconds for which its replacement may have to wait


def usual_strategy(pod: Pod) -> ReplacementStrategy:
    """Only a Deployment's pod can have two copies, and a Job serves nobody."""
    return ReplacementStrategy(pod.workload.kind == "Deployment", pod.offline or pod.workload.is_batch)


class DisruptionBudget(NamedTuple):
    namespace: str
    name: str
    selector: Selector | None
    min_available: int | str | None = None
    max_unavailable: int | str | None = None

    def covers(self, pod: Pod) -> bool:
        return pod.namespace == self.namespace and selects(self.selector, pod.labels)

    def disruptions(self, pods: int, ready: int) -> int:
        """How many of its Ready pods may be evicted. As in Kubernetes, percentages round up."""
        if self.max_unavailable is not None:
            return ready - max(pods - _count(self.max_unavailable, pods), 0)
        return 0 if self.min_available is None else ready - _count(self.min_available, pods)

    def keeps_one_ready(self, pods: int) -> bool:
        asked = self.min_available
        return asked is not None and asked != "100%" and _count(asked, pods) == 1


def _count(given: int | str, pods: int) -> int:
    return given if isinstance(given, int) else math.ceil(int(given.removesuffix("%")) * pods / 100)
