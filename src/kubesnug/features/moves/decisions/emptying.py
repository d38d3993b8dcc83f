"""Finds places for the pods of nodes that are to go, by moves that can be made one at a time and in any order."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
from msgspec.structs import replace

from kubesnug.core.actions import AddNode
from kubesnug.core.arrays import Ints, Mask
from kubesnug.core.cluster import Cluster
from kubesnug.core.columns import NOWHERE
from kubesnug.core.forecast.risk import pod_loads
from kubesnug.features.nodes.decisions.fleet import Fleet, drop_with_daemons
from kubesnug.features.placement.decisions import surplus
from kubesnug.features.placement.decisions.constraints import required
from kubesnug.features.placement.decisions.constraints.labels import Topology
from kubesnug.features.placement.decisions.constraints.spread import HOSTNAME
from kubesnug.features.placement.decisions.placer import Placer
from kubesnug.features.placement.decisions.pooled import largest_first
from kubesnug.features.placement.decisions.refusal import passing


class Emptying:
    """It books its moves in the placer's cluster. A pod whose new node is emptied in turn still moves only once."""

    def __init__(self, placer: Placer, fleet: Fleet, is_replaced_first: Callable[[int], bool]) -> None:
        self.sources: dict[int, int] = {}  # by the row of each pod that moves
        self._placer, self._cluster, self._fleet = placer, placer.cluster, fleet
        self._is_replaced_first = is_replaced_first
        pods = placer.cluster.pods
        self._replicas = np.bincount(pods.workload[pods.live])

    def pods_to_move(self, nodes: Ints) -> Ints:
        pods = self._cluster.pods
        return np.flatnonzero((pods.node == nodes[:, None]).any(axis=0) & ~pods.daemon)

    def empty(self, nodes: Ints, budget: float, *, only_new: bool) -> list[AddNode] | None:
        """Returns the new nodes, which cost at most `budget` an hour. Or None, and then it has changed nothing."""
        cluster, placer, rows = self._cluster, self._placer, self.pods_to_move(nodes)
        before = dict(zip(rows.tolist(), cluster.pods.node[rows].tolist(), strict=True))
        sources, spread = before | self.sources, self._domain_counts(rows)
        among = cluster.nodes.open & ~cluster.nodes.stale & (cluster.nodes.pod_count > 0) & (not only_new)
        among[nodes] = False
        unplaced = []
        for pod in largest_first(pod_loads(cluster), rows).tolist():
            cluster.unassign(pod)
            if (node := self._choose(pod, sources[pod], among)) != NOWHERE:
                cluster.assign(pod, node)
                continue
            unplaced.append(pod)
            if not budget:
                break
        closed = np.flatnonzero(~among & cluster.nodes.live)
        added = self._fleet.house(placer, np.array(unplaced), closed) if unplaced and budget else []
        if (
            (cluster.pods.node[rows] != NOWHERE).all()
            and sum(each.shape.price for each in added) <= budget + 1e-9
            and all(after >= min(count, 2) for after, count in zip(self._domain_counts(rows), spread, strict=True))
            and self._holds_in_any_order(rows, sources)
        ):
            self.sources = sources
            cluster.nodes.open[nodes] = False
            return added
        for pod, node in before.items():
            cluster.assign(pod, node)
        for each in added:
            drop_with_daemons(cluster, each.node)
        return None

    def _choose(self, pod: int, source: int, among: Mask) -> int:
        cluster, preferred = self._cluster, []
        if cluster.pods[pod].counts_pods:
            among = among & self._allowed(pod, source)
            preferred.append(_same_domains(cluster, pod, source))
        if self._replicas[cluster.pods.workload[pod]] > 1:
            preferred.append(surplus.apart_from_replicas(cluster, pod))
        for kept in range(len(preferred), -1, -1):
            node = self._placer.choose(pod, np.logical_and.reduce([among, *preferred[:kept]]), packing=True)
            if node != NOWHERE:
                return node
        return NOWHERE

    def _domain_counts(self, rows: Ints) -> list[int]:
        """Over how many nodes, and zones where that is wished for, each of these pods' workloads is spread."""
        cluster, workloads = self._cluster, self._cluster.pods.workload
        return [
            len(np.unique(domains[surplus.hosts_of_replicas(cluster, pod)]))
            for pod in {workloads[row]: row for row in rows[self._replicas[workloads[rows]] > 1].tolist()}.values()
            for domains in surplus.failure_domains(cluster, pod)
        ]

    def _holds_in_any_order(self, rows: Ints, sources: dict[int, int]) -> bool:
        """Each move is allowed as the first and as the last, and one to another zone is its workload's only move."""
        cluster, pods = self._cluster, self._cluster.pods
        workloads = {pods.workload[row] for row in rows.tolist() if pods[row].counts_pods}
        targets = {row: int(pods.node[row]) for row in sources if pods.workload[row] in workloads}
        moves = Counter(pods.workload[row] for row in targets)
        for row, target in targets.items():
            if moves[pods.workload[row]] > 1 and not _same_domains(cluster, row, sources[row])[target]:
                return False
        holds = True
        for places in (sources, targets):
            for row in targets:
                cluster.assign(row, places[row])
            for row, target in targets.items():
                cluster.unassign(row)
                holds = holds and bool(self._allowed(row, sources[row])[target])
                cluster.assign(row, places[row])
        return holds

    def _allowed(self, pod: int, source: int) -> Mask:
        """By kube-scheduler's rules, for a pod that is on no node."""
        with self._old_pod(pod, source):
            return passing(self._cluster.nodes.live, required.refusals(self._cluster, pod))

    @contextmanager
    def _old_pod(self, pod: int, source: int) -> Iterator[None]:
        """Where the replacement comes first, the pod that it replaces still counts."""
        cluster, item = self._cluster, self._cluster.pods[pod]
        if not self._is_replaced_first(pod):
            yield
            return
        cluster.put_pod(old := replace(item, uid=f"old/{item.uid}", node=cluster.nodes[source].name), self._placer.now)
        yield
        cluster.drop_pod(old.uid)


def _same_domains(cluster: Cluster, pod: int, source: int) -> Mask:
    """The nodes to which a move changes no count of pods by zone, or by any other topology above the node."""
    rules, same = cluster.pods[pod].constraints, np.ones_like(cluster.nodes.live)
    keys = {each.topology_key for each in rules.affinity + rules.anti_affinity}
    keys |= {each.topology_key for each in rules.spread if each.required}
    for key in keys - {HOSTNAME}:
        domains = Topology.of(cluster.nodes, key).domain
        same &= domains == domains[source]
    return same
