"""Each queue's deserved share of the cluster, from what all of them ask for now."""

from collections.abc import Mapping
from functools import reduce

from kubesnug.features.queues.decisions.book import QueueUsage, UsageByQueue
from kubesnug.features.queues.decisions.shares import Policy, Wish
from kubesnug.features.queues.decisions.vectors import Vector, fits, minus, plus, positive, times
from kubesnug.features.queues.model import QueueStanding


def deserved_shares(book: UsageByQueue, policy: Policy) -> dict[QueueUsage, Vector]:
    """For the accounts that have jobs. Each parent's share is divided among its children."""
    shares = {book.top: book.top.limit}
    wishes: dict[QueueUsage, Wish] = {}

    def wish(account: QueueUsage) -> Wish:
        demand = account.demand
        if account.active:
            demand = reduce(plus, [wish(child).demand for child in account.active])
        floor = tuple(map(min, account.reserved, demand)) if account.queue.reserved else account.reserved
        if account.queue.limit and not fits(demand, account.limit):
            # Jobs need their resources together, so a limit on one bounds the use of all.
            part = min(limit / each for limit, each in zip(account.limit, demand, strict=True) if each)
            demand = tuple(map(min, account.limit, map(max, floor, times(demand, part))))
        wishes[account] = Wish(account.queue.weight, floor, demand)
        return wishes[account]

    def divide(parent: QueueUsage, theirs: list[Wish]) -> None:
        divided = policy(_affordable(theirs, shares[parent]), shares[parent], book.scale)
        shares.update(zip(parent.active, divided, strict=True))
        for child in parent.active:
            if child.active:
                divide(child, [wishes[each] for each in child.active])

    if book.top.active:
        divide(book.top, [wish(child) for child in book.top.active])
    return shares


def _affordable(wishes: list[Wish], room: Vector) -> list[Wish]:
    """Where more is reserved than the cluster has, every reservation is cut by the same part."""
    floors = tuple(map(sum, zip(*[wish.floor for wish in wishes], strict=True)))
    if fits(floors, room):
        return wishes
    parts = [min(1.0, left / floor) if floor else 1.0 for left, floor in zip(room, floors, strict=True)]
    return [wish._replace(floor=tuple(a * b for a, b in zip(wish.floor, parts, strict=True))) for wish in wishes]


def standings(book: UsageByQueue, policy: Policy, held: Mapping[QueueUsage, Vector] = {}) -> list[QueueStanding]:
    """Every accepted queue's figures, each parent before its children. `held` is used too, but not in the book."""
    shares, named = deserved_shares(book, policy), book.axes.resources
    running, waiting = dict.fromkeys(book.accounts.values(), 0), dict.fromkeys(book.accounts.values(), 0)
    for entry in book.entries.values():
        for account in entry.account.path:
            (running if entry.tasks else waiting)[account] += 1
    return [
        QueueStanding(
            queue=account.queue,
            depth=len(account.path) - 2,
            deserved=named(share := shares.get(account, book.axes.zero)),
            used=named(used := plus(account.used, held.get(account, book.axes.zero))),
            borrowed=named(positive(minus(used, share))),
            waiting=named(minus(account.demand, account.used)),
            running_jobs=running[account],
            waiting_jobs=waiting[account],
        )
        for account in book.accounts.values()
        if account is not book.top
    ]
