"""What pods and nodes use by their latest readings.

Placing errs on the large side: it counts a new workload as large, and keeps the highest reading of each step. Neither
is a reason to evict, so moves are proposed on a copy of the cluster that follows the readings.
"""

import copy
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from kubesnug.core.arrays import Floats, Ints, Mask
from kubesnug.core.cluster import Cluster
from kubesnug.core.columns import NOWHERE, Pods
from kubesnug.core.counts import Counts
from kubesnug.core.forecast.futures import RECENT
from kubesnug.core.forecast.growth import GROWN, LEAST_RISES, extend_growth
from kubesnug.core.forecast.node_sums import UNEXPLAINED_DEVIATION
from kubesnug.core.units import MEMORY, Scarce
from kubesnug.features.placement.decisions.constraints.census import sum_by_node
from kubesnug.features.placement.decisions.placer import Placer

# The columns that the forecast has too: CPU and memory.
FORECAST = slice(0, 2)
COUNTED = slice(2, len(Scarce))


class Departure(NamedTuple):
    """A pod that was moved off a node, or is on its way. The node's readings show that only minutes later."""

    pod: str
    node: str
    use: Floats
    unattributed: Floats  # the part of the node's reading that was no pod's at the time


class PresentUse(NamedTuple):
    """Rows of pods or nodes by `Scarce`. What is not known of a node is NaN."""

    pods: Floats  # zero for one that is leaving, or of which nothing is known
    read: Floats  # of nodes
    nodes: Floats  # less what has left
    unattributed: Floats  # the part of that which is no pod's
    capacity: Floats
    growth: Floats  # [pod]: the memory that it is expected to add in the next minutes
    known: Mask  # [pod]: a reading covers it, its own or its node's
    leaving: Mask


def present_use(placer: Placer, counts: Counts, settle: float, departures: Iterable[Departure] = ()) -> PresentUse:
    cluster, pods, nodes = placer.cluster, placer.cluster.pods, placer.cluster.nodes
    of_pods, of_nodes, capacity = _readings(placer, counts)
    measured = ~np.isnan(of_pods[:, MEMORY])
    of_pods[np.isnan(of_pods)] = 0
    rest = (of_nodes - by_node(cluster, of_pods)).clip(0)
    leaving = np.zeros_like(pods.live)
    gone, before = np.zeros_like(rest), np.full_like(rest, np.inf)
    for each in departures:
        if each.pod in pods.rows:
            leaving[pods.rows[each.pod]] = True
        elif (node := nodes.rows.get(each.node)) is not None:
            gone[node] += each.use
            before[node] = np.fmin(before[node], each.unattributed)
    rest -= np.fmin(np.fmax(rest - before, 0), gone)
    # Pods without readings of their own share what is left of their node's, up to their requests.
    sharing = ~measured & has_settled(placer, settle) & ~np.isnan(rest[pods.node, MEMORY])
    if sharing.any():
        asked = pods.requests * sharing[:, None]
        share = np.nan_to_num(rest[:, FORECAST] / (by_node(cluster, asked) + 1e-9)).clip(max=1)
        shares = asked * share[pods.node]
        of_pods[:, FORECAST] += shares
        rest[:, FORECAST] -= by_node(cluster, shares)
    of_pods[leaving] = 0
    growth = memory_growth(pods, np.flatnonzero(measured & ~leaving))
    left = rest + by_node(cluster, of_pods)
    return PresentUse(of_pods, of_nodes, left, rest, capacity, growth, measured | sharing, leaving)


def are_bound(pods: Pods) -> Mask:
    return np.asarray(pods.derived("is bound", lambda pod: pod.started is not None, np.bool_) & (pods.node != NOWHERE))


def has_settled(placer: Placer, settle: float) -> Mask:
    """The pods that have run for long enough to show what they use."""
    pods = placer.cluster.pods
    return np.asarray(are_bound(pods) & (placer.now - pods.placed_at >= settle))


def has_short_history(placer: Placer) -> Mask:
    cluster = placer.cluster
    seen_for = placer.now - cluster.usage.workloads.first_at[cluster.pods.workload]
    return np.asarray(cluster.pods.live & (seen_for < placer.settings.probation))


def follow_readings(placer: Placer, use: PresentUse, chosen: Mask) -> None:
    """Start the futures of these pods from their readings, keeping the changes that a long history foretells."""
    cluster, pods = placer.cluster, placer.cluster.pods
    rows = np.flatnonzero(chosen & ~pods.colocated & (pods.node != NOWHERE) & ~cluster.nodes.stale[pods.node])
    if not len(rows):
        return
    short = (has_short_history(placer) | use.leaving)[rows]
    level, deviation = use.pods[rows, FORECAST], np.array(UNEXPLAINED_DEVIATION)
    changes = (pods.futures[rows] - pods.futures[rows, :, :1]) * ~short[:, None, None]
    changes[:, :, :RECENT] = 0
    pods.futures[rows] = (level[:, :, None] + changes).clip(0)
    pods.futures[rows, MEMORY, GROWN] += use.growth[rows, None]
    pods.surprise[rows[short]], pods.jumps[rows[short]] = (deviation * level[short]) ** 2, 0

    hosts = np.unique(pods.node[rows])
    unexplained = (np.nan_to_num(use.unattributed[hosts, FORECAST]) - cluster.nodes.reserved[hosts]).clip(0)
    futures, surprise, jumps = _sums(cluster, hosts, pods.futures, pods.surprise, pods.jumps)
    cluster.nodes.futures[hosts] = futures + unexplained[:, :, None]
    cluster.nodes.surprise[hosts] = surprise + (deviation * unexplained) ** 2
    cluster.nodes.jumps[hosts] = jumps
    cluster.nodes.risk[hosts] = np.nan


def by_node(cluster: Cluster, by_pod: Floats) -> Floats:
    return np.array([sum_by_node(cluster, column) for column in np.ascontiguousarray(by_pod.T, float)]).T


def _sums(cluster: Cluster, hosts: Ints, *columns: Floats) -> list[Floats]:
    """For these nodes, which are sorted and each hold a pod."""
    pods, among = cluster.pods, np.zeros_like(cluster.nodes.live)
    among[hosts] = True
    rows = np.flatnonzero(among[pods.node] & (pods.node != NOWHERE) & ~pods.colocated)
    rows = rows[np.argsort(pods.node[rows])]
    firsts = np.searchsorted(pods.node[rows], hosts)
    return [np.add.reduceat(column[rows], firsts) for column in columns]


def _readings(placer: Placer, counts: Counts) -> tuple[Floats, Floats, Floats]:
    pods, nodes, oldest = placer.cluster.pods, placer.cluster.nodes, placer.now - placer.settings.metrics_max_age
    of_pods, of_nodes, capacity = (np.full((len(each.live), len(Scarce)), np.nan) for each in (pods, nodes, nodes))
    for table, readings in ((pods, of_pods), (nodes, of_nodes)):
        readings[:, FORECAST] = np.where((table.measured_at >= oldest)[:, None], table.usage, np.nan)
    capacity[:, FORECAST] = np.where(nodes.allocatable > 0, nodes.allocatable + nodes.reserved, np.nan)
    if counts.time >= oldest:
        for name in counts.nodes.keys() & nodes.rows.keys():
            of_nodes[nodes.rows[name], COUNTED], capacity[nodes.rows[name], COUNTED] = counts.nodes[name]
        for row, pod in pods if counts.pods else ():
            of_pods[row, COUNTED] = counts.pods.get((pod.namespace, pod.name), np.nan)
    return of_pods, of_nodes, capacity


def memory_growth(pods: Pods, rows: Ints) -> Floats:
    """By pod, what each of these is expected to add in the next minutes."""
    if not len(rows := rows[pods.rises[rows] >= LEAST_RISES]):
        return np.zeros(len(pods.live))
    blank = copy.copy(pods)
    blank.futures = np.zeros((len(pods.live), 2, GROWN.stop))
    extend_growth(blank, rows)
    return np.asarray(np.fmax(blank.futures[:, MEMORY, GROWN.start] - pods.usage[:, MEMORY], 0))
