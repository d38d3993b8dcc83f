"""A workload with too little history is taken to be large."""

import numpy as np

from kubesnug.core.arrays import Floats, Ints
from kubesnug.core.cluster import Cluster
from kubesnug.core.columns import NOWHERE
from kubesnug.core.forecast.growth import LEAST_RISES
from kubesnug.core.settings import Settings
from kubesnug.core.usage import Workloads

# A pod of assumed size takes at most this share of the largest node, which leaves room for the system's own pods.
LARGEST_SHARE = 0.9
# The assumed size fades out over this last share of probation, as samples take its place.
TAPERED_SHARE = 0.85
# The share of probation after which each resource's samples are trusted. Too little CPU only slows a pod.
SHARES_OF_PROBATION = np.array([1 / 8, 1.0])


def end_probations(cluster: Cluster, settings: Settings) -> None:
    pods, history = cluster.pods, cluster.usage.workloads
    length = np.full(len(history.live), settings.probation)
    length[pods.workload[pods.held & (pods.node == NOWHERE)]] = min(settings.probation_when_waiting, settings.probation)
    length[pods.workload[pods.rises >= LEAST_RISES]] = settings.probation
    history.proven |= (history.measured_for >= length) & (history.slots_filled > 0)


def probation_left(history: Workloads, settings: Settings) -> Floats:
    """[workload, resource]: from 1 for a workload that has never been measured, to 0 where its samples are trusted."""
    left = 1 - history.measured_for[:, None] / (SHARES_OF_PROBATION * max(settings.probation, 1))
    return np.asarray(left.clip(0) * ~history.proven[:, None])


def assumed_size(cluster: Cluster, rows: Ints, settings: Settings, largest_room: Floats) -> Floats:
    """What a pod declares and at least a generous default, but no more than its limit or a node can hold."""
    pods = cluster.pods
    generous = np.maximum(pods.declared[rows], settings.assumed_size)
    return np.asarray(np.minimum(generous, np.minimum(pods.limits[rows], largest_room)))


def least_expected(cluster: Cluster, rows: Ints, settings: Settings, now: float, largest_room: Floats) -> Floats:
    """The level, [pod, resource], under which no future of these pods may fall."""
    pods, history = cluster.pods, cluster.usage.workloads
    least = np.zeros((len(rows), 2))
    doubtful = np.flatnonzero(
        (~history.proven | np.isnan(history.ceiling[:, 0] + history.ceiling[:, 1]))[pods.workload[rows]]
    )
    if not len(doubtful):
        return least
    rows = rows[doubtful]
    workloads, assumed = pods.workload[rows], assumed_size(cluster, rows, settings, largest_room)
    # A pod that has run for long is no longer growing into its size, so what it declares is all that is assumed.
    young = (pods.node[rows] == NOWHERE) | (now - pods.placed_at[rows] < settings.probation)
    assumed = np.where(young[:, None], assumed, np.minimum(assumed, pods.declared[rows]))
    doubt = (probation_left(history, settings)[workloads] / TAPERED_SHARE).clip(0, 1) * pods.managed[rows, None]
    least[doubtful] = np.where(np.isnan(history.ceiling[workloads]), assumed, assumed * doubt)
    return least
