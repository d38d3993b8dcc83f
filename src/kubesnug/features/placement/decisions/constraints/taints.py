"""Taints and tolerations."""

import numpy as np

from kubesnug.core.arrays import Ints
from kubesnug.core.columns import Nodes
from kubesnug.core.constraints import Taint, Toleration
from kubesnug.features.placement.decisions.memo import memo

REFUSING = ("NoSchedule", "NoExecute")
DISCOURAGING = ("PreferNoSchedule",)
CORDON = Taint("node.kubernetes.io/unschedulable", "NoSchedule")


def tolerated(taint: Taint, tolerations: tuple[Toleration, ...]) -> bool:
    return any(
        each.effect in ("", taint.effect)
        and each.key in ("", taint.key)
        and (each.operator == "Exists" or (each.operator in ("", "Equal") and each.value == taint.value))
        for each in tolerations
    )


def untolerated(
    taints: tuple[Taint, ...], tolerations: tuple[Toleration, ...], effects: tuple[str, ...]
) -> list[Taint]:
    return [taint for taint in taints if taint.effect in effects and not tolerated(taint, tolerations)]


def hard(taints: tuple[Taint, ...]) -> list[Taint]:
    """Those that set a machine apart. Cluster Autoscaler gives any empty node a soft one within seconds."""
    return untolerated(taints, (), REFUSING)


def count_untolerated(nodes: Nodes, tolerations: tuple[Toleration, ...], effects: tuple[str, ...]) -> Ints | None:
    """By node; None when no node has such a taint."""
    taint_sets, set_of_node = memo(_taint_sets, nodes)
    counts = [len(untolerated(taints, tolerations, effects)) for taints in taint_sets]
    return np.array(counts).take(set_of_node) if any(counts) else None


def _taint_sets(nodes: Nodes) -> tuple[list[tuple[Taint, ...]], Ints]:
    codes = nodes.derived("taints", lambda node: hash(node.taints) if node.taints else 0, np.int64)
    tainted = np.flatnonzero(codes * nodes.live)
    _, first, numbers = np.unique(codes[tainted], return_index=True, return_inverse=True)
    set_of_node = np.zeros(len(codes), np.int64)
    set_of_node[tainted] = numbers + 1
    return [(), *(nodes[row].taints for row in tainted[first])], set_of_node
