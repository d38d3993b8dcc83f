"""The real clock. A command's `Kube` carries it, and the controller's parts take theirs from there."""

import time

from kubesnug.core.clock import Clock


class _SystemClock:
    def now(self) -> float:
        return time.time()

    def monotonic(self) -> float:
        return time.monotonic()


SYSTEM_CLOCK: Clock = _SystemClock()
