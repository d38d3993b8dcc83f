"""Gathers what the rules of disruption need to know of a pod."""

import copy
from collections import Counter
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from msgspec.structs import replace

from kubesnug.cluster.guard import Guard
from kubesnug.cluster.informers import InformerCache
from kubesnug.cluster.kube.budgets import Budget, Deployment
from kubesnug.cluster.kube.convert import allows_downtime, to_pod
from kubesnug.cluster.kube.listers import Listers, claim_paths
from kubesnug.cluster.kube.moves import HASH_LABEL, PLACEHOLDER, moved_at, part_in_move
from kubesnug.cluster.kube.schema import KubePod, Meta
from kubesnug.core.arrays import Floats, Ints
from kubesnug.core.cluster import Cluster
from kubesnug.core.objects import Pod
from kubesnug.core.reasons import Why
from kubesnug.core.units import Amount
from kubesnug.features.moves.controller.blockers import UNEXPECTED, EvictionBlockers
from kubesnug.features.moves.decisions.disruption import Allowance, EvictionFacts, Way, way_to_move
from kubesnug.features.moves.settings import MoveSettings


class _Replicas(NamedTuple):
    number: int
    all_ready: bool
    serving_nodes: set[str]


class EvictionEligibility:
    """Answers for one moment: make a new one after any `await`."""

    def __init__(self, cache: InformerCache, blockers: EvictionBlockers) -> None:
        self._cluster, self._pods, self._claims = cache.cluster, cache.pods, cache.listers.claims
        self._interrupted = frozenset({*cache.interrupted, *cache.draining})
        self._blockers, self._now = blockers, cache.clock.now()
        self._groups: dict[int, _Replicas] = {}

    def on_copy(self, cluster: Cluster) -> Self:
        """For another thread, with a fork of the cache's cluster."""
        twin = copy.copy(self)
        twin._cluster, twin._pods, twin._claims = cluster, dict(self._pods), dict(self._claims)
        twin._blockers = self._blockers.snapshot()
        return twin

    def facts(self, uid: str) -> EvictionFacts:
        source, row = self._pods[uid], self._cluster.pods.rows[uid]
        pod, deployment = self._cluster.pods[row], self.deployment(uid)
        replicas = self._group(row)
        return EvictionFacts(
            running=source.status.phase == "Running" and not pod.terminating,
            budgets=[
                Allowance(each.metadata.name, each.allows(source), each.keeps_one_ready) for each in self.budgets(uid)
            ],
            failure=self._blockers.failure(uid),
            moved_ago=self._now - moved_at(source),
            interrupted=pod.node in self._interrupted,
            replicas=deployment.spec.replicas if deployment else replicas.number,
            rolling_out=bool(deployment and deployment.rolling_out),
            all_ready=replicas.all_ready,
            served_elsewhere=bool(replicas.serving_nodes - self._interrupted - {pod.node}),
            one_copy=self._one_copy(source, pod, deployment),
            # A Job serves nobody. Unless its owner allows it, it is pinned.
            may_stop=allows_downtime(source) or pod.offline or pod.workload.is_batch,
            shares_claim=any(self._mounts[path] > 1 for path in claim_paths(source)),
            stops_in=_stops_in(deployment),
        )

    def way(self, uid: str, settings: MoveSettings, *, frees_node: bool = False) -> Way | Why:
        return way_to_move(self._pod(uid), self.facts(uid), settings, frees_node=frees_node)

    def replacement_requests(self, uid: str) -> Amount:
        """The larger of its own and its replacement's. Without sizing, only a Deployment's template says."""
        pod = self._pod(uid)
        if (requests := self._cluster.next_requests.get(pod.workload)) is None:
            deployment = self.deployment(uid)
            requests = template_requests(self._pods[uid].metadata, deployment) if deployment else pod.requests
        return Amount(*map(max, pod.requests, requests))

    def budgets(self, uid: str) -> list[Budget]:
        pod = self._pod(uid)
        return [each for each in self._blockers.budgets[pod.namespace] if each.covers(pod.labels)]

    def deployment(self, uid: str) -> Deployment | None:
        namespace, kind, name = self._pod(uid).workload
        return self._blockers.deployments.first(f"{namespace}/{name}") if kind == "Deployment" else None

    def has_surplus(self, uid: str) -> bool:
        """More pods run than its Deployment asks for, as after a move that is not yet undone. Its status omits some."""
        deployment, replicas = self.deployment(uid), self._replicas(self._cluster.pods.rows[uid])
        running = sum(not each.metadata.deletion_timestamp and part_in_move(each) != PLACEHOLDER for each in replicas)
        return deployment is not None and running > deployment.spec.replicas

    def _pod(self, uid: str) -> Pod:
        return self._cluster.pods[self._cluster.pods.rows[uid]]

    def _one_copy(self, source: KubePod, pod: Pod, deployment: Deployment | None) -> str:
        if not deployment or HASH_LABEL not in pod.labels:
            return "only a Deployment's pod can be replaced before it stops"
        if deployment.recreates:
            return "its Deployment's strategy is Recreate"
        if not deployment.spec.strategy.surges:
            return "its Deployment's maxSurge is 0"
        claims = (self._claims.get(path) for path in claim_paths(source))
        if any(claim and {"ReadWriteOnce", "ReadWriteOncePod"} & set(claim.spec.access_modes) for claim in claims):
            return "it has a single-writer volume"
        detached = {key: value for key, value in pod.labels.items() if key != HASH_LABEL}
        if not all(budget.covers(detached) for budget in self.budgets(pod.uid)):
            return f"its disruption budget selects it by {HASH_LABEL}"
        services = self._blockers.services[pod.namespace]
        if any(service.spec.selector.items() <= pod.labels.items() for service in services):
            return f"a Service selects it by {HASH_LABEL}"
        return ""

    def _group(self, row: int) -> _Replicas:
        workload = int(self._cluster.pods.workload[row])
        if workload not in self._groups:
            replicas = [each for each in self._replicas(row) if part_in_move(each) != PLACEHOLDER]
            revisions = {each.metadata.labels.get("controller-revision-hash") for each in replicas}
            self._groups[workload] = _Replicas(
                len(replicas),
                len(revisions) == 1 and all(each.ready for each in replicas),
                {each.spec.node_name for each in replicas if each.ready},
            )
        return self._groups[workload]

    @cached_property
    def _mounts(self) -> Counter[str]:
        """How many pods mount each claim."""
        return Counter(path for pod in self._pods.values() for path in set(claim_paths(pod)))

    def _replicas(self, row: int) -> list[KubePod]:
        pods, (order, workloads) = self._cluster.pods, self._by_workload
        first, last = np.searchsorted(workloads, [pods.workload[row], pods.workload[row] + 1])
        return [self._pods[pods[each].uid] for each in order[first:last]]

    @cached_property
    def _by_workload(self) -> tuple[Ints, Ints]:
        order = np.argsort(self._cluster.pods.workload)
        return order, self._cluster.pods.workload[order]


class GuardedEligibility:
    """For all pods at once: one whose rules cannot be worked out stays, and the others are still considered."""

    def __init__(self, live: EvictionEligibility, cluster: Cluster, settings: MoveSettings, guard: Guard) -> None:
        self._eligibility, self._pods, self._settings, self._guard = (
            live.on_copy(cluster),
            cluster.pods,
            settings,
            guard,
        )

    def obstacles(self, rows: Ints, *, frees_node: bool = False) -> dict[int, Why]:
        ways = (way_to_move(self._pods[row], self.facts(row), self._settings, frees_node=frees_node) for row in rows)
        return {row: way for row, way in zip(rows.tolist(), ways, strict=True) if isinstance(way, Why)}

    def facts(self, row: int) -> EvictionFacts:
        pod = self._pods[row]
        return self._guard.call(f"{pod.namespace}/{pod.name}", self._facts, pod) or EvictionFacts(failure=UNEXPECTED)

    def replacement_requests(self, rows: Ints) -> Floats:
        requests = [self._eligibility.replacement_requests(self._pods[row].uid) for row in rows]
        return np.array(requests).reshape(-1, 2)

    def _facts(self, pod: Pod) -> EvictionFacts:
        self._eligibility.replacement_requests(pod.uid)  # a failure here, too, must be this pod's alone
        return self._eligibility.facts(pod.uid)


def _stops_in(deployment: Deployment | None) -> float:
    return deployment.spec.template.spec.termination_grace_period_seconds if deployment and deployment.recreates else 0


def template_requests(meta: Meta, deployment: Deployment) -> Amount:
    return to_pod(KubePod(replace(meta, annotations={}), deployment.spec.template.spec), Listers()).requests
