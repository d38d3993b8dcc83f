"""Undoes moves, lifts gates and withdraws requests for nodes, without any decision or any controller."""

import asyncio
import logging
import math
import re
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import filterfalse

from kubesnug.cluster.guard import Guard
from kubesnug.cluster.kube import accounts, moves
from kubesnug.cluster.kube.client import Kube, is_gone
from kubesnug.cluster.kube.enrolment import GATE, gates
from kubesnug.cluster.kube.kinds import NODES, UNBOUND_PODS
from kubesnug.cluster.kube.schema import KubePod
from kubesnug.cluster.kube.watch import list_items
from kubesnug.cluster.kube.writes import Swept, Write
from kubesnug.core.errors import KubesnugError
from kubesnug.core.offline_settings import ColocationSettings
from kubesnug.core.settings import Settings
from kubesnug.features.nodes.kube import requests
from kubesnug.features.offline.controller.lease import held_on_purpose
from kubesnug.features.placement.controller.executor import IN_FLIGHT, release

log = logging.getLogger(__name__)

LABEL_VALUE = re.compile("([A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?)?")


class Sweeper:
    """Each step adds to `swept`. A write that fails stops no other."""

    def __init__(self, kube: Kube, *, dry_run: bool = False) -> None:
        self.swept = Swept()
        self._kube, self._dry_run = kube, dry_run
        self._slots = asyncio.Semaphore(IN_FLIGHT)
        self._guard = Guard("tidy")

    @contextmanager
    def attempt(self, name: str) -> Iterator[None]:
        """Whatever the block raises is noted under this name."""
        try:
            yield
        except KubesnugError as error:
            if not is_gone(error):
                self.swept.failed[name] = str(error)
        except Exception as error:  # noqa: BLE001
            self._guard.failed(name, error)
            self.swept.failed[name] = repr(error)

    async def lift_all_gates(self) -> None:
        pods, _ = await list_items(self._kube, UNBOUND_PODS)
        await self._release([pod for pod in pods if GATE in gates(pod)])

    async def lift_overdue_gates(self, settings: Settings) -> None:
        """Of the pods that wait for kubesnug alone, and not on purpose."""
        pods, _ = await list_items(self._kube, UNBOUND_PODS)
        before = self._kube.clock.now() - settings.release_after
        pods = [pod for pod in pods if gates(pod) == [GATE] and pod.metadata.created <= before]
        if pods and settings.of(ColocationSettings).enabled:
            pods = list(filterfalse(await held_on_purpose(self._kube, settings.of(ColocationSettings), before), pods))
        await self._release(pods)

    async def undo_moves(self, untouched_since: float = math.inf) -> None:
        """A detached pod does not wait for that time once its Deployment has changed, as it would not follow."""
        writes = {}
        for pod in await moves.pods_in_moves(self._kube):
            record, write = moves.record_of(pod), moves.undo(pod)
            if record and not LABEL_VALUE.fullmatch(record.template_hash):
                continue  # made up by a tenant; the write would be refused, and an uninstall would fail
            renewed = record.renewed if record else pod.metadata.created
            if write is None or pod.metadata.deletion_timestamp:
                continue
            try:
                if renewed <= untouched_since or await moves.deployment_changed(self._kube, pod):
                    writes[pod.metadata.path] = write
            except KubesnugError as error:
                log.warning("%s stays detached until its move counts as abandoned: %s", pod.metadata.path, error)
        await self._send(writes, self.swept.undone)

    async def withdraw_node_requests(self, made_before: float = math.inf) -> None:
        await self._send(await requests.withdrawals(self._kube, made_before), self.swept.withdrawn)

    async def remove_priority_class(self) -> None:
        await self._send({requests.PRIORITY_CLASS: requests.REMOVE_PRIORITY_CLASS}, [])

    async def remove_accounts(self, home: str) -> None:
        await self._send({accounts.NAME: accounts.remove(home)}, [])

    async def unmark_nodes(self) -> None:
        nodes, _ = await list_items(self._kube, NODES)
        marked = (node.metadata for node in nodes if requests.KEPT in node.metadata.annotations)
        await self._send({meta.name: requests.let_go(meta) for meta in marked}, self.swept.withdrawn)

    def add(self, other: Swept) -> None:
        self.swept.released = sorted({*self.swept.released, *other.released})
        self.swept.failed |= other.failed

    async def _release(self, pods: list[KubePod]) -> None:
        await self._make({pod.metadata.path: partial(release, self._kube, pod) for pod in pods}, self.swept.released)

    async def _send(self, writes: Mapping[str, Write], done: list[str]) -> None:
        send = self._kube.send
        await self._make({name: partial(send, *w[:3], content_type=w.content_type) for name, w in writes.items()}, done)

    async def _make(self, changes: Mapping[str, Callable[[], Awaitable[object]]], done: list[str]) -> None:
        async def make(name: str) -> None:
            with self.attempt(name):
                if not self._dry_run:
                    async with self._slots:
                        await changes[name]()
                done.append(name)

        await asyncio.gather(*map(make, changes))
        done.sort()
