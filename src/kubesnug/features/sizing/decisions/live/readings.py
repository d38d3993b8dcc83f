"""Readings that their node's own reading contradicts are no ground for a cut."""

import numpy as np

from kubesnug.core.arrays import Mask
from kubesnug.core.cluster import Cluster
from kubesnug.core.columns import NOWHERE
from kubesnug.core.units import MEMORY
from kubesnug.features.placement.decisions.constraints.census import sum_by_node

# Shares of the pod's memory request, and of the node's allocatable memory.
NEARLY_NOTHING, MUCH_OF_REQUEST, MUCH_OF_NODE = 0.01, 0.5, 0.1


def doubtful_readings(cluster: Cluster) -> Mask:
    """The pods that read as using nearly no memory, on nodes where much of what they request is used by no pod."""
    pods, nodes = cluster.pods, cluster.nodes
    use, request = pods.usage[:, MEMORY], pods.requests[:, MEMORY]
    unexplained = (nodes.usage - nodes.reserved)[:, MEMORY] - sum_by_node(cluster, np.nan_to_num(use))
    much = np.maximum(MUCH_OF_REQUEST * request, MUCH_OF_NODE * nodes.allocatable[pods.node, MEMORY])
    return np.asarray((pods.node != NOWHERE) & (use < NEARLY_NOTHING * request) & (unexplained[pods.node] > much))
