"""The cluster's totals over time, and the overload that its pods have met."""

import math

import numpy as np

from kubesnug.app.dashboard.overview import Past, Risk
from kubesnug.core.arrays import Floats
from kubesnug.core.cluster import Cluster
from kubesnug.core.forecast.steering import overload_levels
from kubesnug.core.history import History
from kubesnug.core.settings import Settings
from kubesnug.core.units import STEP, STEPS_PER_DAY, Amount
from kubesnug.core.usage import HISTORY_DAYS

TOTALS = ("used", "used offline", "requested", "allocatable")


class ClusterTotals:
    def __init__(self, settings: Settings) -> None:
        self.pod_seconds = 0.0  # on nodes whose use was known
        self.overloaded_pod_seconds = np.zeros(2)
        self._settings = settings
        self._totals: History[str] = History(STEP, HISTORY_DAYS * STEPS_PER_DAY)
        self._rows = np.array([self._totals.row(name) for name in TOTALS])
        self._since = self._noted_at = math.inf

    def note(self, cluster: Cluster, now: float) -> None:
        nodes, seconds = cluster.nodes, min(max(now - self._noted_at, 0), STEP)
        self._since, self._noted_at = min(self._since, now), now
        fresh = now - nodes.measured_at <= self._settings.metrics_max_age
        online = (nodes.usage - nodes.offline_usage).clip(0)
        overloaded = online > overload_levels(nodes)
        self.pod_seconds += seconds * int(nodes.pod_count[fresh].sum())
        self.overloaded_pod_seconds += seconds * (nodes.pod_count[fresh] @ overloaded[fresh])
        used = [
            each[fresh].sum(axis=0) if fresh.any() else np.full(2, np.nan) for each in (online, nodes.offline_usage)
        ]
        self._totals.record(now, self._rows, np.array([*used, nodes.requested.sum(0), nodes.allocatable.sum(0)]))

    def risk(self) -> Risk | None:
        if not self.pod_seconds:
            return None
        overload = Amount(*(100 * self.overloaded_pod_seconds / self.pod_seconds).tolist())
        return Risk(self._since, overload, Amount(self._settings.cpu_risk, self._settings.memory_risk))

    def past(self) -> Past | None:
        rings = dict(zip(TOTALS, self._totals.samples[self._rows], strict=True))
        if not (rings["used offline"] > 0).any():
            del rings["used offline"]
        return unrolled(self._totals.newest, rings)


def unrolled(newest: int, rings: dict[str, Floats]) -> Past | None:
    """Copies of a history's rows, from their first sample to their last."""
    samples = np.roll(np.array(list(rings.values())), -newest - 1, axis=2)
    known = np.flatnonzero(~np.isnan(samples).all(axis=(0, 1)))
    if not len(known):
        return None
    start = (newest + 1 - samples.shape[2] + int(known[0])) * STEP
    return Past(start, dict(zip(rings, samples[:, :, known[0] : known[-1] + 1], strict=True)))
