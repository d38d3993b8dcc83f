"""Exceptions to the usual choice of a node: room that is kept for one pod, and nodes that should stay empty."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from weakref import WeakValueDictionary

from kubesnug.cluster.tasks import until
from kubesnug.core.actions import Hold, Place
from kubesnug.core.columns import NOWHERE
from kubesnug.core.reasons import Reason, Why
from kubesnug.features.placement.decisions.making_way import has_room_beside_offline_pods, make_way
from kubesnug.features.placement.decisions.placer import Placer

LONGEST_BINDING = 2.0


@dataclass
class ReservedRoom:
    node: str
    placeholder: str = ""  # the uid of the pod that holds the room
    # Runs between the nomination and the lifting of the gate, so that the room is never unheld.
    release: Callable[[], Awaitable[None]] | None = None
    broken: Why | None = None


class Reservations:
    def __init__(self) -> None:
        self.by_pod: dict[str, ReservedRoom] = {}
        self.resting: dict[str, float] = {}  # until when each of these nodes takes only what fits nowhere else
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def steer(self, placer: Placer, pod: int) -> Place | Hold | None:
        """Book the pod, or leave it to the usual choice."""
        cluster, node = placer.cluster, NOWHERE
        item = cluster.pods[pod]
        self.resting = {name: end for name, end in self.resting.items() if end > placer.now}
        if (promise := self.by_pod.get(item.uid)) and not promise.broken:
            if (placeholder := cluster.pods.rows.get(promise.placeholder)) is not None:
                cluster.unassign(placeholder)
            promise.broken = obstacle(placer, pod, promise.node)
            node = NOWHERE if promise.broken else cluster.nodes.rows[promise.node]
        if node == NOWHERE and self.resting and not item.constraints.unjudged:
            among = cluster.nodes.live & has_room_beside_offline_pods(placer, pod)
            among[[cluster.nodes.rows[name] for name in self.resting if name in cluster.nodes.rows]] = False
            node = placer.choose(pod, among, starting=True)
        if node == NOWHERE:
            return None
        return make_way(placer, pod, node) or placer.nominate(pod, node)

    async def in_turn(self, node: str, work: Coroutine[None, None, bool], bound: Callable[[], bool]) -> bool:
        """A pod and its placeholder briefly hold their room twice, which would turn another pod away from the node."""
        async with self._turns.setdefault(node, asyncio.Lock()):
            if through := await work:
                await until(bound, LONGEST_BINDING)
            return through


def obstacle(placer: Placer, pod: int, name: str) -> Why | None:
    """What keeps a pod out of room that was found for it. Its load was weighed then, so the line is left out."""
    node = placer.cluster.nodes.rows.get(name)
    if node is None:
        return Why(Reason.NODE_NOT_READY, "it is gone")
    refusals = (refusal.why(node) for refusal in placer.refusals(pod) if refusal.nodes[node])
    return next((why for why in refusals if why.reason not in (Reason.OVER_LOAD_LINE, Reason.AWAITING_BINDING)), None)
