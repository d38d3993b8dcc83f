"""What each queue uses and waits for. Every start is charged at once, so no burst outruns the shares."""

import math
from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, count
from operator import attrgetter, mul
from typing import NamedTuple

from kubesnug.core.reasons import Why
from kubesnug.features.queues.decisions.tree import Tree
from kubesnug.features.queues.decisions.vectors import Axes, Vector, lacking, minus, plus, positive, times
from kubesnug.features.queues.model import Job, Queue, QueueReason, Resources

TURN = attrgetter("turn")
# Growing by this part of its tasks at a time keeps a job of a million tiny ones from taking a million steps.
FINEST_STEP = 1000


class QueueUsage:
    """A queue's totals, with those of the queues below it. The cluster is the account at the top."""

    def __init__(self, queue: Queue, parent: "QueueUsage | None", axes: Axes) -> None:
        self.queue = queue
        self.path: tuple[QueueUsage, ...] = (self, *parent.path) if parent else (self,)
        self.reserved = axes.vector(queue.reserved)
        self.limit = self.room = axes.vector(queue.limit, math.inf)
        self.bounded = [each for each in self.path if each.queue.limit]  # the accounts that can refuse a start
        self.used = self.demand = axes.zero
        self.share = 0.0  # of the cluster, in the resource of which it uses most
        self.active: dict[QueueUsage, None] = {}  # the children that have jobs
        self.running: dict[JobEntry, None] = {}
        # Jobs that want more, by what their next step needs. If the first of a line does not fit, none does.
        self.lines: dict[Vector, list[JobEntry]] = {}
        # Kept from pass to pass, as most queues have not changed since the last.
        self._front: Front | None = None
        self._shortest: dict[Vector, float] = {}

    @property
    def front(self) -> "Front":
        if self._front is None:
            firsts = sorted([line[0] for line in self.lines.values()], key=TURN)
            oldest = min([each.job.submitted for each in firsts], default=0)
            self._front = Front(firsts, oldest)
        return self._front

    def shortest(self, need: Vector, depth: int) -> float:
        """The least stated run time among a line's first jobs. Zero if one of them runs already."""
        if need not in self._shortest:
            self._shortest[need] = min([0 if each.tasks else each.job.run_time for each in self.lines[need][:depth]])
        return self._shortest[need]

    def line_changed(self, need: Vector) -> None:
        self._front = None
        self._shortest.pop(need, None)

    @property
    def title(self) -> str:
        return f"queue {self.queue.name}" if self.queue.name else "the cluster"


class JobEntry:
    __slots__ = ("account", "ends", "job", "most", "need", "started", "step", "task", "tasks", "turn")

    def __init__(self, job: Job, account: QueueUsage, task: Vector, arrival: int) -> None:
        self.job, self.account, self.task = job, account, task
        self.turn = (-job.priority, job.submitted, arrival)
        self.most, self.tasks = job.most, 0
        self.started = self.ends = math.inf
        self.step, self.need = 0, task  # the tasks that would start next, and their size


class Front(NamedTuple):
    """The first job of each of a queue's lines."""

    firsts: list[JobEntry]  # in turn
    oldest: float  # when it was submitted


class UsageByQueue:
    def __init__(self, tree: Tree, capacity: Resources) -> None:
        self.axes = axes = Axes(sorted({"cpu", *capacity}))
        self.top = QueueUsage(Queue("", limit={name: capacity.get(name, 0) for name in axes.names}), None, axes)
        self.scale = tuple(1 / part if part else 0.0 for part in self.top.limit)
        self.accounts = {"": self.top}
        for queue in tree.accepted():
            self.accounts[queue.name] = QueueUsage(queue, self.accounts[queue.parent], axes)
        self.entries: dict[str, JobEntry] = {}
        # Those with waiting jobs, less those that only their own limit holds up.
        self.pending: dict[QueueUsage, None] = {}
        self.over_limit: dict[QueueUsage, None] = {}
        self._arrivals = count()

    def share_of(self, amount: Vector) -> float:
        return max(map(mul, amount, self.scale))  # type: ignore[no-any-return]

    def add(self, job: Job, tasks: int = 0, started: float = math.inf) -> Why | None:
        """Enter a job with the tasks that it runs already. One that can never start is left out, with the reason."""
        entry = JobEntry(job, self.accounts[job.queue], self.axes.size(job.task), next(self._arrivals))
        if never := self._never_fits(entry):
            if not tasks:
                return never
            entry.most = tasks
        entry.most = max(entry.most, tasks)
        self.entries[job.key] = entry
        self._ask(entry.account, times(entry.task, entry.most))
        self.set_tasks(entry, tasks, started)
        for child, parent in zip(entry.account.path, entry.account.path[1:], strict=False):
            parent.active[child] = None
        return None

    def remove(self, key: str) -> None:
        entry = self.entries.pop(key)
        self._ask(entry.account, times(entry.task, -entry.most))
        entry.most = 0
        self.set_tasks(entry, 0, math.inf)
        for child, parent in zip(entry.account.path, entry.account.path[1:], strict=False):
            if not (child.running or child.lines or child.active):
                del parent.active[child]

    def set_tasks(self, entry: JobEntry, tasks: int, now: float) -> None:
        account = entry.account
        if tasks != entry.tasks:
            change = times(entry.task, tasks - entry.tasks)
            for each in account.path:
                each.used = plus(each.used, change)
                each.share = self.share_of(each.used)
            for each in account.bounded:
                each.room = minus(each.limit, each.used)
                if min(each.room) < 0:
                    each.room, self.over_limit[each] = positive(each.room), None
                elif self.over_limit:
                    self.over_limit.pop(each, None)
            if not entry.tasks:
                entry.started, entry.ends, account.running[entry] = now, now + entry.job.run_time, None
            elif not tasks:
                del account.running[entry]
            entry.tasks = tasks
        self._line_up(entry)

    def running_under(self, account: QueueUsage) -> Iterator[JobEntry]:
        return chain(account.running, *map(self.running_under, account.active))

    def _ask(self, account: QueueUsage, change: Vector) -> None:
        for each in account.path:
            each.demand = plus(each.demand, change)

    def _line_up(self, entry: JobEntry) -> None:
        account, lines = entry.account, entry.account.lines
        if entry.step:
            line = lines[entry.need]
            del line[bisect_left(line, entry.turn, key=TURN)]
            if not line:
                del lines[entry.need]
            account.line_changed(entry.need)
        step = max(entry.tasks // FINEST_STEP, 1) if entry.tasks else entry.job.least
        entry.step = min(step, entry.most - entry.tasks)
        if entry.step:
            entry.need = times(entry.task, entry.step)
            insort(lines.setdefault(entry.need, []), entry, key=TURN)
            account.line_changed(entry.need)
        if lines:
            self.pending[account] = None
        else:
            self.pending.pop(account, None)

    def _never_fits(self, entry: JobEntry) -> Why | None:
        job = entry.job
        for name, amount in job.task.items():
            if amount and name not in self.axes.names:
                return Why(QueueReason.NEVER_FITS, f"the cluster has no {name}")
        need = times(entry.task, job.least)
        for account in entry.account.bounded:
            for axis in lacking(need, account.limit):
                name, most = self.axes.names[axis], self.axes.resources(self.top.limit) | dict(account.queue.limit)
                numbers = {f"needs_{name}": job.task[name] * job.least, f"most_{name}": most[name]}
                return Why(QueueReason.NEVER_FITS, f"it is larger than all that {account.title} may give", numbers)
        return None


def held_by(usage: UsageByQueue, pods: Iterable[tuple[str, Resources]]) -> dict[QueueUsage, Vector]:
    """The sums for each account, from amounts that each come with their queue's name.

    Pods that were told to stop hold their room until they have left. They delay starts, but cause no reclaim.
    """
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
