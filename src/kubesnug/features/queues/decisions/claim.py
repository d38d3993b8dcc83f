"""The fewest victims that make room for one job."""

from collections.abc import Callable, Iterator, Mapping
from itertools import islice

from kubesnug.features.queues.decisions.usage import FINEST_STEP, JobEntry, QueueUsage, UsageByQueue
from kubesnug.features.queues.decisions.vectors import Vector, lacking, minus, times

Cuts = dict[JobEntry, int]  # the tasks that each victim loses
# Deserved shares are worked out in floating point.
LOW, HIGH = 1 - 1e-9, 1 + 1e-9
# How many more cuts are tried when the first leave their room on the wrong nodes.
FURTHER_CUTS = 64

Candidate = tuple[JobEntry, int]  # a victim, and the tasks that it keeps at this place in the order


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
