"""Concurrent tasks that stop together at the first failure, and raise it as it is."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from contextlib import asynccontextmanager
from typing import Any, TypeVar

Result = TypeVar("Result")


@asynccontextmanager
async def together() -> AsyncIterator[asyncio.TaskGroup]:
    try:
        async with asyncio.TaskGroup() as group:
            yield group
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None


async def all_of(jobs: Iterable[Coroutine[Any, Any, Result]]) -> list[Result]:
    async with together() as group:
        tasks = [group.create_task(job) for job in jobs]
    return [task.result() for task in tasks]


async def keep_saving(save: Callable[[], Awaitable[None]], every: float) -> None:
    """It saves once more when it is stopped."""
    try:
        while True:
            await asyncio.sleep(every)
            await save()
    finally:
        await save()
