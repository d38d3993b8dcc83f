"""Waiting for what the mirror will show, and between two rounds of work."""

import asyncio
import time
from collections.abc import Callable

LOOK_EVERY = 0.1
# Rounds may take this share of the time. One that only waited for a slow server must not put the next off for long.
SPARE_TIME, MOST_INTERVALS = 0.1, 10


async def until(condition: Callable[[], object], seconds: float) -> bool:
    """Whether the condition came true in time."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(LOOK_EVERY)
    return True


async def rest_after(began: float, interval: float) -> None:
    """`began` is the round's start, by the monotonic clock."""
    await asyncio.sleep(min(max(interval, (time.monotonic() - began) / SPARE_TIME), MOST_INTERVALS * interval))
