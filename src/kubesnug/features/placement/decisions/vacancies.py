"""Where a waiting offline pod may start."""

from typing import NamedTuple

import numpy as np

from kubesnug.core.arrays import Floats, Ints, Mask
from kubesnug.core.columns import NOWHERE
from kubesnug.core.kernel import kernel
from kubesnug.core.units import CPU, MEMORY
from kubesnug.features.placement.decisions.offline_pods import OfflinePods, by_node, unrequested
from kubesnug.features.placement.decisions.room import SpareRoom


class Vacancies(NamedTuple):
    open: Mask
    lasting: Floats  # [node, resource, hours]
    taken: Floats  # [node, resource], by offline pods at their full size: those that are squeezed come before new ones
    unrequested: Floats


def vacancies(room: SpareRoom, offline_pods: OfflinePods, among: Mask, least: Floats) -> Vacancies:
    """For offline pods that want at least `least`."""
    taken = by_node(offline_pods, offline_pods.wanted, len(among))
    among = among & (room.now - taken >= least).all(axis=1)
    return Vacancies(among, room.lasting(among), taken, unrequested(room.cluster, offline_pods))


@kernel
def cores_to_spare(free: Vacancies, node: int, wanted: Floats, requests: Floats, hours: int) -> float:
    """With this offline pod on the node, at the worst time of its run. Below zero it may not start there."""
    if not free.open[node] or free.unrequested[node, 2] < 1:
        return -1.0
    if requests[CPU] > free.unrequested[node, CPU] or requests[MEMORY] > free.unrequested[node, MEMORY]:
        return -1.0
    if free.taken[node, MEMORY] + wanted[MEMORY] > free.lasting[node, MEMORY, hours]:
        return -1.0
    return float(free.lasting[node, CPU, hours] - free.taken[node, CPU] - wanted[CPU])


@kernel
def spare_by_node(free: Vacancies, wanted: Floats, requests: Floats, hours: int) -> Floats:
    return np.array([cores_to_spare(free, node, wanted, requests, hours) for node in range(len(free.open))])


@kernel
def seat(free: Vacancies, rows: Ints, wanted: Floats, hours: Ints) -> Ints:
    """Book these offline pods in turn, each where most is left, updating `free`. NOWHERE for one that must wait."""
    targets, nodes = np.full(len(rows), NOWHERE), np.flatnonzero(free.open)
    lasting, taken, unrequested = free.lasting, free.taken, free.unrequested
    for index, row in enumerate(rows):
        # Most of a backlog is too large for every node, and is passed over without the cost of a call.
        hopeful = False
        for node in nodes:
            fits = unrequested[node, 2] >= 1
            for resource in range(2):
                left = min(lasting[node, resource, hours[row]] - taken[node, resource], unrequested[node, resource])
                fits &= wanted[row, resource] <= left
            hopeful |= fits
        if not hopeful:
            continue
        spare = spare_by_node(free, wanted[row], wanted[row], hours[row])
        if spare.max() >= 0:
            targets[index] = best = np.argmax(spare)
            taken[best] += wanted[row]
            unrequested[best, :2] -= wanted[row]
            unrequested[best, 2] -= 1
    return targets
