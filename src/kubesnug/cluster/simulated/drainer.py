"""The simulated autoscaler's drains, one at a time: it cordons the nodes, awaits any new one, and evicts."""

import math
from collections import Counter
from collections.abc import Callable, Container
from typing import TYPE_CHECKING

from msgspec.structs import replace

from kubesnug.cluster.simulated.autoscaler import AUTOSCALER_SCAN
from kubesnug.cluster.simulated.scale_down import REPLACEMENT, PlannedDrain, ScaleDown
from kubesnug.core.arrays import Ints

if TYPE_CHECKING:
    from kubesnug.cluster.simulated.cluster import SimulatedCluster

# Before the next drain, so that the evicted pods have started.
PAUSE = 30.0


class Drainer:
    def __init__(self, simulated: "SimulatedCluster") -> None:
        self.enabled = any(pod.drained_by for pod in simulated.templates)  # otherwise only empty nodes go
        self.since: dict[str, float] = {}  # by node: when it was cordoned, and later when its evictions began
        self.evicting = False
        self.delayed: Callable[[], Container[str]] = tuple  # the pods whose eviction a webhook refuses now
        self._simulated, self._scale_down = simulated, ScaleDown(simulated.autoscaler, self._may_drain)
        self._drain, self._replacement = PlannedDrain([], {}), ""
        self._next_at = -math.inf if self.enabled else math.inf

    @property
    def due(self) -> float:
        return self._next_at if self.since else max(self._scale_down.due, self._next_at)

    def reconcile(self) -> None:
        simulated, now = self._simulated, self._simulated.now
        if not self.since and self._next_at <= now and (drain := self._scale_down.next_drain(simulated.cluster, now)):
            self._begin(drain)
        if self.since and self._replacement not in simulated.autoscaler.booting:
            if not self.evicting:
                self.since, self.evicting = dict.fromkeys(self.since, now), True
            self._evict()

    def _may_drain(self, rows: Ints, karpenter: bool) -> bool:
        simulated, pods, budgets = self._simulated, self._simulated.cluster.pods, self._simulated.budgets
        replicas = [simulated.states[row].replica for row in rows.tolist()]
        evicted = Counter(budget for replica in replicas for budget in budgets[replica])
        # Karpenter needs only one disruption of each budget, and evicts the others in turn.
        allowed = all((1 if karpenter else count) <= simulated.disruptions(each) for each, count in evicted.items())
        return allowed and all(
            replica not in simulated.successors
            and len(budgets[replica]) <= 1
            and pods[row].drained_by.holds(karpenter=karpenter, has_budget=bool(budgets[replica]))
            for row, replica in zip(rows, replicas, strict=True)
        )

    def _begin(self, drain: PlannedDrain) -> None:
        simulated, cluster, now = self._simulated, self._simulated.cluster, self._simulated.now
        for name in drain.nodes:
            cluster.put_node(replace(cluster.nodes[cluster.nodes.rows[name]], cordoned=True))
        self._replacement = simulated.autoscaler.launch(cluster, drain.replacement, now) if drain.replacement else ""
        self._drain, self.since, self._next_at = drain, dict.fromkeys(drain.nodes, now), math.inf

    def _evict(self) -> None:
        """A pod that passes no gate lands where the autoscaler expects it, as the other unneeded nodes are tainted."""
        simulated, cluster = self._simulated, self._simulated.cluster
        self.since = {name: at for name, at in self.since.items() if name in cluster.nodes.rows}
        hosts = {name: cluster.nodes.rows[name] for name in self.since}
        rows = [row for host in hosts.values() for row in cluster.pods_on(host).tolist()]
        delayed = self.delayed()
        for row in [row for row in rows if cluster.pods[row].uid not in delayed]:
            replica, node = simulated.states[row].replica, self._drain.destinations.get(row)
            simulated.lose_pod(row)
            if node:
                expected = self._replacement if node == REPLACEMENT else node
                simulated.autoscaler.expected[int(simulated.current[replica])] = expected
            simulated.scan_at = simulated.now + AUTOSCALER_SCAN
        for name, host in hosts.items():
            if not len(cluster.pods_on(host)):
                del self.since[name]
                simulated.give_back_node(name, "drained by the autoscaler")
        self.evicting = bool(self.since)
        self._next_at = simulated.now + (AUTOSCALER_SCAN if self.since else PAUSE)
