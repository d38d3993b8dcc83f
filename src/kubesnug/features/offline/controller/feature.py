"""Looks after the running guests again and again. Waiting ones are placed at the gate, like any pod."""

import asyncio
import time
from functools import partial

from kubesnug.cluster.faults import keep_going
from kubesnug.cluster.tasks import together
from kubesnug.cluster.waiting import rest_after
from kubesnug.core.offline_settings import ColocationSettings
from kubesnug.features.context import Context
from kubesnug.features.offline.controller.heartbeat import keep_beating
from kubesnug.features.offline.controller.hook import prepare_job
from kubesnug.features.offline.controller.host import Host

NAME = "colocation"


async def run(context: Context) -> None:
    settings = context.settings.of(ColocationSettings)
    if not settings.enabled:
        return
    context.admission.jobs[NAME] = partial(prepare_job, context.cache.listers)
    host = Host(context, await context.seal())
    await host.load()
    try:
        async with together() as parts:
            parts.create_task(host.follow())
            parts.create_task(keep_going(NAME, partial(keep_beating, context)))
            while True:
                began = time.monotonic()
                await asyncio.gather(*host.look())
                await rest_after(began, settings.interval)
    finally:
        context.cache.cluster.pods.yields[:] = False  # nothing may wait for an eviction that will not come
