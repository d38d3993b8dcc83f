"""What a user can set about node oversell."""

from typing import Annotated, NamedTuple

from msgspec import Meta, Struct

from kubesnug.core.fields import Duration, Percents, about
from kubesnug.core.units import DAY, HOUR, RESOURCES

Ratio = Annotated[float, Meta(ge=1, le=10)]


class Ratios(NamedTuple):
    """Advertised over real allocatable."""

    cpu: Ratio
    memory: Ratio


class OversellSettings(Struct, frozen=True, kw_only=True, rename="camel"):
    enabled: Annotated[bool, about("Advertise more than nodes have. Turning it off drains them first.")] = False
    default_ratio: Annotated[Ratios, about("What a node advertises until it has history.")] = Ratios(1.25, 1.0)
    max_ratio: Annotated[Ratios, about("The most that a node's history can earn it.")] = Ratios(3.0, 1.25)
    target: Annotated[Percents, about("The share of real allocatable that a full node's peak may use.")] = Percents(
        70.0, 75.0
    )
    history: Annotated[Duration, about("How much of a node's history replaces the default ratio.")] = 6 * HOUR
    interval: Annotated[Duration, about("How often each node's ratio is worked out.")] = 30.0

    def __post_init__(self) -> None:
        for resource, default, most in zip(RESOURCES, self.default_ratio, self.max_ratio, strict=True):
            if default > most:
                raise ValueError(f"defaultRatio.{resource} is above maxRatio.{resource}")
        if self.history > DAY:
            raise ValueError("history must be at most 1d, which is all that is kept of a node")
        if not 0 < self.interval <= HOUR:
            raise ValueError("interval must be above 0 and at most 1h")
