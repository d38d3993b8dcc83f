"""What decisions return. Pods are named by uid, nodes by name."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct

from kubesnug.core.objects import InstanceType, Workload
from kubesnug.core.reasons import Why
from kubesnug.core.units import NOTHING, Amount


class Place(Struct, frozen=True):
    pod: str
    node: str
    why: Why


class Hold(Struct, frozen=True):
    """Keep the pod at the gate."""

    pod: str
    why: Why


class Release(Struct, frozen=True):
    """Leave the pod to kube-scheduler with no nomination, after raising its requests if `requests` is given."""

    pod: str
    why: Why
    requests: Amount | None = None


class Move(Struct, frozen=True):
    pod: str
    source: str
    node: str
    why: Why


class Resize(Struct, frozen=True):
    pod: str
    requests: Amount
    why: Why


class AddNode(Struct, frozen=True):
    node: str
    shape: InstanceType
    why: Why


class RemoveNode(Struct, frozen=True):
    node: str
    why: Why


Action = Place | Hold | Release | Move | Resize | AddNode | RemoveNode


class NodeDemand(NamedTuple):
    """The new nodes that moves wait for."""

    unschedulable: tuple[str, ...] = ()  # the running pods that would move if there were a new node
    replacements: tuple[AddNode, ...] = ()  # cheaper than the nodes that they replace


class Room(NamedTuple):
    """Free space for pods that may come at any moment."""

    total: Amount = NOTHING
    pods: int = 0
    largest: Amount = NOTHING  # of one pod


class NodeRequest(NamedTuple):
    """A node that the node autoscaler has been asked for."""

    shape: InstanceType
    created: float
    host: str = ""  # where the pod that asks for it is bound


class NodeVerdict(Struct, frozen=True):
    """One node's answer for one pod."""

    node: str
    refusals: tuple[Why, ...]  # empty when the pod may run there
    score: float | None  # the weighted mean of `scores`; None for a refused node
    scores: Mapping[str, float]  # 0 to 100, by policy or preference
    load: Amount  # with the pod on the node
    line: Amount
    judged_by_requests: bool


class MoveBatch(NamedTuple):
    """Moves off one node. When one fails, those that have not begun are dropped."""

    moves: Sequence[Move]
    empties: bool = False
    room_for: Workload | None = None  # a waiting pod of this gets their room
    risky: int = 0  # so many at the front are the likeliest to fail, and the others wait until those are made
    going: Collection[str] = ()  # all the nodes that its plan empties, now or in later batches
