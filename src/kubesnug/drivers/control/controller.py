"""`kubesnug run`: starts the parts in a safe order, and leaves no pod behind when it stops."""

import asyncio
import gc
import logging
import signal
import sys
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from kubesnug.adapters.kube.access import Access
from kubesnug.adapters.kube.client import Kube
from kubesnug.adapters.kube.identity import Right, may
from kubesnug.adapters.kube.lease import read_lease
from kubesnug.adapters.kube.pause import find_home
from kubesnug.adapters.metrics.endpoint import Endpoint as PrometheusEndpoint
from kubesnug.adapters.tasks import together
from kubesnug.drivers.control.changes import Changes
from kubesnug.drivers.control.context import Context
from kubesnug.drivers.control.faults import Guard, keep_going
from kubesnug.drivers.control.gate.executor import Executor
from kubesnug.drivers.control.gate.gatekeeper import Gatekeeper
from kubesnug.drivers.control.leadership.election import Election
from kubesnug.drivers.control.leadership.overdue import lift_overdue_gates
from kubesnug.drivers.control.leadership.roles import Roles
from kubesnug.drivers.control.leadership.shared_certificate import SharedCertificate
from kubesnug.drivers.control.leaving.cleanup import clean_up
from kubesnug.drivers.control.oversell.feature import protect_oversold_nodes
from kubesnug.drivers.control.pause.switch import Switch
from kubesnug.drivers.control.state.mirror import Mirror
from kubesnug.drivers.control.state.observer import Observer
from kubesnug.drivers.control.state.stored_history import StoredHistory
from kubesnug.drivers.control.telemetry import feature as telemetry
from kubesnug.drivers.control.warm_up import warm_up
from kubesnug.drivers.control.webhook.admission import Admission
from kubesnug.drivers.control.webhook.doorway import Doorway
from kubesnug.drivers.control.webhook.endpoint import Endpoint
from kubesnug.drivers.control.webhook.server import serving
from kubesnug.model.errors import InputError, ServiceError
from kubesnug.model.notation import quote
from kubesnug.model.settings import Settings
from kubesnug.model.settings.colocation import ColocationSettings
from kubesnug.model.settings.leadership import LeadershipSettings
from kubesnug.model.settings.queues import QueueSettings

log = logging.getLogger(__name__)

LONGEST_WAIT_FOR_METRICS = 10.0


@dataclass(frozen=True, kw_only=True)
class Options:
    access: Access
    settings: Settings
    prometheus: PrometheusEndpoint | None
    webhook: Endpoint | None
    metrics_interval: float
    dry_run: bool
    state_dir: Path
    home: str | None
    leader_elect: bool = False


async def run_controller(options: Options) -> None:
    """Run until SIGTERM or SIGINT."""
    # A pod waits out each turn that a deciding thread takes, and each full collection of garbage.
    sys.setswitchinterval(0.001)
    gc.set_threshold(20_000, 20, 20)
    work = asyncio.create_task(_control(options))

    def stop() -> None:
        if not work.cancelling():  # a second signal must not cut the lifting of gates short
            log.info("stopping")
            work.cancel()

    for each in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(each, stop)
    with suppress(asyncio.CancelledError):
        await work


async def _control(options: Options) -> None:
    async with AsyncExitStack() as stack:
        context, doorway = await _connect(options, stack)
        async with together() as parts:
            roles = await _take_part(options, context, doorway, stack, parts)
            _follow_the_cluster(options, context, parts)
            with Guard("placement").over("its warm-up"):
                await asyncio.to_thread(warm_up, options.settings)
            gc.collect()
            gc.freeze()  # the libraries' objects stay for good, and need no looking at
            with suppress(TimeoutError):
                await asyncio.wait_for(context.observer.informed(), LONGEST_WAIT_FOR_METRICS)
            parts.create_task(keep_going("telemetry", partial(telemetry.run, context), unless=(InputError,)))
            await roles.run()


async def _connect(options: Options, stack: AsyncExitStack) -> tuple[Context, Doorway]:
    kube = await stack.enter_async_context(Kube(options.access))
    mirror = Mirror(kube, options.settings.of(ColocationSettings))
    observer = await stack.enter_async_context(Observer(kube, mirror, options.settings, options.prometheus))
    executor = Executor(kube, mirror, dry_run=options.dry_run)
    gatekeeper = Gatekeeper(mirror, observer, executor)
    if not options.dry_run:
        await _check_permissions(kube)
    home = options.home or (kube.credentials.namespace if kube.credentials.in_cluster else "kube-system")
    await mirror.load(await find_home(kube, home))
    if home not in mirror.around.namespaces:
        raise InputError("--home", f"there is no namespace {quote(home)}")
    log.info("nodes: %d, pods: %d", len(mirror.cluster.nodes), len(mirror.pods))
    lifetime = options.settings.of(LeadershipSettings).certificate_lifetime
    shared = SharedCertificate(kube, home, lifetime) if options.leader_elect else None
    jobs = options.settings.of(QueueSettings).enabled or options.settings.of(ColocationSettings).enabled
    doorway = Doorway(kube, None if options.dry_run else options.webhook, shared, jobs=jobs)
    context = Context(
        kube=kube,
        mirror=mirror,
        observer=observer,
        changes=Changes(kube, executor.events, dry_run=options.dry_run),
        events=executor.events,
        admission=Admission(),
        doorway=doorway,
        executor=executor,
        gatekeeper=gatekeeper,
        settings=options.settings,
        prometheus=options.prometheus,
        state_dir=options.state_dir,
        cluster_id=mirror.around.namespaces["kube-system"].metadata.uid,
        home=home,
    )
    return context, doorway


def _follow_the_cluster(options: Options, context: Context, parts: asyncio.TaskGroup) -> None:
    if not options.prometheus:
        folder = options.state_dir / "history" / context.cluster_id
        stored = StoredHistory(folder, context.mirror.cluster.usage.workloads)
        with Guard("history").over(folder):
            stored.load()
        parts.create_task(keep_going("history", stored.keep_saving))
    parts.create_task(keep_going("watches", context.mirror.follow))
    parts.create_task(keep_going("history", context.observer.keep_trying_history))
    parts.create_task(keep_going("readings", partial(context.observer.poll_every, options.metrics_interval)))


async def _take_part(
    options: Options, context: Context, doorway: Doorway, stack: AsyncExitStack, parts: asyncio.TaskGroup
) -> Roles:
    """Start what every replica does, and from here on let the context's client write only for a leader."""
    # For what a standby may write too. With connections of its own, a renewal never queues behind other requests.
    own = await stack.enter_async_context(Kube(options.access))
    settings, lease = options.settings, options.settings.of(LeadershipSettings).lease_duration
    election = Election(own, context.home, lease) if options.leader_elect and not options.dry_run else None
    switch = Switch(own, context.home, context.changes)
    roles = Roles(context, doorway, election, switch)
    context.kube.may_write = roles.acting
    if election:
        await read_lease(own, context.home)  # without the right to, it could never lead
        await doorway.check(register=False)
        parts.create_task(keep_going("webhook", partial(doorway.follow_certificate, lease / 3)))
    if doorway.endpoint:
        host, port, _ = doorway.endpoint
        tls = doorway.server_context()
        await stack.enter_async_context(serving(host, port, tls, context.admission, roles.gating, roles.ready))
    if election:
        stack.push_async_callback(election.resign)
    else:
        if not options.dry_run:
            stack.push_async_callback(doorway.close, partial(clean_up, context.kube, None, keep_marks=True))
        await protect_oversold_nodes(context)
    if not options.dry_run:
        await switch.load()
        parts.create_task(keep_going("pause", switch.follow))
        backstop = partial(lift_overdue_gates, own, context.mirror, settings.release_after, roles.gating)
        parts.create_task(keep_going("deadline", backstop))
    return roles


async def _check_permissions(kube: Kube) -> None:
    for resource, purpose in {"pods": "lift its gate", "pods/status": "nominate a node"}.items():
        if not await may(kube, Right("patch", resource)):
            raise ServiceError(f"kubesnug needs permission to patch {resource}, to {purpose}; --dry-run only reads")
