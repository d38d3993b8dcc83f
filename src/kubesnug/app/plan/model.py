"""What a plan is made from, and what it says. docs/reference/plan.md defines each figure."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from msgspec import Struct

from kubesnug.app.blockers.model import Blocker
from kubesnug.app.replay.outcome import Figures
from kubesnug.app.settings import AllSettings
from kubesnug.cluster.simulated.disruption import DisruptionBudget, ReplacementStrategy
from kubesnug.core.arrays import Floats
from kubesnug.core.constraints import Selector, selects
from kubesnug.core.evidence import Evidence
from kubesnug.core.objects import Node, Pod, Workload
from kubesnug.core.prices import CORE_HOUR, GIB_HOUR
from kubesnug.core.reasons import Why
from kubesnug.core.units import DAY, GIB, Amount
from kubesnug.features.nodes.decisions.node_pools import NodePool
from kubesnug.features.replicas.model import ReplicaAdvice
from kubesnug.features.sizing.model.recommendations import WorkloadSizing
from kubesnug.features.sizing.model.records import ResourcePolicy
from kubesnug.features.sizing.model.workloads import HpaTarget, WorkloadSpec
from kubesnug.features.sleep.advice import SleepAdvice

LONGEST_WINDOW = 100 * DAY
HOURS_PER_MONTH = 730
USUAL_PRICES = Amount(CORE_HOUR, GIB_HOUR / GIB)  # weighs cores against bytes


class LiveWorkload(NamedTuple):
    spec: WorkloadSpec
    example: Pod  # what its template makes
    labels: Mapping[str, str]  # its own, over its pods'
    by_hand: str  # why no patch can set its sizes, if so
    resource_policy: ResourcePolicy = ResourcePolicy()
    # The HPA targets that read its requests in a running pod. They are `editable` if `run` may make them absolute.
    percentages: tuple[HpaTarget, ...] = ()
    gets_requests: bool = True  # through a Service


class Inventory(Struct, frozen=True, kw_only=True):
    """A cluster at one moment. A pod is `managed` if it would be once its namespace is enrolled."""

    workloads: tuple[LiveWorkload, ...]
    pods: tuple[Pod, ...]
    nodes: tuple[Node, ...]
    as_declared: Mapping[str, Pod] = {}  # by uid: those that kubesnug has resized, with their owners' sizes
    node_annotations: Mapping[str, Mapping[str, str]] = {}
    namespace_labels: Mapping[str, Mapping[str, str]] = {}
    parents: Mapping[Workload, Workload] = {}  # of ReplicaSets and Jobs
    budgets: tuple[DisruptionBudget, ...] = ()
    strategies: Mapping[Workload, ReplacementStrategy] = {}  # of those that have pods
    vpas: tuple[str, ...] = ()  # the paths of those that size pods
    node_pools: tuple[NodePool, ...] = ()  # Karpenter's
    scope: tuple[str, ...] = ()  # the namespaces that were read; empty for all
    forbidden: frozenset[str] = frozenset()  # resources that the user may not list
    problems: tuple[str, ...] = ()

    @property
    def has_all_pods(self) -> bool:
        return not self.scope and "pods" not in self.forbidden


class Filter(Struct, frozen=True):
    """What is empty lets all pass."""

    namespaces: tuple[str, ...] = ()
    kinds: tuple[str, ...] = ()  # in lower case
    selector: Selector = ()

    def passes(self, workload: Workload, labels: Mapping[str, str]) -> bool:
        return (
            (not self.namespaces or workload.namespace in self.namespaces)
            and (not self.kinds or workload.kind.lower() in self.kinds)
            and selects(self.selector, labels)
        )


class PlannedWorkload(NamedTuple):
    live: LiveWorkload
    sizing: WorkloadSizing


class Bill(Struct, frozen=True, kw_only=True):
    """Nodes and their price. For the proposal, both are means over time."""

    nodes: float
    hourly: float
    by_type: Mapping[str, float]  # how many nodes
    hourly_by_type: Mapping[str, float]  # of all those nodes


WasteKind = Literal[
    "used",
    "padding",
    "spare",
    "stranded_cpu",
    "stranded_memory",
    "fragments",
    "slots",
    "pinned",
    "reserve",
    "daemons",
    "fixed",
]


class Waste(NamedTuple):
    """One part of today's capacity and cost. All parts add up to the whole."""

    kind: WasteKind
    amount: Amount
    hourly: float


class CommittableDemand(NamedTuple):
    nodes: Floats  # in each step, counted by price in the commonest type
    instance_type: str
    region: str


class Cost(Struct, frozen=True, kw_only=True):
    today: Bill
    proposal: Bill
    most_nodes: int  # that the proposal needs at once
    spare_nodes: int
    currency: str
    nodes_now: int
    guessed_prices: int  # how many of today's nodes have one
    price_sources: str  # in sentences
    start: float  # of the replay
    settled: float  # the proposal's figures count from here
    end: float
    figures: Figures
    demand: CommittableDemand  # from `settled` on
    first_moves: int  # made before it settled
    waste: tuple[Waste, ...]
    blockers: tuple[Blocker, ...]
    caveats: tuple[str, ...]

    @property
    def saving(self) -> float:
        return self.today.hourly - self.proposal.hourly


class Plan(Struct, frozen=True, kw_only=True):
    entries: tuple[PlannedWorkload, ...]  # the biggest saving first
    evidence: Evidence
    settings: AllSettings
    cost: Cost | None  # None for sizes only, or where a note says why not
    notes: tuple[str, ...]
    replicas: Mapping[Workload, ReplicaAdvice | Why] = {}  # the advice, or why there is none; empty for sizes only
    sleep: tuple[SleepAdvice, ...] = ()  # the biggest saving first


def worth(amount: Amount) -> float:
    """What this much capacity usually costs an hour. It ranks; it is no saving."""
    return amount.cpu * USUAL_PRICES.cpu + amount.memory * USUAL_PRICES.memory
