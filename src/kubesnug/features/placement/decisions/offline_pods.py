"""Offline pods as columns. A replay keeps its own, and a live cluster's are read from its pods."""

from enum import StrEnum
from typing import NamedTuple

import numpy as np

from kubesnug.core.arrays import Floats, Ints, Mask
from kubesnug.core.cluster import Cluster
from kubesnug.core.settings import Settings
from kubesnug.core.units import CPU

# A running offline pod's CPU request. It has the kernel's least weight, and takes no room from online pods.
TOKEN_REQUEST = 0.001


class OfflineReason(StrEnum):
    """Users' alerts and scripts match these values, so they never change."""

    # Why an offline pod waits, or is refused a node.
    NO_ROOM_LEFT = "NoRoomLeft"
    PEAK_AHEAD = "PeakAhead"
    NO_ONLINE_PODS = "NoOnlinePods"
    # Why an online pod waits.
    AWAITING_OFFLINE = "AwaitingOffline"
    # What becomes of a running offline pod.
    CAPPED = "Capped"
    SQUEEZED = "Squeezed"
    UNSQUEEZED = "Unsqueezed"
    SHORT_OF_CPU = "EvictedForCPU"
    SHORT_OF_MEMORY = "EvictedForMemory"
    MAKES_WAY = "EvictedForOnlinePod"
    NODE_LEFT = "EvictedFromEmptyNode"
    REFUSED = "GiveWayRefused"


class OfflinePods(NamedTuple):
    node: Ints
    wanted: Floats  # [offline pod, resource]: what it uses when it is not squeezed
    requests: Floats
    work: Floats  # core-seconds that an eviction would lose
    squeezable: Mask
    yields: Mask  # may be evicted now
    may_buy: Mask


def offline_pods_of(cluster: Cluster, rows: Ints, settings: Settings, now: float) -> OfflinePods:
    pods = cluster.pods
    declared = np.where(pods.declared[rows] > 0, pods.declared[rows], settings.assumed_size)
    wanted = np.fmax(declared, pods.usage[rows])
    wanted[:, CPU] = np.where(pods.squeezable[rows], declared[:, CPU], wanted[:, CPU])
    started = pods.derived("started", lambda pod: np.inf if pod.started is None else pod.started, np.float64)[rows]
    work = wanted[:, CPU] * (now - started).clip(0)
    flags = pods.squeezable[rows], pods.yields[rows], pods.may_buy[rows]
    return OfflinePods(pods.node[rows].astype(np.int64), wanted, pods.requests[rows], work, *flags)


def by_node(offline_pods: OfflinePods, amounts: Floats, nodes: int) -> Floats:
    """Sums of [offline pod, resource]."""
    return np.stack([np.bincount(offline_pods.node, column, nodes) for column in amounts.T], axis=1).astype(np.float64)


def unrequested(cluster: Cluster, offline_pods: OfflinePods) -> Floats:
    """[node, cores and bytes and pods]: what kube-scheduler can hand out. Below zero, offline pods are in the way."""
    nodes = cluster.nodes
    room = np.where(nodes.stale[:, None], nodes.allocatable, nodes.advertised)
    free = np.column_stack([room * (1 + 1e-9) - nodes.requested, nodes.slots - nodes.pod_count])
    return free - by_node(offline_pods, claims(offline_pods), len(free))


def are_in_the_way(cluster: Cluster, node: int, settings: Settings, now: float) -> bool:
    """Whether offline pods hold requests or slots that the online pods booked on this node need."""
    rows = np.flatnonzero(cluster.pods.colocated & (cluster.pods.node == node))
    return bool(len(rows) and unrequested(cluster, offline_pods_of(cluster, rows, settings, now))[node].min() < 0)


def claims(offline_pods: OfflinePods) -> Floats:
    return np.column_stack([offline_pods.requests, np.ones(len(offline_pods.node))])
