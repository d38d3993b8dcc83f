"""The one way by which a feature changes the cluster, so that dry run and pause hold for all of them."""

import asyncio
from typing import Self

from kubesnug.cluster.events import Events
from kubesnug.cluster.kube.client import JSON, Kube
from kubesnug.cluster.kube.writes import Subject, Write
from kubesnug.core.reasons import Why

IN_FLIGHT = 16


class Changes:
    def __init__(self, kube: Kube, events: Events, *, dry_run: bool) -> None:
        self.dry_run = dry_run
        self.paused = False
        self._kube, self._events = kube, events
        self._slots = asyncio.Semaphore(IN_FLIGHT)

    @classmethod
    def direct(cls, kube: Kube) -> Self:
        """For a command, which no pause holds up and which posts no Events."""
        return cls(kube, Events(kube, dry_run=False), dry_run=False)

    @property
    def allowed(self) -> bool:
        return not (self.dry_run or self.paused)

    async def write(
        self, write: Write, about: tuple[Subject, Why] | None = None, *, even_paused: bool = False
    ) -> bytes | None:
        return await self.make(*write[:3], content_type=write.content_type, about=about, even_paused=even_paused)

    async def make(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        content_type: str = JSON,
        about: tuple[Subject, Why] | None = None,
        even_paused: bool = False,
    ) -> bytes | None:
        """The API server's answer, or None where nothing was sent. `about` becomes a log line and an Event.

        `even_paused` is for what must go on in a pause: finishing or undoing a change, and reporting a status.
        """
        if self.dry_run:
            if about:
                self._events.tell(*about, topic=" dry run")
            return None
        async with self._slots:
            if self.paused and not even_paused:
                return None
            answer = await self._kube.send(method, path, body, content_type=content_type)
        if about:
            self._events.announce(*about)
        return answer
