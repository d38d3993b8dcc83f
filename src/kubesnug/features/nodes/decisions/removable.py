"""Finds out which nodes a node autoscaler would remove. Emptying any other saves nothing."""

from collections.abc import Iterable, Sequence, Set

import numpy as np

from kubesnug.core.arrays import Mask
from kubesnug.core.cluster import Cluster
from kubesnug.core.objects import CLUSTER_AUTOSCALER_DRAINS, KARPENTER_POOL, Node, Pod
from kubesnug.core.units import DAY
from kubesnug.features.nodes.decisions.fleet import hosts_of, named
from kubesnug.features.nodes.decisions.node_pools import NodePool, is_karpenters
from kubesnug.features.nodes.settings import FleetSettings

CLUSTER_AUTOSCALER_TAINTS = ("DeletionCandidateOfClusterAutoscaler", CLUSTER_AUTOSCALER_DRAINS)
# An empty node that is still there after this many times `fleet.removal` is taken to stay, for a day.
OVERDUE = 1.5


class RemovableNodes:
    """It keeps the cluster's `scales_down` and its nodes' `permanent`."""

    def __init__(self, cluster: Cluster, settings: FleetSettings, *, removes_any: bool = False) -> None:
        self._cluster, self._settings = cluster, settings
        self._removes_any = removes_any  # as opposed to Karpenter, which removes only the nodes that it has made
        self._has_karpenter = False
        self._empty_since: dict[str, float] = {}
        self._overdue_at: dict[str, float] = {}
        self._was_open: dict[str, bool] = {}  # for each emptied node: Ready and not cordoned when last seen

    def follow_emptied(self, names: Iterable[str]) -> None:
        """Note the nodes that pods were moved off. An autoscaler may remove one before it has been seen empty."""
        nodes = self._cluster.nodes
        self._was_open = {
            name: bool(nodes.open[nodes.rows[name]]) if name in nodes.rows else self._was_open.get(name, True)
            for name in names
        }

    def observe(self, now: float, marked: Set[str], marked_by_others: Set[str], pools: Sequence[NodePool] = ()) -> None:
        """The marks are those against scale-down."""
        cluster, nodes = self._cluster, self._cluster.nodes
        karpenters = nodes.live & nodes.derived("is Karpenter's", is_karpenters, np.bool_)
        self._has_karpenter = self._has_karpenter or bool(pools or karpenters.any())
        removable = self._empty_since.keys() | {name for name, was_open in self._was_open.items() if was_open}
        one_went = bool(removable - nodes.rows.keys()) and not self._has_karpenter
        self._removes_any = self._removes_any or one_went or has_cluster_autoscaler(cluster)
        cluster.scales_down = self._removes_any or self._has_karpenter
        self._follow_empty_nodes(now, marked)
        if cluster.scales_down:
            stayed = named(cluster, (name for name, at in self._overdue_at.items() if now - at < DAY))
            stays = stayed | ~(karpenters | self._removes_any)
            stays |= in_pools(cluster, {pool.name for pool in pools if not pool.removes_empty})
        else:  # with no sign of an autoscaler, one node that has stayed speaks for all
            stays = np.full_like(nodes.live, bool(self._overdue_at))
        nodes.permanent[:] = nodes.live & (stays | named(cluster, marked_by_others))

    def _follow_empty_nodes(self, now: float, marked: Set[str]) -> None:
        """A cordoned node is left out, as it goes by somebody's hand, and so is one that is marked to be kept."""
        cluster, nodes = self._cluster, self._cluster.nodes
        empty = (nodes[row].name for row in np.flatnonzero(nodes.open & ~hosts_of(cluster, ~cluster.pods.daemon)))
        self._empty_since = {name: self._empty_since.get(name, now) for name in empty if name not in marked}
        overdue = (name for name, since in self._empty_since.items() if now - since > OVERDUE * self._settings.removal)
        earlier = {name: at for name, at in self._overdue_at.items() if name in nodes.rows}
        self._overdue_at = earlier | dict.fromkeys(overdue, now)


def in_pools(cluster: Cluster, names: Set[str]) -> Mask:
    return named(
        cluster, (node.name for _, node in (cluster.nodes if names else ()) if node.labels.get(KARPENTER_POOL) in names)
    )


def has_cluster_autoscaler(cluster: Cluster) -> bool:
    nodes, pods = cluster.nodes, cluster.pods
    return bool(
        (pods.live & pods.derived("is Cluster Autoscaler", is_cluster_autoscaler, np.bool_)).any()
        or (nodes.live & nodes.derived("is marked", is_marked_by_cluster_autoscaler, np.bool_)).any()
    )


def is_marked_by_cluster_autoscaler(node: Node) -> bool:
    return any(taint.key in CLUSTER_AUTOSCALER_TAINTS for taint in node.taints)


def is_cluster_autoscaler(pod: Pod) -> bool:
    """A tenant's pod does not count, whatever it runs."""
    return not pod.managed and any("/cluster-autoscaler" in each.image for each in pod.containers)
