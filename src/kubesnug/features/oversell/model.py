"""Why a node advertises what it does, and why a drain evicts a pod or leaves it."""

from enum import StrEnum


class OversellReason(StrEnum):
    """Users' alerts and scripts match these values, so they never change."""

    # About a node.
    DEFAULT_RATIO = "OversoldByDefault"
    LEARNED_RATIO = "OversoldByHistory"
    BUSY = "TooBusyToOversell"
    UNMEASURED = "NoDataToOversell"
    DRAINING = "OversellDraining"
    ENDED = "OversellEnded"
    STUCK = "OversellDrainStuck"
    FAILED = "OversellWriteRefused"
    # About a pod on a node that is being drained, beside the reasons for which any pod stays.
    EVICTED = "OversellEviction"
    NOT_ENROLLED = "NotEnrolled"
    AWAITING_TURN = "AwaitingTurn"
