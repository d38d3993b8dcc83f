"""One fault stays one fault: an exception is logged, counted and retried with back-off, and stops nothing else.

`keep_going` does that for a long-running coroutine, and `Guard` for the work over one object among many.
"""

import asyncio
from collections.abc import Awaitable, Callable

from kubesnug.cluster.guard import LONGEST_DELAY, Guard, in_own_task

__all__ = ["Guard", "keep_going"]


async def keep_going(
    part: str, run: Callable[[], Awaitable[object]], *, unless: tuple[type[Exception], ...] = ()
) -> None:
    """Call `run` again whenever it raises, after a delay that doubles from 1 s to 60 s, until it returns.

    A run that lasted longer than the longest delay starts the delays afresh. Cancellation passes through, and so do
    the errors in `unless`, which are for a user's mistake that should end the process.
    """
    clock = asyncio.get_running_loop().time
    guard = Guard(part, clock=clock)
    while True:
        started = clock()
        try:
            await in_own_task(run)
            return
        except unless:
            raise
        except Exception as error:  # noqa: BLE001
            if clock() - started > LONGEST_DELAY:
                guard.forget(None)
            delay = guard.failed(None, error)
        await asyncio.sleep(delay)
