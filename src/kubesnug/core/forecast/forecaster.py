"""Keeps the futures of a cluster's pods, and their sums on its nodes, current."""

import copy

import numpy as np

from kubesnug.core.arrays import Floats, Ints
from kubesnug.core.cluster import Cluster
from kubesnug.core.columns import NOWHERE
from kubesnug.core.forecast.bursts import Bursts
from kubesnug.core.forecast.futures import chances_of
from kubesnug.core.forecast.node_sums import add_up, mark_stale
from kubesnug.core.forecast.pod_futures import draw_pods
from kubesnug.core.forecast.probation import end_probations, least_expected
from kubesnug.core.forecast.usage_stats import learn_usage_stats
from kubesnug.core.settings import Settings
from kubesnug.core.units import STEP, STEPS_PER_HOUR

# Reading the whole history is the dear part, and its last two hours are among the futures anyway.
LEARN_EVERY = 2 * STEPS_PER_HOUR


class Forecaster:
    chances: Floats  # [resource, future]
    _bursts: Bursts
    _learned_at: int

    def __init__(self, cluster: Cluster, settings: Settings) -> None:
        self._cluster = cluster
        self._settings = settings
        self._learn()
        self.chances = chances_of(self._bursts.chances())

    def refresh(self, now: float, largest_room: Floats) -> None:
        """Forecast every pod from the samples so far."""
        cluster, history = self._cluster, self._cluster.usage.workloads
        history.advance(now - STEP)
        unlearned = np.isnan(history.ceiling[:, 0]) & np.isfinite(history.first_at)
        if history.newest - self._learned_at >= LEARN_EVERY or np.count_nonzero(unlearned) > len(history) / 4:
            self._learn()
        elif len(young := np.flatnonzero(unlearned | history.live & ~history.proven & np.isfinite(history.first_at))):
            learn_usage_stats(history, young)
            self._bursts.note_parts(young)
        latest = history.samples[:, :, history.newest % history.length]
        np.copyto(history.ceiling, latest, where=latest > history.ceiling)
        self.chances = chances_of(self._bursts.chances())
        end_probations(cluster, self._settings)
        rows, usage = np.flatnonzero(cluster.pods.live), self._recent_usage(now, np.arange(len(cluster.pods.live)))
        self._draw(rows, usage.take(rows, axis=0), now, largest_room)
        mark_stale(cluster.nodes, now, self._settings.metrics_max_age)
        add_up(cluster, usage)

    def welcome(self, now: float, largest_room: Floats) -> None:
        """Forecast just the pods that came since the last refresh."""
        cluster = self._cluster
        rows = np.flatnonzero(cluster.pods.live & ~cluster.pods.forecast)
        hosts = cluster.pods.node[rows]
        for row in rows.tolist():
            cluster.unassign(row)
        self._draw(rows, self._recent_usage(now, rows), now, largest_room)
        for row, host in zip(rows.tolist(), hosts.tolist(), strict=True):
            if host != NOWHERE:
                cluster.assign(row, host)

    def fork(self, cluster: Cluster) -> "Forecaster":
        twin = copy.copy(self)
        twin._cluster = cluster
        return twin

    def _learn(self) -> None:
        history = self._cluster.usage.workloads
        self._bursts = Bursts(history, learn_usage_stats(history, np.flatnonzero(history.live)))
        self._learned_at = history.newest

    def _draw(self, rows: Ints, usage: Floats, now: float, largest_room: Floats) -> None:
        least = least_expected(self._cluster, rows, self._settings, now, largest_room)
        draw_pods(self._cluster, rows, usage, least, largest_room)

    def _recent_usage(self, now: float, rows: Ints) -> Floats:
        pods = self._cluster.pods
        usage = pods.usage.take(rows, axis=0)
        usage[np.flatnonzero(now - pods.measured_at[rows] > self._settings.metrics_max_age)] = np.nan
        return usage
