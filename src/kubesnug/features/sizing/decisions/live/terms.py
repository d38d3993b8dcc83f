"""What a pod should request, and what bounds it."""

from collections.abc import Mapping
from typing import NamedTuple
from zlib import crc32

from msgspec import Struct

from kubesnug.core.objects import Workload
from kubesnug.core.reasons import Why
from kubesnug.core.units import Amount
from kubesnug.features.sizing.model.records import LearnedFloor, ResourcePolicy
from kubesnug.features.sizing.model.workloads import HpaTarget, LimitRange, Quota


class TargetRequests(NamedTuple):
    requests: Mapping[str, float]  # of the whole pod; a resource without a key stays as it is
    why: Why
    settled: bool = False  # it comes from history
    may_cut: bool = True
    assumed: Amount | None = None  # as in a SizeRecord


class SizingBounds(Struct, frozen=True, kw_only=True):
    workload: Workload
    resource_policy: ResourcePolicy = ResourcePolicy()
    floors: Mapping[str, LearnedFloor] = {}
    hpa_targets: tuple[HpaTarget, ...] = ()  # percentages of requests, which must therefore be the owner's
    limit_ranges: tuple[LimitRange, ...] = ()
    quotas: tuple[Quota, ...] = ()
    replicas: int = 1
    use: Mapping[str, Amount] = {}  # by container, where the pod has several

    @property
    def plain(self) -> bool:
        """Without desired requests, nothing would change."""
        return self.resource_policy == ResourcePolicy() and not self.floors and not self.hpa_targets


def in_rollout(workload: Workload, percent: float) -> bool:
    """A workload that is in stays in as the percentage grows."""
    return crc32("/".join(workload).encode()) % 10_000 < 100 * percent
