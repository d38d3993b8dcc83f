"""Who may run on spot nodes, and which of them to buy next."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from kubesnug.core.arrays import Ints, Mask
from kubesnug.core.cluster import Cluster
from kubesnug.core.columns import NOWHERE
from kubesnug.core.objects import InstanceType, Pod
from kubesnug.core.prices import SPOT_LABELS, is_spot
from kubesnug.features.placement.settings import SpotSettings

SPOT_LABEL = "kubesnug.io/spot"


def spot_nodes(cluster: Cluster) -> Mask:
    return np.asarray(cluster.nodes.derived("spot", is_spot, np.bool_) & cluster.nodes.live)


def tolerates_spot(pod: Pod) -> bool:
    tolerated = any(each.key in SPOT_LABELS for each in pod.constraints.tolerations)
    return tolerated or pod.labels.get(SPOT_LABEL) == "true" or _insists(pod)


def spot_places_left(cluster: Cluster, pod: int, settings: SpotSettings) -> float:
    """How many more of its workload's replicas may go to spot nodes."""
    pods = cluster.pods
    if _insists(pods[pod]):
        return math.inf
    replicas = np.flatnonzero(pods.workload == pods.workload[pod])
    # A replica that is being replaced, and the placeholder of a move, are not the workload's own strength.
    hosts = pods.node[[row for row in replicas.tolist() if not pods[row].terminating and pods.managed[row]]]
    allowed = max(1, math.floor(len(hosts) * settings.share / 100))
    return allowed - int(np.count_nonzero((spot_nodes(cluster) & cluster.nodes.open)[hosts[hosts != NOWHERE]]))


def may_use_spot(cluster: Cluster, rows: Ints, settings: SpotSettings) -> Ints:
    """As many of these waiting pods as may go to spot nodes together."""
    left: dict[int, float] = {}
    chosen = []
    for row in rows.tolist():
        if tolerates_spot(cluster.pods[row]):
            workload = int(cluster.pods.workload[row])
            if workload not in left:
                left[workload] = spot_places_left(cluster, row, settings)
            left[workload] -= 1
            chosen += [row] * (left[workload] >= 0)
    return np.array(chosen, np.int64)


def next_in_mix(cluster: Cluster, shapes: Sequence[InstanceType], settings: SpotSettings) -> tuple[InstanceType, ...]:
    """The shapes whose type would not have more than its share of the spot nodes. One type is often lost at once."""
    owned = Counter(_type(cluster.nodes[row].shape) for row in np.flatnonzero(spot_nodes(cluster) & cluster.nodes.open))
    most = math.ceil((owned.total() + 1) / min(settings.shapes, len({_type(shape.name) for shape in shapes})))
    return tuple(shape for shape in shapes if owned[_type(shape.name)] < most)


def _type(name: str) -> str:
    return name.removesuffix("-spot")


def _insists(pod: Pod) -> bool:
    wanted = ((each.key, value.lower()) for each in pod.constraints.node_selector for value in each.values)
    return any(SPOT_LABELS.get(key) == value for key, value in wanted)
