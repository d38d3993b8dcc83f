"""What each container has done, as sizing rules read it. NaN means not known; it never means zero."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from kubesnug.core.arrays import Floats
from kubesnug.core.objects import Workload
from kubesnug.core.units import MINUTE, STEP

START_UP = 5 * MINUTE
STARVED = 0.25  # the share of throttled periods from which use is only a lower bound


class OomKill(NamedTuple):
    time: float  # to within a step
    limit: float  # the memory limit in force; NaN when there was none, or it is not recorded
    pod: str
    kills: int = 1  # in that step


class StartUp(NamedTuple):
    """The first five minutes of the latest start or restart that has had them."""

    cpu_peak: float = math.nan  # cores, between two samples
    cpu_seconds: float = math.nan


class Jvm(Struct, frozen=True):
    heap_limit: float = math.nan  # the latest, whether set by -Xmx or as a share of the memory limit
    heap_used: float = math.nan  # the pools' peaks added up, so an upper bound
    non_heap_used: float = math.nan


class ContainerEvidence(Struct, frozen=True, kw_only=True):
    """One container of a workload, over all its pods and releases. Arrays have a value for each step."""

    cpu_mean: Floats  # over the replicas, while they ran
    cpu_max: Floats  # the busiest replica
    memory: Floats  # the highest sample in the step, of any replica
    steady_cpu: Floats  # the busiest replica that was not starting
    replicas: Floats  # pods with a sample in the step
    throttled: Floats  # the share of CPU periods, of the worst replica; NaN without a CPU limit
    start_up: StartUp = StartUp()
    oom_kills: tuple[OomKill, ...] = ()  # oldest first
    jvm: Jvm | None = None

    def covered(self, resource: int) -> float:
        """Seconds with samples."""
        return float(np.count_nonzero(~np.isnan((self.cpu_max, self.memory)[resource])) * STEP)


class Missing(NamedTuple):
    metric: str
    query: str  # which came back empty
    consequence: str


class Evidence(Struct, frozen=True, kw_only=True):
    start: float  # of the first step
    steps: int
    # A container has a key if it has a sample or was OOM-killed.
    containers: Mapping[tuple[Workload, str], ContainerEvidence]
    interval: float  # seconds between samples, where they are furthest apart
    covered: float  # seconds of the window in which any container has a sample
    partial: tuple[str, ...] = ()  # the server's warnings that data may be missing; with any, lower nothing
    missing: tuple[Missing, ...] = ()
    unlabelled: frozenset[Workload] = frozenset()  # have pods whose series name no container, and so are not counted
    unowned_pods: tuple[str, ...] = ()  # namespace/name of deleted pods that could not be traced to a workload
    queries: int = 0

    @property
    def end(self) -> float:
        return self.start + self.steps * STEP
