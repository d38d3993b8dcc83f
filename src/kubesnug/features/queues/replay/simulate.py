"""Plays a log's submissions and ends to a scheduler, which never learns a duration before the job has ended."""

import heapq
import math
from collections.abc import Iterable
from typing import Protocol

from kubesnug.features.queues.model import Job, JobLog, JobRun


class Scheduler(Protocol):
    wake_at: float  # when it wants to decide although no job comes or ends

    def submit(self, job: Job) -> None: ...

    def finish(self, job: Job) -> None: ...

    def decide(self, now: float) -> Iterable[tuple[str, bool]]:
        """Jobs, each with whether it starts or is stopped."""


def simulate(log: JobLog, scheduler: Scheduler) -> list[JobRun]:
    """Every run, in the order in which they end. A job that is stopped later starts from the beginning."""
    logged = {each.job.key: each for each in log.jobs}
    coming = [each.job for each in reversed(log.jobs)]
    started: dict[str, float] = {}
    ends: list[tuple[float, str, float]] = []
    runs = []
    while coming or started:
        while ends and started.get(ends[0][1]) != ends[0][2]:
            heapq.heappop(ends)
        now = min(coming[-1].submitted if coming else math.inf, ends[0][0] if ends else math.inf, scheduler.wake_at)
        while ends and ends[0][0] <= now:
            _, key, start = heapq.heappop(ends)
            if started.get(key) == start:
                runs.append(JobRun(key, started.pop(key), now))
                scheduler.finish(logged[key].job)
        while coming and coming[-1].submitted <= now:
            scheduler.submit(coming.pop())
        for key, starts in scheduler.decide(now):
            if starts:
                started[key] = now
                heapq.heappush(ends, (now + logged[key].duration, key, now))
            else:
                runs.append(JobRun(key, started.pop(key), now))
    return runs
