"""A replay's input and its output."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from kubesnug.cluster.simulated.autoscaler import AutoscalerRules
from kubesnug.cluster.simulated.disruption import DisruptionBudget, ReplacementStrategy
from kubesnug.core.arrays import Floats, Mask
from kubesnug.core.forecast.contention import burstiness_of_history
from kubesnug.core.objects import InstanceType, Node, Pod, Workload
from kubesnug.core.sizes import KeptRequests
from kubesnug.core.units import CPU, STEP, STEPS_PER_DAY
from kubesnug.features.sizing.model.records import ResourcePolicy


@dataclass(frozen=True)
class RealCluster:
    """What a replay starts from in place of an empty cluster. Only kubesnug's own policies read it."""

    pods: tuple[Pod, ...]  # one for each of the scenario's workloads, whose name is its uid; on its node, if any
    nodes: tuple[tuple[Node, InstanceType], ...]
    namespaces: Mapping[str, Mapping[str, str]]  # their labels
    budgets: tuple[DisruptionBudget, ...] = ()
    strategies: Mapping[Workload, ReplacementStrategy] = field(
        default_factory=dict
    )  # where not the usual one of their kind
    policies: Mapping[Workload, ResourcePolicy] = field(default_factory=dict)  # the bounds of a whole pod's requests
    kept_requests: Mapping[Workload, KeptRequests] = field(default_factory=dict)  # why some of those are high
    autoscaler: AutoscalerRules = field(default_factory=AutoscalerRules)


class Traits(NamedTuple):
    """By workload."""

    pinned: Mask  # it never changes node while it runs
    fixed: Mask  # its requests are always those declared
    cpu_burst: Floats  # its burstiness, as the forecast defines it

    @classmethod
    def plain(cls, workloads: int) -> Self:
        return cls(np.zeros(workloads, np.bool_), np.zeros(workloads, np.bool_), np.zeros(workloads))


@dataclass(frozen=True)
class Scenario:
    """Recorded usage on the 5-minute grid. A workload is one pod, and runs exactly when it has a sample."""

    name: str
    workloads: tuple[str, ...]
    declared: Floats  # [workload, resource]
    usage: Floats  # [step, workload, resource]; NaN while the workload does not run
    start: int  # the time of step 0
    first_scored: int  # earlier steps are history; the cluster starts empty here
    catalog: tuple[InstanceType, ...]
    currency: str = ""  # of the catalog, if it says
    generated: bool = False
    real: RealCluster | None = None
    given_traits: Traits | None = None

    @cached_property
    def traits(self) -> Traits:
        traits = self.given_traits or Traits.plain(len(self.workloads))
        if self.real:
            last_day = self.usage[: self.first_scored, :, CPU][-STEPS_PER_DAY:]
            return traits._replace(cpu_burst=burstiness_of_history(last_day))
        return traits

    def time_of(self, step: int) -> int:
        return self.start + step * STEP


class NodeLifetime(NamedTuple):
    """A node's life, in steps; `end` is exclusive."""

    node: str
    shape: InstanceType
    start: int
    end: int


class Stay(NamedTuple):
    """A workload's time on one node at one size, in steps; `end` is exclusive."""

    workload: int  # index into the scenario's workloads
    node: str
    start: int
    end: int
    cpu_request: float
    memory_request: float


@dataclass(frozen=True)
class Schedule:
    """All that a policy decided in a replay."""

    leases: list[NodeLifetime]
    stays: list[Stay]
    interruptions: int = 0  # of spot nodes
