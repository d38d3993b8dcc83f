"""What is kept and told about the sizes of live pods. Maps of sizes are by container."""

import math
from collections.abc import Mapping
from enum import StrEnum
from typing import Literal

from msgspec import Struct

from kubesnug.model.objects import Container
from kubesnug.model.recommendations import Size
from kubesnug.model.units import NOTHING, RESOURCES, Amount


class SizeReason(StrEnum):
    """Users' alerts and scripts match these values, so they never change."""

    COMPRESSED = "Compressed"
    TRIAL = "Trial"
    FULL_SIZE = "FullSize"
    OWNERS_SIZE = "OwnersSize"
    GIVEN_BACK = "RaiseGivenBack"
    RESIZED = "Resized"
    DEFERRED = "ResizeDeferred"
    INFEASIBLE = "ResizeInfeasible"
    REFUSED = "ResizeRefused"
    NOT_IN_PLACE = "NotResizableInPlace"
    RESTARTED = "RestartedForSize"
    RESTART_WAITS = "RestartWaits"
    RESTARTS_STOPPED = "RestartsStopped"
    CHANGED_BY_OTHERS = "SizedByOthers"
    HPA_REVERTED = "HPAReverted"
    BAD_ANNOTATION = "BadAnnotation"


class Entry(Struct, frozen=True):
    asked: Size  # by its owner
    # The record is written before the resize, so the container may have either of these.
    before: Size
    given: Size

    def explains(self, size: Size) -> bool:
        """False once somebody else has set the container's size. That size is then the original."""
        return alike(size, self.given) or alike(size, self.before)


class Record(Struct, frozen=True, kw_only=True, rename="camel"):
    """What kubesnug has done to one pod."""

    version: Literal[1]
    containers: Mapping[str, Entry]
    at: float
    settled: bool = False  # the sizes came from history, and not from a guess
    kept_until: float = 0.0  # its owner has edited the sizes, and they stand until then
    assumed: Amount | None = None  # stands for the declared size of a pod that is larger than every node

    def originals(self, sizes: Mapping[str, Size]) -> dict[str, Size]:
        ours = self.containers
        return {
            name: ours[name].asked if name in ours and ours[name].explains(size) else size
            for name, size in sizes.items()
        }

    def overruled(self, sizes: Mapping[str, Size]) -> frozenset[str]:
        ours = self.containers
        return frozenset(name for name, size in sizes.items() if name in ours and not ours[name].explains(size))


class Wishes(Struct, frozen=True, kw_only=True):
    """What a workload's owner has said in annotations. Bounds are for each container's requests."""

    resize: bool = True
    allow_qos_change: bool = False
    allow_restart: bool = False
    least: Amount = NOTHING
    most: Amount = Amount(math.inf, math.inf)


class Lesson(Struct, frozen=True, kw_only=True, rename="camel"):
    """What went wrong for one container of a workload. It is void once the owner asks for another size."""

    asked: Size
    killed_at: float = 0.0
    request: float = 0.0  # the memory that kills have shown it to need
    limit: float = 0.0
    throttled_until: float = 0.0


class Lessons(Struct, frozen=True, kw_only=True, rename="camel"):
    """Of one workload. They outlast its pods."""

    containers: Mapping[str, Lesson] = {}
    restarted_at: float = 0.0


def size_of(container: Container) -> Size:
    return Size(
        *({key: each[key] for key in RESOURCES if key in each} for each in (container.requests, container.limits))
    )


def alike(one: Size, other: Size) -> bool:
    """The API server rounds to thousandths."""
    return one == other or all(
        ours.keys() == theirs.keys() and all(abs(ours[key] - theirs[key]) < 0.000999 for key in ours)
        for ours, theirs in ((one.requests, other.requests), (one.limits, other.limits))
    )
