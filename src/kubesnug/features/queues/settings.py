"""What a user can set about queues."""

from enum import StrEnum
from typing import Annotated

from msgspec import Struct

from kubesnug.core.fields import Duration, about
from kubesnug.core.units import MINUTE


class Sharing(StrEnum):
    DOMINANT_RESOURCE = "dominant-resource"
    PER_RESOURCE = "per-resource"


class Victims(StrEnum):
    LEAST_WORK_LOST = "least-work-lost"
    LOWEST_PRIORITY = "lowest-priority"
    NEWEST = "newest"
    OLDEST = "oldest"


class Reclaim(StrEnum):
    ABOVE_SHARE = "above-share"
    WHOLE_JOBS = "whole-jobs"
    NEVER = "never"


class QueueSettings(Struct, frozen=True, kw_only=True, rename="camel"):
    enabled: Annotated[bool, about("Whether `run` holds Jobs and pods in Queues.")] = True
    sharing: Annotated[Sharing, about("How queues' deserved shares are worked out.")] = Sharing.DOMINANT_RESOURCE
    reclaim: Annotated[Reclaim, about("What may be taken back from a queue that borrows.")] = Reclaim.ABOVE_SHARE
    victims: Annotated[Victims, about("Which of a borrower's jobs go first.")] = Victims.LEAST_WORK_LOST
    grace: Annotated[Duration, about("How long a victim runs on after its notice.")] = 30.0
    spare_after: Annotated[Duration, about("A longer run yields only to a claim that has waited.")] = 15 * MINUTE
    hold_after: Annotated[Duration, about("When room is kept for a job whose start cannot be foreseen.")] = 15 * MINUTE
    gang_timeout: Annotated[Duration, about("How long a gang may have nodes for only a part.")] = 5 * MINUTE
    gang_back_off: Annotated[Duration, about("An undone gang's pause, which doubles each time.")] = MINUTE
    interval: Annotated[Duration, about("The shortest time between two allocations in a cluster.")] = 1.0

    def __post_init__(self) -> None:
        if not (self.interval and self.gang_timeout):
            raise ValueError("interval and gangTimeout must be above 0")
