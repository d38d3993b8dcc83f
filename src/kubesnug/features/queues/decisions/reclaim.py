"""Chooses the fewest victims among borrowers that let a job within its queue's share start."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from itertools import islice
from operator import mul

from kubesnug.features.queues.decisions.deserved import deserved_shares
from kubesnug.features.queues.decisions.shares import POLICIES
from kubesnug.features.queues.decisions.usage import FINEST_STEP, JobEntry, QueueUsage, UsageByQueue
from kubesnug.features.queues.decisions.vectors import Vector, lacking, minus, plus, positive, times
from kubesnug.features.queues.model import Timers
from kubesnug.features.queues.settings import QueueSettings, Reclaim, Victims

Cuts = dict[JobEntry, int]  # the tasks that each victim loses
# Deserved shares are worked out in floating point.
LOW, HIGH = 1 - 1e-9, 1 + 1e-9
# How many more cuts are tried when the first leave their room on the wrong nodes. More finds nodes more often,
# and each costs a simulated placement.
FURTHER_CUTS = 64

Candidate = tuple[JobEntry, int]  # a victim, and the tasks that it keeps at this place in the order

# From a job and the work that it loses for each unit of room that the claimant can use, to its place in the order.
VICTIM_ORDERS: Mapping[Victims, Callable[[JobEntry, float], tuple[float, ...]]] = {
    Victims.LEAST_WORK_LOST: lambda entry, loss: (loss, entry.job.priority),
    Victims.LOWEST_PRIORITY: lambda entry, loss: (entry.job.priority, loss),
    Victims.NEWEST: lambda entry, loss: (-entry.started,),
    Victims.OLDEST: lambda entry, loss: (entry.started,),
}


def next_cut(entry: JobEntry, tasks: int, kept: int) -> int:
    """A job shrinks to its least, and then goes whole. Zero if no more may be taken."""
    if (spare := tasks - max(entry.job.least, kept)) > 0:
        return min(max(tasks // FINEST_STEP, 1), spare)
    return 0 if kept else tasks


class VictimSearch:
    """A job for which `whole` holds may go although that leaves its queue below its share."""

    def __init__(
        self,
        usage: UsageByQueue,
        deserved: Mapping[QueueUsage, Vector],
        claimant: JobEntry,
        whole: Callable[[JobEntry], bool],
    ) -> None:
        self._usage, self._deserved, self._claimant, self._whole = usage, deserved, claimant, whole
        self._short = [(each, axis) for each in claimant.account.bounded for axis in lacking(claimant.need, each.room)]
        self._missing = self._short
        self._cuts: Cuts = {}
        self._used: dict[QueueUsage, Vector] = {}  # after the cuts

    def settle(self, candidates: Iterator[Candidate], finds_nodes: Callable[[Cuts], bool]) -> Cuts | None:
        steps, taken = self._steps(candidates), []
        while self._missing:
            if not (step := next(steps, None)):
                return None
            taken.append(step)
        if not finds_nodes(self._cuts):
            taken += islice(steps, FURTHER_CUTS)
            if not finds_nodes(self._cuts):
                return None
        # A large victim late in the order can make the small ones before it needless.
        for entry, tasks in reversed(taken):
            if entry.tasks - self._cuts[entry] + tasks >= entry.job.least:
                self._cut(entry, -tasks)
                if self._missing or not finds_nodes(self._cuts):
                    self._cut(entry, tasks)
        return self._cuts

    def _steps(self, candidates: Iterator[Candidate]) -> Iterator[tuple[JobEntry, int]]:
        for entry, kept in candidates:
            while tasks := next_cut(entry, entry.tasks - self._cuts.get(entry, 0), kept):
                if not self._may_take(entry, tasks):
                    break
                self._cut(entry, tasks)
                yield entry, tasks

    def _may_take(self, entry: JobEntry, tasks: int) -> bool:
        account, share_of = entry.account, self._usage.share_of
        if account is self._claimant.account:
            return False
        used, deserved = self._used.get(account, account.used), self._deserved[account]
        axes = [axis for above, axis in self._missing or self._short if entry.task[axis] and above in account.path]
        if self._whole(entry):
            return any(used[axis] > deserved[axis] * HIGH for axis in axes)
        if not any(used[axis] - tasks * entry.task[axis] >= deserved[axis] * LOW for axis in axes):
            return False
        freed = times(entry.task, tasks)
        return all(
            share_of(minus(self._used.get(each, each.used), freed)) >= share_of(self._deserved[each]) * LOW
            for each in account.path
            if each not in self._claimant.account.path
        )

    def _cut(self, entry: JobEntry, tasks: int) -> None:
        if tasks_cut := self._cuts.pop(entry, 0) + tasks:
            self._cuts[entry] = tasks_cut
        for account in entry.account.path:
            self._used[account] = minus(self._used.get(account, account.used), times(entry.task, tasks))
        need = self._claimant.need
        self._missing = [
            (account, axis)
            for account, axis in self._short
            if self._used.get(account, account.used)[axis] + need[axis] > account.limit[axis]
        ]


def is_reserved(account: QueueUsage, need: Vector, axes: Iterable[int]) -> bool:
    """Whether a step of this need stays within the queue's reserved amount of these resources."""
    return bool(account.queue.reserved) and all(
        account.used[axis] + need[axis] <= account.reserved[axis] for axis in axes
    )


def _short_of(account: QueueUsage, need: Vector) -> list[int]:
    return [axis for each in account.bounded for axis in lacking(need, each.room)]


def _is_owed(account: QueueUsage, need: Vector) -> bool:
    return bool(account.queue.reserved) and is_reserved(account, need, _short_of(account, need))


def _candidates(ranked: list[JobEntry]) -> list[Candidate]:
    """Last resorts go after a queue's other jobs, and what disruption budgets protect goes after those.

    Jobs change places only within their queue, so no tenant's annotations or budgets put another's work at risk.
    """
    if not any(entry.job.last_resort or entry.job.protected for entry in ranked):
        return [(entry, entry.job.kept) for entry in ranked]
    places: list[tuple[bool, JobEntry, int]] = []  # each with whether it breaks a budget
    for entry in ranked:
        if next_cut(entry, entry.tasks, kept := max(entry.job.kept, entry.job.protected)):
            places.append((False, entry, kept))
        if kept > entry.job.kept:
            places.append((True, entry, entry.job.kept))
    lines: defaultdict[QueueUsage, deque[Candidate]] = defaultdict(deque)
    for _, entry, kept in sorted(places, key=lambda each: (each[0], each[1].job.last_resort)):
        lines[entry.account].append((entry, kept))
    return [lines[entry.account].popleft() for _, entry, _ in places]


class Reclaimer:
    """Serves one pass, in which demand and so the deserved shares stay the same."""

    def __init__(self, usage: UsageByQueue, settings: QueueSettings, earlier: Timers, now: float) -> None:
        self._usage, self._settings, self._earlier, self._now = usage, settings, earlier, now
        self._ranked: dict[float, list[Candidate]] = {}
        self.claiming_since: dict[str, float] = {}
        self.next_eligible = math.inf  # when the first job that was spared may be taken

    @cached_property
    def deserved(self) -> dict[QueueUsage, Vector]:
        return deserved_shares(self._usage, POLICIES[self._settings.sharing])

    def has_claim(self, account: QueueUsage, need: Vector) -> bool:
        """Whether a step of this need would leave the queue within its share."""
        if self._settings.reclaim is Reclaim.NEVER:
            return False
        share_of = self._usage.share_of
        after, deserved = plus(account.used, need), self.deserved[account]
        within = share_of(after) <= share_of(deserved) * HIGH or _is_owed(account, need)
        return within and all(after[axis] <= deserved[axis] * HIGH for axis in _short_of(account, need))

    def victims(self, claimant: JobEntry, finds_nodes: Callable[[Cuts], bool]) -> Cuts | None:
        """None unless enough can be taken for the claimant to start."""
        owed, borrowed = _is_owed(claimant.account, claimant.need), self._borrowed(claimant.need)
        whole = owed or self._settings.reclaim is Reclaim.WHOLE_JOBS
        # A job past its stated run time may have passed the claimant by stating too little.
        claim = VictimSearch(self._usage, self.deserved, claimant, lambda entry: whole or entry.ends < self._now)
        return claim.settle(borrowed if owed else self._not_spared(borrowed, claimant), finds_nodes)

    def excess(self, account: QueueUsage) -> Cuts:
        """What must go for the account to be within its hard limit again."""
        cuts: Cuts = {}
        over = minus(account.used, account.limit)
        for entry, kept in self._in_order(self._usage.running_under(account), positive(over)):
            while any(map(mul, positive(over), entry.task)) and (
                tasks := next_cut(entry, entry.tasks - cuts.get(entry, 0), kept)
            ):
                cuts[entry], over = cuts.get(entry, 0) + tasks, minus(over, times(entry.task, tasks))
        return cuts

    def _not_spared(self, candidates: Iterable[Candidate], claimant: JobEntry) -> Iterator[Candidate]:
        """Stopping a long run can cost more than waiting for its end, and nobody knows which beforehand.

        So the claimant first waits as long as the run had lasted beyond `spare_after` when the claim began. Time in
        which its queue had its share does not count, or a long backlog would take every run at once: three to six
        times as much work was lost that way.
        """
        queue = claimant.job.queue
        self.claiming_since[queue] = self._earlier.claiming_since.get(queue, self._now)
        came = max(claimant.job.submitted, self.claiming_since[queue])
        for entry, kept in candidates:
            eligible_at = came + (came - entry.started - self._settings.spare_after)
            if eligible_at <= max(self._now, came):
                yield entry, kept
            else:
                self.next_eligible = min(self.next_eligible, eligible_at)

    def _in_order(self, entries: Iterable[JobEntry], wanted: Vector) -> list[Candidate]:
        """Jobs that have had their notice stay first, or their grace period would begin again and again."""
        order, share_of = VICTIM_ORDERS[self._settings.victims], self._usage.share_of
        useful = share_of(wanted) or 1.0

        def rank(entry: JobEntry) -> tuple[object, ...]:
            size = share_of(entry.task) * next_cut(entry, entry.tasks, entry.job.kept)
            loss = (self._now - entry.started) * max(size / useful, 1)
            return entry.job.key not in self._earlier.notices, order(entry, loss), -entry.turn[-1]

        return _candidates(sorted((entry for entry in entries if entry.tasks > entry.job.kept), key=rank))

    def _borrowed(self, wanted: Vector) -> Iterator[Candidate]:
        size = self._usage.share_of(wanted)
        if size not in self._ranked:
            over = (each for each, share in self.deserved.items() if lacking(each.used, times(share, HIGH)))
            self._ranked[size] = self._in_order((entry for each in over for entry in each.running), wanted)[::-1]
        ranked = self._ranked[size]
        while ranked and not ranked[-1][0].tasks:
            ranked.pop()
        return reversed(ranked)
