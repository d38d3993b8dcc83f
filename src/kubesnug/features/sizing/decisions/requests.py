"""Requests that follow use: a pod's typical use plus its share of its node's pooled tail."""

from typing import NamedTuple

import numpy as np

from kubesnug.core.arrays import Floats, Ints, Mask
from kubesnug.core.cluster import Cluster
from kubesnug.core.columns import NOWHERE, Pods
from kubesnug.core.forecast.futures import RECENT
from kubesnug.core.forecast.risk import loads_and_lines, node_loads, pod_loads
from kubesnug.core.kernel import kernel_part, lean_kernel
from kubesnug.core.snapshot import Snapshot
from kubesnug.core.units import CPU, HOUR, MEMORY, MIB, Amount
from kubesnug.features.placement.decisions.use import by_node

# Typical use is the recent mean plus this many deviations, but no more than the recent peak.
# More covers use more surely, and needs more nodes.
DEVIATIONS = 0.5
# Requests hold this share of a node's pooled tail. With all of it they would fill nodes before the load line does.
TAIL_BOOKED = 0.5
WAITING_POD_TAIL = 0.1  # the share for a pod that has no node yet
# A request is left alone while it lies between TOO_LOW x typical use and TOO_HIGH x the wanted size + SLACK.
# A narrower band, and shorter waits, follow use more closely for more resizes.
TOO_LOW = 0.97
TOO_HIGH = 1.4
SLACK = np.array([0.03, 150 * MIB])
# One that is this far above is lowered as soon as it could be raised.
FAR_TOO_HIGH = 20 * SLACK
RAISE_AFTER = 0.5 * HOUR
LOWER_AFTER = 3 * HOUR
LEAST_RAISE = 1.02
GRAIN = np.array([0.001, MIB])


class Sizes(NamedTuple):
    typical: Floats  # [pod, resource]: a request below this would be exceeded too often
    wanted: Floats
    patience: float = 1.0  # stretches the waits between resizes while their budget is short


def sizes(snapshot: Snapshot, now: float) -> Sizes:
    """What every pod should request."""
    snapshot.forecast_new_pods(now)
    pods = snapshot.cluster.pods
    typical, tail = np.zeros((2, *pods.requests.shape))
    _fill_parts(pods.futures, pods.surprise, np.flatnonzero(pods.live & ~pods.colocated), typical, tail)
    shares = _shares_of_tails(snapshot, typical, tail)
    wanted = (
        np.ceil(np.maximum(typical + shares.take(pods.node, 0) * tail, snapshot.settings.min_requests) / GRAIN) * GRAIN
    )
    most = np.minimum(pods.limits, snapshot.largest_room())
    return Sizes(np.minimum(typical, most), np.minimum(wanted, most), snapshot.steering.resizes.price)


def due_requests(cluster: Cluster, sizes: Sizes, now: float) -> dict[int, Amount]:
    """By row: for waiting pods, and for running ones that have drifted, as far as their nodes have room."""
    pods, nodes, (typical, wanted, patience) = cluster.pods, cluster.nodes, sizes
    waiting, age = pods.node == NOWHERE, (now - pods.resized_at) / patience
    low = _either(pods.requests < TOO_LOW * typical) & (age >= RAISE_AFTER)
    above = excess(pods, sizes)
    high = _either(above > 0) & (age >= LOWER_AFTER) | _either(above > FAR_TOO_HIGH) & (age >= RAISE_AFTER)
    due = np.flatnonzero(pods.managed & (waiting | (low | high) & ~nodes.stale[pods.node]))
    # Lowering comes first, as it makes the room for raising.
    due = due[np.argsort(~high[due], kind="stable")]
    requests, free = wanted[due], nodes.advertised - nodes.requested
    worth_it = high[due] | waiting[due]
    _fit_in_turn(pods.requests[due], requests, pods.node[due], worth_it, free)
    return dict(zip(due[worth_it].tolist(), map(Amount._make, requests[worth_it].tolist()), strict=True))


def excess(pods: Pods, sizes: Sizes) -> Floats:
    """How far each request is above the band in which it is left alone."""
    return np.asarray(pods.requests - TOO_HIGH * sizes.wanted - SLACK)


def _either(by_resource: Mask) -> Mask:
    return by_resource[:, CPU] | by_resource[:, MEMORY]


@lean_kernel
def _fit_in_turn(before: Floats, after: Floats, hosts: Ints, worth_it: Mask, free: Floats) -> None:
    """Cut `after` to the room in `free`, and use that up. The raises that are still `worth_it` are marked too."""
    for pod, node in enumerate(hosts):
        if node == NOWHERE:
            continue
        for resource in range(2):
            room = np.floor(max(free[node, resource], 0.0) / GRAIN[resource]) * GRAIN[resource]
            after[pod, resource] = min(after[pod, resource], before[pod, resource] + room)
            worth_it[pod] |= after[pod, resource] >= LEAST_RAISE * before[pod, resource]
        if worth_it[pod]:
            for resource in range(2):
                free[node, resource] -= after[pod, resource] - before[pod, resource]


def _shares_of_tails(snapshot: Snapshot, typical: Floats, tail: Floats) -> Floats:
    """For each node, the share of its pods' tails that their requests hold. The last row is for waiting pods."""
    cluster, nodes = snapshot.cluster, snapshot.cluster.nodes
    load, line = loads_and_lines(snapshot.model, node_loads(cluster), pod_loads(cluster), nodes.pod_count > 0)
    booked = TAIL_BOOKED * (nodes.allocatable - (line - load).clip(0) - by_node(cluster, typical))
    shares = (booked / (by_node(cluster, tail) + 1e-9)).clip(0, 1)
    return np.concatenate([shares, np.full((1, 2), WAITING_POD_TAIL)])


@lean_kernel
def _fill_parts(futures: Floats, surprise: Floats, rows: Ints, typical: Floats, tail: Floats) -> None:
    for pod in rows:
        for resource in range(2):
            level, peak = _typical_and_peak(futures[pod, resource])
            typical[pod, resource], tail[pod, resource] = level, peak - level + np.sqrt(surprise[pod, resource])


@kernel_part
def _typical_and_peak(futures: Floats) -> tuple[float, float]:
    mean = squares = lately = peak = 0.0
    for ago in range(RECENT):
        mean += futures[ago] / RECENT
        squares += futures[ago] * futures[ago] / RECENT
        lately = max(lately, futures[ago])
    for future in range(len(futures)):
        peak = max(peak, futures[future])
    return min(mean + DEVIATIONS * np.sqrt(max(squares - mean * mean, 0.0)), lately), peak
