"""A standby gets its share of admissions, so it sizes and holds new work as the leader would. It changes nothing."""

import asyncio
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from kubesnug.adapters.kube.writes import Subject
from kubesnug.adapters.tasks import together
from kubesnug.drivers.control.changes import Changes
from kubesnug.drivers.control.colocation import feature as colocation
from kubesnug.drivers.control.colocation.hook import prepare_job
from kubesnug.drivers.control.context import Context
from kubesnug.drivers.control.events import Events
from kubesnug.drivers.control.features import keep_running
from kubesnug.drivers.control.gate.waiting import until
from kubesnug.drivers.control.queues import feature as queues
from kubesnug.drivers.control.queues.hooks import Hooks
from kubesnug.drivers.control.queues.sources import Sources
from kubesnug.drivers.control.sizes import feature as sizes
from kubesnug.model.reasons import Why
from kubesnug.model.settings.colocation import ColocationSettings
from kubesnug.model.settings.queues import QueueSettings


async def stand_by(context: Context, attended: Callable[[], bool]) -> None:
    await until(attended, math.inf)  # the leader makes the key that seals sizes
    quiet = replace(context, changes=_Withheld(context), events=_Silence(context.kube, dry_run=True), executor=None)
    if context.settings.of(ColocationSettings).enabled:
        context.admission.jobs[colocation.NAME] = partial(prepare_job, context.mirror.around)
    async with together() as parts:
        parts.create_task(keep_running("sizes", sizes.run, quiet))
        parts.create_task(keep_running(queues.NAME, _hold_queued_work, quiet))
        await asyncio.Future()  # also when both are switched off


async def _hold_queued_work(context: Context) -> None:
    sources, hooks = Sources(context.kube), Hooks()
    await sources.load_when_possible()
    context.admission.jobs[queues.NAME], context.admission.pods[queues.NAME] = hooks.job, hooks.pod
    async with together() as parts:
        parts.create_task(sources.follow())
        while True:
            tree = sources.tree if sources.current and context.changes.allowed else None
            hooks.hold_for(tree, kueue=sources.kueue)
            await asyncio.sleep(context.settings.of(QueueSettings).interval)


class _Withheld(Changes):
    """To a feature's rounds it is always paused. To its admission hook, only when kubesnug is."""

    def __init__(self, context: Context) -> None:
        super().__init__(context.kube, context.events, dry_run=False)
        self.paused, self._real = True, context.changes

    @property
    def allowed(self) -> bool:
        return self._real.allowed

    async def make(self, *_: object, **__: object) -> None:
        return None


class _Silence(Events):
    def announce(self, subject: Subject, why: Why, *, warning: bool = False) -> None:
        pass
