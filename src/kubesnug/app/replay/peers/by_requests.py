"""Baselines that choose requests and pack by them."""

from collections.abc import Sequence

import numpy as np

from kubesnug.app.replay.peers.packer import Packer
from kubesnug.app.replay.world import World
from kubesnug.core.arrays import Floats, Mask
from kubesnug.core.columns import NOWHERE
from kubesnug.core.objects import InstanceType
from kubesnug.core.units import DAY, MIB, MINUTE
from kubesnug.features.sizing.decisions.rules import krr, vpa

# Stands in for a request of zero, which the decision files do not allow.
LEAST_REQUESTS = np.array([0.001, MIB])


class Declared:
    """Keeps the requests that owners declared."""

    def __init__(self, declared: Floats, catalog: Sequence[InstanceType]) -> None:
        self._packer = Packer(catalog, consolidate_every=15 * MINUTE)
        self._declared: Floats = np.maximum(declared, LEAST_REQUESTS)
        self._wanted: Floats = np.zeros(declared.shape)  # requests, before they are cut to what a node holds

    def observe(self, time: int, usage: Floats) -> None:
        pass

    def decide(self, time: int, running: Mask, world: World) -> None:
        wanted = self._requests(time, running & (world.host == NOWHERE))
        wanted = np.where(np.isnan(wanted), self._declared, wanted)
        changed = (wanted != self._wanted).any(axis=1)
        if changed.any():
            self._wanted = wanted
            world.requests[changed] = self._packer.cap(wanted[changed])
            self._packer.set_sizes(world.requests)
            self._packer.shed(world, changed)
        self._packer.place(world, running)
        self._packer.consolidate(world)

    def _requests(self, time: int, starting: Mask) -> Floats:
        """[workload, resource]; NaN stands for what was declared."""
        return self._declared


class Vpa(Declared):
    """A pod gets the target when it starts, and again when the updater says so. Resizing does not reset its age."""

    def __init__(self, declared: Floats, catalog: Sequence[InstanceType]) -> None:
        super().__init__(declared, catalog)
        self._recommender = vpa.Recommender(len(declared))
        self._started = np.zeros(len(declared))

    def observe(self, time: int, usage: Floats) -> None:
        self._recommender.observe(usage[:, :, None])

    def _requests(self, time: int, starting: Mask) -> Floats:
        estimate = self._recommender.estimate()
        update = starting | vpa.needs_update(self._wanted, time - self._started, estimate)
        self._started[starting] = time
        return np.where(update[:, None], estimate.target, self._wanted)


class Krr(Declared):
    """KRR only reports, so this stands for someone who applies its report once a day."""

    def __init__(self, declared: Floats, catalog: Sequence[InstanceType]) -> None:
        super().__init__(declared, catalog)
        self._ring = np.full((*declared.shape, krr.WINDOW), np.nan, np.float32)  # the rule ignores order
        self._slot = 0
        self._due = -np.inf

    def observe(self, time: int, usage: Floats) -> None:
        self._ring[:, :, self._slot % krr.WINDOW] = usage
        self._slot += 1

    def _requests(self, time: int, starting: Mask) -> Floats:
        if time < self._due:
            return self._wanted
        self._due = time + DAY
        return krr.recommend(self._ring)
