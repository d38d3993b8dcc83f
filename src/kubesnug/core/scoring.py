"""The scoring policies that can be chosen, each with its arguments."""

from typing import Annotated, get_args

from msgspec import Struct

from kubesnug.core.fields import (
    Cores,
    Count,
    Duration,
    Factor,
    Fractions,
    OpenPercent,
    Percent,
    Percents,
    Weights,
    about,
)
from kubesnug.core.units import MIB, MINUTE


class Scoring(Struct, frozen=True, kw_only=True, tag_field="policy", rename="camel", forbid_unknown_fields=True):
    weight: Annotated[Factor, about("Multiplies the policy's score. With 0, only its refusals count.")] = 1.0

    @property
    def name(self) -> str:
        return str(self.__struct_config__.tag)


class ByResource(Scoring, frozen=True, kw_only=True):
    resource_weights: Annotated[Weights, about("The resource's weight in the score.")] = Weights()

    def __post_init__(self) -> None:
        if not any(self.resource_weights):
            raise ValueError("CPU or memory needs a weight above 0")


class Pooled(Scoring, frozen=True, tag="pooled"):
    """The node whose pooled risk the pod raises least."""


class TargetLoadPacking(Scoring, frozen=True, kw_only=True, tag="target-load-packing"):
    """The node whose CPU use comes closest to a target without passing it."""

    target_utilization: Annotated[OpenPercent, about("The CPU use to pack up to, of the node's capacity.")] = 40.0
    default_cpu: Annotated[Cores, about("The expected use of a container with no request and no limit.")] = 1.0
    requests_multiplier: Annotated[Factor, about("Expected use over request, for a container with no limit.")] = 1.5


class LoadVariationRiskBalancing(Scoring, frozen=True, kw_only=True, tag="load-variation-risk-balancing"):
    """The node with the lowest mean plus deviation of use."""

    safe_variance_margin: Annotated[Factor, about("Multiplies the deviation.")] = 1.0
    safe_variance_sensitivity: Annotated[Factor, about("The root taken of the deviation; 0 ignores it.")] = 1.0


class LowRiskOverCommitment(Scoring, frozen=True, kw_only=True, tag="low-risk-overcommitment"):
    """The node least at risk from limits beyond its size and from use beyond its requests."""

    smoothing_window_size: Annotated[Count, about("How many raw samples one measured sample averages.")] = 5
    risk_limit_weights: Annotated[Fractions, about("The share of the risk that comes from limits, not use.")] = (
        Fractions(0.5, 0.5)
    )


class MostAllocated(ByResource, frozen=True, tag="most-allocated"):
    """The node that is fullest by requests."""


class LeastAllocated(ByResource, frozen=True, tag="least-allocated"):
    """The node that is emptiest by requests."""


class SmallestNodeFirst(ByResource, frozen=True, kw_only=True, tag="smallest-node-first"):
    """The smallest node, so that big nodes stay free for big pods."""

    resource_weights: Annotated[Weights, about("The weight of one millicore or one byte.")] = Weights(MIB, 1)
    reverse: Annotated[bool, about("Prefer the largest node.")] = False


class LoadAware(ByResource, frozen=True, kw_only=True, tag="load-aware"):
    """The least used node. Refuses nodes that the pod would take past a threshold."""

    usage_thresholds: Annotated[Percents, about("Refuse a node above this use; 0 refuses none.")] = Percents(65, 95)
    estimated_scaling_factors: Annotated[Percents, about("A new pod's expected use, of its limit or else request.")] = (
        Percents(85, 70)
    )
    dominant_resource_weight: Annotated[Factor, about("The weight of the busier resource, counted once more.")] = 0.0
    estimate_for: Annotated[Duration, about("How long a new pod counts as at least its expected use.")] = 0.0


class WeightedWindow(Struct, frozen=True, rename="camel"):
    weight: Annotated[Factor, about("The window's weight in the score.")]
    threshold: Annotated[Percent, about("Refuse a node whose CPU or memory use is above this; 0 refuses none.")]


class HotValue(Struct, frozen=True, rename="camel"):
    within: Annotated[Duration, about("How far back to count the pods placed on a node.")]
    count: Annotated[Count, about("So many pods cost 10 points.")]


class MultiWindow(Scoring, frozen=True, kw_only=True, tag="multi-window"):
    """The node least used over 5 minutes, an hour and a day. Refuses nodes above a window's threshold."""

    five_minutes: WeightedWindow = WeightedWindow(0.2, 65)
    hour: WeightedWindow = WeightedWindow(0.3, 75)
    day: WeightedWindow = WeightedWindow(0.5, 0)
    hot_values: Annotated[tuple[HotValue, ...], about("Penalties for nodes that have just been given many pods.")] = (
        HotValue(5 * MINUTE, 5),
        HotValue(MINUTE, 2),
    )

    def __post_init__(self) -> None:
        if not any(window.weight for window in self.windows):
            raise ValueError("one of the windows needs a weight above 0")

    @property
    def windows(self) -> tuple[WeightedWindow, WeightedWindow, WeightedWindow]:
        return self.five_minutes, self.hour, self.day


ScoringPolicy = (
    Pooled
    | TargetLoadPacking
    | LoadVariationRiskBalancing
    | LowRiskOverCommitment
    | MostAllocated
    | LeastAllocated
    | SmallestNodeFirst
    | LoadAware
    | MultiWindow
)

POLICIES: dict[str, type[ScoringPolicy]] = {policy().name: policy for policy in get_args(ScoringPolicy)}
POLICY_NAMES = tuple(POLICIES)
