"""Finds out which nodes a node autoscaler would remove. Emptying any other saves nothing."""

import numpy as np

from kubesnug.cluster.informers import InformerCache
from kubesnug.core.units import DAY
from kubesnug.features.nodes.decisions.fleet import hosts_of
from kubesnug.features.nodes.kube import autoscalers, requests
from kubesnug.features.nodes.settings import FleetSettings

# An empty node that is still there after this many times `fleet.removal` is taken to stay, for a day.
OVERDUE = 1.5


class Autoscaler:
    def __init__(self, cache: InformerCache, settings: FleetSettings) -> None:
        self._cache, self._settings = cache, settings
        self._removes_any = False  # as opposed to Karpenter, which removes only the nodes that it has made
        self._empty_since: dict[str, float] = {}
        self._overdue_at: dict[str, float] = {}

    def observe(self, now: float) -> None:
        cluster = self._cache.cluster
        nodes, pods = cluster.nodes, cluster.pods
        karpenters = nodes.live & nodes.derived("is Karpenter's", autoscalers.is_karpenters, np.bool_)
        self._removes_any |= bool(
            (pods.live & pods.derived("is Cluster Autoscaler", autoscalers.is_cluster_autoscaler, np.bool_)).any()
            or (nodes.live & nodes.derived("is marked", autoscalers.is_marked_by_cluster_autoscaler, np.bool_)).any()
            or (self._empty_since.keys() - nodes.rows.keys() and not karpenters.any())
        )
        cluster.scales_down = self._removes_any or bool(karpenters.any())
        self._follow_empty_nodes(now)
        for row, node in nodes:
            kept = requests.is_kept_by_others(self._cache.nodes[node.name].metadata)
            if cluster.scales_down:
                stayed = now - self._overdue_at.get(node.name, -np.inf) < DAY
                nodes.permanent[row] = kept or stayed or not (self._removes_any or karpenters[row])
            else:  # with no sign of an autoscaler, one node that has stayed speaks for all
                nodes.permanent[row] = kept or bool(self._overdue_at)

    def _follow_empty_nodes(self, now: float) -> None:
        """A cordoned node is left out, as it goes by somebody's hand, and so is one that is marked to be kept."""
        cluster, sources = self._cache.cluster, self._cache.nodes
        empty = (
            cluster.nodes[row].name
            for row in np.flatnonzero(cluster.nodes.open & ~hosts_of(cluster, ~cluster.pods.daemon))
        )
        self._empty_since = {
            name: self._empty_since.get(name, now)
            for name in empty
            if all(sources[name].metadata.annotations.get(mark) != "true" for mark in requests.MARKS)
        }
        overdue = (name for name, since in self._empty_since.items() if now - since > OVERDUE * self._settings.removal)
        self._overdue_at = {name: at for name, at in self._overdue_at.items() if name in sources} | dict.fromkeys(
            overdue, now
        )
