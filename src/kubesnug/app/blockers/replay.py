"""A short replay that goes on from where a cluster stands, with its use as it is now."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from dataclasses import replace as with_fields
from typing import Any, NamedTuple, Self

import numpy as np
from msgspec.structs import replace

from kubesnug.app.blockers.model import Blocker
from kubesnug.app.replay.loop import ControlLoop
from kubesnug.app.replay.scenario import RealCluster
from kubesnug.app.replay.simulation import autoscaler_of, put_real
from kubesnug.app.settings import AllSettings
from kubesnug.cluster.simulated.cluster import SimulatedCluster
from kubesnug.core.arrays import Floats
from kubesnug.core.columns import NOWHERE
from kubesnug.core.forecast.steering import Steering
from kubesnug.core.objects import InstanceType, Node, Pod
from kubesnug.core.prices import NO_CATALOG, Price
from kubesnug.core.snapshot import Snapshot
from kubesnug.core.units import DAY, HOUR, RESOURCES, STEP, Amount
from kubesnug.core.usage import Workloads
from kubesnug.features.nodes.decisions.pools import Machine, shapes_to_buy

LONGEST = 3 * HOUR


class NodesInUse(NamedTuple):
    nodes: int
    hourly: float


@dataclass(frozen=True)
class Start:
    real: RealCluster  # its pods have the requests that they have now
    catalog: Sequence[InstanceType]
    settings: AllSettings
    history: Workloads
    steering: Steering
    use: Floats  # [pod, resource]
    now: float

    @classmethod
    def of(
        cls,
        snapshot: Snapshot,
        now: float,
        settings: AllSettings,
        owners: RealCluster,
        price_of: Callable[[Node], Price],
    ) -> Self:
        """Of `owners`, the pods and nodes are not read. Batch work is left out, as it lets go when it ends."""
        cluster, since = snapshot.cluster, now - DAY
        pods, hosted = cluster.pods, defaultdict[int, list[Pod]](list)
        daemons = np.flatnonzero(pods.daemon & ~pods.colocated & (pods.node != NOWHERE))
        for row in np.flatnonzero(~pods.daemon & (pods.node != NOWHERE)).tolist():
            if (pod := pods[row]).started is not None and not (pod.terminating or pod.workload.is_batch):
                requests = dict(zip(RESOURCES, pods.requests[row].tolist(), strict=True))
                sized = replace(pod, pod_requests=requests, overhead={}, asked=Amount(*pods.asked[row].tolist()))
                hosted[pods.node.item(row)].append(replace(sized, created=since, started=since, ends_at=np.inf))
        taken = np.zeros((len(cluster.nodes.live), 3))
        np.add.at(taken, pods.node[daemons], np.column_stack([pods.requests[daemons], np.ones(len(daemons))]))
        machines = (
            Machine(node, price_of(node), Amount(*taken[row, :2].tolist()), int(taken[row, 2]), tuple(hosted[row]))
            for row, node in cluster.nodes
        )
        workers = [each for each in machines if not each.fixed]
        running = tuple(pod for each in workers for pod in each.pods)
        real = with_fields(owners, pods=running, nodes=tuple(each.at_start(since) for each in workers))
        catalog = snapshot.catalog or shapes_to_buy(workers, running, NO_CATALOG, "")
        use = pods.usage[[pods.rows[pod.uid] for pod in running]]
        return cls(real, catalog, settings, cluster.usage.workloads, snapshot.steering, use, now)

    def with_real(self, **fields: Any) -> Self:
        return with_fields(self, real=with_fields(self.real, **fields))

    @contextmanager
    def simulation(self, history: Workloads) -> Iterator[SimulatedCluster]:
        real = self.real
        autoscaler = autoscaler_of(self.catalog, self.settings.fleet, real.autoscaler)
        simulated = SimulatedCluster(real.pods, autoscaler, self.now, real.budgets, real.strategies)
        simulated.cluster.usage.workloads = history
        put_real(simulated, real, np.ones(len(real.pods), np.bool_))
        try:
            yield simulated
        finally:
            # These refer to each other, so they and the history would stay until a full collection, which is rare.
            for part in (simulated.cluster, simulated.drainer, autoscaler, simulated):
                vars(part).clear()

    def replay(self) -> NodesInUse:
        """The nodes in use once a search for nodes to empty and the autoscaler's delay have passed with no change."""
        with self.simulation(self.history.fork()) as simulated:
            return self._come_to_rest(simulated)

    def _come_to_rest(self, simulated: SimulatedCluster) -> NodesInUse:
        steering = copy.deepcopy(self.steering)
        steering.moves.debt = 0.0
        loop = ControlLoop(simulated, self.settings, steering, policies=self.real.policies)
        nodes, patience = simulated.cluster.nodes, max(self.settings.moves.repack_every, self.settings.fleet.removal)
        hosts, changed_at = simulated.hosts(), self.now
        while simulated.now < min(changed_at + patience + STEP, self.now + LONGEST):
            simulated.measure(self.use)
            loop.snapshot.observe(simulated.now)
            loop.run_until(simulated.now + STEP)
            if (hosts != simulated.hosts()).any():
                hosts, changed_at = simulated.hosts(), simulated.now
        in_use = nodes.pod_count > 0
        return NodesInUse(int(in_use.sum()), float(nodes.price[in_use].sum()))


def own_price(node: Node) -> Price:
    """Of a simulated node."""
    return Price(node.price, False, "the catalog")


class Remedy(NamedTuple):
    blocker: Blocker
    apply: Callable[[Start], Start]
