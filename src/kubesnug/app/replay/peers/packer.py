"""The baselines' scheduler and node autoscaler: best fit, with delete-or-replace consolidation."""

from collections.abc import Sequence

import numpy as np

from kubesnug.app.replay.world import World
from kubesnug.core.arrays import Floats, Ints, Mask
from kubesnug.core.columns import NOWHERE
from kubesnug.core.kernel import kernel
from kubesnug.core.objects import InstanceType
from kubesnug.core.units import STEP

_ROUNDING = 1e-12


class Packer:
    """Inside, sizes and room are [cpu, memory, pod slots], as shares of the most that any shape offers."""

    def __init__(self, catalog: Sequence[InstanceType], consolidate_every: int, fill: float = 1.0) -> None:
        self._period = consolidate_every // STEP
        self._catalog = sorted(catalog, key=lambda shape: shape.price)
        self._prices = np.array([shape.price for shape in self._catalog])
        self._allocatable = np.array([shape.allocatable for shape in self._catalog]) * fill
        offers = np.column_stack([self._allocatable, [shape.slots for shape in self._catalog]])
        self._unit = offers.max(axis=0)
        self._offers = offers / self._unit
        self._nodes = np.zeros(0, np.int64)  # the running nodes' numbers, rising
        self._shapes = np.zeros(0, np.int64)
        self._sizes = np.zeros((0, 3))

    def cap(self, sizes: Floats) -> Floats:
        """Cut sizes, [workload, resource], that no shape holds down to the shape that holds most of them."""
        held = np.minimum(sizes[:, None], self._allocatable)
        best = (held / sizes[:, None]).prod(axis=2).argmax(axis=1)
        return np.asarray(held[np.arange(len(sizes)), best])

    def set_sizes(self, sizes: Floats) -> None:
        self._sizes = np.column_stack([sizes, np.ones(len(sizes))]) / self._unit

    def shed(self, world: World, movable: Mask, above: Floats | float = 1.0) -> None:
        """Take movable pods off each node that is more than `above` times full, until it is no longer overfull."""
        room, offers = self._room(world), self._offers[self._shapes]
        for row in np.flatnonzero(((offers - room)[:, :2] > offers[:, :2] * above + _ROUNDING).any(axis=1)):
            pods = np.flatnonzero((world.host == self._nodes[row]) & movable)
            while len(pods) and (short := room[row] < -_ROUNDING).any():
                relief = np.minimum(self._sizes[pods][:, short] / -room[row, short], 1).sum(axis=1)
                chosen = np.lexsort((self._sizes[pods].sum(axis=1), -relief))[0]
                world.host[pods[chosen]] = NOWHERE
                room[row] += self._sizes[pods[chosen]]
                pods = np.delete(pods, chosen)

    def place(self, world: World, running: Mask) -> None:
        """Find a node for each running pod without one, buying nodes as needed."""
        waiting = np.flatnonzero(running & (world.host == NOWHERE))
        if not len(waiting):
            return
        waiting = self._largest_first(waiting)
        rows = _best_fit(self._sizes[waiting], self._room(world))
        self._assign(world, waiting, rows)
        waiting = waiting[rows == NOWHERE]
        while len(waiting):
            taken = _best_fit(self._sizes[waiting], self._offers[[self._roomiest_for(waiting[0])]]) != NOWHERE
            world.host[waiting[taken]] = self._buy(world, self._cheapest_for(waiting[taken]))
            waiting = waiting[~taken]

    def consolidate(self, world: World) -> None:
        """Remove empty nodes, and when it is due each node whose pods fit on the rest and at most one cheaper node."""
        for node in self._nodes[~np.isin(self._nodes, world.host)]:
            self._remove(world, node)
        if world.step % self._period == 0:
            pods = np.bincount(self._rows(world.host[world.host != NOWHERE]), minlength=len(self._nodes))
            room = self._room(world)
            for node in self._nodes[np.argsort(pods / self._prices[self._shapes].clip(1e-9), kind="stable")]:
                if self._delete_or_replace(world, np.array([node]), room.copy()):
                    room = self._room(world)
            # Small nodes lose most to the system reserve, and can only grow by merging.
            self._delete_or_replace(world, self._nodes[np.argsort(self._shapes, kind="stable")[:2]], room)

    def _delete_or_replace(self, world: World, nodes: Ints, room: Floats) -> bool:
        going = self._rows(nodes)
        pods = self._largest_first(np.flatnonzero((world.host == nodes[:, None]).any(axis=0)))
        room[going] = -1
        rows = _best_fit(self._sizes[pods], room)
        if len(left := pods[rows == NOWHERE]):
            shape = self._cheapest_for(left)
            if shape == NOWHERE or self._prices[shape] >= self._prices[self._shapes[going]].sum():
                return False
            world.host[left] = self._buy(world, shape)
        self._assign(world, pods, rows)
        for node in nodes:
            self._remove(world, node)
        return True

    def _rows(self, nodes: Ints) -> Ints:
        return np.searchsorted(self._nodes, nodes)

    def _room(self, world: World) -> Floats:
        return _subtract(self._offers[self._shapes], self._nodes, world.host, self._sizes)

    def _largest_first(self, pods: Ints) -> Ints:
        return pods[np.argsort(-self._sizes[pods, :2].sum(axis=1), kind="stable")]

    def _holds(self, size: Floats) -> Mask:
        return np.asarray((size <= self._offers + 2 * _ROUNDING).all(axis=1))

    def _cheapest_for(self, pods: Ints) -> int:
        holds = self._holds(self._sizes[pods].sum(axis=0))
        return int(holds.argmax()) if holds.any() else NOWHERE

    def _roomiest_for(self, pod: int) -> int:
        return int((self._offers.prod(axis=1) * self._holds(self._sizes[pod])).argmax())

    def _assign(self, world: World, pods: Ints, rows: Ints) -> None:
        world.host[pods[rows != NOWHERE]] = self._nodes[rows[rows != NOWHERE]]

    def _buy(self, world: World, shape: int) -> int:
        node = world.add_node(self._catalog[shape])
        self._nodes, self._shapes = np.append(self._nodes, node), np.append(self._shapes, shape)
        return node

    def _remove(self, world: World, node: int) -> None:
        world.remove_node(int(node))
        kept = self._nodes != node
        self._nodes, self._shapes = self._nodes[kept], self._shapes[kept]


@kernel
def _subtract(room: Floats, nodes: Ints, host: Ints, sizes: Floats) -> Floats:
    for pod in range(len(host)):
        if host[pod] != NOWHERE:
            row = np.searchsorted(nodes, host[pod])
            for axis in range(3):
                room[row, axis] -= sizes[pod, axis]
    return room


@kernel
def _best_fit(sizes: Floats, room: Floats) -> Ints:
    """Put each pod in turn in the row of `room` whose emptier resource it leaves fullest, and use that room up."""
    rows = np.full(len(sizes), NOWHERE)
    for pod in range(len(sizes)):
        least = np.inf
        for row in range(len(room)):
            cpu, memory = room[row, 0] - sizes[pod, 0], room[row, 1] - sizes[pod, 1]
            if min(cpu, memory, room[row, 2] - sizes[pod, 2]) >= -_ROUNDING and max(cpu, memory) < least:
                least, rows[pod] = max(cpu, memory), row
        if rows[pod] != NOWHERE:
            for axis in range(3):
                room[rows[pod], axis] -= sizes[pod, axis]
    return rows
