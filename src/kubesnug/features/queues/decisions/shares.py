"""Policies that divide an amount among sibling queues. A new one is a function here and a name in the settings."""

import math
from collections.abc import Callable, Iterable, Sequence
from operator import mul
from typing import NamedTuple

from kubesnug.features.queues.decisions.vectors import Vector, minus
from kubesnug.features.queues.settings import Sharing


class ShareRequest(NamedTuple):
    weight: float
    floor: Vector  # the reserved part of the demand; the floors together fit the room
    demand: Vector


# From the requests, the room and one over the cluster's capacity, to an amount between each floor and demand.
Policy = Callable[[Sequence[ShareRequest], Vector, Vector], list[Vector]]


def dominant_resource(requests: Sequence[ShareRequest], room: Vector, scale: Vector) -> list[Vector]:
    """Raise all dominant shares at the pace of their weights. A queue stops when a resource that it needs runs out."""
    shares = [request.demand for request in requests]
    paces = {at: request.weight / (max(map(mul, request.demand, scale)) or 1) for at, request in enumerate(requests)}
    while paces:
        rising = [(pace, requests[at]) for at, pace in paces.items()]
        level, spent = min(
            (
                _level([(pace * demand[axis], floor[axis], demand[axis]) for pace, (_, floor, demand) in rising], left),
                axis,
            )
            for axis, left in enumerate(room)
        )
        if level == math.inf:
            break
        for at in [at for at in paces if requests[at].demand[spent]]:
            part, (_, floor, demand) = paces.pop(at) * level, requests[at]
            if part < 1:
                shares[at] = tuple(map(max, floor, [part * each for each in demand]))
            if paces:
                room = minus(room, shares[at])
    return shares


def per_resource(requests: Sequence[ShareRequest], room: Vector, scale: Vector) -> list[Vector]:
    """Weighted max-min on each resource by itself."""
    levels = [
        _level([(weight, floor[axis], demand[axis]) for weight, floor, demand in requests], left)
        for axis, left in enumerate(room)
    ]
    return [
        tuple(max(least, min(most, weight * level)) for least, most, level in zip(floor, demand, levels, strict=True))
        for weight, floor, demand in requests
    ]


POLICIES: dict[Sharing, Policy] = {Sharing.DOMINANT_RESOURCE: dominant_resource, Sharing.PER_RESOURCE: per_resource}


def _level(ramps: Iterable[tuple[float, float, float]], room: float) -> float:
    """The highest level at which pace * level, kept between each ramp's floor and ceiling, sums to at most the room."""
    bends, total = [], 0.0
    for pace, floor, ceiling in ramps:
        total += floor
        if ceiling > floor:
            bends += [(floor / pace, pace), (ceiling / pace, -pace)]
    level = slope = 0.0
    for bend, change in sorted(bends):
        reached = total + slope * (bend - level)
        if reached > room and slope > 0:
            return level + max(room - total, 0) / slope
        level, slope, total = bend, slope + change, reached
    return math.inf
