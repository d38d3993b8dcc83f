"""Looks after the running guests again and again. Waiting ones are placed at the gate, like any pod."""

import asyncio
import time
from functools import partial

from kubesnug.adapters.tasks import together
from kubesnug.drivers.control.colocation.heartbeat import keep_beating
from kubesnug.drivers.control.colocation.hook import prepare_job
from kubesnug.drivers.control.colocation.host import Host
from kubesnug.drivers.control.context import Context
from kubesnug.drivers.control.faults import keep_going
from kubesnug.drivers.control.gate.waiting import rest_after
from kubesnug.model.settings.colocation import ColocationSettings

NAME = "colocation"


async def run(context: Context) -> None:
    settings = context.settings.of(ColocationSettings)
    if not settings.enabled:
        return
    context.admission.jobs[NAME] = partial(prepare_job, context.mirror.around)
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
        context.mirror.cluster.pods.yields[:] = False  # nothing may wait for an eviction that will not come
