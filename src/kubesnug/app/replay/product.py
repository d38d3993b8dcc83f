"""kubesnug itself in a replay: its control loop in a simulated cluster, whose pods and use come from the trace."""

from collections.abc import Callable, Sequence

import numpy as np

from kubesnug.app.replay.fleet import Interruptions, tolerating_spot
from kubesnug.app.replay.loop import ControlLoop
from kubesnug.app.replay.scenario import RealCluster
from kubesnug.app.replay.world import World
from kubesnug.app.settings import AllSettings
from kubesnug.cluster.simulated.autoscaler import SimulatedAutoscaler
from kubesnug.cluster.simulated.cluster import SimulatedCluster
from kubesnug.core.arrays import Floats, Ints, Mask
from kubesnug.core.columns import NOWHERE
from kubesnug.core.errors import KubesnugError
from kubesnug.core.objects import Container, InstanceType, Pod, Workload
from kubesnug.core.snapshot import Snapshot
from kubesnug.core.units import RESOURCES, STEP
from kubesnug.features.placement.decisions.loans import schedulable_nodes

NEXT_TO_NOTHING = 1e-9  # a schedule has no request of zero


class Product:
    """The loop runs through the five minutes before a step on the last sample, and the step is scored as it ends up.

    Of a real cluster, a pod that may run nowhere waits. Otherwise that is a fault of the catalog.
    """

    def __init__(
        self,
        names: Sequence[str],
        declared: Floats,
        catalog: Sequence[InstanceType],
        settings: AllSettings,
        real: RealCluster | None = None,
    ) -> None:
        self.on_forecast: Callable[[int], None] = lambda _: None  # called before each step's decisions
        self._real, self._settings, fleet, known = real, settings, settings.fleet, real or RealCluster((), (), {})
        pods = tolerating_spot(list(real.pods if real else map(_pod, names, declared.tolist())), fleet.replay)
        autoscaler = SimulatedAutoscaler(catalog, schedulable_nodes, fleet.arrival, fleet.removal)
        self.simulated = SimulatedCluster(pods, autoscaler, 0.0, known.budgets, known.strategies)
        self._cluster, self._interruptions = self.simulated.cluster, Interruptions(fleet.replay)
        self._history_rows = np.array([self._cluster.usage.workloads.row(pod.workload) for pod in pods])
        self._sample = np.full((len(pods), 2), np.nan)
        self._loop: ControlLoop | None = None
        self._leases: dict[str, int] = {}  # the world's numbers for the nodes that are charged now
        self._charged: set[str] = set()  # now or before

    @property
    def snapshot(self) -> Snapshot:
        assert self._loop
        return self._loop.snapshot

    def observe(self, time: int, usage: Floats) -> None:
        self._sample = usage
        if not self._loop:
            ran = ~np.isnan(usage[:, 0])
            self._cluster.usage.record_replicas(time, self._history_rows[ran], usage[ran])

    def decide(self, time: int, running: Mask, world: World) -> None:
        simulated, first = self.simulated, self._loop is None
        loop = self._loop = self._loop or self._begin(time - STEP, running)
        simulated.measure(self._sample)
        for replica in np.flatnonzero(running != (simulated.current != NOWHERE)).tolist():
            if running[replica]:
                simulated.start(replica)
            else:
                simulated.stop(replica)
        world.interruptions += self._interruptions.strike(simulated)
        loop.snapshot.observe(simulated.now)
        self.on_forecast(time)
        if first and not self._real and self._settings.fleet.enabled:
            loop.buy_first_nodes()
        loop.run_until(time)
        self._record(world)

    def hosts(self) -> Ints:
        """Each workload's node, as a row of the snapshot's cluster."""
        return self.simulated.hosts()

    def _begin(self, now: float, running: Mask) -> ControlLoop:
        simulated, cluster, real = self.simulated, self._cluster, self._real
        simulated.now = now
        if real:
            cluster.namespaces.update(real.namespaces)
            for node, shape in real.nodes:
                cluster.put_node(node)
                simulated.autoscaler.shapes[node.name] = shape
            for replica, pod in enumerate(real.pods):
                if running[replica] and pod.node:
                    simulated.adopt(replica, pod)
        return ControlLoop(simulated, self._settings)

    def _record(self, world: World) -> None:
        """A pod that still waits counts on the node that is on its way for it. The fleet's figures have that wait."""
        simulated, autoscaler, pods, nodes = (
            self.simulated,
            self.simulated.autoscaler,
            self._cluster.pods,
            self._cluster.nodes,
        )
        hosts = simulated.hosts()
        waiting = np.flatnonzero((hosts == NOWHERE) & (simulated.current != NOWHERE)).tolist()
        if waiting:
            autoscaler.scale_up(self._cluster, [*simulated.unschedulable, *simulated.gated], simulated.now)
        coming = {each: autoscaler.expected.get(int(simulated.current[each])) for each in waiting}
        if not self._real and (lost := next((each for each, node in coming.items() if not node), None)) is not None:
            raise KubesnugError(f"no machine type in the catalog can hold {simulated.templates[lost].name!r}")
        # As for the baselines, a node that only awaits its removal is not in the schedule, but in `idle_cost`.
        counts = nodes.pod_count.tolist()
        used = (
            name
            for name, row in nodes.rows.items()
            if counts[row] or name in autoscaler.marked or name not in self._charged
        )
        charged = dict.fromkeys([*used, *filter(None, coming.values())])
        for name in [name for name in self._leases if name not in charged]:
            world.remove_node(self._leases.pop(name))
        numbers = np.full(len(counts) + 1, NOWHERE)
        for name in charged:
            if name not in self._leases:
                self._leases[name] = world.add_node(autoscaler.shapes[name])
                self._charged.add(name)
            if name in nodes.rows:
                numbers[nodes.rows[name]] = self._leases[name]
        world.host[:] = numbers[hosts]
        for replica, node in coming.items():
            world.host[replica] = self._leases[node] if node else NOWHERE
        world.requests[:] = np.maximum(pods.requests.take(simulated.current, axis=0), NEXT_TO_NOTHING)


def _pod(name: str, requests: list[float]) -> Pod:
    container = Container("app", requests=dict(zip(RESOURCES, requests, strict=True)))
    return Pod(uid=name, name=name, workload=Workload("replay", "Deployment", name), containers=(container,))
