"""Baselines that choose requests and pack by them."""

from collections.abc import Sequence

import numpy as np

from kubesnug.app.replay.peers.packer import LEAST_REQUESTS, Packer
from kubesnug.app.replay.scenario import Traits
from kubesnug.core.arrays import Floats, Mask
from kubesnug.core.columns import NOWHERE
from kubesnug.core.objects import InstanceType
from kubesnug.core.units import DAY, MINUTE
from kubesnug.features.sizing.decisions.rules import krr, vpa


class Declared:
    """Keeps the requests that owners declared."""

    def __init__(self, declared: Floats, traits: Traits, catalog: Sequence[InstanceType]) -> None:
        self.packer = Packer(catalog, traits.pinned, consolidate_every=15 * MINUTE)
        self._traits, self._declared = traits, declared
        self._wanted: Floats = np.full(declared.shape, -1.0)  # requests, before they are cut to what a node holds
        self._capped: Floats = np.zeros(declared.shape)

    def observe(self, usage: Floats) -> None:
        pass

    def pack(self, time: int, running: Mask) -> None:
        packer, (pinned, fixed, _) = self.packer, self._traits
        starting = running & (packer.host == NOWHERE)
        wanted = self._requests(time, starting)
        wanted = np.where(np.isnan(wanted) | fixed[:, None], self._declared, wanted)
        changed = (wanted != self._wanted).any(axis=1)
        if changed.any() or starting.any():
            self._wanted, sized = wanted, changed & ~fixed
            self._capped[changed] = wanted[changed]
            self._capped[sized] = packer.cap(np.maximum(wanted[sized], LEAST_REQUESTS))
            staying = (pinned & (packer.host != NOWHERE))[:, None]
            requests = np.where(staying, np.minimum(self._capped, packer.requests), self._capped)
            packer.set_sizes(requests, requests)
            packer.shed(changed)
        packer.raise_in_place(self._capped)
        packer.place(running)
        packer.consolidate(time)

    def _requests(self, time: int, starting: Mask) -> Floats:
        """[workload, resource]; NaN stands for what was declared."""
        return self._declared


class VpaRule(Declared):
    """A pod gets the target when it starts, and again when the updater says so. Resizing does not reset its age."""

    def __init__(self, declared: Floats, traits: Traits, catalog: Sequence[InstanceType]) -> None:
        super().__init__(declared, traits, catalog)
        self._recommender = vpa.Recommender(len(declared))
        self._started = np.zeros(len(declared))

    def observe(self, usage: Floats) -> None:
        self._recommender.observe(usage[:, :, None])

    def _requests(self, time: int, starting: Mask) -> Floats:
        estimate = self._recommender.estimate()
        update = starting | vpa.needs_update(self._wanted, time - self._started, estimate)
        self._started[starting] = time
        return np.where(update[:, None], estimate.target, self._wanted)


class Krr(Declared):
    """KRR only reports, so this stands for someone who applies its report once a day."""

    def __init__(self, declared: Floats, traits: Traits, catalog: Sequence[InstanceType]) -> None:
        super().__init__(declared, traits, catalog)
        self._ring = np.full((*declared.shape, krr.WINDOW), np.nan, np.float32)  # the rule ignores order
        self._slot = 0
        self._due = -np.inf

    def observe(self, usage: Floats) -> None:
        self._ring[:, :, self._slot % krr.WINDOW] = usage
        self._slot += 1

    def _requests(self, time: int, starting: Mask) -> Floats:
        if time < self._due:
            return self._wanted
        self._due = time + DAY
        return krr.recommend(self._ring)
