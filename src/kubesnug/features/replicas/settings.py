"""What a user can set about replica counts."""

from typing import Annotated

from msgspec import Struct

from kubesnug.core.fields import Duration, OpenPercent, Percent, about
from kubesnug.core.units import HOUR, MINUTE

LONGEST_STARTUP = 2 * HOUR
MOST_REPLICAS = 1_000_000


class ReplicaSettings(Struct, frozen=True, kw_only=True, rename="camel"):
    enabled: Annotated[bool, about("Whether `run` follows ReplicaPolicies.")] = True
    startup: Annotated[Duration, about("How long a new replica takes to be Ready, unless its policy says.")] = (
        5 * MINUTE
    )
    extra_cost: Annotated[
        Percent, about("The replica-hours that prediction may add to an HPA whose target it may not change.")
    ] = 15.0
    risk: Annotated[OpenPercent, about("The share of time that advised replicas may be overloaded in the replay.")] = (
        0.5
    )
    interval: Annotated[Duration, about("How often each ReplicaPolicy is brought up to date.")] = 5.0

    def __post_init__(self) -> None:
        if self.startup > LONGEST_STARTUP:
            raise ValueError("startup must be at most 2h")
        if not 0 < self.interval <= MINUTE:
            raise ValueError("interval must be above 0 and at most 1m")
