"""What becomes of each pod at the gate, given the room that is kept for it and the nodes that should stay empty."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import numpy as np

from kubesnug.core.actions import Hold, Place, Release
from kubesnug.core.columns import NOWHERE
from kubesnug.core.reasons import Reason, Why
from kubesnug.features.placement.decisions.admission import admit
from kubesnug.features.placement.decisions.making_way import has_room_beside_offline_pods, make_way
from kubesnug.features.placement.decisions.overflow import overflow
from kubesnug.features.placement.decisions.placer import Placer


@dataclass
class ReservedRoom:
    node: str
    placeholder: str = ""  # the uid of the pod that holds the room
    # Runs between the nomination and the lifting of the gate, so that the room is never unheld.
    release: Callable[[], Awaitable[None]] | None = None
    broken: Why | None = None


class PlacementReconciler:
    def __init__(self) -> None:
        self.by_pod: dict[str, ReservedRoom] = {}
        self.resting: dict[str, float] = {}  # until when each of these nodes takes only what fits nowhere else

    def decide(self, placer: Placer, pod: int) -> Place | Hold | Release:
        """A pod that gets a node is booked there."""
        return overflow(placer, self._steer(placer, pod) or admit(placer, pod))

    def resting_nodes(self, now: float) -> list[str]:
        self.resting = {name: end for name, end in self.resting.items() if end > now}
        return list(self.resting)

    def _steer(self, placer: Placer, pod: int) -> Place | Hold | None:
        """Book the pod, or leave it to the usual choice."""
        cluster, node = placer.cluster, NOWHERE
        item, resting = cluster.pods[pod], self.resting_nodes(placer.now)
        if (reserved := self.by_pod.get(item.uid)) and not reserved.broken:
            if (placeholder := cluster.pods.rows.get(reserved.placeholder)) is not None:
                cluster.unassign(placeholder)
            reserved.broken = obstacle(placer, pod, reserved.node)
            node = NOWHERE if reserved.broken else cluster.nodes.rows[reserved.node]
        if node == NOWHERE and resting and not item.constraints.unjudged:
            among = cluster.nodes.live & has_room_beside_offline_pods(placer, pod)
            among[[cluster.nodes.rows[name] for name in resting if name in cluster.nodes.rows]] = False
            node = placer.choose(pod, among, starting=True)
        if node == NOWHERE:
            return None
        return make_way(placer, pod, node) or placer.nominate(pod, node)


def obstacle(placer: Placer, pod: int, name: str, leaving_first: int | None = None) -> Why | None:
    """What keeps a pod, or a placeholder, out of room that was found for it. Its load was weighed then."""
    cluster, pods = placer.cluster, placer.cluster.pods
    if (node := cluster.nodes.rows.get(name)) is None:
        return Why(Reason.NODE_NOT_READY, "it is gone")
    # Its replicas move one at a time, so their placeholders and the pods that those stand for never count together.
    replicas = np.flatnonzero((pods.workload == pods.workload[pod]) & ~pods.managed).tolist()
    rows = {
        pod,
        *(row for row in replicas if pods[row].started is None),
        pod if leaving_first is None else leaving_first,
    }
    hosts = {row: pods.node[row] for row in rows if pods.node[row] != NOWHERE}
    for row in hosts:
        cluster.unassign(row)
    refusals = [refusal.why(node) for refusal in placer.refusals(pod) if refusal.nodes[node]]
    for row, host in hosts.items():
        cluster.assign(row, host)
    return next((why for why in refusals if why.reason not in (Reason.OVER_LOAD_LINE, Reason.AWAITING_BINDING)), None)
