"""How a node autoscaler chooses nodes to drain: by requests alone, and by its default rules.

Cluster Autoscaler drains one node that is under half requested, if its pods fit elsewhere. Karpenter has no threshold,
takes several nodes together, and may launch one cheaper node for the pods that fit nowhere.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from kubesnug.cluster.simulated.autoscaler import SimulatedAutoscaler, nodes_that_fit
from kubesnug.core.arrays import Ints
from kubesnug.core.cluster import Cluster
from kubesnug.core.columns import NOWHERE
from kubesnug.core.forecast.risk import sizes_of
from kubesnug.core.objects import DRAIN_THRESHOLD, KARPENTER_POOL, DrainedBy, InstanceType, Node
from kubesnug.core.prices import is_spot
from kubesnug.core.units import HOUR, STEP

# The share of its nodes that Karpenter's default disruption budget lets go together.
DISRUPTION_BUDGET = 0.1
# Trials are slow, so a node that stays is tried ever more rarely until its pods change.
LONGEST_PAUSE = 2 * HOUR
REPLACEMENT = "replacement"


class PlannedDrain(NamedTuple):
    nodes: list[str]
    destinations: dict[int, str]  # by row, where each of their pods would fit
    replacement: InstanceType | None = None  # for the pods whose destination is REPLACEMENT


class _Candidate(NamedTuple):
    pod_count: int
    due: float
    pause: float = STEP


class ScaleDown:
    def __init__(self, autoscaler: SimulatedAutoscaler, may_evict: Callable[[Ints, bool], bool]) -> None:
        """`may_evict` judges all of a node's pods, given whether the node is Karpenter's."""
        self._autoscaler, self._may_evict = autoscaler, may_evict
        self._candidates: dict[str, _Candidate] = {}
        self._shapes = sorted(filter(_is_karpenters, autoscaler.catalog), key=lambda each: each.price)

    @property
    def due(self) -> float:
        return min((each.due for each in self._candidates.values()), default=math.inf)

    def next_drain(self, cluster: Cluster, now: float) -> PlannedDrain | None:
        self._find_candidates(cluster, now)
        due = [name for name, each in self._candidates.items() if each.due <= now]
        for names in self._groups(cluster, due) if due else ():
            if drain := self._try(cluster, names):
                self._autoscaler.before_drain()
                if self._autoscaler.marked.isdisjoint(names):
                    return drain
        for name in due:
            count, _, pause = self._candidates[name]
            self._candidates[name] = _Candidate(count, now - now % STEP + pause, min(2 * pause, LONGEST_PAUSE))
        return None

    def _find_candidates(self, cluster: Cluster, now: float) -> None:
        """The least requested first."""
        pods, nodes, earlier = cluster.pods, cluster.nodes, self._candidates
        light = nodes.derived("is Karpenter's", _is_karpenters, np.bool_)
        light = light | (nodes.requested < DRAIN_THRESHOLD * nodes.advertised).all(axis=1)
        light &= nodes.open & (nodes.pod_count > 0)
        kept = pods.derived("drained by", lambda pod: pod.drained_by, np.int8) == DrainedBy.NONE
        light[pods.node[kept & (pods.node != NOWHERE)]] = False
        rows, self._candidates = np.flatnonzero(light), {}
        for row in rows[np.argsort(sizes_of(nodes.requested[rows]), kind="stable")].tolist():
            if (node := nodes[row]).name not in self._autoscaler.marked:
                known, count = earlier.get(node.name), int(nodes.pod_count[row])
                if not known or known.pod_count != count:
                    known = _Candidate(count, now + self._autoscaler.delays(node).with_pods)
                self._candidates[node.name] = known

    def _groups(self, cluster: Cluster, due: list[str]) -> Iterator[list[str]]:
        """Karpenter's first candidates together, in ever smaller groups, and then each that is due alone."""
        nodes = cluster.nodes
        karpenters = nodes.live & nodes.derived("is Karpenter's", _is_karpenters, np.bool_)
        first = [name for name, each in self._candidates.items() if each.due < math.inf]
        first = [name for name in first if karpenters[nodes.rows[name]]]
        count = min(math.ceil(DISRUPTION_BUDGET * karpenters.sum()), len(first))
        while count > 1:
            if not set(due).isdisjoint(first[:count]):
                yield first[:count]
            count = (count + 1) // 2
        yield from ([name] for name in due if name not in self._autoscaler.marked)

    def _try(self, cluster: Cluster, names: list[str]) -> PlannedDrain | None:
        """Each pod goes to the fullest node that has room. An empty node counts only if it stays."""
        leaving = [cluster.nodes[cluster.nodes.rows[name]] for name in names]
        there, karpenter = [cluster.pods_on(cluster.nodes.rows[name]) for name in names], _is_karpenters(leaving[0])
        if not all(self._may_evict(rows, karpenter) for rows in there):
            return None
        trial, places, rows = cluster.fork(), {}, np.concatenate(there)
        for name in (*names, *(name for name, at in self._autoscaler.remove_at.items() if at < math.inf)):
            trial.drop_node(name)
        rows = rows[np.argsort(-sizes_of(trial.pods.requests[rows]), kind="stable")].tolist()
        for row in rows:
            if (fits := nodes_that_fit(trial, row, self._autoscaler.allowed)).any():
                trial.assign(row, node := int(np.where(fits, sizes_of(trial.nodes.requested), -1).argmax()))
                places[row] = trial.nodes[node].name
            elif not karpenter:
                return None
        if not (left := [row for row in rows if row not in places]):
            return PlannedDrain(names, places)
        shape = self._cheaper_shape(trial, left, leaving)
        return PlannedDrain(names, places | dict.fromkeys(left, REPLACEMENT), shape) if shape else None

    def _cheaper_shape(self, trial: Cluster, rows: list[int], leaving: list[Node]) -> InstanceType | None:
        """Karpenter replaces no spot node by another, and no group by a type that is in it."""
        requests, price = trial.pods.requests[rows].sum(axis=0), sum(node.price for node in leaving)
        for shape in itertools.takewhile(lambda each: each.price < price, self._shapes):
            roomy = len(rows) <= shape.slots and (requests <= shape.allocatable).all()
            if roomy and not (is_spot(shape) and all(map(is_spot, leaving))) and self._holds(trial, shape, rows):
                return None if len(leaving) > 1 and any(node.shape == shape.name for node in leaving) else shape
        return None

    def _holds(self, trial: Cluster, shape: InstanceType, rows: list[int]) -> bool:
        node = trial.put_node(Node.of_shape(REPLACEMENT, shape, 0.0))
        for row in rows:
            if not nodes_that_fit(trial, row, self._autoscaler.allowed)[node]:
                for placed in rows:
                    trial.unassign(placed)
                trial.drop_node(REPLACEMENT)
                return False
            trial.assign(row, node)
        return True


def _is_karpenters(machine: Node | InstanceType) -> bool:
    return KARPENTER_POOL in machine.labels
