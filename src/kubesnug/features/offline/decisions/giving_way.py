"""Fits running offline pods into the room that is left, by squeezing their CPU or else by evicting."""

from typing import NamedTuple

import numpy as np

from kubesnug.core.arrays import Floats
from kubesnug.core.reasons import Why
from kubesnug.core.units import CPU, MEMORY
from kubesnug.features.placement.decisions.offline_pods import OfflinePods, OfflineReason, by_node, claims, unrequested
from kubesnug.features.placement.decisions.room import SpareRoom


class SqueezePlan(NamedTuple):
    cpu: Floats  # [offline pod]: its limit. One that is to go has the least until it has gone.
    evictions: dict[int, Why]


def give_way(room: SpareRoom, offline_pods: OfflinePods) -> SqueezePlan:
    nodes = len(room.now)
    wanted = offline_pods.wanted[:, CPU]
    least = np.where(offline_pods.squeezable, room.settings.squeeze_to / 100 * wanted, wanted)
    # What no squeeze can shrink: cores and bytes in use, and then cores, bytes and slots by requests.
    needs = np.column_stack([least, offline_pods.wanted[:, MEMORY], claims(offline_pods)])
    excess = np.column_stack(
        [by_node(offline_pods, needs[:, :2], nodes) - room.now, -unrequested(room.cluster, offline_pods)]
    )
    left_behind = ~room.wanted_by_online[offline_pods.node] & ~offline_pods.may_buy & offline_pods.yields
    gone = Why(OfflineReason.NODE_LEFT, "its node has no online pod left, and may be removed")
    evictions = dict.fromkeys(np.flatnonzero(left_behind).tolist(), gone)
    excess -= by_node(offline_pods, needs * left_behind[:, None], nodes)
    for node in np.unique(offline_pods.node[excess.max(axis=1)[offline_pods.node] > 0]).tolist():
        rows = np.flatnonzero((offline_pods.node == node) & offline_pods.yields & ~left_behind)
        for row in _fewest(rows[np.argsort(offline_pods.work[rows], kind="stable")].tolist(), needs, excess[node]):
            evictions[row] = _why((excess[node] > 0) & (needs[row] > 0), room.now[node], offline_pods.work[row])
    slack = wanted - least
    slack[list(evictions)] = 0
    kept = least.copy()
    kept[list(evictions)] = 0
    spare = room.now[:, CPU] - np.bincount(offline_pods.node, kept, nodes)
    share = (spare / np.maximum(np.bincount(offline_pods.node, slack, nodes), 1e-9)).clip(0, 1)
    return SqueezePlan(least + slack * share[offline_pods.node], evictions)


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
