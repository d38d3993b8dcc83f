"""The record that a ReplicaPolicy leaves on an HPA, which live sizing reads too."""

from typing import Any, Literal

import msgspec

HOLD = "kubesnug.io/replica-policy"


class PolicyHold(msgspec.Struct, frozen=True):
    version: Literal[1]
    policy: str
    original: dict[str, Any]  # of each field of the spec that was changed; null where there was none
    applied: dict[str, Any]
