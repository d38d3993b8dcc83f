"""Reconciles the running offline pods again and again. Waiting ones are placed at the gate, like any pod."""

import asyncio
import logging
from functools import partial

from kubesnug.cluster.guard import keep_going
from kubesnug.cluster.tasks import loop_time, rest_after, together
from kubesnug.core.errors import KubesnugError
from kubesnug.core.offline_settings import ColocationSettings
from kubesnug.features.context import Context
from kubesnug.features.offline.controller.hook import prepare_job
from kubesnug.features.offline.controller.lease import renewal
from kubesnug.features.offline.controller.reconciler import OfflineController

log = logging.getLogger(__name__)
RENEWALS_A_DEADLINE = 6
SHORTEST_PAUSE = 0.5

NAME = "colocation"


async def run(context: Context) -> None:
    settings = context.settings.of(ColocationSettings)
    if not settings.enabled:
        return
    context.admission.jobs[NAME] = partial(prepare_job, context.cache.listers)
    controller = OfflineController(context, await context.seal())
    await controller.load()
    try:
        async with together() as parts:
            parts.create_task(keep_going(NAME, partial(keep_renewing_lease, context)))
            while True:
                began = loop_time()
                await asyncio.gather(*controller.reconcile())
                await rest_after(began, settings.interval)
    finally:
        context.cache.cluster.pods.yields[:] = False  # nothing may wait for an eviction that will not come


async def keep_renewing_lease(context: Context) -> None:
    failing = False
    while True:
        try:
            if context.placement.healthy and context.cache.cluster.pods.colocated.any():
                write = renewal(context.home, context.clock.now())
                await context.changes.write(write, even_paused=True)
                failing = False
        except KubesnugError as error:
            if not failing:
                log.warning(
                    "`kubesnug sweep` would release waiting offline pods, as a Lease cannot be renewed: %s", error
                )
            failing = True
        await asyncio.sleep(max(context.settings.release_after / RENEWALS_A_DEADLINE, SHORTEST_PAUSE))
