"""One fault stays one fault: an exception is logged, counted and retried with back-off, and stops nothing else.

`keep_going` does that for a long-running coroutine, and `Guard` for the work over one object among many. Both count in
`kubesnug_feature_errors_total` under the name of the `part`, which must be a constant, as it becomes a label's value.
"""

import asyncio
import logging
import threading
import time
import traceback
from collections.abc import Awaitable, Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, ParamSpec, TypeVar

from kubesnug.drivers.control.telemetry.instruments import FEATURE_ERRORS
from kubesnug.model.errors import KubesnugError

log = logging.getLogger(__name__)

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

FIRST_DELAY = 1.0
LONGEST_DELAY = 60.0
REMEMBERED = 10_000
LOG_EVERY = 300.0


class _BackOff(NamedTuple):
    delay: float
    until: float


class Guard:
    """Keeps an exception over one object from the work over the others. Make one for each loop, and keep it.

        guard = Guard("sizes")
        size = guard.call(pod.path, size_of, pod)  # None if it raised, or is still backing off
        await guard.call_async(pod.path, resize, pod, size)

    The key names the object in the log. After an exception, work under that key is skipped for a delay that doubles
    from 1 s to 60 s, and a success forgets it; so give two steps over one object two keys, or two guards. Nothing here
    calls again: a loop that sleeps until an event should wake after `next_retry()`. Worker threads may share a guard.
    """

    def __init__(self, part: str, *, clock: Callable[[], float] = time.monotonic) -> None:
        self._part, self._clock = part, clock
        self._errors = FEATURE_ERRORS.labels(part)
        self._failed: dict[Hashable, _BackOff] = {}
        self._logged: dict[Hashable, float] = {}
        self._lock = threading.Lock()

    def call(
        self, key: Hashable, work: Callable[Arguments, Result], /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Result | None:
        if not self.backing_off(key):
            with self.over(key):
                return work(*args, **kwargs)
        return None

    async def call_async(
        self,
        key: Hashable,
        work: Callable[Arguments, Awaitable[Result]],
        /,
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result | None:
        """Cancellation passes through, even where the work's clean-up raises."""
        if not self.backing_off(key):
            with self.over(key):
                return await _in_own_task(lambda: work(*args, **kwargs))
        return None

    @contextmanager
    def over(self, key: Hashable) -> Iterator[None]:
        """For a block in place of a call. A block cannot be skipped: ask `backing_off` first, or let it always run."""
        try:
            yield
        except Exception as error:  # noqa: BLE001
            self.failed(key, error)
        else:
            self.forget(key)

    def backing_off(self, key: Hashable) -> bool:
        failure = self._failed.get(key)
        return failure is not None and self._clock() < failure.until

    def next_retry(self) -> float | None:
        """Seconds until the next back-off ends, or None if none is running."""
        now = self._clock()
        with self._lock:
            return min((each.until - now for each in self._failed.values() if each.until > now), default=None)

    def forget(self, key: Hashable) -> None:
        if key in self._failed:
            with self._lock:
                self._failed.pop(key, None)

    def failed(self, key: Hashable, error: Exception) -> float:
        """Record an exception that the caller caught itself, and return the delay."""
        self._errors.inc()
        now, origin = self._clock(), _origin(error)
        with self._lock:
            before = self._failed.pop(key, None)
            delay = min(2 * before.delay, LONGEST_DELAY) if before else FIRST_DELAY
            self._failed[key] = _BackOff(delay, now + delay)
            if len(self._failed) > REMEMBERED:
                del self._failed[next(iter(self._failed))]
            logged = self._logged.get(origin)
            if logged is not None and now - logged < LOG_EVERY:
                return delay
            self._logged[origin] = now
        where = self._part if key is None else f"{self._part}, over {key},"
        if isinstance(error, KubesnugError):  # its message says it all
            log.warning("%s failed and will try again: %s", where, error)
        else:
            log.error("%s failed and will try again: %r", where, error, exc_info=error if logged is None else None)
        return delay


async def keep_going(part: str, run: Callable[[], Awaitable[object]]) -> None:
    """Call `run` again whenever it raises, after a delay that doubles from 1 s to 60 s, until it returns.

    A run that lasted longer than the longest delay starts the delays afresh. Cancellation passes through.
    """
    clock = asyncio.get_running_loop().time
    guard = Guard(part, clock=clock)
    while True:
        started = clock()
        try:
            await _in_own_task(run)
            return
        except Exception as error:  # noqa: BLE001
            if clock() - started > LONGEST_DELAY:
                guard.forget(None)
            delay = guard.failed(None, error)
        await asyncio.sleep(delay)


async def _in_own_task(work: Callable[[], Awaitable[Result]]) -> Result:
    """Tells the caller's cancellation from a fault. Before Python 3.13, a failed TaskGroup blurs that in its task."""
    caller = asyncio.current_task()
    assert caller is not None
    earlier = caller.cancelling()
    try:
        return await asyncio.ensure_future(work())
    except asyncio.CancelledError as error:
        if caller.cancelling() > earlier:
            raise
        raise RuntimeError("a task that it waited for was cancelled") from error
    except Exception as error:
        if caller.cancelling() > earlier:
            log.warning("a clean-up failed: %r", error)
            raise asyncio.CancelledError from error
        raise


def _origin(error: Exception) -> Hashable:
    """The same for one fault over any number of objects, and of no more values than the source has lines."""
    frames = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    return type(error), *frames[-1:]
