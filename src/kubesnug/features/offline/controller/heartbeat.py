"""Shows `sweep` that the offline pods at the gate are not forgotten."""

import asyncio
import logging
import time

from kubesnug.core.errors import KubesnugError
from kubesnug.features.context import Context
from kubesnug.features.offline.controller.lease import renewal

log = logging.getLogger(__name__)

BEATS_A_DEADLINE = 6
SHORTEST_PAUSE = 0.5


async def keep_beating(context: Context) -> None:
    failing = False
    while True:
        try:
            if context.placement.healthy and context.cache.cluster.pods.guest.any():
                write = renewal(context.home, time.time())
                await context.changes.write(write, even_paused=True)
                failing = False
        except KubesnugError as error:
            if not failing:
                log.warning(
                    "`kubesnug sweep` would release waiting offline pods, as a Lease cannot be renewed: %s", error
                )
            failing = True
        await asyncio.sleep(max(context.settings.release_after / BEATS_A_DEADLINE, SHORTEST_PAUSE))
