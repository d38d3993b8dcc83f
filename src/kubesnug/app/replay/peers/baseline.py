"""Carries out a baseline's packing in the simulated cluster."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from kubesnug.app.replay.peers.packer import Packer
from kubesnug.app.replay.scenario import Traits
from kubesnug.app.replay.simulation import NoMachineError, autoscaler_of, pods_of, start_and_stop
from kubesnug.app.replay.world import World
from kubesnug.cluster.simulated.cluster import UNSIZED, SimulatedCluster
from kubesnug.core.arrays import Floats, Ints, Mask
from kubesnug.core.columns import NOWHERE
from kubesnug.core.objects import InstanceType
from kubesnug.core.units import STEP, Amount
from kubesnug.features.nodes.settings import FleetSettings
from kubesnug.features.placement.decisions.pooled import ROUNDING


class PeerRule(Protocol):
    packer: Packer

    def observe(self, usage: Floats) -> None: ...

    def pack(self, time: int, running: Mask) -> None:
        """Bring the packer up to date."""


# From the declared requests, [workload, resource].
MakeRule = Callable[[Floats, Traits, Sequence[InstanceType]], PeerRule]


class Baseline:
    """The packer says where pods belong, and they get there as room and nodes allow."""

    def __init__(
        self,
        rule: MakeRule,
        names: Sequence[str],
        declared: Floats,
        traits: Traits,
        catalog: Sequence[InstanceType],
        settings: FleetSettings,
    ) -> None:
        rooms = np.array([each.allocatable for each in catalog])
        for workload in np.flatnonzero(traits.fixed).tolist():
            if not (declared[workload] <= rooms).all(axis=1).any():
                raise NoMachineError(names[workload])
        self.simulated = SimulatedCluster(pods_of(names, declared, traits), autoscaler_of(catalog, settings), 0.0)
        self._rule = rule(declared, traits, self.simulated.autoscaler.catalog)
        self._names: dict[int, str] = {}  # of the packer's nodes
        self._begun = False

    def observe(self, time: int, usage: Floats) -> None:
        self._rule.observe(usage)

    def decide(self, time: int, running: Mask, world: World) -> None:
        simulated, packer = self.simulated, self._rule.packer
        simulated.now = time - STEP
        start_and_stop(simulated, running)
        packer.host[~running] = NOWHERE
        self._rule.pack(time, running)
        self._ask_for_nodes()
        while True:
            blocked = self._follow_packer()
            if simulated.due <= time:
                simulated.advance(simulated.due)
                simulated.autoscale()
            elif blocked:
                self._evict_for(blocked[0])
            else:
                break
        simulated.autoscale()
        simulated.created.clear()
        waiting = (simulated.states[row].replica for row in simulated.gated)
        world.record(simulated, {replica: self._names[packer.host[replica]] for replica in waiting})

    def _ask_for_nodes(self) -> None:
        """As for kubesnug, the first nodes are there at once."""
        cluster, autoscaler, now = self.simulated.cluster, self.simulated.autoscaler, self.simulated.now
        if not autoscaler.booting:  # until then they stand, so that each further request gets a node of its own
            autoscaler.requests.clear()

        def ask(instance_type: InstanceType) -> str:
            if not self._begun:
                return cluster.nodes[cluster.put_node(autoscaler.add_at_once(cluster, instance_type, now))].name
            autoscaler.request(cluster, instance_type, now)
            return next(reversed(autoscaler.booting))

        self._names = {
            node: self._names.get(node) or ask(instance_type)
            for node, instance_type in self._rule.packer.nodes().items()
        }
        autoscaler.marked, self._begun = set(self._names.values()), True

    def _targets(self) -> Ints:
        """Each replica's node, as a row. NOWHERE while that boots."""
        rows = self.simulated.cluster.nodes.rows
        found = np.array([NOWHERE, *(rows.get(name, NOWHERE) for name in self._names.values())])
        return found[np.searchsorted(list(self._names), self._rule.packer.host, side="right")]

    def _follow_packer(self) -> list[int]:
        """Returns the replicas whose node has no room for them yet."""
        simulated, pods, wanted = self.simulated, self.simulated.cluster.pods, self._rule.packer.requests
        hosts, targets = simulated.hosts(), self._targets()
        for replica, row in list(simulated.successors.items()):
            if pods.node[row] != targets[replica] or (pods.requests[row] != wanted[replica]).any():
                simulated.drop_successor(replica)
        drifted = (pods.requests.take(simulated.current, axis=0) != wanted).any(axis=1)
        due = np.flatnonzero((simulated.current != NOWHERE) & (drifted | (hosts != targets))).tolist()
        for replica in due:  # cuts come first, as they make room
            row = simulated.current[replica]
            if hosts[replica] == NOWHERE:
                simulated.resize(row, Amount(*wanted[replica].tolist()), UNSIZED)
            elif hosts[replica] == targets[replica]:
                simulated.resize(row, Amount(*np.minimum(wanted[replica], pods.requests[row]).tolist()), UNSIZED)
        ready = (replica for replica in due if targets[replica] != NOWHERE and replica not in simulated.successors)
        return [replica for replica in ready if not self._bring(replica, int(targets[replica]))]

    def _bring(self, replica: int, node: int) -> bool:
        simulated, pods, nodes = self.simulated, self.simulated.cluster.pods, self.simulated.cluster.nodes
        row, wanted = int(simulated.current[replica]), self._rule.packer.requests[replica]
        there, requests = pods.node[row] == node, Amount(*wanted.tolist())
        booked = nodes.requested[node] + wanted - there * pods.requests[row]
        if (booked > nodes.allocatable[node] * ROUNDING).any() or nodes.pod_count[node] - there >= nodes.slots[node]:
            return False
        if there:
            simulated.resize(row, requests, UNSIZED)
        elif pods.node[row] == NOWHERE:
            simulated.bind(row, node)
        else:
            simulated.reserve(replica, nodes[node].name, requests)
            simulated.take_reserved_room(replica, requests, UNSIZED, evict_first=False)
        return True

    def _evict_for(self, replica: int) -> None:
        """Pods can wait for each other's room, or for a slow node. One that is to leave then goes first."""
        simulated, targets = self.simulated, self._targets()
        leaving = int(np.flatnonzero((simulated.hosts() == targets[replica]) & (targets != targets[replica]))[0])
        simulated.stop(leaving)
        simulated.start(leaving)
