"""Room kept for a job that does not fit yet, and what may use that room meanwhile."""

import math
from functools import cached_property
from operator import attrgetter

from kubesnug.features.queues.decisions.usage import JobEntry, QueueUsage, UsageByQueue
from kubesnug.features.queues.decisions.vectors import Vector, fits, lacking, minus, plus, positive, times


class HeldRoom:
    """It binds at once if stated run times say when the holder can start, and otherwise only once it is overdue."""

    def __init__(
        self, usage: UsageByQueue, holder: JobEntry, account: QueueUsage, now: float, *, overdue: bool
    ) -> None:
        self.holder = holder
        self._usage, self._account, self._now, self._need, self._overdue = usage, account, now, holder.need, overdue

    @cached_property
    def _expected(self) -> tuple[float, Vector]:
        room = free = minus(self._account.limit, self._account.used)
        due = math.inf
        for entry in sorted(self._usage.running_under(self._account), key=attrgetter("ends")):
            if entry.ends > due or entry.ends == math.inf:
                break
            room = plus(room, times(entry.task, entry.tasks))
            if due == math.inf and not lacking(self._need, room):
                due = max(entry.ends, self._now)
        return due, positive(minus(free if due == math.inf else room, self._need))

    @property
    def due(self) -> float:
        """When the room will be there; infinite if that cannot be foreseen."""
        return self._expected[0]

    @property
    def spare(self) -> Vector:
        """What the holder will leave over."""
        return self._expected[1]

    @property
    def binds(self) -> bool:
        return self._overdue or self.due < math.inf

    def allows(self, entry: JobEntry) -> bool:
        """Whether the entry's next step cannot delay the holder."""
        return self._ends_in_time(entry) or fits(entry.need, self.spare) or not self.binds

    def charge(self, entry: JobEntry) -> None:
        if not self._ends_in_time(entry):
            self._expected = self.due, positive(minus(self.spare, entry.need))

    def _ends_in_time(self, entry: JobEntry) -> bool:
        ends = entry.ends if entry.tasks else self._now + entry.job.run_time
        return self._now < ends <= self.due < math.inf
