"""What a user can set about live sizes."""

from typing import Annotated

from msgspec import Struct

from kubesnug.core.fields import Duration, Percent, Percents, about
from kubesnug.core.units import MINUTE


class LiveSizingSettings(Struct, frozen=True, kw_only=True, rename="camel"):
    enabled: Annotated[bool, about("Whether `run` sizes pods. Oversell has a switch of its own.")] = True
    rollout: Annotated[Percent, about("The share of enrolled workloads whose pods are sized.")] = 100.0
    compression: Annotated[Percents, about("The share of its requests that a pod on probation keeps.")] = Percents(
        50.0, 75.0
    )
    try_oversized: Annotated[bool, about("Try a new pod that is larger than every node in the most room.")] = True
    raise_limits: Annotated[bool, about("Raise a memory limit at which a container was OOM-killed.")] = True
    restart_every: Annotated[Duration, about("The least time between two restarts for a new size.")] = MINUTE
