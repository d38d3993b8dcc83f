"""What sizing proposes, and on what grounds."""

from collections.abc import Callable, Mapping
from typing import Literal

from msgspec import Struct

from kubesnug.core.objects import Workload
from kubesnug.core.reasons import Reason, Why
from kubesnug.core.sizes import KeptRequests, Size
from kubesnug.core.units import NOTHING, Amount
from kubesnug.features.sizing.model.records import ResourcePolicy
from kubesnug.features.sizing.model.workloads import HpaTarget

Qos = Literal["Guaranteed", "Burstable", "BestEffort"]
Confidence = Literal["none", "low", "medium", "high"]

POOLED_ASSUMES = (
    "Pooled requests are what `kubesnug run` sets while it places the pods and watches each node's load. "
    "Patches hold stand-alone sizes, which are safe without it."
)


class Grounds(Struct, frozen=True, kw_only=True):
    """What the history showed. Times are in seconds; a resource without enough samples has no key."""

    window: float  # what was asked for
    sampled: float = 0.0  # the time with samples
    covered: float = 0.0  # the stretch that the samples speak for
    mean: Mapping[str, float] = {}
    typical: Mapping[str, float] = {}
    peak: Mapping[str, float] = {}  # a service's CPU leaves out its starts
    by_rule: Mapping[str, float] = {}  # the rule's own answer, before floors, guards and bounds
    partial: bool = False
    oom_kills: int = 0
    throttled_share: float | None = None  # of CPU periods, at its usual worst
    startup_core_seconds: float | None = None  # beyond steady work
    confidence: Confidence = "none"


class Recommendation(Struct, frozen=True, kw_only=True):
    container: str
    role: Literal["app", "init", "sidecar"]
    injected: bool  # not in the template, so never patched
    current: Size  # the template's, with the defaults that admission adds
    needed: Size | None  # from its own history, before QoS, HPAs, LimitRanges and what blocks; None when skipped
    recommended: Size | None  # None when skipped or blocked
    why: Why  # the main reason
    notes: tuple[Why, ...]  # every guard and bound that applied
    grounds: Grounds


class HpaChange(Struct, frozen=True):
    """Replace the target's utilisation by this average value, no later than the sizes change."""

    target: HpaTarget
    average_value: float


class Proposal(Struct, frozen=True, kw_only=True):
    containers: tuple[Recommendation, ...]
    hpa_changes: tuple[HpaChange, ...]
    qos_before: Qos
    qos_after: Qos
    # What kube-scheduler reserves for one pod, as it runs today and under the proposal.
    pod_before: Amount
    pod_after: Amount
    freed: Amount  # requests over all replicas; negative when they grow
    blocked: Why | None
    notes: tuple[Why, ...]  # about the whole pod

    @property
    def holds_room(self) -> bool:
        """Its pods are headroom, so neither their size nor their number is waste."""
        return any(note.reason is Reason.HEADROOM for each in self.containers for note in each.notes)

    @property
    def patch(self) -> dict[str, Size]:
        """The sizes to write into the template, by container."""
        return {
            each.container: each.recommended
            for each in self.containers
            if each.recommended is not None and each.recommended != each.current and not each.injected
        }


class PooledSizes(Struct, frozen=True, kw_only=True):
    """What `run` would set. It is safe only while kubesnug runs, so no patch contains it."""

    sizes: Mapping[str, Size] = {}  # by container; empty while too little is known
    freed: Amount = NOTHING
    kept: KeptRequests | None = None
    # The least and the most that a whole pod can be given. Only a replay needs them.
    bounds: Callable[[], ResourcePolicy] = ResourcePolicy


class WorkloadSizing(Struct, frozen=True, kw_only=True):
    workload: Workload
    patch_target: Workload  # the object that holds the template
    standalone: Proposal  # safe under kube-scheduler alone
    pooled: PooledSizes = PooledSizes()


class Sizing(Struct, frozen=True, kw_only=True):
    workloads: tuple[WorkloadSizing, ...]  # by namespace, kind and name

    @property
    def freed(self) -> Amount:
        """The net change by the patches."""
        freed = [each.standalone.freed for each in self.workloads]
        return Amount(sum(each.cpu for each in freed), sum(each.memory for each in freed))
