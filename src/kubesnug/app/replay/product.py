"""kubesnug itself in a replay: its control loop in a simulated cluster, whose pods and use come from the trace."""

from collections.abc import Callable, Sequence

import numpy as np

from kubesnug.app.replay.fleet import Interruptions, tolerating_spot
from kubesnug.app.replay.loop import ControlLoop
from kubesnug.app.replay.scenario import RealCluster, Traits
from kubesnug.app.replay.simulation import NoMachineError, autoscaler_of, pods_of, put_real, start_and_stop
from kubesnug.app.replay.world import World
from kubesnug.app.settings import AllSettings
from kubesnug.cluster.simulated.cluster import SimulatedCluster
from kubesnug.core.arrays import Floats, Ints, Mask
from kubesnug.core.columns import NOWHERE
from kubesnug.core.objects import InstanceType, Node
from kubesnug.core.snapshot import Snapshot
from kubesnug.core.units import STEP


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
        traits: Traits | None = None,
    ) -> None:
        self.on_forecast: Callable[[int], None] = lambda _: None  # called before each step's decisions
        self._real, self._settings, fleet, known = real, settings, settings.fleet, real or RealCluster((), (), {})
        self._traits = traits = traits or Traits.plain(len(names))
        pods = tolerating_spot(list(real.pods if real else pods_of(names, declared, traits)), fleet.replay)
        autoscaler = autoscaler_of(catalog, fleet, known.autoscaler)
        self.simulated = SimulatedCluster(pods, autoscaler, 0.0, known.budgets, known.strategies)
        self._cluster, self._interruptions = self.simulated.cluster, Interruptions(fleet.replay)
        self._cluster.usage.workloads.reserve(len({pod.workload for pod in pods}))
        self._history_rows = np.array([self._cluster.usage.workloads.row(pod.workload) for pod in pods])
        # A trace has no readings within a step to learn this from.
        self._cluster.usage.workloads.burstiness[self._history_rows] = traits.cpu_burst
        self._sample = np.full((len(pods), 2), np.nan)
        self._loop: ControlLoop | None = None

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
        start_and_stop(simulated, running)
        world.interruptions += self._interruptions.strike(simulated)
        loop.snapshot.observe(simulated.now)
        self.on_forecast(time)
        if first and not self._real and self._settings.fleet.enabled:
            loop.buy_first_nodes()
        loop.run_until(time)
        world.record(simulated, self._coming())

    def hosts(self) -> Ints:
        """Each workload's node, as a row of the snapshot's cluster."""
        return self.simulated.hosts()

    def _begin(self, now: float, running: Mask) -> ControlLoop:
        simulated, real = self.simulated, self._real
        simulated.now = now
        if real:
            put_real(simulated, real, running)
        return ControlLoop(
            simulated, self._settings, fixed=self._traits.fixed, policies=real.policies if real else None
        )

    def _coming(self) -> dict[int, str]:
        """The nodes that are on their way for the replicas that still wait. The fleet's figures have that wait."""
        simulated, autoscaler, coming = self.simulated, self.simulated.autoscaler, {}
        waiting = np.flatnonzero((simulated.hosts() == NOWHERE) & (simulated.current != NOWHERE)).tolist()
        if waiting:
            autoscaler.scale_up(self._cluster, [*simulated.unschedulable, *simulated.gated], simulated.now)
        for replica in waiting:
            if node := autoscaler.expected.get(int(simulated.current[replica])):
                coming[replica] = node
            elif not self._real:
                raise NoMachineError(simulated.templates[replica].name)
        # A pinned pod must not count on one node and then start on another, so its node is there early.
        for replica in [each for each in coming if self._traits.pinned[each]]:
            if (name := coming.pop(replica)) in autoscaler.booting:
                self._cluster.put_node(Node.of_shape(name, autoscaler.booting.pop(name)[0], simulated.now))
            simulated.bind(int(simulated.current[replica]), self._cluster.nodes.rows[name])
        return coming
