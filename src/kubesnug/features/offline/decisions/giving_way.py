"""Fits running guests into the room that is left: by squeezing their CPU, and by evicting where that is too little."""

from typing import NamedTuple

import numpy as np

from kubesnug.core.arrays import Floats
from kubesnug.core.reasons import Why
from kubesnug.core.units import CPU, MEMORY
from kubesnug.features.placement.decisions.offline_pods import OfflinePods, OfflineReason, by_node, claims, unrequested
from kubesnug.features.placement.decisions.room import Room


class Terms(NamedTuple):
    cpu: Floats  # [guest]: its limit. One that is to go has the least until it has gone.
    evictions: dict[int, Why]


def give_way(room: Room, guests: OfflinePods) -> Terms:
    nodes = len(room.now)
    wanted = guests.wanted[:, CPU]
    least = np.where(guests.squeezable, room.settings.squeeze_to / 100 * wanted, wanted)
    # What no squeeze can shrink: cores and bytes in use, and then cores, bytes and slots by requests.
    needs = np.column_stack([least, guests.wanted[:, MEMORY], claims(guests)])
    excess = np.column_stack([by_node(guests, needs[:, :2], nodes) - room.now, -unrequested(room.cluster, guests)])
    left_behind = ~room.wanted_by_online[guests.node] & ~guests.may_buy & guests.yields
    gone = Why(OfflineReason.NODE_LEFT, "its node has no online pod left, and may be removed")
    evictions = dict.fromkeys(np.flatnonzero(left_behind).tolist(), gone)
    excess -= by_node(guests, needs * left_behind[:, None], nodes)
    for node in np.unique(guests.node[excess.max(axis=1)[guests.node] > 0]).tolist():
        rows = np.flatnonzero((guests.node == node) & guests.yields & ~left_behind)
        for row in _fewest(rows[np.argsort(guests.work[rows], kind="stable")].tolist(), needs, excess[node]):
            evictions[row] = _why((excess[node] > 0) & (needs[row] > 0), room.now[node], guests.work[row])
    slack = wanted - least
    slack[list(evictions)] = 0
    kept = least.copy()
    kept[list(evictions)] = 0
    spare = room.now[:, CPU] - np.bincount(guests.node, kept, nodes)
    share = (spare / np.maximum(np.bincount(guests.node, slack, nodes), 1e-9)).clip(0, 1)
    return Terms(least + slack * share[guests.node], evictions)


def _fewest(rows: list[int], needs: Floats, excess: Floats) -> list[int]:
    """All go but those that can stay, and the ones with most work to lose are asked first."""
    short = excess > 0
    leaving, over = [], excess - needs[rows].sum(axis=0)
    for row in reversed(rows):
        if ((over + needs[row] > 0) & short & (needs[row] > 0)).any():
            leaving.append(row)
        else:
            over += needs[row]
    return leaving


def _why(short: Floats, room: Floats, work: float) -> Why:
    lost = {"core_hours_lost": float(work) / 3600}
    if short[MEMORY]:
        return Why(OfflineReason.SHORT_OF_MEMORY, "online pods need the memory", {"room_memory": room[MEMORY], **lost})
    if short[2:].any():
        return Why(OfflineReason.MAKES_WAY, "its requests are in the way of online pods", lost)
    return Why(
        OfflineReason.SHORT_OF_CPU, "online pods need more than a squeeze gives", {"room_cpu": room[CPU], **lost}
    )
