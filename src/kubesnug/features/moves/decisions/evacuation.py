"""Moves pods that must leave their node, however well they fit there."""

from kubesnug.core.actions import Move
from kubesnug.core.arrays import Ints
from kubesnug.core.columns import NOWHERE
from kubesnug.core.forecast.risk import pod_loads
from kubesnug.core.reasons import Why
from kubesnug.features.placement.decisions.placer import Placer
from kubesnug.features.placement.decisions.pooled import largest_first


def evacuate(placer: Placer, rows: Ints, why: Why) -> list[Move]:
    """A booked move for each of these pods that has a safe node."""
    cluster, moves = placer.cluster, []
    among = cluster.nodes.open.copy()
    among[cluster.pods.node[rows]] = False
    for pod in largest_first(pod_loads(cluster), rows).tolist():
        source = cluster.pods.node[pod]
        cluster.unassign(pod)
        if (node := placer.choose(pod, among)) == NOWHERE:
            cluster.assign(pod, source)
        else:
            placer.book(pod, node)
            moves.append(Move(cluster.pods[pod].uid, cluster.nodes[source].name, cluster.nodes[node].name, why))
    return moves
