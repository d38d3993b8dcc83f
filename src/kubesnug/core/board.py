"""What the fleet and the moves tell each other. None of it needs to outlive the process."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from kubesnug.core.actions import AddNode, MoveBatch
from kubesnug.core.objects import InstanceType, Workload


@dataclass
class Swap:
    """Moves that wait for cheaper nodes."""

    nodes: list[AddNode]
    batches: list[MoveBatch]
    orders: dict[str, str] = field(default_factory=dict)  # the planned name, by the name of its request
    arrived: dict[str, str] = field(default_factory=dict)  # the real name, by the planned one

    def unasked(self) -> list[AddNode]:
        return [each for each in self.nodes if each.node not in {*self.orders.values(), *self.arrived}]

    def ready(self) -> list[MoveBatch]:
        if len(self.arrived) < len(self.nodes):
            return []
        return [
            batch._replace(moves=[replace(move, node=self.arrived.get(move.node, move.node)) for move in batch.moves])
            for batch in self.batches
        ]


@dataclass
class Board:
    # From the fleet.
    catalog: Sequence[InstanceType] = ()
    prices: Mapping[str, float] = field(default_factory=dict)  # by node
    # From the moves.
    unschedulable: Sequence[str] = ()  # the pods that would move if there were a new node
    housing: Counter[Workload] = field(default_factory=Counter)  # how many waiting pods room is being made for
    swap: Swap | None = None

    def forget_moves(self) -> None:
        self.unschedulable, self.swap = (), None
        self.housing.clear()
