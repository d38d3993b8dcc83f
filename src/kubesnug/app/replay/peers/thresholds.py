"""Koordinator's way: place by measured load up to one threshold, and relieve nodes above another."""

from collections.abc import Sequence

import numpy as np

from kubesnug.app.replay.peers.by_requests import LEAST_REQUESTS
from kubesnug.app.replay.peers.packer import Packer
from kubesnug.app.replay.world import World
from kubesnug.core.arrays import Floats, Mask
from kubesnug.core.objects import InstanceType
from kubesnug.core.units import HOUR

_FILL = 0.65
_HOT = np.array([0.75, 0.80])
_UNMEASURED = np.array([0.85, 0.70])  # a new pod's load, as a share of what it declares


class Thresholds:
    def __init__(self, declared: Floats, catalog: Sequence[InstanceType]) -> None:
        largest = max(catalog, key=lambda shape: (shape.allocatable, -shape.price))
        # Load changes with every sample, so consolidating more often is paid for in many more moves.
        self._packer = Packer([largest], consolidate_every=2 * HOUR, fill=_FILL)
        self._load = declared * _UNMEASURED

    def observe(self, time: int, usage: Floats) -> None:
        np.copyto(self._load, usage, where=~np.isnan(usage))

    def decide(self, time: int, running: Mask, world: World) -> None:
        # Token requests leave the thresholds as the only bound, as unlimited amplification of the nodes would.
        world.requests[:] = LEAST_REQUESTS
        self._packer.set_sizes(self._packer.cap(np.maximum(self._load, LEAST_REQUESTS)))
        self._packer.shed(world, running, above=_HOT / _FILL)
        self._packer.place(world, running)
        self._packer.consolidate(world)
