"""Why a job did not get all its tasks in a pass."""

import math

from kubesnug.core.reasons import Why
from kubesnug.features.queues.decisions.allocate import Allocation
from kubesnug.features.queues.decisions.usage import JobEntry, QueueUsage
from kubesnug.features.queues.decisions.vectors import lacking
from kubesnug.features.queues.model import QueueReason


def why_waiting(allocation: Allocation, entry: JobEntry) -> Why | None:
    if not entry.step:
        return None
    if (due := allocation.awaiting.get(entry)) is not None:
        numbers = {"seconds_left": math.ceil(due - allocation.now)}
        return Why(QueueReason.AWAITING_RECLAIM, "it starts when borrowers' grace period ends", numbers)
    if entry in allocation.unplaced:
        return Why(QueueReason.NO_PLACEMENT, "the nodes have no place for all its pods", {"pods": entry.step})
    if short := next((each for each in entry.account.bounded if lacking(entry.need, each.room)), None):
        return _lack(allocation, entry, short)
    if hold := allocation.hold_against(entry):
        return Why(
            QueueReason.ROOM_HELD, f"the free room is kept for {hold.holder.job.key}, which this job could delay"
        )
    return Why(QueueReason.QUEUED, "many jobs of its size are ahead of it")


def _lack(allocation: Allocation, entry: JobEntry, short: QueueUsage) -> Why:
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
    if allocation.reclaimer.has_claim(entry):
        return Why(QueueReason.NO_ROOM, "it is within its queue's share, but too little can be taken back yet", numbers)
    return Why(QueueReason.NO_ROOM, "the cluster is full, and it has no claim on what others use", numbers)
