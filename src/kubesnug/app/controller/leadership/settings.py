"""What a user can set about replicas that run with `--leader-elect`."""

from typing import Annotated

from msgspec import Struct

from kubesnug.core.fields import Duration, about
from kubesnug.core.units import DAY


class LeadershipSettings(Struct, frozen=True, kw_only=True, rename="camel"):
    lease_duration: Annotated[Duration, about("A standby takes over after this long without a renewal.")] = 15.0
    certificate_lifetime: Annotated[Duration, about("How long each shared webhook certificate is valid.")] = 365.0 * DAY

    def __post_init__(self) -> None:
        if not 1 <= self.lease_duration <= DAY:
            raise ValueError("leaseDuration must be from 1s to 1d")
        if not 10 * self.lease_duration <= self.certificate_lifetime <= 3650 * DAY:
            raise ValueError("certificateLifetime must be from ten times leaseDuration to 3650d")
