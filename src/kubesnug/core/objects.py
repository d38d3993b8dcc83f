"""Pods and nodes, cut down to what decisions read."""

import math
from collections.abc import Callable, Mapping
from enum import IntEnum, StrEnum
from typing import Literal, NamedTuple

from msgspec import Struct

from kubesnug.core.constraints import UNCONSTRAINED, Constraints, Taint
from kubesnug.core.units import NOTHING, Amount

# A catalog states allocatable alone. A real machine has about this share more, kept for the system.
TYPICAL_RESERVE = 0.03
KARPENTER_POOL = "karpenter.sh/nodepool"  # a label of each node that it has made
# Cluster Autoscaler drains no node whose requests reach this share of it. Karpenter has no such threshold.
DRAIN_THRESHOLD = 0.5
CLUSTER_AUTOSCALER_DRAINS = "ToBeDeletedByClusterAutoscaler"  # a taint


class Workload(NamedTuple):
    """The top owner of a pod. History belongs to it, so replicas and releases share what is learned."""

    namespace: str
    kind: str
    name: str

    @property
    def is_batch(self) -> bool:
        return self.kind in ("Job", "CronJob")


class SoftPin(StrEnum):
    """A cause of pinning that moves may set aside, by their settings and by the pod's replicas."""

    KUBE_SYSTEM = "it is in kube-system"
    STATEFUL_SET = "a StatefulSet's pod cannot have two copies"
    SINGLE_WRITER = "it has a single-writer volume"
    EMPTY_DIR = "it keeps data on its node"
    SCRATCH = "it has a scratch volume on its node"


class DrainedBy(IntEnum):
    """Which node autoscalers can be counted on to evict a pod, with their default settings."""

    NONE = 0
    KARPENTER = 1
    ANY_WITH_BUDGET = 2  # Cluster Autoscaler evicts a pod of kube-system only if a disruption budget covers it
    ANY = 3

    def holds(self, *, karpenter: bool, has_budget: bool) -> bool:
        least = self.KARPENTER if karpenter else self.ANY_WITH_BUDGET if has_budget else self.ANY
        return self >= least


class Anchor(IntEnum):
    """How firmly a pod keeps its node."""

    NONE = 0
    RARELY_MOVED = 1  # only to free the node
    UNTIL_DRAINED = 2  # kubesnug may not move it, but the node autoscaler would
    FIXED = 3


class Container(Struct, frozen=True):
    name: str
    image: str = ""
    role: Literal["app", "init", "sidecar"] = "app"
    # By Kubernetes resource name; what is not set has no key.
    requests: Mapping[str, float] = {}
    limits: Mapping[str, float] = {}


class Pod(Struct, frozen=True, kw_only=True):
    uid: str
    name: str
    workload: Workload
    containers: tuple[Container, ...]  # init containers and sidecars in the order in which they start
    overhead: Mapping[str, float] = {}
    pod_requests: Mapping[str, float] = {}
    pod_limits: Mapping[str, float] = {}
    labels: Mapping[str, str] = {}
    constraints: Constraints = UNCONSTRAINED
    node: str | None = None  # where it is bound or nominated
    priority: int = 0
    created: float = 0.0
    started: float | None = None  # when it came to its node; None while it is not bound
    terminating: bool = False
    moved: bool = False  # it replaces a pod that kubesnug moved
    managed: bool = True  # kubesnug may place and size it; other pods only count as load
    pinned: str = ""  # why it may not simply be evicted, if so
    soft_pins: tuple[SoftPin, ...] = ()  # all the causes of that, where each is a soft one
    drained_by: DrainedBy = DrainedBy.NONE
    daemon: bool = False  # belongs to its node, and goes when the node goes
    offline: bool = False  # batch work, which gives way to online services
    colocated: bool = False  # offline, and kept to the room that online pods leave
    run_time: float = math.inf  # as stated beforehand
    ends_at: float = math.inf  # when its deadline or its known run time ends it
    # Where kubesnug has changed the requests:
    asked: Amount | None = None  # what its owner wrote
    declared: Amount | None = None  # what it counts as while little is known of it, and never under its requests

    @property
    def namespace(self) -> str:
        return self.workload.namespace

    @property
    def anchor(self) -> Anchor:
        """As far as the pod alone shows. Moves know better, as they also see its budget and its replicas."""
        if self.daemon or self.colocated or self.workload.is_batch or (self.managed and not self.pinned):
            return Anchor.NONE
        if self.managed and self.soft_pins:
            return Anchor.NONE if self.soft_pins == (SoftPin.SCRATCH,) else Anchor.RARELY_MOVED
        return Anchor.UNTIL_DRAINED if self.drained_by is DrainedBy.ANY else Anchor.FIXED

    @property
    def never_moves(self) -> bool:
        return bool(self.pinned) and self.anchor >= Anchor.UNTIL_DRAINED

    @property
    def counts_pods(self) -> bool:
        """Whether where it may run depends on where other pods are."""
        rules = self.constraints
        return bool(rules.affinity or rules.anti_affinity or any(each.required for each in rules.spread))

    @property
    def memory_to_grow_into(self) -> float:
        """Relief cannot take a pinned pod off a node that it has outgrown, so that should hold what it declared."""
        return (self.asked or self.requests).memory if self.never_moves else 0.0

    def request(self, resource: str, unset: float = 0.0) -> float:
        """What kube-scheduler reserves, counting a container without a request as `unset`."""
        own = self.pod_requests.get(resource)
        if own is None:
            own = self._at_once(lambda container: container.requests.get(resource, unset))
        return own + self.overhead.get(resource, 0.0)

    def limit(self, resource: str, unset: float = math.inf) -> float:
        """The most that the pod can use, counting a container without a limit as `unset`."""
        own = self.pod_limits.get(resource)
        if own is None:
            own = self._at_once(lambda container: container.limits.get(resource, unset))
        return own + self.overhead.get(resource, 0.0)

    @property
    def requests(self) -> Amount:
        return Amount(self.request("cpu"), self.request("memory"))

    @property
    def limits(self) -> Amount:
        return Amount(self.limit("cpu"), self.limit("memory"))

    @property
    def extended_requests(self) -> dict[str, float]:
        """Requests beyond CPU and memory: devices, huge pages and ephemeral storage."""
        names = set(self.overhead).union(self.pod_requests, *(container.requests for container in self.containers))
        return {name: amount for name in sorted(names - {"cpu", "memory"}) if (amount := self.request(name))}

    def _at_once(self, amount_of: Callable[[Container], float]) -> float:
        """The largest sum over containers that run together. A sidecar runs beside all that start after it."""
        apps = sidecars = starting = 0.0
        for container in self.containers:
            if container.role == "app":
                apps += amount_of(container)
            elif container.role == "sidecar":
                sidecars += amount_of(container)
            else:
                starting = max(starting, sidecars + amount_of(container))
        return max(apps + sidecars, starting)


class InstanceType(Struct, frozen=True):
    """A machine type that can be bought."""

    name: str
    allocatable: Amount
    slots: int
    price: float  # an hour
    labels: Mapping[str, str] = {}
    taints: tuple[Taint, ...] = ()
    extended: Mapping[str, float] = {}
    daemons: tuple[Pod, ...] = ()  # one of each runs on every node of this shape

    def __hash__(self) -> int:
        return hash((self.name, self.price))


class Node(Struct, frozen=True, kw_only=True):
    name: str
    allocatable: Amount
    advertised: Amount | None = None  # what requests may add up to, where the node is oversold
    slots: int = 110
    reserved: Amount = NOTHING  # capacity less allocatable
    extended: Mapping[str, float] = {}
    labels: Mapping[str, str] = {}
    taints: tuple[Taint, ...] = ()
    addresses: tuple[str, ...] = ()
    volume_limits: Mapping[str, int] = {}  # by CSI driver, how many volumes can be attached
    cordoned: bool = False
    ready: bool = True
    shape: str = ""
    provider_id: str = ""
    price: float = 0.0  # an hour; zero when not known
    created: float = 0.0

    @classmethod
    def of_shape(cls, name: str, shape: InstanceType, created: float) -> "Node":
        return cls(
            name=name,
            allocatable=shape.allocatable,
            slots=shape.slots,
            reserved=Amount(*(TYPICAL_RESERVE * amount for amount in shape.allocatable)),
            extended=shape.extended,
            labels={"node.kubernetes.io/instance-type": shape.name, **shape.labels, "kubernetes.io/hostname": name},
            taints=shape.taints,
            shape=shape.name,
            price=shape.price,
            created=created,
        )
