"""Tells users why, in the log and in Events. Posting waits in a queue of its own, so it never holds up a pod."""

import asyncio
import logging
from collections import OrderedDict, deque
from contextlib import suppress
from typing import NamedTuple

from kubesnug.cluster.guard import Guard
from kubesnug.cluster.kube.client import Kube
from kubesnug.cluster.kube.writes import Subject, post_event
from kubesnug.cluster.tasks import all_of
from kubesnug.core.errors import KubesnugError
from kubesnug.core.reasons import Why

log = logging.getLogger(__name__)

BACKLOG = 5000
POSTERS = 2
RECENT = 500
REMEMBERED = 200_000
# The reasons that say why a pod is on its node, and of how many pods the latest is kept.
ARRIVALS, MOST_ARRIVALS = ("Nominated", "Overflow", "Moved"), 30_000


class RecordedEvent(NamedTuple):
    time: float
    subject: Subject
    why: Why


class Events:
    def __init__(self, kube: Kube, *, dry_run: bool) -> None:
        self.recent: deque[RecordedEvent] = deque(maxlen=RECENT)
        self.arrivals: OrderedDict[str, Why] = OrderedDict()  # by uid
        self.currency = ""  # of the nodes' prices, once those are known
        self._kube, self._dry_run = kube, dry_run
        self._queue: asyncio.Queue[tuple[Subject, Why, bool]] = asyncio.Queue(BACKLOG)
        self._last_reason: dict[str, str] = {}
        self._failing = False
        self._guard = Guard("events", unless=(KubesnugError,))

    def announce(self, subject: Subject, why: Why, *, warning: bool = False) -> None:
        """Report something that happened. A dry run only logs it."""
        self.recent.append(RecordedEvent(self._kube.clock.now(), subject, why))
        if why.reason in ARRIVALS:
            self.arrivals[subject.meta.uid] = why
            if len(self.arrivals) > MOST_ARRIVALS:
                self.arrivals.popitem(last=False)
        kind = "" if subject.kind == "Pod" else f"{subject.kind} "
        text = ": ".join(filter(None, [why.reason, why.worded(self.currency)]))
        log.info("%s%s%s: %s", "dry run: " * self._dry_run, kind, subject.meta.path, text, extra={"why": why})
        if not self._dry_run:
            with suppress(asyncio.QueueFull):
                self._queue.put_nowait((subject, why, warning))

    def tell(self, subject: Subject, why: Why, *, warning: bool = False, topic: str = "") -> None:
        """Report a state. What is judged again and again gets one Event for as long as the reason stays the same."""
        key = subject.meta.uid + topic
        changed = self._last_reason.pop(key, None) != why.reason
        self._last_reason[key] = why.reason
        if len(self._last_reason) > REMEMBERED:
            del self._last_reason[next(iter(self._last_reason))]
        if changed:
            self.announce(subject, why, warning=warning)

    def forget(self, uid: str) -> None:
        self._last_reason.pop(uid, None)

    async def post(self) -> None:
        await all_of(self._post_each() for _ in range(POSTERS))

    async def _post_each(self) -> None:
        while True:
            subject, why, warning = await self._queue.get()
            try:
                with self._guard.over(subject.meta.path):
                    message = why.worded(self.currency) or why.reason
                    await post_event(self._kube, subject, why.reason, message, warning=warning)
                self._failing = False
            except KubesnugError as error:
                if not self._failing:
                    log.warning("Events are being lost: %s", error)
                self._failing = True
