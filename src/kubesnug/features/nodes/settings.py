"""What a user can set about buying and releasing nodes."""

from typing import Annotated

from msgspec import Meta, Struct

from kubesnug.core.fields import Count, Duration, Factor, Percent, about
from kubesnug.core.units import MINUTE
from kubesnug.features.placement.settings import OverflowSettings, SpotSettings

# What Cluster Autoscaler and Karpenter each allow a node by default.
PROVISION_TIME = 15 * MINUTE


class ReplaySettings(Struct, frozen=True, kw_only=True, rename="camel"):
    spot: Annotated[Percent, about("In a replay, the share of workloads that tolerate spot nodes.")] = 0.0
    overflow: Annotated[Percent, about("In a replay, the share of workloads that may overflow.")] = 0.0
    interruptions: Annotated[Factor, about("In a replay, how often a spot node is interrupted in a day.")] = 0.0
    seed: Annotated[int, Meta(ge=0, le=2**32), about("Chooses those workloads and interruptions.")] = 0


class FleetSettings(Struct, frozen=True, kw_only=True, rename="camel"):
    enabled: Annotated[bool, about("Whether `run` asks the node autoscaler for nodes.")] = True
    keep_busy: Annotated[bool, about("Whether `run` marks nodes that the autoscaler must not remove.")] = True
    arrival: Annotated[Duration, about("How long a node takes to arrive.")] = 1.0 * MINUTE
    removal: Annotated[Duration, about("How long an empty node takes to go.")] = 11.0 * MINUTE
    give_up_after: Annotated[Duration, about("How long a request may go unanswered by the autoscaler.")] = 2.0 * MINUTE
    retry_after: Annotated[Duration, about("How long a shape that did not come is left out.")] = 10.0 * MINUTE
    at_once: Annotated[Count, about("The most nodes that are asked for at a time.")] = 50
    threshold: Annotated[Percent, about("The packing from which spare nodes are considered.")] = 85.0
    waiting_cost: Annotated[Factor, about("What an hour of one pod's waiting costs, in the prices' money.")] = 2.0
    interval: Annotated[Duration, about("The shortest time between two reconciles of the fleet.")] = 2.0
    spot: SpotSettings = SpotSettings()
    overflow: OverflowSettings = OverflowSettings()
    replay: ReplaySettings = ReplaySettings()

    @property
    def longest_wait(self) -> float:
        """For a node that is known to be on its way."""
        return max(PROVISION_TIME, 3 * self.give_up_after)

    def __post_init__(self) -> None:
        if not (self.interval and self.give_up_after):
            raise ValueError("interval and giveUpAfter must be above 0")
        if self.threshold <= 1:
            raise ValueError("threshold is in percent, and must be above 1")
