"""The nodes' answers to a waiting offline pod, in place of the load line's."""

import numpy as np

from kubesnug.core.arrays import Floats, Mask
from kubesnug.core.offline_settings import ColocationSettings
from kubesnug.core.reasons import Reason, Why
from kubesnug.core.settings import Settings
from kubesnug.core.units import CPU, MEMORY
from kubesnug.features.placement.decisions.offline_pods import OfflineReason, offline_pods_of
from kubesnug.features.placement.decisions.refusal import Refusal
from kubesnug.features.placement.decisions.room import SpareRoom, hours_of
from kubesnug.features.placement.decisions.vacancies import spare_by_node, vacancies


class OfflineFit:
    def __init__(self, room: SpareRoom, pod: int, among: Mask, settings: Settings, now: float) -> None:
        cluster = room.cluster
        self._room, self._requests = room, cluster.pods.requests[pod]
        self._wanted = offline_pods_of(cluster, np.array([pod]), settings, now).wanted[0]
        self._hours = int(hours_of(np.array([cluster.pods[pod].run_time]), settings.of(ColocationSettings))[0])
        self._deserted = ~room.wanted_by_online & ~cluster.pods.may_buy[pod]
        others = offline_pods_of(cluster, cluster.placed_offline_pods(), settings, now)
        self._free = vacancies(room, others, among & ~self._deserted, self._wanted)

    def costs(self) -> Floats:
        """The more room is left, the less it will be squeezed. Infinite where it may not start."""
        spare = spare_by_node(self._free, self._wanted, self._requests, self._hours)
        return np.where(spare < 0, np.inf, -spare)

    def refusals(self) -> list[Refusal]:
        free, wanted = self._free, self._wanted
        no_room = ~self._deserted & (spare_by_node(free, wanted, np.zeros(2), 0) < 0) & (free.unrequested[:, 2] >= 1)
        requested = (free.unrequested - np.append(self._requests, 1)).min(axis=1) < 0

        def numbers(room: Floats, node: int) -> dict[str, float]:
            left = (room - free.taken[node]).clip(0)
            return {
                "needs_cpu": wanted[CPU],
                "room_cpu": left[CPU],
                "needs_memory": wanted[MEMORY],
                "room_memory": left[MEMORY],
            }

        def peak(node: int) -> Why:
            detail = f"online pods need the room within {self._hours} h"
            return Why(OfflineReason.PEAK_AHEAD, detail, numbers(free.lasting[node, :, self._hours], node))

        return [
            Refusal(
                self._deserted, lambda _: Why(OfflineReason.NO_ONLINE_PODS, "it would keep the node from being removed")
            ),
            Refusal(no_room, lambda node: Why(OfflineReason.NO_ROOM_LEFT, "", numbers(self._room.now[node], node))),
            Refusal(requested, lambda _: Why(Reason.REQUESTS_DO_NOT_FIT)),
            Refusal(np.isinf(self.costs()) & ~(self._deserted | no_room | requested), peak),
        ]
