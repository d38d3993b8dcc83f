"""Hands reserved room over to the pods that it is kept for."""

import asyncio
from collections.abc import Callable, Coroutine
from weakref import WeakValueDictionary

from kubesnug.cluster.tasks import until

LONGEST_BINDING = 2.0


class HandOvers:
    def __init__(self) -> None:
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def in_turn(self, node: str, work: Coroutine[None, None, bool], bound: Callable[[], bool]) -> bool:
        """A pod and its placeholder briefly hold their room twice, which would turn another pod away from the node."""
        async with self._turns.setdefault(node, asyncio.Lock()):
            if through := await work:
                await until(bound, LONGEST_BINDING)
            return through
