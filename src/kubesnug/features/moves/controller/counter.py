"""Keeps reading file descriptors, inodes and PIDs."""

import asyncio
import logging
from collections.abc import Awaitable, Iterable, Mapping
from contextlib import AsyncExitStack
from typing import TypeVar

import numpy as np

from kubesnug.cluster.kube.summary import read_summaries
from kubesnug.cluster.metrics.client import Client
from kubesnug.cluster.metrics.counts import read_counts
from kubesnug.core.arrays import Floats
from kubesnug.core.counts import Counts
from kubesnug.core.errors import KubesnugError
from kubesnug.core.units import Scarce
from kubesnug.features.context import Context
from kubesnug.features.moves.settings import BUILT_IN_RULES, MoveSettings

log = logging.getLogger(__name__)

Key = TypeVar("Key")

READINGS_WHILE_SUSTAINED = 3


class CountReader:
    def __init__(self, context: Context) -> None:
        self.latest = Counts()
        self._context = context
        self._failing: set[str] = set()

    async def keep_reading(self) -> None:
        context, settings = self._context, self._context.settings.of(MoveSettings)
        rules = (
            rule for rule in (*BUILT_IN_RULES, *settings.pressure) if rule.resource not in (Scarce.CPU, Scarce.MEMORY)
        )
        lowest = min(rule.threshold for rule in rules) / 100
        async with AsyncExitStack() as stack:
            if client := context.prometheus and Client(context.prometheus):
                stack.push_async_callback(client.close)
            while client or settings.kubelet_summary:
                nodes, now, found = [node for _, node in context.cache.cluster.nodes], context.clock.now(), []
                if client:
                    found.append(await self._take("Prometheus", read_counts(client, nodes, now, lowest)))
                if settings.kubelet_summary:
                    names = [node.name for node in nodes if node.ready]
                    found.append(await self._take("the kubelets", read_summaries(context.kube, names, now)))
                self.latest = Counts(now, _merged(each.nodes for each in found), _merged(each.pods for each in found))
                await asyncio.sleep(max(settings.sustained / READINGS_WHILE_SUSTAINED, settings.interval))

    async def _take(self, source: str, reading: Awaitable[Counts]) -> Counts:
        try:
            counts = await reading
        except KubesnugError as error:
            if source not in self._failing:
                log.warning("no file descriptors, inodes or PIDs from %s: %s", source, error)
            self._failing.add(source)
            return Counts()
        self._failing.discard(source)
        return counts


def _merged(sources: Iterable[Mapping[Key, Floats]]) -> dict[Key, Floats]:
    """A later source fills the gaps of an earlier one."""
    merged: dict[Key, Floats] = {}
    for source in sources:
        for key, counts in source.items():
            merged[key] = np.where(np.isnan(known := merged.get(key, counts)), counts, known)
    return merged
