"""The baselines' scheduler and node autoscaler: best fit, with delete-or-replace consolidation."""

import itertools
from collections.abc import Sequence

import numpy as np

from kubesnug.core.arrays import Floats, Ints, Mask
from kubesnug.core.columns import NOWHERE
from kubesnug.core.kernel import lean_kernel
from kubesnug.core.objects import InstanceType
from kubesnug.core.units import MIB, STEP

_ROUNDING = 1e-12
_AXES = 5
# Stands in for a request of zero, and is the step in which requests are raised.
LEAST_REQUESTS = np.array([0.001, MIB])


class Packer:
    """Plans each workload's node and requests.

    Inside, sizes and room are [cpu, memory, pod slots, requested cpu, requested memory], as shares of the most that
    any type offers.
    """

    def __init__(
        self, catalog: Sequence[InstanceType], pinned: Mask, consolidate_every: int, fill: float = 1.0
    ) -> None:
        self.host = np.full(len(pinned), NOWHERE)  # each workload's node, by number
        self.requests: Floats = np.zeros((len(pinned), 2))
        self._pinned, self._period, self._numbers = pinned, consolidate_every // STEP, itertools.count()
        self._catalog = sorted(catalog, key=lambda instance_type: instance_type.price)
        self._prices = np.array([each.price for each in self._catalog])
        allocatable = np.array([each.allocatable for each in self._catalog])
        self._allocatable = allocatable * fill
        offers = np.column_stack([self._allocatable, [each.slots for each in self._catalog], allocatable])
        self._unit = offers.max(axis=0)
        self._offers = offers / self._unit
        self._nodes = np.zeros(0, np.int64)  # the running nodes' numbers, rising
        self._types = np.zeros(0, np.int64)
        self._sizes = np.zeros((len(pinned), _AXES))

    def nodes(self) -> dict[int, InstanceType]:
        instance_types = (self._catalog[each] for each in self._types.tolist())
        return dict(zip(self._nodes.tolist(), instance_types, strict=True))

    def cap(self, sizes: Floats, requests: Floats = LEAST_REQUESTS[None]) -> Floats:
        """Cut sizes, [workload, resource], down to the type that holds most of them, and these requests."""
        held = np.minimum(sizes[:, None], self._allocatable)
        holds = (requests[:, None] / self._unit[3:] <= self._offers[:, 3:]).all(axis=2)
        best = ((held / sizes[:, None]).prod(axis=2) * holds).argmax(axis=1)
        return np.asarray(held[np.arange(len(sizes)), best])

    def set_sizes(self, sizes: Floats, requests: Floats) -> None:
        self.requests = requests
        self._sizes = np.column_stack([sizes, np.ones(len(sizes)), requests]) / self._unit

    def raise_in_place(self, wanted: Floats) -> None:
        """Raise each request that is below this, as far as its node has room. Sizes are then requests."""
        if not len(pods := np.flatnonzero((self.requests < wanted).any(axis=1) & (self.host != NOWHERE))):
            return
        requests, free = self.requests.copy(), self._room()[:, :2] * self._unit[:2]
        for pod, row in zip(pods, self._rows(self.host[pods]), strict=True):
            raised = np.minimum(wanted[pod], requests[pod] + free[row].clip(0) // LEAST_REQUESTS * LEAST_REQUESTS)
            free[row] -= raised - requests[pod]
            requests[pod] = raised
        self.set_sizes(requests, requests)

    def shed(self, movable: Mask, above: Floats | float = 1.0) -> None:
        """Take movable pods off each node that is more than `above` times full, until it is no longer overfull."""
        room, offers = self._room(), self._offers[self._types]
        for row in np.flatnonzero(((offers - room)[:, :2] > offers[:, :2] * above + _ROUNDING).any(axis=1)):
            pods = np.flatnonzero((self.host == self._nodes[row]) & movable & ~self._pinned)
            while len(pods) and (short := room[row] < -_ROUNDING).any():
                relief = np.minimum(self._sizes[pods][:, short] / -room[row, short], 1).sum(axis=1)
                chosen = np.lexsort((self._sizes[pods].sum(axis=1), -relief))[0]
                self.host[pods[chosen]] = NOWHERE
                room[row] += self._sizes[pods[chosen]]
                pods = np.delete(pods, chosen)

    def place(self, running: Mask) -> None:
        """Find a node for each running pod without one, buying nodes as needed."""
        waiting = np.flatnonzero(running & (self.host == NOWHERE))
        if not len(waiting):
            return
        waiting = self._largest_first(waiting)
        rows = _best_fit(self._sizes[waiting], self._room())
        self._assign(waiting, rows)
        waiting = waiting[rows == NOWHERE]
        while len(waiting):
            taken = _best_fit(self._sizes[waiting], self._offers[[self._roomiest_for(waiting[0])]]) != NOWHERE
            self.host[waiting[taken]] = self._buy(self._cheapest_for(waiting[taken]))
            waiting = waiting[~taken]

    def consolidate(self, time: int) -> None:
        """Remove empty nodes, and when it is due each node whose pods fit on the rest and at most one cheaper node."""
        for node in self._nodes[~np.isin(self._nodes, self.host)]:
            self._remove(node)
        if time // STEP % self._period == 0:
            pods = np.bincount(self._rows(self.host[self.host != NOWHERE]), minlength=len(self._nodes))
            room = self._room()
            for node in self._nodes[np.argsort(pods / self._prices[self._types].clip(1e-9), kind="stable")]:
                if self._delete_or_replace(np.array([node]), room.copy()):
                    room = self._room()
            # Small nodes lose most to the system reserve, and can only grow by merging.
            free = ~np.isin(self._nodes, self.host[self._pinned])
            self._delete_or_replace(self._nodes[free][np.argsort(self._types[free], kind="stable")[:2]], room)

    def _delete_or_replace(self, nodes: Ints, room: Floats) -> bool:
        going = self._rows(nodes)
        pods = self._largest_first(np.flatnonzero((self.host == nodes[:, None]).any(axis=0)))
        if self._pinned[pods].any():
            return False
        room[going] = -1
        rows = _best_fit(self._sizes[pods], room)
        if len(left := pods[rows == NOWHERE]):
            instance_type = self._cheapest_for(left)
            if instance_type == NOWHERE or self._prices[instance_type] >= self._prices[self._types[going]].sum():
                return False
            self.host[left] = self._buy(instance_type)
        self._assign(pods, rows)
        for node in nodes:
            self._remove(node)
        return True

    def _rows(self, nodes: Ints) -> Ints:
        return np.searchsorted(self._nodes, nodes)

    def _room(self) -> Floats:
        room: Floats = self._offers[self._types]
        _subtract(room, np.where(self.host == NOWHERE, NOWHERE, np.searchsorted(self._nodes, self.host)), self._sizes)
        return room

    def _largest_first(self, pods: Ints) -> Ints:
        return pods[np.argsort(-self._sizes[pods, :2].sum(axis=1), kind="stable")]

    def _holds(self, size: Floats) -> Mask:
        return np.asarray((size <= self._offers + 2 * _ROUNDING).all(axis=1))

    def _cheapest_for(self, pods: Ints) -> int:
        holds = self._holds(self._sizes[pods].sum(axis=0))
        return int(holds.argmax()) if holds.any() else NOWHERE

    def _roomiest_for(self, pod: int) -> int:
        return int((self._offers[:, :3].prod(axis=1) * self._holds(self._sizes[pod])).argmax())

    def _assign(self, pods: Ints, rows: Ints) -> None:
        self.host[pods[rows != NOWHERE]] = self._nodes[rows[rows != NOWHERE]]

    def _buy(self, instance_type: int) -> int:
        node = next(self._numbers)
        self._nodes, self._types = np.append(self._nodes, node), np.append(self._types, instance_type)
        return node

    def _remove(self, node: int) -> None:
        kept = self._nodes != node
        self._nodes, self._types = self._nodes[kept], self._types[kept]


@lean_kernel
def _subtract(room: Floats, rows: Ints, sizes: Floats) -> None:
    for pod, row in enumerate(rows):
        if row != NOWHERE:
            for axis in range(_AXES):
                room[row, axis] -= sizes[pod, axis]


def _best_fit(sizes: Floats, room: Floats) -> Ints:
    """Put each pod in turn in the row of `room` whose emptier resource it leaves fullest, and use that room up."""
    _fill_rows(sizes, room, rows := np.full(len(sizes), NOWHERE))
    return rows


@lean_kernel
def _fill_rows(sizes: Floats, room: Floats, rows: Ints) -> None:
    for pod in range(len(sizes)):
        least = np.inf
        for row in range(len(room)):
            left, fits = max(room[row, 0] - sizes[pod, 0], room[row, 1] - sizes[pod, 1]), True
            for axis in range(_AXES):
                fits &= room[row, axis] - sizes[pod, axis] >= -_ROUNDING
            if fits and left < least:
                least, rows[pod] = left, row
        if rows[pod] != NOWHERE:
            for axis in range(_AXES):
                room[rows[pod], axis] -= sizes[pod, axis]
