"""Moves pods off nodes whose measured use passes a threshold, or will when a growing pod has grown."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kubesnug.core.actions import Move
from kubesnug.core.arrays import Floats, Ints, Mask
from kubesnug.core.columns import NOWHERE, Nodes
from kubesnug.core.objects import Node
from kubesnug.core.reasons import Reason, Why
from kubesnug.core.units import MEMORY, Scarce
from kubesnug.features.moves.decisions.disruption import least_missed_first
from kubesnug.features.moves.decisions.relief import MOST_NEIGHBOURS
from kubesnug.features.moves.settings import BUILT_IN_RULES, MoveSettings, PressureRule, WorkloadClass
from kubesnug.features.placement.decisions.placer import Placer
from kubesnug.features.placement.decisions.use import FORECAST, PresentUse, by_node

ONLINE, OFFLINE = 0, 1
CLASSES: dict[WorkloadClass, int | slice] = {
    WorkloadClass.ANY: slice(None),
    WorkloadClass.ONLINE: ONLINE,
    WorkloadClass.OFFLINE: OFFLINE,
}
COLUMNS = {resource: column for column, resource in enumerate(Scarce)}
# A pod that holds less than this share of the machine is not worth a move.
LEAST_GAIN = 0.01


class Limits(NamedTuple):
    """Each is [node, class, resource]."""

    threshold: Floats  # as a share of the machine; infinite where it is turned off
    target: Floats
    weight: Floats


def limits_of(nodes: Nodes, rules: tuple[PressureRule, ...]) -> Limits:
    limits = Limits(*np.zeros((3, len(nodes.live), 2, len(Scarce))))
    for rule in (*BUILT_IN_RULES, *rules):
        pool = tuple(sorted(rule.node_labels.items()))

        def in_pool(node: Node, rule: PressureRule = rule) -> bool:
            return rule.node_labels.items() <= node.labels.items()

        among = nodes.derived(("pool", pool), in_pool, np.bool_) if pool else slice(None)
        where = among, CLASSES[rule.workload_class], COLUMNS[rule.resource]
        scale = 0.01 if rule.weight else np.inf
        limits.threshold[where], limits.target[where] = scale * rule.threshold, scale * rule.relieved_to
        limits.weight[where] = rule.weight
    return limits


class Pressure:
    """Books its moves in the placer's cluster."""

    def __init__(self, placer: Placer, use: PresentUse) -> None:
        self._placer, self._pods, self._nodes = placer, placer.cluster.pods, placer.cluster.nodes
        self._limits = limits_of(self._nodes, placer.settings.of(MoveSettings).pressure)
        self._lowest = self._limits.threshold.min(axis=1)
        self._capacity, self._present, self._coming = use.capacity, use.pods.copy(), use.pods.copy()
        # No node can be more than full. Beyond that, a growing pod would seem to fit nowhere.
        grown = by_node(placer.cluster, use.growth[:, None])[:, 0]
        possible = np.minimum(np.fmax((use.capacity - use.nodes)[:, MEMORY] / (grown + 1), 0), 1)
        self._coming[:, MEMORY] += use.growth * possible[self._pods.node]
        self._now = use.nodes.copy()
        self._soon = use.nodes + by_node(placer.cluster, self._coming - self._present)
        # Pods that no reading covers yet fill a destination, but are no reason to empty a source.
        unknown = ~use.known & ~use.leaving
        self._arriving = np.zeros_like(self._now)
        self._arriving[:, FORECAST] = by_node(placer.cluster, self._pods.futures[:, :, 0] * unknown[:, None])

    def of_threshold(self, amounts: Floats | None = None) -> Floats:
        """[node, resource], for these amounts or else the expected ones. From 1 the node is under pressure."""
        levels = (self._soon if amounts is None else amounts) / self._capacity
        return np.asarray(np.fmax(levels / self._lowest, 0))

    def relieve(self, node: int) -> list[Move]:
        """Offline pods go first, then quiet neighbours, and the busy pod only if those are no cure."""
        pods, level = self._pods, self._soon[node] / self._capacity[node]
        crossed = level >= self._limits.threshold[node]
        names = [each.value for each, over in zip(Scarce, crossed.any(axis=0), strict=True) if over]
        used = 100 * float(np.max(level[crossed.any(axis=0)], initial=0))
        why = Why(
            Reason.RELIEF, f"the node is running short of {' and '.join(names)}", {"percent_expected": round(used)}
        )
        rows = least_missed_first(pods, np.flatnonzero((pods.node == node) & pods.movable))
        leaving = self._take(node, rows[pods.offline[rows]], OFFLINE, crossed[OFFLINE] | crossed[ONLINE])
        online = rows[~pods.offline[rows]]
        if len(online):
            everyone = self._placer.cluster.pods_on(node)
            shares = np.nan_to_num(self._coming[everyone] / self._capacity[node]) @ crossed[ONLINE]
            quiet = online[online != everyone[shares.argmax()]]
            neighbours = self._take(node, quiet, ONLINE, crossed[ONLINE], MOST_NEIGHBOURS)
            if self._excess(node, ONLINE, crossed[ONLINE], self._soon[node]):
                for pod in neighbours:
                    self._shift(pod, node)
                neighbours = self._take(node, online, ONLINE, crossed[ONLINE])
            leaving += neighbours
        return [Move(pods[pod].uid, self._nodes[node].name, self._nodes[pods.node[pod]].name, why) for pod in leaving]

    def bears(self, moves: Sequence[Move]) -> bool:
        """Whether moves that others chose keep their destinations under the thresholds. If so, they are counted."""
        pods = [self._pods.rows[move.pod] for move in moves]
        nodes = [self._nodes.rows[move.node] for move in moves]
        soon = self._soon.copy()
        np.add.at(soon, nodes, self._coming[pods])
        if (soon[nodes] / self._capacity[nodes] >= self._limits.threshold[nodes].min(axis=1)).any():
            return False
        self._soon = soon
        np.add.at(self._now, nodes, self._present[pods])
        return True

    def _take(self, node: int, rows: Ints, kind: int, crossed: Mask, most: float = np.inf) -> list[int]:
        """Move as few of these pods as cure the node, ending with the least missed one that is enough."""
        leaving: list[int] = []
        shares = np.nan_to_num(self._coming[rows] / self._capacity[node]) * crossed
        rows = rows[shares.max(axis=1, initial=0) >= LEAST_GAIN]
        while len(rows) and len(leaving) < most and (excess := self._excess(node, kind, crossed, self._soon[node])):
            without = self._excess(node, kind, crossed, self._soon[node] - self._coming[rows])
            pick = int(np.argmin(without))
            if without[pick] >= excess:
                break
            if self._send_away(int(rows[pick]), node, urgent=crossed[MEMORY]):
                leaving.append(int(rows[pick]))
            rows = np.delete(rows, pick)
        return leaving

    def _excess(self, node: int, kind: int, crossed: Mask, amounts: Floats) -> Floats:
        # Offline pods also leave for as long as online ones would have to.
        targets, weights = self._limits.target[node, : kind + 1], self._limits.weight[node, : kind + 1]
        over = np.fmax(amounts / self._capacity[node] - targets.min(axis=0), 0)
        return np.asarray(over @ (crossed * weights.max(axis=0)))

    def _send_away(self, pod: int, source: int, *, urgent: bool) -> bool:
        placer, limits = self._placer, self._limits
        now = (self._now + self._arriving + self._present[pod]) / self._capacity
        soon = (self._soon + self._arriving + self._coming[pod]) / self._capacity
        too_full = (now > limits.target.min(axis=1)) | (soon >= limits.threshold.min(axis=1))
        among = self._nodes.live & ~too_full.any(axis=1)
        among[source] = False
        placer.cluster.unassign(pod)
        node = placer.choose(pod, among)
        if node == NOWHERE and urgent:
            # A node that is over its line with the pod is still better than one that is sure to run out.
            among &= ~self._nodes.stale & ~refused_by_rules(placer, pod)
            node = int(np.argmin(np.where(among, soon[:, MEMORY], np.inf))) if among.any() else NOWHERE
        placer.cluster.assign(pod, source)
        if node != NOWHERE:
            self._shift(pod, node)
        return node != NOWHERE

    def _shift(self, pod: int, node: int) -> None:
        for totals, own in ((self._now, self._present), (self._soon, self._coming)):
            totals[self._pods.node[pod]] -= own[pod]
            totals[node] += own[pod]
        self._placer.cluster.assign(pod, node)


def refused_by_rules(placer: Placer, pod: int) -> Mask:
    """The nodes that anything but the load line rules out."""
    return np.asarray(np.any([refusal.nodes for refusal in placer.refusals(pod)[:-1]], axis=0))
