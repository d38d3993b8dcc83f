"""Each node's use as the policies see it. All results are [node, resource], in cores and bytes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kubesnug.core.arrays import Floats, Ints
from kubesnug.core.cluster import Cluster
from kubesnug.core.columns import Pods
from kubesnug.core.history import History
from kubesnug.core.kernel import kernel
from kubesnug.core.units import MINUTE, RESOURCES
from kubesnug.core.usage import Usage
from kubesnug.features.placement.decisions.memo import memo

# A node's sample covers about this long, so it shows only part of a pod that came later.
SAMPLE_SPAN = MINUTE
# A pod that still has no sample after this long is not going to have one.
LONGEST_START = 15 * MINUTE

Estimate = Callable[[Ints], Floats]  # the expected use, [pod, resource], of these pods
Statistic = Callable[[Usage, int], Floats]  # by history row, over the last so many minutes; NaN without a sample


def mean(usage: Usage, minutes: int) -> Floats:
    return _mean(_window(usage.node_minutes, minutes).astype(np.float64))


def deviation(usage: Usage, minutes: int) -> Floats:
    samples = _window(usage.node_minutes, minutes).astype(np.float64)
    return np.sqrt(_mean((samples - _mean(samples)[:, :, None]) ** 2))


def peak(usage: Usage, minutes: int) -> Floats:
    highest: Floats = np.fmax.reduce(_window(usage.node_day, minutes), axis=2)
    return highest.astype(np.float64)


class NodeUtilization(NamedTuple):
    cluster: Cluster
    unseen: Floats  # the expected use of new pods that the nodes' samples do not show yet

    @classmethod
    def of(
        cls, cluster: Cluster, estimate: Estimate | None = None, at_least_since: float = np.inf
    ) -> "NodeUtilization":
        """New pods count as their estimate, by default their requests; so do all placed after `at_least_since`."""
        pods, nodes = cluster.pods, cluster.nodes
        rows = _new_pods(pods.node, pods.placed_at, pods.measured_at, nodes.measured_at, at_least_since)
        unseen = np.zeros_like(nodes.requested)
        if len(rows):
            hosts = pods.node[rows]
            shown = np.minimum(pods.measured_at[rows], nodes.measured_at[hosts]) > pods.placed_at[rows]
            seen = np.where(shown[:, None], np.fmax(pods.usage[rows], 0), 0)
            np.add.at(unseen, hosts, ((estimate(rows) if estimate else pods.requests[rows]) - seen).clip(0))
        return cls(cluster, unseen)

    def level(self, statistic: Statistic, minutes: int) -> Floats:
        """Measured use plus new pods'; requests, where the samples are stale or missing."""
        measured = self._measured(statistic, minutes)
        return np.where(np.isnan(measured), self.cluster.nodes.requested, measured + self.unseen)

    def deviation(self, minutes: int) -> Floats:
        return np.fmax(self._measured(deviation, minutes), 0)

    def _measured(self, statistic: Statistic, minutes: int) -> Floats:
        usage, nodes = self.cluster.usage, self.cluster.nodes
        # Nodes come and go between recordings, and a freed row is used again.
        by_row = memo(_statistic, usage, statistic, minutes, usage.node_day.version).take(nodes.history, axis=0)
        if statistic is not deviation:
            np.copyto(by_row, nodes.usage, where=np.isnan(by_row))
        by_row[nodes.stale] = np.nan
        return by_row


def capacity(cluster: Cluster) -> Floats:
    return cluster.nodes.allocatable + cluster.nodes.reserved


def share(amounts: Floats, whole: Floats) -> Floats:
    """Amounts as fractions of a whole. Free rows, which have no size, get a finite leftover."""
    return amounts / np.maximum(whole, 1e-9)


def declared_limits(pods: Pods) -> Floats:
    """[pod, resource]; a container without a limit adds nothing."""
    return pods.derived("limits", lambda pod: [pod.limit(name, 0.0) for name in RESOURCES], (np.float64, 2))


def _statistic(usage: Usage, statistic: Statistic, minutes: int, _rows_version: int) -> Floats:
    return statistic(usage, minutes)


def _window(history: History[str], minutes: int) -> Floats:
    slots = minutes * MINUTE // history.step
    return history.samples if slots >= history.length else history.last(slots)


def _mean(samples: Floats) -> Floats:
    counts = np.count_nonzero(~np.isnan(samples), axis=2)
    return np.where(counts, np.nansum(samples, axis=2) / counts.clip(1), np.nan)


@kernel
def _new_pods(node: Ints, placed_at: Floats, measured_at: Floats, node_measured_at: Floats, since: float) -> Ints:
    rows = []
    for pod in range(len(node)):
        if node[pod] >= 0:
            placed = placed_at[pod]
            wait = SAMPLE_SPAN if measured_at[pod] > placed else LONGEST_START
            # A pod that is only being tried on a node has no time of placement.
            if placed > min(since, node_measured_at[node[pod]] - wait) or placed == -np.inf:
                rows.append(pod)
    return np.array(rows, np.int64)
