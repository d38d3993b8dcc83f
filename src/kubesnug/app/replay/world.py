"""The record of where each workload runs at each step, which a policy writes."""

from typing import Protocol

import numpy as np

from kubesnug.app.replay.scenario import NodeLifetime, Schedule, Stay
from kubesnug.core.arrays import Floats, Mask
from kubesnug.core.columns import NOWHERE
from kubesnug.core.objects import InstanceType


class World:
    """Policies write `host` and `requests`; only their state at the end of a step is recorded."""

    def __init__(self, workloads: int) -> None:
        self.step = 0
        self.host = np.full(workloads, NOWHERE)  # each workload's node, by number
        self.requests = np.zeros((workloads, 2))
        self.interruptions = 0
        self._leases: list[NodeLifetime] = []
        self._running_nodes: set[int] = set()
        self._stays: list[Stay] = []
        self._since = np.zeros(workloads, np.int64)
        self._recorded_host = self.host.copy()
        self._recorded_requests = self.requests.copy()

    def add_node(self, shape: InstanceType) -> int:
        number = len(self._leases)
        self._leases.append(NodeLifetime(f"node-{number + 1}", shape, self.step, self.step))
        self._running_nodes.add(number)
        return number

    def remove_node(self, number: int) -> None:
        self._running_nodes.remove(number)
        self._leases[number] = self._leases[number]._replace(end=self.step)

    def end_step(self) -> None:
        host, requests = self._recorded_host, self._recorded_requests
        resized = self.requests != requests
        changed = np.flatnonzero((self.host != host) | resized[:, 0] | resized[:, 1])
        for workload in changed[host[changed] != NOWHERE].tolist():
            node = self._leases[host[workload]].node
            self._stays.append(
                Stay(workload, node, int(self._since[workload]), self.step, *requests[workload].tolist())
            )
        host[changed], requests[changed], self._since[changed] = self.host[changed], self.requests[changed], self.step
        self.step += 1

    def finish(self) -> Schedule:
        for number in list(self._running_nodes):
            self.remove_node(number)
        self.host[:] = NOWHERE
        self.end_step()
        # A node that was added and removed within one step was never bought.
        return Schedule([lease for lease in self._leases if lease.start < lease.end], self._stays, self.interruptions)


class Policy(Protocol):
    """Sees one step at a time and never the scenario's usage, so it cannot look ahead."""

    def observe(self, time: int, usage: Floats) -> None:
        """Take the sample, [workload, resource], of the step that began at `time`. NaN: it did not run."""

    def decide(self, time: int, running: Mask, world: World) -> None:
        """Give every running workload a node and requests for the step that begins at `time`."""
