"""What is kept and told about the sizes of live pods. Maps of sizes are by container."""

import math
from collections.abc import Mapping

from msgspec import Struct

from kubesnug.core.reasons import ReasonCode
from kubesnug.core.sizes import Size
from kubesnug.core.units import NOTHING, Amount


class SizeReason(ReasonCode):
    """Users' alerts and scripts match these values, so they never change."""

    COMPRESSED = "Compressed"
    TRIAL = "Trial"
    FULL_SIZE = "FullSize"
    OWNERS_SIZE = "OwnersSize"
    GIVEN_BACK = "RaiseGivenBack"
    RESIZED = "Resized", "its node has applied the new size:"
    DEFERRED = "ResizeDeferred"
    INFEASIBLE = "ResizeInfeasible"
    REFUSED = "ResizeRefused", "the API server refused its new size:"
    NOT_IN_PLACE = "NotResizableInPlace"
    RESTARTED = "RestartedForSize", "it is restarted to get its new size:"
    RESTART_WAITS = "RestartWaits", "its restart for a new size waits:"
    RESTARTS_STOPPED = "RestartsStopped"
    CHANGED_BY_OTHERS = "SizedByOthers"
    HPA_REVERTED = "HPAReverted"
    BAD_ANNOTATION = "BadAnnotation"


class ResourcePolicy(Struct, frozen=True, kw_only=True):
    """What a workload's owner has said in annotations. Bounds are for each container's requests."""

    resize: bool = True
    allow_qos_change: bool = False
    allow_restart: bool = False
    least: Amount = NOTHING
    most: Amount = Amount(math.inf, math.inf)
    vpa: str = ""  # the VerticalPodAutoscaler that sizes it instead


class LearnedFloor(Struct, frozen=True, kw_only=True, rename="camel"):
    """What went wrong for one container of a workload. It is void once the owner asks for another size."""

    asked: Size
    killed_at: float = 0.0
    request: float = 0.0  # the memory that kills have shown it to need
    limit: float = 0.0
    throttled_until: float = 0.0


class WorkloadFloors(Struct, frozen=True, kw_only=True, rename="camel"):
    """Of one workload. They outlast its pods."""

    containers: Mapping[str, LearnedFloor] = {}
    restarted_at: float = 0.0
