"""`kubesnug oversell drain` and `resume`. Neither needs a running controller."""

import asyncio
import logging
import time
from datetime import UTC, datetime

from kubesnug.adapters.kube.access import Access
from kubesnug.adapters.kube.client import STRATEGIC_MERGE, Kube
from kubesnug.adapters.kube.oversell import STOP_MARK, STOP_MARK_HOLDER
from kubesnug.adapters.metrics.endpoint import Endpoint
from kubesnug.adapters.tasks import together
from kubesnug.decisions.rebalance.oversold import Leave
from kubesnug.drivers.control.changes import Changes
from kubesnug.drivers.control.events import Events
from kubesnug.drivers.control.moves.evictor import Evictor
from kubesnug.drivers.control.oversell.drain import Drain, summary
from kubesnug.drivers.control.oversell.feature import SHORTEST_PAUSE, unregister
from kubesnug.drivers.control.oversell.keeper import Keeper
from kubesnug.drivers.control.state.mirror import Mirror
from kubesnug.drivers.control.state.observer import Observer
from kubesnug.model.errors import ServiceError
from kubesnug.model.notation import format_duration
from kubesnug.model.settings import Settings
from kubesnug.model.settings.moves import MoveSettings

log = logging.getLogger(__name__)

METRICS_INTERVAL = 15.0


async def drain(
    access: Access, settings: Settings, prometheus: Endpoint | None, leave: Leave, longest: float, *, dry_run: bool
) -> None:
    """Return once no node is oversold and the webhook is gone. A dry run returns after one round."""
    async with Kube(access) as kube:
        mirror, events = Mirror(kube), Events(kube, dry_run=dry_run)
        changes = Changes(kube, events, dry_run=dry_run)
        keeper = Keeper(mirror, changes, events, settings)
        await mirror.load()
        await _mark(changes, datetime.now(UTC).replace(microsecond=0))
        async with Observer(kube, mirror, settings, prometheus) as observer, together() as parts:
            tasks = [parts.create_task(each) for each in (mirror.follow(), events.post())]
            if keeper.oversold:
                await observer.try_history()
                tasks.append(parts.create_task(observer.poll_every(METRICS_INTERVAL)))
                await observer.informed()
            evictor = Evictor(kube, changes, settings.of(MoveSettings).retry_after)
            await _empty(mirror, keeper, Drain(mirror, observer, evictor, leave), longest, once=dry_run)
            for task in tasks:
                task.cancel()
        await unregister(changes)


async def resume(access: Access) -> None:
    async with Kube(access) as kube:
        await _mark(Changes(kube, Events(kube, dry_run=False), dry_run=False), None)


async def _mark(changes: Changes, stopped_at: datetime | None) -> None:
    """A controller sells nothing while the mark is there, whatever its settings say."""
    body = {"metadata": {"annotations": {STOP_MARK: stopped_at}}}
    await changes.make("PATCH", f"/api/v1/namespaces/{STOP_MARK_HOLDER}", body, content_type=STRATEGIC_MERGE)


async def _empty(mirror: Mirror, keeper: Keeper, drain: Drain, longest: float, *, once: bool) -> None:
    deadline, said = time.monotonic() + longest, ""
    while True:
        stuck = await _step(keeper, drain) if mirror.current else said
        if stuck and stuck != said:
            log.info("waiting for:%s", said := stuck)
        # Before the check, since a controller that had not yet seen the mark may have oversold one more node.
        await asyncio.sleep(SHORTEST_PAUSE)
        if once or (mirror.current and not keeper.oversold):
            return
        if time.monotonic() > deadline:
            raise ServiceError(
                f"after {format_duration(longest)}, nodes are still oversold ({len(keeper.oversold)}),"
                f" so the webhook stays and it is not safe to uninstall{stuck}"
            )


async def _step(keeper: Keeper, drain: Drain) -> str:
    """Returns a line for each node that stays too full."""
    await keeper.adjust(set(), leaving=drain.leaving())
    if not keeper.overfull():
        return ""
    if await drain.round(keeper.oversold):
        await keeper.adjust(set(), leaving=drain.leaving())
    return "".join(f"\n  {node}: {summary(left)}" for node, left in sorted(drain.obstacles.items()))
