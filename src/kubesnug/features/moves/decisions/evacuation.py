"""Moves pods that must leave their node, however well they fit there."""

from collections.abc import Container

from kubesnug.core.actions import Move
from kubesnug.core.arrays import Ints
from kubesnug.core.columns import NOWHERE
from kubesnug.core.forecast.risk import pod_loads
from kubesnug.core.reasons import Why
from kubesnug.features.placement.decisions.over_line import OverLine
from kubesnug.features.placement.decisions.placer import Placer
from kubesnug.features.placement.decisions.pooled import largest_first

# How long a drain's eviction of a lone replica waits for its replacement. Cluster Autoscaler gives up on an eviction
# after two minutes, and a spot node has as long for its pods to stop.
LONGEST_DELAY = 90.0


def evacuate(placer: Placer, rows: Ints, why: Why, evicted_anyway: Container[str] = ()) -> list[Move]:
    """A booked move for each of these pods that has a safe node.

    One that is `evicted_anyway` would start over the line then, so it goes to that node now and stays up.
    """
    cluster, moves = placer.cluster, []
    among = cluster.nodes.open.copy()
    among[cluster.pods.node[rows]] = False
    for pod in largest_first(pod_loads(cluster), rows).tolist():
        source = cluster.pods.node[pod]
        cluster.unassign(pod)
        node = placer.choose(pod, among)
        if node == NOWHERE and cluster.pods[pod].uid in evicted_anyway:
            OverLine(placer, pod, why).decide()
            node = cluster.pods.node.item(pod)
        if node in (NOWHERE, source):
            cluster.assign(pod, source)
        else:
            placer.book(pod, node)
            moves.append(Move(cluster.pods[pod].uid, cluster.nodes[source].name, cluster.nodes[node].name, why))
    return moves
