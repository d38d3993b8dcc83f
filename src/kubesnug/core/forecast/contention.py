"""Seconds in which a node is short of CPU, although it has enough on average.

A pod that uses `cpu` cores on average varies from second to second by `burstiness² * cpu * min(cpu, 1)`: in proportion
to its use while that is one thread's, and as independent threads do beyond. Pods vary independently of each other, and
a node's sum is taken to be gamma-distributed.
"""

from typing import TypeVar

import numpy as np
from scipy.special import gammaincc, ndtri

from kubesnug.core.arrays import Floats, Ints
from kubesnug.core.cluster import Cluster
from kubesnug.core.columns import NOWHERE, Nodes
from kubesnug.core.kernel import kernel_part
from kubesnug.core.units import CPU, DAY, MINUTE, STEP
from kubesnug.core.usage import TYPICAL_BURSTINESS

Cores = TypeVar("Cores", float, Floats)

# Readings that are further apart show changes of load, and not bursts.
LONGEST_READING = 2 * MINUTE
# What is assumed counts as this many core-seconds of readings. More trusts them later; a day's are the most that count.
ASSUMPTION_WEIGHT = MINUTE
# On a node that is less busy, pressure comes from pods that their own CPU limits throttle, and no move would ease it.
LEAST_BUSY = 0.5
# Pressure shows a deviation of at most this share of the node, which puts its line at about LEAST_BUSY.
MOST_DEVIATION = 0.2


@kernel_part
def second_variance(burstiness: Cores, cpu: Cores) -> Cores:
    return burstiness**2 * cpu * np.minimum(cpu, 1.0)  # type: ignore[no-any-return]


def chance_above(level: Floats | float, mean: Floats, variance: Floats) -> Floats:
    """Variances are above zero."""
    return np.asarray(gammaincc(mean**2 / variance, level * mean / variance))


@kernel_part
def quick_chance_above(deviations: np.float32) -> np.float32:
    """The same for a level so many deviations above the mean. It is close up to 2.5, and errs high beyond."""
    power = max(np.float32(1) + deviations * np.float32(1 / 8), np.float32(0))
    for _ in range(4):
        power *= power
    return np.float32(1) / (np.float32(1) + power)


def contended_shares(cluster: Cluster, cpu: Floats) -> Floats:
    """By node, the share of seconds in which it is short of CPU, by its reading and, where it has one, its PSI."""
    pods, nodes = cluster.pods, cluster.nodes
    rows = np.flatnonzero((pods.node != NOWHERE) & ~pods.colocated & (pods.usage[:, CPU] > 0))
    of_pods = second_variance(cluster.usage.workloads.burstiness[pods.workload[rows]], pods.usage[rows, CPU])
    variance, room = np.bincount(pods.node[rows], of_pods, len(cpu)).astype(float), nodes.allocatable[:, CPU]
    shares, varies = (cpu > room).astype(float), (variance > 0) & (cpu > 0)
    shares[varies] = chance_above(room[varies], cpu[varies], variance[varies])
    # Tasks wait in every such second, so pressure bounds the share.
    return np.asarray(np.fmin(np.fmax(shares, _shown_by_pressure(nodes, cpu)), nodes.cpu_pressure))


def follow_pressure(nodes: Nodes) -> None:
    """Raise a node's variance to what its pressure shows, which lowers its line."""
    cpu, room = (nodes.usage - nodes.offline_usage)[:, CPU], nodes.allocatable[:, CPU]
    shares = _shown_by_pressure(nodes, cpu)
    if len(rows := np.flatnonzero(shares > 0)):
        deviation = (room - cpu)[rows].clip(0) / ndtri(1 - shares[rows]).clip(1e-9)
        nodes.variance[rows] = np.maximum(nodes.variance[rows], np.minimum(deviation, MOST_DEVIATION * room[rows]) ** 2)


def _shown_by_pressure(nodes: Nodes, cpu: Floats) -> Floats:
    """Tasks also wait while there is CPU to spare: on a core that is busy for a share of the time, for its square.

    Offline pods wait by design, so a node that has any shows nothing.
    """
    busy = cpu / (nodes.allocatable + nodes.reserved)[:, CPU].clip(1e-9)
    return np.asarray((nodes.cpu_pressure - busy**2) * (busy >= LEAST_BUSY) * (nodes.offline_usage[:, CPU] == 0))


def learn_burstiness(cluster: Cluster, rows: Ints, times: Floats, cpu: Floats) -> None:
    """From these pods' new readings, before they are stored. That it carries over to single seconds is assumed."""
    pods, history = cluster.pods, cluster.usage.workloads
    seconds, before = times - pods.measured_at[rows], pods.usage[rows, CPU]
    # A pod's start is no burst, and an offline pod may have been squeezed.
    started = pods.measured_at[rows] - pods.placed_at[rows] >= LONGEST_READING
    telling = (seconds > 0) & (seconds <= LONGEST_READING) & started & ~pods.colocated[rows]
    seconds, before, cpu, workloads = seconds[telling], before[telling], cpu[telling], pods.workload[rows[telling]]
    evidence = _evidence(before, cpu, seconds)
    found, weight = (np.bincount(workloads, each, len(history.live)) for each in evidence)
    known = history.burstiness_seen + ASSUMPTION_WEIGHT
    history.burstiness[:] = np.sqrt((history.burstiness**2 * known + found) / (known + weight))
    lasted = np.bincount(workloads, seconds, len(known)) / np.bincount(workloads, minlength=len(known)).clip(1)
    history.burstiness_seen[:] = history.burstiness_seen * (1 - lasted / DAY) + weight


def burstiness_of_history(cpu: Floats) -> Floats:
    """From [step, workload]. Such steps can show that a workload is steadier than most, and no more."""
    found, weight = (np.nansum(each, axis=0, dtype=float) for each in _evidence(cpu[:-1], cpu[1:], STEP))
    squared = (TYPICAL_BURSTINESS**2 * ASSUMPTION_WEIGHT + found) / (ASSUMPTION_WEIGHT + weight)
    return np.asarray(np.minimum(np.sqrt(squared), TYPICAL_BURSTINESS))


def _evidence(before: Floats, after: Floats, seconds: Floats | float) -> tuple[Floats, Floats]:
    """The variance that two readings in a row show, and what a burstiness of 1 would give; each times their length."""
    # A reading is a mean. Bursts last, so its variance is taken to fall only with the root of its length.
    level = (before + after) / 2
    return (after - before) ** 2 / 2 * seconds**1.5, level * level.clip(max=1) * seconds
