"""What a reconcile of moves is told, and what it answers."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, Protocol

from msgspec import Struct

from kubesnug.core.actions import AddNode, MoveBatch
from kubesnug.core.arrays import Floats, Ints
from kubesnug.core.counts import Counts
from kubesnug.core.objects import InstanceType
from kubesnug.core.reasons import Why
from kubesnug.features.moves.decisions.disruption import EvictionFacts


class MoveEligibility(Protocol):
    def obstacles(self, rows: Ints, *, frees_node: bool = False) -> dict[int, Why]:
        """Those of these pods that may not move now, and why."""

    def facts(self, row: int) -> EvictionFacts: ...

    def replacement_requests(self, rows: Ints) -> Floats:
        """[pod, resource], of pods without an obstacle."""


class Situation(NamedTuple):
    now: float
    eligibility: MoveEligibility
    counts: Counts = Counts()
    waiting: Collection[str] = ()  # the pods that fit nowhere
    moving: Collection[str] = ()  # the pods whose moves are under way
    resting: Collection[str] = ()  # the nodes that have just been emptied
    interrupted: Collection[str] = ()  # the nodes that the cloud is about to take back
    # The pods whose eviction by the node autoscaler waits for their move, and whether its evictions have begun.
    drained: Mapping[str, bool] = {}
    permanent: Collection[str] = ()  # the nodes that their owner has told the autoscaler not to remove
    catalog: Sequence[InstanceType] = ()  # what can be asked for
    prices: Mapping[str, float] = {}  # by node, an hour
    repacking: bool = False  # an earlier repacking is under way, or still waits for its nodes
    unchanged_since: float = math.inf  # where readings were skipped, the time from which they have been as they are
    explain: bool = True  # work out which pods stand in the way of a saving


class MoveProposal(Struct):
    pressure: dict[str, float] = {}  # by node, from 1 up
    batches: list[MoveBatch] = []
    skipped: dict[str, Why] = {}  # the pods that would have been considered, by uid
    stuck: list[str] = []  # overloaded nodes for which no move was found
    unschedulable: list[str] = []  # the pods that would move if there were a new node
    nodes: list[AddNode] = []  # cheaper nodes, for which all the batches wait
    unfinished: bool = False  # a node may need more moves after these
    anchors: dict[str, int] = {}  # by uid, where a pod keeps its node more or less firmly than the cluster says
    left_to_autoscaler: list[str] = []  # the nodes that will hold only pods which kubesnug may not move
