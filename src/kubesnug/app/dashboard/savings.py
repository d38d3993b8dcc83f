"""What the nodes cost, against what the declared requests would have cost.

Those are packed with no room to spare, on the cheapest mix of today's types.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from kubesnug.app.plan.model import HOURS_PER_MONTH
from kubesnug.core.arrays import Floats
from kubesnug.core.prices import gpus_of, is_spot
from kubesnug.core.units import HOUR, Amount
from kubesnug.features.billing.model.periods import Span
from kubesnug.features.nodes.decisions.pools import LEAST_ROOM, Machine, lasting_taints


class DemandByNode(NamedTuple):
    """Cores, bytes and pods on each node."""

    daemons: Floats
    others: Floats


class Pool(NamedTuple):
    """Nodes that take the same pods."""

    types: str
    declared: Amount
    nodes: int
    hourly: float
    # What it would have without kubesnug.
    declared_nodes: int
    declared_hourly: float


class Saving(NamedTuple):
    pools: Sequence[Pool]
    guessed: bool

    @property
    def total(self) -> Pool:
        figures = np.reshape([(*each.declared, *each[2:]) for each in self.pools], (-1, 6)).sum(axis=0)
        cpu, memory, nodes, hourly, declared_nodes, declared_hourly = figures.tolist()
        return Pool("Total", Amount(cpu, memory), int(nodes), hourly, int(declared_nodes), declared_hourly)

    @property
    def hourly(self) -> float:
        return round(sum(each.declared_hourly - each.hourly for each in self.pools), 9)

    @property
    def rounded(self) -> "Saving":
        """To whole amounts a month, so that those add up on a page."""

        def whole(hourly: float) -> float:
            return round(hourly * HOURS_PER_MONTH) / HOURS_PER_MONTH

        pools = [
            each._replace(hourly=whole(each.hourly), declared_hourly=whole(each.declared_hourly)) for each in self.pools
        ]
        return self._replace(pools=pools)


class SavedMonth(Struct, frozen=True, rename="camel"):
    start: int
    currency: str
    seconds: float = 0.0  # that were counted
    cost: float = 0.0
    declared_cost: float = 0.0
    guessed: bool = False

    @property
    def saved(self) -> float:
        return round(self.declared_cost, 2) - round(self.cost, 2)


def saving_of(
    machines: Sequence[Machine], declared: DemandByNode, requested: DemandByNode, by_pod: Sequence[float]
) -> Saving:
    """`by_pod` is what each machine would cost if its own pods had their declared requests."""
    members: defaultdict[Hashable, list[int]] = defaultdict(list)
    for at, machine in enumerate(machines):
        node = machine.node
        members[None if machine.fixed else (lasting_taints(node), is_spot(node), gpus_of(node.extended) > 0)].append(at)
    prices = np.array([each.price.hourly for each in machines])
    sizes = np.array([(*each.node.allocatable, each.node.slots) for each in machines])
    pools = []
    for key, rows in members.items():
        now = len(rows), float(prices[rows].sum())
        if key is None:
            without = len(rows), sum(by_pod[at] for at in rows)
        else:
            without, with_ours = (_packed(sizes[rows], prices[rows], each, rows) for each in (declared, requested))
            if without[1] < now[1]:  # the nodes beyond those would be there anyway, unless raised requests need them
                needed = min(with_ours, now, key=lambda each: each[1])
                added = (needed[0] - without[0], needed[1] - without[1]) if needed[1] > without[1] else (0, 0.0)
                without = now[0] - added[0], now[1] - added[1]
        shapes = Counter(machines[at].node.shape or "no stated type" for at in rows)
        types = ", ".join(name for name, _ in shapes.most_common(3)) + " and others" * (len(shapes) > 3)
        asked = (declared.daemons + declared.others)[rows, :2].sum(axis=0)
        pools.append(Pool(types + " (spot)" * is_spot(machines[rows[0]].node), Amount(*asked.tolist()), *now, *without))
    return Saving(sorted(pools, key=lambda each: -each.hourly), any(each.price.guessed for each in machines))


def _packed(sizes: Floats, prices: Floats, demand: DemandByNode, rows: list[int]) -> tuple[int, float]:
    """The number and the price of the nodes that hold the demand: of one type, in today's mix, or in a better one."""
    rooms = np.maximum(sizes - demand.daemons[rows].mean(axis=0), LEAST_ROOM * sizes).clip(1e-9)
    offers, shares = np.column_stack([rooms, prices]), np.linspace(0, 1, 21)[:, None]
    for_cpu, for_memory = offers[(prices[:, None] / rooms[:, :2]).argmin(axis=0)]
    offers = np.vstack([offers.mean(axis=0), offers, shares * for_cpu + (1 - shares) * for_memory])
    rooms, prices = offers[:, :3], offers[:, 3]
    counts = np.ceil((demand.others[rows].sum(axis=0) / rooms).max(axis=1).round(6))
    best = (counts * prices).round(9).argmin()
    return int(counts[best]), float(counts[best] * prices[best])


def with_saving(
    months: Sequence[SavedMonth], saving: Saving, currency: str, start: float, end: float
) -> list[SavedMonth]:
    """After this saving has lasted from `start` to `end`. The oldest month comes first."""
    found, total = {(each.start, each.currency): each for each in months}, saving.total
    while start < end:
        span = Span.month_of(start)
        seconds = min(end, span.end) - start
        old = found.get((span.start, currency), SavedMonth(span.start, currency))
        costs = old.cost + total.hourly * seconds / HOUR, old.declared_cost + total.declared_hourly * seconds / HOUR
        found[span.start, currency] = SavedMonth(
            span.start, currency, old.seconds + seconds, *costs, old.guessed or saving.guessed
        )
        start = span.end
    return [found[key] for key in sorted(found)]
