"""Work that must end when a replica's role does.

One cancellation is not enough: a task group whose child fails at that moment swallows it, as may `wait_for`.
"""

import asyncio
import math
from collections.abc import Callable, Coroutine
from contextvars import ContextVar, copy_context
from typing import Any
from weakref import WeakSet

from kubesnug.cluster.tasks import until

CANCEL_AGAIN_AFTER = 1.0

_term: ContextVar[WeakSet[asyncio.Task[Any]] | None] = ContextVar("term", default=None)


async def run_until(work: Coroutine[None, None, None], over: Callable[[], bool]) -> None:
    asyncio.get_running_loop().set_task_factory(_track_task)
    children: WeakSet[asyncio.Task[Any]] = WeakSet()
    context = copy_context()
    context.run(_term.set, children)
    task = asyncio.create_task(work, context=context)
    try:
        await until(lambda: task.done() or over(), math.inf)
    finally:
        task.cancel()
        while not (await asyncio.wait([task], timeout=CANCEL_AGAIN_AFTER))[0]:
            for each in (task, *children):
                each.cancel()
    if not task.cancelled():
        task.result()


def _track_task(loop: asyncio.AbstractEventLoop, work: Any, **options: Any) -> asyncio.Task[Any]:
    task: asyncio.Task[Any] = asyncio.Task(work, loop=loop, **options)
    if (children := _term.get()) is not None:
        children.add(task)
    return task
