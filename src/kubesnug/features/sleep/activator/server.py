"""`kubesnug activator`."""

import asyncio
import logging
import resource
import signal
import socket
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Any

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from kubesnug.cluster.kube.client import Kube
from kubesnug.cluster.kube.pause import ConfigMap
from kubesnug.cluster.kube.watch import Watch, follow_all
from kubesnug.cluster.tasks import together, until
from kubesnug.features.sleep.activator.backends import Backends
from kubesnug.features.sleep.activator.connections import Connections
from kubesnug.features.sleep.activator.endpoints import Endpoints
from kubesnug.features.sleep.activator.waking import Waker
from kubesnug.features.sleep.kube.objects import SERVING_PODS, ServingPod, is_activator
from kubesnug.features.sleep.kube.records import record_in, records_in
from kubesnug.features.sleep.kube.slices import OUR_SLICES
from kubesnug.features.sleep.model import SleepRecord
from kubesnug.features.sleep.settings import SleepSettings

log = logging.getLogger(__name__)

LINGER = 3  # times the setting `propagation`


async def run_activator(kube: Kube, settings: SleepSettings, home: str, name: str, listener: socket.socket) -> None:
    """Until SIGTERM or SIGINT. Apps' ports are on the same host as `listener`, which serves probes and metrics."""
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with suppress(ValueError):  # macOS has no number for it
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    work, told_to_stop = asyncio.current_task(), asyncio.Event()
    assert work

    def stop() -> None:
        work.cancel() if told_to_stop.is_set() else told_to_stop.set()

    for each in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(each, stop)
    with suppress(asyncio.CancelledError):
        async with AsyncExitStack() as stack, together() as tasks:
            activator = _Activator(kube, settings, home, name, listener.getsockname()[0], tasks)
            await activator.start()
            await _serve_probes(listener, stack)
            log.info("ready: standing in for %d apps", len(activator.backends.of))
            await told_to_stop.wait()
            await activator.finish()
            work.cancel()


class _Activator:
    def __init__(
        self, kube: Kube, settings: SleepSettings, home: str, name: str, host: str, tasks: asyncio.TaskGroup
    ) -> None:
        self._settings, self._home, self._tasks = settings, home, tasks
        self.backends = backends = Backends(LINGER * settings.propagation)
        self._connections = connections = Connections(host, settings, tasks)
        self._endpoints = endpoints = Endpoints(kube, name, host, settings.propagation, connections.listen)
        waker = Waker(kube, backends, connections, tasks, settings.propagation)
        backends.listeners += [connections.follow, endpoints.follow, waker.follow]
        connections.listeners.append(waker.connected)
        self._watches: list[Watch[Any]] = [
            Watch(kube, SERVING_PODS, self._put_pod, partial(self._put_pod, gone=True)),
            Watch(kube, records_in(home), self._put_record, partial(self._put_record, gone=True)),
            Watch(kube, OUR_SLICES, endpoints.put_slice, endpoints.drop_slice),
        ]
        endpoints.informed = lambda: all(each.current for each in self._watches)

    async def start(self) -> None:
        for watch in self._watches:
            await watch.list()
        self._tasks.create_task(follow_all(self._watches))
        self._tasks.create_task(self._endpoints.run())

    async def finish(self) -> None:
        """It leaves every Service first, and then sees its connections to their end."""
        log.info("stopping")
        endpoints, named = self._endpoints, self._endpoints.named
        endpoints.stopping = True
        endpoints.check_all()
        await until(lambda: not endpoints.named, self._settings.hold_for / 2)
        await asyncio.sleep(self._settings.propagation * named)
        await until(lambda: not self._connections.open, self._settings.hold_for)

    def _put_pod(self, pod: ServingPod, *, gone: bool = False) -> None:
        self.backends.put_pod(pod, gone=gone)
        if is_activator(pod.metadata, self._home):
            self._endpoints.put_activator(pod, gone=gone)

    def _put_record(self, found: ConfigMap, *, gone: bool = False) -> None:
        if record := record_in(found):
            self.backends.put_record(SleepRecord(version=1, workload=record.workload) if gone else record)


async def _serve_probes(listener: socket.socket, stack: AsyncExitStack) -> None:
    """An activator that has lost the API server stays Ready, as it can still hold connections."""

    async def alive(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=generate_latest(), headers={"Content-Type": CONTENT_TYPE_LATEST})

    application = web.Application()
    application.add_routes([web.get("/healthz", alive), web.get("/metrics", metrics)])
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    await web.SockSite(runner, listener).start()
