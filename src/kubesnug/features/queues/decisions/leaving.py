"""Pods that were told to stop hold their room until they have left. They delay starts, but cause no further reclaim."""

from collections.abc import Iterable, Mapping

from kubesnug.features.queues.decisions.usage import QueueUsage, UsageByQueue
from kubesnug.features.queues.decisions.vectors import Vector, minus, plus, times
from kubesnug.features.queues.model import Resources


def held_by(usage: UsageByQueue, pods: Iterable[tuple[str, Resources]]) -> dict[QueueUsage, Vector]:
    """The sums for each account, from amounts that each come with their queue's name."""
    held: dict[QueueUsage, Vector] = {}
    for queue, amounts in pods:
        for account in usage.accounts[queue].path:
            held[account] = plus(held.get(account, usage.axes.zero), usage.axes.size(amounts))
    return held


def startable(usage: UsageByQueue, running: Mapping[str, int], held: Mapping[QueueUsage, Vector]) -> dict[str, int]:
    """How many of their granted tasks these jobs can have now. `running` holds those that they have, in turn order."""
    entries = [usage.entries[key] for key in running]
    room = {
        each: minus(each.limit, plus(each.used, held.get(each, usage.axes.zero))) for each in usage.accounts.values()
    }
    for entry in entries:
        for account in entry.account.bounded:
            room[account] = plus(room[account], times(entry.task, entry.tasks - running[entry.job.key]))
    allowed = {}
    # A queue whose own pods are slow to leave is the first to wait for them.
    for entry in sorted(entries, key=lambda entry: entry.account in held):
        had, more = running[entry.job.key], entry.tasks - running[entry.job.key]
        for account in entry.account.bounded:
            for left, size in zip(room[account], entry.task, strict=True):
                if size and left < size * more:
                    more = max(int(left // size), 0)
        more *= had + more >= entry.job.least
        for account in entry.account.bounded:
            room[account] = minus(room[account], times(entry.task, more))
        allowed[entry.job.key] = had + more
    return allowed
