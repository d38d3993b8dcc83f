"""Slots of time, and series laid out on them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kubesnug.cluster.metrics.answers import Labels
from kubesnug.core.arrays import Floats
from kubesnug.core.errors import InputError
from kubesnug.core.notation import format_duration
from kubesnug.core.units import DAY, STEP

LONGEST_WINDOW = 400 * DAY


class Grid(NamedTuple):
    """A slot is evaluated at its end, looking back."""

    start: int
    slots: int
    step: int = STEP

    @classmethod
    def before(cls, now: float, window: float, step: int = STEP) -> "Grid":
        """The complete slots in the window."""
        if not step <= window <= LONGEST_WINDOW:
            limits = f"{format_duration(step)} and {format_duration(LONGEST_WINDOW)}"
            raise InputError("the history's length", f"must be between {limits}")
        slots = int(window // step)
        return cls((int(now // step) - slots) * step, slots, step)

    @property
    def end(self) -> int:
        return self.start + self.slots * self.step

    def slot(self, time: float) -> int:
        return int((time - self.start) // self.step)

    def part(self, first: int, stop: int) -> "Grid":
        return Grid(self.start + first * self.step, min(stop, self.slots) - first, self.step)


class Trace(NamedTuple):
    """One series from its first slot to its last, with NaN in the gaps."""

    labels: Labels
    first: int
    values: Floats

    @property
    def stop(self) -> int:
        return self.first + len(self.values)

    @property
    def span(self) -> slice:
        return slice(self.first, self.stop)

    def over(self, first: int, stop: int) -> Floats:
        """The values of these slots, with NaN where the trace does not reach."""
        values = np.full(stop - first, np.nan, self.values.dtype)
        low, high = max(first, self.first), min(stop, self.stop)
        if low < high:
            values[low - first : high - first] = self.values[low - self.first : high - self.first]
        return values


def highest(traces: Sequence[Trace]) -> Trace:
    """Collapse series of the same thing: duplicates, pieces, or a dead container beside its successor."""
    if len(traces) == 1:
        return traces[0]
    if not traces:
        return Trace({}, 0, np.empty(0, np.float32))
    first = min(trace.first for trace in traces)
    values = np.full(max(trace.stop for trace in traces) - first, np.nan, traces[0].values.dtype)
    for trace in traces:
        part = values[trace.first - first : trace.stop - first]
        np.fmax(part, trace.values, out=part)
    return Trace(traces[0].labels, first, values)


def peak(values: Floats) -> float:
    """The largest value; NaN when there is none."""
    return float(np.fmax.reduce(values, initial=np.nan))
