"""Why the fleet changes, beside NodeNeeded and NodeEmpty."""

from enum import StrEnum


class FleetReason(StrEnum):
    """Users' alerts and scripts match these values, so they never change."""

    # Why a node is asked for.
    FORECAST = "ForecastReplicas"
    HEADROOM = "Headroom"
    # How that ends.
    ARRIVED = "NodeArrived"
    NOT_COMING = "NodeNotComing"
    NOT_NEEDED = "NodeNotNeeded"
    # What the node autoscaler is told.
    KEPT = "NodeKept"
    RELEASED = "NodeReleased"
    # Why a node is refused.
    SPOT_NOT_TOLERATED = "SpotNotTolerated"
    SPOT_SHARE = "SpotShare"
    OVERFLOW_ONLY = "OverflowOnly"
    # Why a pod goes where it goes.
    OVERFLOW = "Overflow"
    BACK_FROM_OVERFLOW = "BackFromOverflow"
    INTERRUPTED = "Interrupted"
