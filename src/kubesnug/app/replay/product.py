"""kubesnug itself in a replay: the live controller's decisions, fed from the trace."""

from collections.abc import Callable, Sequence

import numpy as np
from msgspec.structs import replace

from kubesnug.app.replay.fleet import Interruptions, tolerating_spot
from kubesnug.app.replay.passes import Passes
from kubesnug.app.replay.scenario import RealCluster
from kubesnug.app.replay.world import World
from kubesnug.app.settings import AllSettings
from kubesnug.core.actions import Action, AddNode, Hold, Move, Place, RemoveNode, Resize
from kubesnug.core.arrays import Floats, Ints, Mask
from kubesnug.core.cluster import Cluster
from kubesnug.core.columns import NOWHERE
from kubesnug.core.errors import KubesnugError
from kubesnug.core.objects import Container, InstanceType, Pod, Workload
from kubesnug.core.snapshot import Snapshot
from kubesnug.core.units import RESOURCES, STEP
from kubesnug.core.usage import per_replica
from kubesnug.features.nodes.settings import FleetSettings

NEXT_TO_NOTHING = 1e-9  # a schedule has no request of zero


class Product:
    """Of a real cluster, a pod that may run nowhere waits. Otherwise that is a fault of the catalog."""

    def __init__(
        self,
        names: Sequence[str],
        declared: Floats,
        catalog: Sequence[InstanceType],
        settings: AllSettings,
        real: RealCluster | None = None,
    ) -> None:
        self.on_forecast: Callable[[int], None] = lambda _: None  # called before each pass
        self._real = real
        self._begun = False
        self._cluster = Cluster()
        self.snapshot = Snapshot(self._cluster, settings, catalog)
        self._passes = Passes(self.snapshot)
        self._pods = list(real.pods if real else map(_pod, names, declared.tolist()))
        self._pods = tolerating_spot(self._pods, settings.of(FleetSettings).replay)
        self._interruptions = Interruptions(settings.of(FleetSettings).replay)
        self._workload_of = {name: index for index, name in enumerate(names)}
        self._history_rows = np.array([self._cluster.usage.workloads.row(pod.workload) for pod in self._pods])
        self._pod_rows = np.full(len(names), NOWHERE)
        self._node_numbers: dict[str, int] = {}

    def observe(self, time: int, usage: Floats) -> None:
        cluster, ran = self._cluster, ~np.isnan(usage[:, 0])
        if not len(cluster.pods):
            workloads, replica_of = np.unique(self._history_rows[ran], return_inverse=True)
            cluster.usage.workloads.record(time, workloads, per_replica(replica_of, usage[ran], len(workloads)))
            return
        ran &= cluster.pods.node[self._pod_rows] != NOWHERE
        # A step's sample is complete as the step ends.
        taken, rows, usage = time + STEP - 1, self._pod_rows[ran], usage[ran]
        cluster.usage.record_pods(taken, rows, usage)
        nodes = np.flatnonzero(cluster.nodes.live)
        sums = [np.bincount(cluster.pods.node[rows], column, len(cluster.nodes.live))[nodes] for column in usage.T]
        cluster.usage.record_nodes(taken, nodes, np.stack(sums, axis=1))

    def decide(self, time: int, running: Mask, world: World) -> None:
        if self._real and not self._begun:
            self._begin(self._real, time, running, world)
        for workload in np.flatnonzero(running != (self._pod_rows != NOWHERE)).tolist():
            if running[workload]:
                pod = self._pods[workload] if self._real else replace(self._pods[workload], created=time)
                self._pod_rows[workload] = self._cluster.put_pod(pod, time)
            else:
                self._cluster.drop_pod(self._pods[workload].uid)
                self._pod_rows[workload] = NOWHERE
        world.interruptions += self._interruptions.strike(self._cluster)
        self.snapshot.observe(time)
        self.on_forecast(time)
        for action in self._passes.decide(time):
            self._apply(action, world)

    def hosts(self) -> Ints:
        """Each workload's node, as a row of the snapshot's cluster."""
        return np.where(self._pod_rows == NOWHERE, NOWHERE, self._cluster.pods.node[self._pod_rows])

    def _begin(self, real: RealCluster, time: int, running: Mask, world: World) -> None:
        self._begun = True
        self._cluster.namespaces.update(real.namespaces)
        for node, shape in real.nodes:
            self._cluster.put_node(node)
            self._node_numbers[node.name] = world.add_node(shape)
        for workload, pod in enumerate(real.pods):
            if running[workload] and pod.node:
                self._pod_rows[workload] = self._cluster.put_pod(pod, time)
                world.host[workload] = self._node_numbers[pod.node]
                world.requests[workload] = np.maximum(pod.requests, NEXT_TO_NOTHING)
            self._pods[workload] = replace(pod, node=None, started=None)

    def _apply(self, action: Action, world: World) -> None:
        match action:
            case Resize():
                world.requests[self._workload_of[action.pod]] = action.requests
            case Place() | Move():
                world.host[self._workload_of[action.pod]] = self._node_numbers[action.node]
            case AddNode():
                self._node_numbers[action.node] = world.add_node(action.shape)
            case RemoveNode():
                world.remove_node(self._node_numbers.pop(action.node))
            case Hold() if not self._real:
                raise KubesnugError(f"no machine type in the catalog can hold {action.pod!r}: {action.why}")


def _pod(name: str, requests: list[float]) -> Pod:
    container = Container("app", requests=dict(zip(RESOURCES, requests, strict=True)))
    return Pod(uid=name, name=name, workload=Workload("replay", "Workload", name), containers=(container,))
