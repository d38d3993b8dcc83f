"""The controller's reconcilers, run against a simulated cluster on virtual time."""

from collections.abc import Mapping

import numpy as np

from kubesnug.cluster.simulated.cluster import SimulatedCluster
from kubesnug.core.arrays import Mask
from kubesnug.core.forecast.steering import Steering
from kubesnug.core.objects import Workload
from kubesnug.core.settings import Settings
from kubesnug.core.snapshot import Snapshot
from kubesnug.features.moves.simulated import SimulatedMoves
from kubesnug.features.nodes.decisions.fleet import Fleet
from kubesnug.features.nodes.simulated import SimulatedNodes
from kubesnug.features.placement.decisions.placer import Placer
from kubesnug.features.placement.simulated import SimulatedGate
from kubesnug.features.sizing.model.records import ResourcePolicy
from kubesnug.features.sizing.simulated import SimulatedSizing
from kubesnug.features.sleep.simulated import SimulatedSleep


class ControlLoop:
    """One life of the controller. A new one for the same cluster is a restart, which keeps only `steering`."""

    def __init__(
        self,
        simulated: SimulatedCluster,
        settings: Settings,
        steering: Steering | None = None,
        *,
        known_to_scale_down: bool = True,
        fixed: Mask | None = None,
        policies: Mapping[Workload, ResourcePolicy] | None = None,
        sleep: SimulatedSleep | None = None,
    ) -> None:
        self._simulated, self._sleep = simulated, sleep
        self.snapshot = snapshot = Snapshot(simulated.cluster, settings, simulated.autoscaler.catalog, steering)
        self._sizing = SimulatedSizing(simulated, snapshot, fixed, policies)
        self._gate = SimulatedGate(simulated, snapshot, self._sizing.raise_requests)
        self._moves = SimulatedMoves(simulated, snapshot, self._gate.reconciler, self._sizing)
        self._nodes = SimulatedNodes(simulated, snapshot, known_to_scale_down=known_to_scale_down)

    def buy_first_nodes(self) -> None:
        """For a trace's start, which is no outage: the nodes that the fleet chooses are there, with their pods."""
        simulated, cluster = self._simulated, self._simulated.cluster
        self._sizing.reconcile()
        fork, rows = self.snapshot.fork(), np.array(list(simulated.gated), np.int64)
        for planned in Fleet(fork.catalog, fork.settings).house(Placer(fork, simulated.now), rows, closed=rows[:0]):
            node = cluster.put_node(simulated.autoscaler.add_at_once(cluster, planned.shape, simulated.now))
            for row in fork.cluster.pods_on(fork.cluster.nodes.rows[planned.node]).tolist():
                simulated.bind(row, node)

    def run_until(self, end: float) -> None:
        """Time jumps from one thing that is due to the next."""
        simulated = self._simulated
        while simulated.now < end:
            if self._sleep:
                self._sleep.reconcile()
            if simulated.gated or simulated.unschedulable:
                simulated.measure_again()
            self._sizing.reconcile()
            self._gate.reconcile()
            self._moves.reconcile()
            self._nodes.reconcile()
            simulated.autoscale()
            due = min(end, simulated.due, self._gate.due, self._moves.due, self._nodes.due)
            if self._sleep:
                self._sleep.note_placements()
                due = min(due, self._sleep.due)
            simulated.advance(due)
