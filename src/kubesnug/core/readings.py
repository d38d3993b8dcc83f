"""Current and past use, as Prometheus or the metrics API reports it."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from msgspec import Struct

from kubesnug.core.arrays import Floats
from kubesnug.core.history import History
from kubesnug.core.units import MEMORY, Amount

Key = TypeVar("Key", bound=Hashable)


class Reading(NamedTuple):
    time: float  # when the sample was taken, not when it was fetched, so that an old one can be recognised
    usage: Amount

    @property
    def plausible(self) -> bool:
        """Nothing runs in no memory, so a source that says so is broken."""
        return self.usage.memory > 0


class Readings(Struct, frozen=True):
    """What has no sample of both resources has no key."""

    pods: Mapping[tuple[str, str], Reading] = {}  # by namespace and name
    nodes: Mapping[str, Reading] = {}  # whole machines, by name
    containers: Mapping[tuple[str, str], Mapping[str, Amount]] = {}  # of pods that have several, where it is known


class Backfill(Struct, Generic[Key], frozen=True):
    """Past use for a `History` of the same step."""

    keys: Sequence[Key]
    start: float  # of the first slot
    usage: Floats  # [key, resource, slot]; NaN where there is no sample
    partial: tuple[str, ...] = ()  # the server's warnings that data may be missing

    def record_in(self, history: History[Key], *, add_keys: bool = True) -> None:
        """Leave `add_keys` off for nodes: their rows come and go with the nodes, which may have left meanwhile."""
        wanted = [place for place, key in enumerate(self.keys) if add_keys or key in history.rows]
        rows = np.array([history.row(self.keys[place]) for place in wanted], np.int64)
        usage = self.usage[wanted]
        np.copyto(usage, np.nan, where=usage[:, MEMORY, None] == 0)  # as for a reading that is not `plausible`
        history.record_series(self.start, rows, usage)
