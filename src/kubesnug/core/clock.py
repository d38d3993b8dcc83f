"""The time, which is passed in, so that the same controller can run on virtual time."""

from typing import Protocol


class Clock(Protocol):
    """Any thread may read it. Waiting is the event loop's business."""

    def now(self) -> float:
        """Seconds since 1970. It may be set back."""

    def monotonic(self) -> float:
        """Seconds since some moment. It never goes back."""
