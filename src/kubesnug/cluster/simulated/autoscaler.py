"""A node autoscaler that reads only requests. It adds nodes for pods that fit nowhere, and removes empty ones.

It is Karpenter for the nodes that have a NodePool's label, and Cluster Autoscaler for all others.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from kubesnug.core.actions import NodeRequest
from kubesnug.core.arrays import Mask
from kubesnug.core.cluster import Cluster
from kubesnug.core.forecast.risk import sizes_of
from kubesnug.core.objects import KARPENTER_POOL, InstanceType, Node
from kubesnug.core.prices import TYPE_LABELS, is_spot

# The nodes that kube-scheduler would give a pod, if they had the CPU and the memory.
Filter = Callable[[Cluster, int], Mask]
# Karpenter looks every 10 s, and waits 15 s to see that its decision still holds.
KARPENTER_DELAY = 25.0
AUTOSCALER_SCAN = 10.0  # as Cluster Autoscaler's scan interval


class Delays(NamedTuple):
    """For how long a node must be unneeded before it goes, which may be for ever."""

    empty: float
    with_pods: float


class AutoscalerRules(NamedTuple):
    node_pools: Mapping[str, Delays] = {}  # by name; any other has Karpenter's defaults
    scales_node_groups: bool = True  # Cluster Autoscaler runs
    protected: Set[str] = frozenset()  # the nodes that their owners have marked against scale-down


def nodes_that_fit(cluster: Cluster, pod: int, allowed: Filter) -> Mask:
    nodes, requests = cluster.nodes, cluster.pods.requests[pod]
    fits = nodes.live & ((requests == 0) | (nodes.requested + requests <= nodes.advertised * (1 + 1e-9))).all(axis=1)
    return np.asarray(fits & allowed(cluster, pod) if fits.any() else fits)


class SimulatedAutoscaler:
    def __init__(
        self,
        catalog: Sequence[InstanceType],
        allowed: Filter,
        arrival: float,
        removal: float,
        rules: AutoscalerRules | None = None,
    ) -> None:
        """Cluster Autoscaler removes an unneeded node after `removal` seconds, which may be infinite."""
        self.catalog = tuple(replace(each, labels={TYPE_LABELS[0]: each.name, **each.labels}) for each in catalog)
        self.allowed, self.rules = allowed, rules or AutoscalerRules()
        self.shapes: dict[str, InstanceType] = {}  # of every node that it has added, as they were given
        self.requests: dict[str, NodeRequest] = {}  # by name; each stands for a pod that only a new node can take
        self.marked: Set[str] = frozenset()  # against scale-down
        self.before_drain: Callable[[], None] = lambda: None  # the last chance to mark a node
        self.booting: dict[str, tuple[InstanceType, float]] = {}  # with the time at which it is Ready
        self.expected: dict[int, str] = {}  # by a waiting pod's row, the booting node that has room for it
        self.remove_at: dict[str, float] = {}  # of the nodes that are empty and not marked
        self._given = dict(zip(self.catalog, catalog, strict=True))
        self._for_pods = [each for each in self.catalog if not is_spot(each)] or self.catalog
        self._arrival, self._numbers = arrival, itertools.count(1)
        self._removal = removal if self.rules.scales_node_groups else math.inf
        self._hopeless: set[tuple[object, ...]] = set()

    @property
    def due(self) -> float:
        return min([math.inf, *self.remove_at.values(), *(ready_at for _, ready_at in self.booting.values())])

    def delays(self, node: Node) -> Delays:
        if node.name in self.rules.protected:
            return Delays(math.inf, math.inf)
        if (pool := node.labels.get(KARPENTER_POOL)) is None:
            return Delays(self._removal, self._removal)
        return self.rules.node_pools.get(pool, Delays(KARPENTER_DELAY, KARPENTER_DELAY))

    def keeps(self, node: Node) -> bool:
        """Even while it is empty."""
        return node.name in self.marked or self.delays(node).empty == math.inf

    def request(self, cluster: Cluster, shape: InstanceType, now: float) -> None:
        """A node that is booting anyway answers it. Withdrawing a request stops no node."""
        self.requests[f"request/{next(self._numbers)}"] = NodeRequest(shape, now)
        asked = sum(each.shape == shape for each in self.requests.values())
        if asked > sum(each == shape for each, _ in self.booting.values()):
            self.launch(cluster, shape, now)

    def add_at_once(self, cluster: Cluster, shape: InstanceType, now: float) -> Node:
        name = self.launch(cluster, shape, now)
        del self.booting[name]
        return Node.of_shape(name, shape, now)

    def scale_up(self, cluster: Cluster, waiting: Iterable[int], now: float) -> None:
        """Find each of these pods a booting node, the largest first, and add the nodes that are missing."""
        pods, self.expected = cluster.pods, {}
        rows = [row for row in waiting if self._kind(cluster, row) not in self._hopeless]
        if not rows:
            return
        rows, trial = [rows[at] for at in np.argsort(-sizes_of(pods.requests[rows]), kind="stable")], cluster.fork()
        for name, (shape, _) in self.booting.items():
            rows = self._fill(trial, name, shape, rows)
        while rows:
            if best := self._best_shape(trial, rows):
                rows = self._fill(trial, self.launch(cluster, best, now), best, rows)
            else:
                self._hopeless.add(self._kind(cluster, rows.pop(0)))

    def arrivals(self, now: float) -> list[Node]:
        due = [name for name, (_, ready_at) in self.booting.items() if ready_at <= now]
        return [Node.of_shape(name, self.booting.pop(name)[0], now) for name in due]

    def removals(self, cluster: Cluster, now: float) -> list[str]:
        nodes = cluster.nodes
        empty = (nodes[row] for row in np.flatnonzero(nodes.live & (nodes.pod_count == 0)))
        self.remove_at = {
            node.name: self.remove_at.get(node.name, now + self.delays(node).empty)
            for node in empty
            if node.name not in self.marked
        }
        return [name for name, at in self.remove_at.items() if at <= now]

    def launch(self, cluster: Cluster, shape: InstanceType, now: float) -> str:
        names = (f"{shape.name}-{number}" for number in self._numbers)
        name = next(each for each in names if each not in cluster.nodes.rows)
        self.booting[name], self.shapes[name] = (shape, now + self._arrival), self._given[shape]
        return name

    def _kind(self, cluster: Cluster, row: int) -> tuple[object, ...]:
        return cluster.pods[row].uid, *cluster.pods.requests[row].tolist()

    def _fill(self, trial: Cluster, name: str, shape: InstanceType, rows: list[int]) -> list[int]:
        """Returns the pods that are left."""
        node = trial.put_node(Node.of_shape(name, shape, 0.0))
        for row in rows:
            if nodes_that_fit(trial, row, self.allowed)[node]:
                trial.assign(row, node)
                self.expected[row] = name
        return [row for row in rows if row not in self.expected]

    def _best_shape(self, trial: Cluster, rows: list[int]) -> InstanceType | None:
        """Of those that hold the first pod, the one that holds most of the queue for its price."""
        totals, values = trial.pods.requests[rows].cumsum(axis=0), {}
        for shape in self._for_pods:
            node = trial.put_node(Node.of_shape("template", shape, 0.0))
            if nodes_that_fit(trial, rows[0], self.allowed)[node]:
                count = min(max(int((totals <= shape.allocatable).all(axis=1).sum()), 1), shape.slots)
                values[shape] = (sizes_of(totals)[count - 1] + 1e-3 * count) / shape.price
            trial.drop_node("template")
        return max(values, key=values.__getitem__, default=None)
