"""What sizing needs to know of a workload. Maps of amounts use Kubernetes' names, and what is not set has no key."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from kubesnug.core.objects import Container, Workload
from kubesnug.core.reasons import Why
from kubesnug.core.units import Amount

BATCH_KINDS = frozenset({"Job", "CronJob"})

# Why a size must stay as its owner wrote it, by container and resource.
Kept = Mapping[tuple[str, str], Why]


class Probe(Struct, frozen=True):
    initial_delay: float = 0
    period: float = 10
    failure_threshold: int = 3

    @property
    def budget(self) -> float:
        """The least time from a container's start to the failure that kills it."""
        return max(self.initial_delay + self.period * (self.failure_threshold - 1), 1)


class Process(Struct, frozen=True, kw_only=True):
    """How a container is run."""

    startup_probe: Probe | None = None
    liveness_probe: Probe | None = None
    command_line: str = ""  # its command and args, which may hold secrets and never reach a result
    image: str = ""  # its name, without the registry and the tag, and without the path unless the name is `server`
    variables: Mapping[str, str | None] = {}  # None for a value that is kept elsewhere; they too may hold secrets
    env_from: bool = False  # it has more variables, of unknown names
    config_files: bool = False  # it mounts a ConfigMap or a Secret
    tmpfs: float = 0.0  # the size limits of the volumes in memory that it mounts, whose files count as its memory
    unbounded_tmpfs: bool = False  # one of them has no size limit


class HpaTarget(Struct, frozen=True, kw_only=True):
    """One Resource or ContainerResource metric of an HPA. It has a utilisation or an average value."""

    hpa: str
    position: int = 0  # among its metrics
    resource: str
    container: str = ""  # empty for the whole pod
    utilization: float | None = None  # percent of the request
    average_value: float | None = None
    editable: bool = True  # False when a controller, such as KEDA, writes the HPA
    converted: bool = False  # `run` has made it absolute, and keeps it at this percentage of the declared requests
    writer: str = ""  # who would undo a change to the running HPA, such as Argo CD


class LimitRange(Struct, frozen=True, kw_only=True):
    """One item of a LimitRange's `limits`."""

    name: str
    type: Literal["Container", "Pod"] = "Container"
    min: Mapping[str, float] = {}
    max: Mapping[str, float] = {}
    max_ratio: Mapping[str, float] = {}
    default: Mapping[str, float] = {}
    default_request: Mapping[str, float] = {}


class Quota(Struct, frozen=True):
    """A ResourceQuota's status, with keys such as `cpu`, `requests.cpu` and `limits.memory`."""

    name: str
    hard: Mapping[str, float]
    used: Mapping[str, float]


class WorkloadSpec(Struct, frozen=True, kw_only=True):
    workload: Workload
    template: tuple[Container, ...]
    # The containers of its newest pod, if it has one. Those that are not in the template were injected.
    running: tuple[Container, ...] = ()
    # Since when its pods have had these sizes, such as the start of the oldest that has them. None when not known.
    sized_at: float | None = None
    processes: Mapping[str, Process] = {}  # by container
    overhead: Mapping[str, float] = {}
    pod_level_resources: bool = False  # the template sets spec.resources
    template_owner: Workload | None = None  # the object that holds the template, as with a Rollout's workloadRef
    replicas: int = 1
    surge: int = 0  # how many more pods a roll-out may run
    rolling_out: bool = False
    hpa_targets: tuple[HpaTarget, ...] = ()
    max_replicas: int = 0  # of its HPA
    other_metrics: bool = False  # its HPA has a Pods, Object or External metric
    limit_ranges: tuple[LimitRange, ...] = ()
    quotas: tuple[Quota, ...] = ()  # those whose scopes match its pods
    # The most that one of its pods can get of each size of node that it may run on. Empty when not known.
    node_sizes: tuple[Amount, ...] = ()
    kept_requests: Kept = {}
    kept_limits: Kept = {}  # these may still rise after a kill or throttling
    priority: int = 0
    with_cache: float = 0.0  # the memory of a StatefulSet's largest pod with its page cache; zero when not known
    left_alone: Why | None = None  # why no patch may change it, whatever its history
    window: float | None = None  # seconds of history, instead of the setting
    allow_qos_change: bool = False

    @property
    def batch(self) -> bool:
        return self.workload.kind in BATCH_KINDS
