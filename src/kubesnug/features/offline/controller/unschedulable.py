"""Pods that kube-scheduler places alone get offline pods out of their way too, once each."""

import heapq

import numpy as np

from kubesnug.cluster.guard import Guard
from kubesnug.cluster.informers import InformerCache
from kubesnug.core.columns import NOWHERE
from kubesnug.core.units import MINUTE
from kubesnug.features.placement.decisions.making_way import make_way_somewhere
from kubesnug.features.placement.decisions.placer import Placer

# A pod that has not taken its room by then is kept from it by something else.
LONGEST_RESERVATION = 2 * MINUTE
# Pods at the gate wait meanwhile, so a large backlog takes turns.
TRIED_AT_ONCE = 20


class Unschedulable:
    """What it remembers is by uid."""

    def __init__(self, cache: InformerCache) -> None:
        self._cache, self._guard = cache, Guard("colocation")
        self._helped_at: dict[str, float] = {}  # infinite once its reservation has lapsed
        self._tried_at: dict[str, float] = {}

    def drop_old_reservations(self, now: float) -> None:
        self._helped_at = {uid: since for uid, since in self._helped_at.items() if uid in self._cache.pods}
        for uid, since in self._helped_at.items():
            if now - since > LONGEST_RESERVATION:
                self._helped_at[uid] = np.inf
                self._cache.unbook(uid)

    def make_way(self, placer: Placer) -> None:
        pods = placer.cluster.pods
        waiting = (pods[row].uid for row in np.flatnonzero(pods.live & ~pods.offline & (pods.node == NOWHERE)))
        tried_at = self._tried_at = {uid: self._tried_at.get(uid, 0.0) for uid in waiting if self._needs_help(uid)}
        for uid in heapq.nsmallest(TRIED_AT_ONCE, tried_at, key=tried_at.__getitem__):
            tried_at[uid] = placer.now
            if self._guard.call(self._cache.pods[uid].metadata.path, make_way_somewhere, placer, pods.rows[uid]):
                self._helped_at[uid] = placer.now

    def _needs_help(self, uid: str) -> bool:
        pod = self._cache.pods.get(uid)
        if pod is None or pod.spec.node_name or uid in self._helped_at:
            return False
        return any(each.reason == "Unschedulable" for each in pod.status.conditions)
