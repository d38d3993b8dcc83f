"""Recent usage on a fixed grid. NaN means no sample; it never means zero."""

from collections.abc import Hashable
from typing import TypeVar

import numpy as np

from kubesnug.core.arrays import Floats, Ints, Mask
from kubesnug.core.table import Table

Key = TypeVar("Key", bound=Hashable)


class History(Table[Key, Key]):
    """A ring of the last `length` slots of `step` seconds for each key. A slot keeps its largest sample."""

    samples: Floats  # [row, resource, slot number modulo length]
    first_at: Floats  # the time of the row's oldest sample; infinite without one
    last_at: Floats
    slots_filled: Ints  # also those that have left the ring

    def __init__(self, step: int, length: int) -> None:
        super().__init__()
        self.step = step
        self.length = length
        self.newest = 0  # slot number: seconds since the epoch // step
        self._add_column("samples", np.nan, np.float32, 2, length)
        self._add_column("first_at", np.inf, np.float64)
        self._add_column("last_at", -np.inf, np.float64)
        self._add_column("slots_filled", 0, np.int64)

    @property
    def measured_for(self) -> Floats:
        """The seconds that each row's samples cover. Neither a gap nor a repeated sample adds to them."""
        return np.asarray(np.minimum(self.last_at - self.first_at, self.slots_filled * self.step).clip(0))

    def row(self, key: Key) -> int:
        """The key's row, made on first use."""
        row = self.rows.get(key)
        return self.put(key, key) if row is None else row

    def advance(self, time: float) -> None:
        """Make the slot of `time` the newest, forgetting what falls out of the ring."""
        slot = int(time // self.step)
        if slot > self.newest:
            self.samples[:, :, np.arange(max(self.newest, slot - self.length) + 1, slot + 1) % self.length] = np.nan
            self.newest = slot

    def record(self, time: float, rows: Ints, usage: Floats) -> None:
        """Store one sample, [row, resource], for each of these distinct rows."""
        self.advance(time)
        slot = int(time // self.step)
        if slot > self.newest - self.length:
            column = self.samples[:, :, slot % self.length]
            known, sampled = column[rows], _sampled(usage)
            self.slots_filled[rows] += sampled & ~_sampled(known)
            column[rows] = np.fmax(known, usage)
            rows = rows[sampled]
            self.first_at[rows] = np.minimum(self.first_at[rows], time)
            self.last_at[rows] = np.maximum(self.last_at[rows], time)

    def record_series(self, start: float, rows: Ints, usage: Floats) -> None:
        """Store consecutive slots, [row, resource, slot], the first of which holds `start`."""
        self.advance(start + (usage.shape[2] - 1) * self.step)
        first = int(start // self.step)
        too_old = max(0, self.newest - self.length + 1 - first)
        usage = usage[:, :, too_old:]
        if not usage.size:
            return
        sampled, slot = _sampled(usage), (first + too_old) % self.length
        to_end = min(self.length - slot, usage.shape[2])  # of the ring
        for at, part in ((slot, usage[:, :, :to_end]), (0, usage[:, :, to_end:])):
            known = self.samples[rows, :, at : at + part.shape[2]]
            self.slots_filled[rows] += np.count_nonzero(_sampled(part) & ~_sampled(known), axis=1)
            self.samples[rows, :, at : at + part.shape[2]] = np.fmax(known, part)
        times = start + (too_old + np.arange(usage.shape[2])) * self.step
        rows, sampled = rows[sampled.any(axis=1)], sampled[sampled.any(axis=1)]
        self.first_at[rows] = np.minimum(self.first_at[rows], times[sampled.argmax(axis=1)])
        self.last_at[rows] = np.maximum(self.last_at[rows], times[::-1][sampled[:, ::-1].argmax(axis=1)])

    def last(self, count: int) -> Floats:
        """The newest `count` slots, [row, resource, slot], oldest first."""
        return self.samples[:, :, np.arange(self.newest - count + 1, self.newest + 1) % self.length]


def _sampled(usage: Floats) -> Mask:
    """`usage` has the resources on its second axis."""
    return np.asarray(~np.isnan(np.fmax(usage[:, 0], usage[:, 1])))
