"""Finds out which nodes a node autoscaler would remove. Emptying any other saves nothing."""

from collections.abc import Set

import numpy as np

from kubesnug.core.cluster import Cluster
from kubesnug.core.objects import Node, Pod
from kubesnug.core.units import DAY
from kubesnug.features.nodes.decisions.fleet import hosts_of, named
from kubesnug.features.nodes.settings import FleetSettings

KARPENTER_POOL = "karpenter.sh/nodepool"
CLUSTER_AUTOSCALER_TAINTS = ("DeletionCandidateOfClusterAutoscaler", "ToBeDeletedByClusterAutoscaler")
# An empty node that is still there after this many times `fleet.removal` is taken to stay, for a day.
OVERDUE = 1.5


class RemovableNodes:
    """It keeps the cluster's `scales_down` and its nodes' `permanent`."""

    def __init__(self, cluster: Cluster, settings: FleetSettings, *, removes_any: bool = False) -> None:
        self._cluster, self._settings = cluster, settings
        self._removes_any = removes_any  # as opposed to Karpenter, which removes only the nodes that it has made
        self._empty_since: dict[str, float] = {}
        self._overdue_at: dict[str, float] = {}

    def observe(self, now: float, marked: Set[str], marked_by_others: Set[str]) -> None:
        """The marks are those against scale-down."""
        cluster, nodes, pods = self._cluster, self._cluster.nodes, self._cluster.pods
        karpenters = nodes.live & nodes.derived("is Karpenter's", is_karpenters, np.bool_)
        self._removes_any = self._removes_any or bool(
            (pods.live & pods.derived("is Cluster Autoscaler", is_cluster_autoscaler, np.bool_)).any()
            or (nodes.live & nodes.derived("is marked", is_marked_by_cluster_autoscaler, np.bool_)).any()
            or (self._empty_since.keys() - nodes.rows.keys() and not karpenters.any())
        )
        cluster.scales_down = self._removes_any or bool(karpenters.any())
        self._follow_empty_nodes(now, marked)
        if cluster.scales_down:
            stayed = named(cluster, (name for name, at in self._overdue_at.items() if now - at < DAY))
            stays = stayed | ~(karpenters | self._removes_any)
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


def is_karpenters(node: Node) -> bool:
    return KARPENTER_POOL in node.labels


def is_marked_by_cluster_autoscaler(node: Node) -> bool:
    return any(taint.key in CLUSTER_AUTOSCALER_TAINTS for taint in node.taints)


def is_cluster_autoscaler(pod: Pod) -> bool:
    """A tenant's pod does not count, whatever it runs."""
    return not pod.managed and any("/cluster-autoscaler" in each.image for each in pod.containers)
