"""What the nodes offer to queues."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from kubesnug.core.objects import Node
from kubesnug.core.reasons import Why
from kubesnug.features.queues.controller.members import Member, requests_of
from kubesnug.features.queues.controller.state import QueueState
from kubesnug.features.queues.model import QueueReason, Resources

CONTROL_PLANE = "node-role.kubernetes.io/control-plane"


def capacity_of(snapshot: QueueState, queued: Collection[str]) -> dict[str, float]:
    """The open nodes' allocatable, less the requests of pods outside queues. `queued` holds pods' uids."""
    capacity: defaultdict[str, float] = defaultdict(float)

    def add(amounts: Resources, sign: int) -> None:
        for name, amount in amounts.items():
            capacity[name] += sign * amount

    open_nodes = {node.name: _room(node) for node in snapshot.nodes if _is_open(node)}
    for room in open_nodes.values():
        add(room, 1)
    ready = {node.name for node in snapshot.nodes if node.ready}
    for _, pod in snapshot.pods:
        if pod.node in open_nodes and pod.uid not in queued:
            add(requests_of(pod), -1)
        elif (
            pod.node and pod.node not in open_nodes and pod.uid in queued and (pod.node in ready or not pod.terminating)
        ):
            add(requests_of(pod), 1)  # it is charged, so the room that it takes on a closed node counts too
    return {name: amount for name, amount in capacity.items() if amount > 0}


class NodeSizes:
    """The distinct sizes of the nodes."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self._rooms = [dict(room) for room in {tuple(_room(node).items()) for node in nodes}]

    def objection(self, members: Iterable[Member]) -> Why | None:
        for task in (member.task for member in members):
            if not any(all(amount <= room.get(name, 0) for name, amount in task.items()) for room in self._rooms):
                numbers = {f"needs_{name}": amount for name, amount in task.items() if amount}
                return Why(QueueReason.NEVER_FITS, "no node is large enough for one of its pods", numbers)
        return None


def _room(node: Node) -> Resources:
    return {**node.allocatable._asdict(), **node.extended}


def _is_open(node: Node) -> bool:
    return node.ready and not node.cordoned and all(taint.key != CONTROL_PLANE for taint in node.taints)
