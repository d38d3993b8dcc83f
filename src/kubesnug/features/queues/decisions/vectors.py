"""Amounts as tuples of whole thousandths, so that no sum drifts however often jobs come and go."""

import math
from collections.abc import Iterable
from operator import add, le, sub

from kubesnug.features.queues.model import LARGEST_AMOUNT, Resources

Vector = tuple[float, ...]

PARTS = 1000


class Axes:
    """The resources in play, in the order that vectors keep."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = tuple(names)
        self.zero: Vector = (0,) * len(self.names)

    def vector(self, amounts: Resources, unset: float = 0) -> Vector:
        return tuple(round(_parts(amounts[name])) if name in amounts else unset for name in self.names)

    def size(self, amounts: Resources) -> Vector:
        """Rounded down, so that tasks that share a whole between them still fit into it."""
        return tuple(math.floor(_parts(amounts.get(name, 0)) + 1e-6) for name in self.names)

    def resources(self, vector: Vector) -> dict[str, float]:
        """What has no bound is left out, as in a queue's limit."""
        parts = zip(self.names, vector, strict=True)
        return {name: round(part) / PARTS for name, part in parts if math.isfinite(part)}


def _parts(amount: float) -> float:
    return min(amount, LARGEST_AMOUNT) * PARTS


def plus(one: Vector, other: Vector) -> Vector:
    return tuple(map(add, one, other))


def minus(one: Vector, other: Vector) -> Vector:
    return tuple(map(sub, one, other))


def times(vector: Vector, factor: float) -> Vector:
    return vector if factor == 1 else tuple([part * factor for part in vector])


def positive(vector: Vector) -> Vector:
    return tuple([part if part > 0 else 0 for part in vector])


def fits(need: Vector, room: Vector) -> bool:
    """The room must not be negative anywhere."""
    return all(map(le, need, room))


def lacking(need: Vector, room: Vector) -> list[int]:
    """The resources of which more is needed than there is room."""
    return [at for at, part in enumerate(need) if part and part > room[at]]
