"""The product's allocator and the three baselines, as the simulation sees them."""

import math
from collections import deque
from collections.abc import Callable, Collection, Iterator
from itertools import count

from msgspec.structs import replace

from kubesnug.features.queues.decisions.allocate import Allocation
from kubesnug.features.queues.decisions.tree import Tree
from kubesnug.features.queues.decisions.usage import UsageByQueue
from kubesnug.features.queues.decisions.vectors import Axes, Vector, fits, minus, plus
from kubesnug.features.queues.model import Job, Queue, Resources, Timers
from kubesnug.features.queues.replay.simulate import Scheduler
from kubesnug.features.queues.settings import QueueSettings, Reclaim


class Fair:
    """A queue of equal weight for each user."""

    def __init__(
        self, users: Collection[str], capacity: Resources, settings: QueueSettings, limit: Resources | None = None
    ) -> None:
        self.wake_at = math.inf
        self._usage = UsageByQueue(Tree(Queue(user, limit=limit or {}) for user in users), capacity)
        self._settings = settings
        self._timers = Timers()

    def submit(self, job: Job) -> None:
        self._usage.add(job)

    def finish(self, job: Job) -> None:
        self._usage.remove(job.key)

    def decide(self, now: float) -> list[tuple[str, bool]]:
        if not self._usage.eager:
            self._timers, self.wake_at = Timers(), math.inf
            return []
        allocation = Allocation(self._usage, self._settings, now, self._timers)
        self._timers, self.wake_at = allocation.timers, allocation.wake_at
        return [(grant.job, grant.tasks > 0) for grant in allocation.grants]


class NoLending(Fair):
    """Each user keeps to an equal slice. A job that is larger is charged as one whole slice, so it can still run."""

    def __init__(self, users: Collection[str], capacity: Resources, settings: QueueSettings) -> None:
        self._slice = {name: amount / len(users) for name, amount in capacity.items()}
        slices = {**capacity, **{f"slice of {name}": 2 * amount for name, amount in capacity.items()}}
        super().__init__(users, slices, replace(settings, reclaim=Reclaim.NEVER), self._charged(self._slice))

    def submit(self, job: Job) -> None:
        super().submit(replace(job, task={**job.task, **self._charged(job.task)}))

    def _charged(self, amounts: Resources) -> Resources:
        return {f"slice of {name}": min(amount, self._slice[name]) for name, amount in amounts.items()}


class Fifo:
    """Oldest first. When strict, a job that does not fit holds up all behind it; otherwise they pass it."""

    wake_at = math.inf

    def __init__(self, capacity: Resources, *, strict: bool) -> None:
        self._axes, self._strict = Axes(capacity), strict
        self._free = self._axes.vector(capacity)
        self._lines: dict[Vector, deque[tuple[int, str]]] = {}
        self._arrivals = count()

    def submit(self, job: Job) -> None:
        self._lines.setdefault(self._axes.size(job.task), deque()).append((next(self._arrivals), job.key))

    def finish(self, job: Job) -> None:
        self._free = plus(self._free, self._axes.size(job.task))

    def decide(self, now: float) -> Iterator[tuple[str, bool]]:
        lines = self._lines
        while firsts := [(line[0], size) for size, line in lines.items() if self._strict or fits(size, self._free)]:
            (_, key), size = min(firsts)
            if not fits(size, self._free):
                return
            self._free = minus(self._free, size)
            lines[size].popleft()
            if not lines[size]:
                del lines[size]
            yield key, True


PRODUCT = "fair"
SCHEDULERS: dict[str, Callable[[Collection[str], Resources, QueueSettings], Scheduler]] = {
    PRODUCT: Fair,
    "strict-fifo": lambda users, capacity, settings: Fifo(capacity, strict=True),
    "best-effort-fifo": lambda users, capacity, settings: Fifo(capacity, strict=False),
    "no-lending": NoLending,
}
