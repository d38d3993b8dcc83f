"""One pass of allocation, for the live controller and the replay alike."""

import heapq
import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import islice
from typing import Any, Protocol

from kubesnug.core.reasons import Why
from kubesnug.features.queues.decisions.hold import HeldRoom
from kubesnug.features.queues.decisions.reclaim import Cuts, Reclaimer, is_reserved
from kubesnug.features.queues.decisions.usage import JobEntry, QueueUsage, UsageByQueue
from kubesnug.features.queues.decisions.vectors import Vector, fits, lacking, minus, plus, positive, times
from kubesnug.features.queues.model import Grant, Notice, QueueReason, Timers
from kubesnug.features.queues.settings import QueueSettings

# How far down a line of jobs of one size a pass looks for one that may start out of turn. With the first alone,
# the jobs of generated logs waited 4 to 9% longer. Deeper makes a pass over a long backlog slower.
BACKFILL_DEPTH = 100

ADMITTED = Why(QueueReason.ADMITTED)


class QueueFaultError(Exception):
    """An unexpected exception came while one queue had its turn. The usage is then of no further use."""

    def __init__(self, queue: str, cause: Exception) -> None:
        super().__init__(queue)
        self.queue, self.cause = queue, cause


def _in_turn(step: Callable[[QueueUsage], bool | None], account: QueueUsage) -> bool | None:
    try:
        return step(account)
    except Exception as error:
        raise QueueFaultError(account.queue.name, error) from error


class Placement(Protocol):
    """Knows about nodes. `gone` holds the tasks that other jobs would lose first."""

    def finds_nodes(self, job: str, tasks: int, gone: Mapping[str, int]) -> bool: ...

    def assume(self, job: str, tasks: int, gone: Mapping[str, int]) -> None: ...


class Allocation:
    """Making it runs the pass and counts what is granted. Hand its `timers` to the next one."""

    def __init__(
        self,
        usage: UsageByQueue,
        settings: QueueSettings,
        now: float,
        earlier: Timers,
        placement: Placement | None = None,
    ) -> None:
        self.usage, self.now = usage, now
        self.notices: dict[str, Notice] = {}
        self.holds: dict[QueueUsage, HeldRoom] = {}
        self.unplaced: set[JobEntry] = set()
        self.awaiting: dict[JobEntry, float] = {}  # claimants, with the time at which their victims go
        self.reclaimer = Reclaimer(usage, settings, earlier, now)
        self._settings, self._earlier, self._placement = settings, earlier.notices, placement
        self._before: dict[JobEntry, tuple[int, float]] = {}
        self._whys: dict[JobEntry, Why] = {}
        # What must wait for a grace period is counted like the rest, so that later turns see it, and undone at the end.
        self._deferred: dict[JobEntry, int] = {}
        self._leaving: dict[QueueUsage, Vector] = {}
        self._shrunk: set[JobEntry] = set()  # these claim nothing in this pass, so the pass ends
        self._reclaims = 0
        for account in [each for each in usage.over_limit if each is not usage.top]:
            _in_turn(self._cut_to_limit, account)
        self._give_turns()
        for entry, tasks in self._deferred.items():
            self._set(entry, entry.tasks - tasks)
        self.grants = sorted(self._granted(), key=lambda grant: grant.tasks > grant.before)  # stops first

    @property
    def timers(self) -> Timers:
        return Timers(self.notices, self.reclaimer.claiming_since)

    @property
    def wake_at(self) -> float:
        """When the mere passing of time will next give a job its turn."""
        return min([self.reclaimer.next_eligible, *(each.due for each in self.notices.values() if each.due > self.now)])

    def _cut_to_limit(self, account: QueueUsage) -> None:
        self._take(self.reclaimer.excess(account), Why(QueueReason.OVER_LIMIT, f"{account.title} is over its limit"))

    def _give_turns(self) -> None:
        """The queue that is furthest behind starts one step, again and again, until no queue can."""
        turns = self._turns(self.usage.pending)
        while turns:
            account, reclaims = heapq.heappop(turns)[1], self._reclaims
            if not _in_turn(self._serve, account):
                continue
            if reclaims != self._reclaims:  # victims may have left room over, for queues that were passed too
                turns = self._turns(self.usage.pending)
            elif len(account.path) > 2:  # its parents' shares have changed, and with them its cousins' ranks
                turns = self._turns([account, *(each for _, each in turns)])
            elif account.lines:
                heapq.heappush(turns, (self._rank(account), account))

    def _turns(self, accounts: Iterable[QueueUsage]) -> list[tuple[list[Any], QueueUsage]]:
        return sorted([(self._rank(account), account) for account in accounts])

    def _rank(self, account: QueueUsage) -> list[Any]:
        rank: list[Any] = []
        for each in account.path[-2::-1]:
            queue = each.queue
            owed = bool(queue.reserved) and all(a < b for a, b in zip(each.used, each.reserved, strict=True) if b)
            rank += (not owed, each.share / queue.weight, each.front.oldest, queue.name)
        return rank

    def _serve(self, account: QueueUsage) -> bool:
        """Start the queue's first job that may start."""
        at_own_limit = True
        for first in account.front.firsts:
            short = next((each for each in account.bounded if not fits(first.need, each.room)), None)
            at_own_limit &= short is account
            if short is not account and self._start_from(account.lines[first.need], short is not None):
                return True
            if short and first not in self.unplaced:
                self._hold(first, short)
        if at_own_limit:
            self.usage.pending.pop(account, None)
        return False

    def _hold(self, entry: JobEntry, account: QueueUsage) -> None:
        """The first job in turn that lacks an account's room may keep it."""
        overdue, hold = self.now - entry.job.submitted >= self._settings.hold_after, self.holds.get(account)
        if hold is None or (overdue and not hold.binds):
            self.holds[account] = HeldRoom(self.usage, entry, account, self.now, overdue=overdue)

    def _start_from(self, line: list[JobEntry], short: bool) -> bool:
        account, need = line[0].account, line[0].need
        if short and not self.reclaimer.has_claim(account, need):
            return False
        # What holds up the first holds up the rest of its line, but for the holder and jobs that end in time.
        # Knowing that saves a third of the time of passes over a long backlog.
        if not self.unplaced and (hold := self.hold_against(line[0])):
            elsewhere = hold.holder.account is not account or hold.holder.need != need
            if elsewhere and not self.now + account.shortest(need, BACKFILL_DEPTH) <= hold.due < math.inf:
                return False
        for entry in islice(line, BACKFILL_DEPTH + len(self.unplaced)):
            if entry in self.unplaced or (short and entry in self._shrunk) or self.hold_against(entry):
                continue
            finds_nodes = partial(self._finds_nodes, entry)
            cuts = self.reclaimer.victims(entry, finds_nodes) if short else {} if finds_nodes({}) else None
            if cuts is not None:
                self._start(entry, cuts)
                return True
            if entry not in self.unplaced:  # what stops it stops the whole line
                return False
        return False

    def _finds_nodes(self, entry: JobEntry, cuts: Cuts) -> bool:
        if self._placement is None or self._placement.finds_nodes(entry.job.key, entry.step, _by_key(cuts)):
            return True
        self.unplaced.add(entry)
        return False

    def hold_against(self, entry: JobEntry) -> HeldRoom | None:
        for account in entry.account.bounded:
            hold = self.holds.get(account)
            if hold and hold.holder is not entry and not hold.allows(entry):
                outsider = hold.holder.account is not entry.account
                if not (outsider and is_reserved(entry.account, entry.need, lacking(entry.need, hold.spare))):
                    return hold
        return None

    def _start(self, entry: JobEntry, cuts: Cuts) -> None:
        self.unplaced.discard(entry)
        if self._placement:
            self._placement.assume(entry.job.key, entry.step, _by_key(cuts))
        self.holds = {account: hold for account, hold in self.holds.items() if hold.holder is not entry}
        holds = [hold for account in entry.account.bounded if (hold := self.holds.get(account)) and hold.binds]
        for hold in holds:
            hold.charge(entry)
        due = self.now
        if cuts:
            due = self._take(cuts, Why(QueueReason.RECLAIMED, f"{entry.account.title} takes its share back"))
        if self._leaving and (due > self.now or entry in self._deferred or not self._has_room_now(entry)):
            self.awaiting[entry] = max(notice.due for notice in self.notices.values())
            self._defer(entry, entry.step)
        self._whys[entry] = (
            Why(QueueReason.BACKFILLED, f"it cannot delay {holds[0].holder.job.key}") if holds else ADMITTED
        )
        self._set(entry, entry.tasks + entry.step)

    def _take(self, cuts: Cuts, why: Why) -> float:
        """Give notice, and cut all together once the last grace period is over. Returns that time."""
        self._reclaims += 1
        self._shrunk.update(cuts)
        fresh = Notice(self.now + self._settings.grace, why)
        warned = {
            entry.job.key: self._earlier.get(entry.job.key, fresh)
            for entry, tasks in cuts.items()
            if entry.tasks - tasks < self._before.get(entry, (entry.tasks,))[0]  # a start of this pass loses nothing
        }
        due = max([self.now, *(notice.due for notice in warned.values())])
        if due == self.now and not self._deferred.keys().isdisjoint(cuts):
            due = math.nextafter(due, math.inf)
        for entry, tasks in cuts.items():
            if due > self.now:
                self._defer(entry, -tasks)
                self.notices[entry.job.key] = warned.get(entry.job.key, fresh)
            self._whys[entry] = why
            self._set(entry, entry.tasks - tasks)
        return due

    def _defer(self, entry: JobEntry, tasks: int) -> None:
        self._deferred[entry] = self._deferred.get(entry, 0) + tasks
        for account in entry.account.bounded:
            self._leaving[account] = minus(self._leaving.get(account, self.usage.axes.zero), times(entry.task, tasks))

    def _has_room_now(self, entry: JobEntry) -> bool:
        return not any(
            lacking(entry.need, minus(account.limit, plus(account.used, positive(self._leaving[account]))))
            for account in entry.account.bounded
            if account in self._leaving
        )

    def _set(self, entry: JobEntry, tasks: int) -> None:
        before, started = self._before.setdefault(entry, (entry.tasks, entry.started))
        self.usage.set_tasks(entry, tasks, started if before else self.now)

    def _granted(self) -> list[Grant]:
        return [
            Grant(entry.job.key, entry.tasks, before, self._whys[entry])
            for entry, (before, _) in self._before.items()
            if entry.tasks != before
        ]


def _by_key(cuts: Cuts) -> dict[str, int]:
    return {entry.job.key: tasks for entry, tasks in cuts.items()}


def why_waiting(allocation: Allocation, entry: JobEntry) -> Why | None:
    """Why a job did not get all its tasks in a pass."""
    if not entry.step:
        return None
    if (due := allocation.awaiting.get(entry)) is not None:
        numbers = {"seconds_left": math.ceil(due - allocation.now)}
        return Why(QueueReason.AWAITING_RECLAIM, "it starts when borrowers' grace period ends", numbers)
    if entry in allocation.unplaced:
        return Why(QueueReason.NO_PLACEMENT, "the nodes have no place for all its pods", {"pods": entry.step})
    if short := next((each for each in entry.account.bounded if lacking(entry.need, each.room)), None):
        return _why_short(allocation, entry, short)
    if hold := allocation.hold_against(entry):
        return Why(
            QueueReason.ROOM_HELD, f"the free room is kept for {hold.holder.job.key}, which this job could delay"
        )
    return Why(QueueReason.QUEUED, "many jobs of its size are ahead of it")


def _why_short(allocation: Allocation, entry: JobEntry, short: QueueUsage) -> Why:
    axes, account = allocation.usage.axes, entry.account
    name = axes.names[lacking(entry.need, short.room)[0]]
    vectors = {"needs": entry.need, "free": short.room, "queue_uses": account.used}
    vectors["queue_deserves"] = allocation.reclaimer.deserved[account]
    numbers = {f"{key}_{name}": axes.resources(vector)[name] for key, vector in vectors.items()}
    if (hold := allocation.holds.get(short)) and hold.holder is entry and hold.binds:
        due = {"starts_within_seconds": math.ceil(hold.due - allocation.now)} if hold.due < math.inf else {}
        return Why(QueueReason.HOLDING_ROOM, f"room that comes free in {short.title} is kept for it", numbers | due)
    if short is not allocation.usage.top:
        return Why(QueueReason.AT_LIMIT, f"{short.title} would pass its limit", numbers)
    if allocation.reclaimer.has_claim(account, entry.need):
        return Why(QueueReason.NO_ROOM, "it is within its queue's share, but too little can be taken back yet", numbers)
    return Why(QueueReason.NO_ROOM, "the cluster is full, and it has no claim on what others use", numbers)
