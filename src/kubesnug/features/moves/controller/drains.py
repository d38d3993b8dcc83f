"""Lone replicas on a node that its autoscaler drains. It would evict them before their replacements are Ready.

Smaller requests cause drains that plain Kubernetes would not have had. So those evictions wait for a move.
"""

from typing import Self

from kubesnug.cluster.guard import Guard
from kubesnug.cluster.kube.interruptions import evictions_have_begun
from kubesnug.cluster.kube.moves import DETACHED, part_in_move
from kubesnug.features.context import Context
from kubesnug.features.moves.controller.blockers import EvictionBlockers
from kubesnug.features.moves.controller.eligibility import EvictionEligibility
from kubesnug.features.moves.decisions.disruption import Way
from kubesnug.features.moves.decisions.evacuation import LONGEST_DELAY
from kubesnug.features.moves.settings import MoveSettings

DELAYED = "kubesnug is starting this pod's replacement first; try again shortly"


class DelayedEvictions:
    """Use it in a `with` block, once the blockers are loaded."""

    def __init__(self, context: Context, blockers: EvictionBlockers) -> None:
        self._context, self._cache, self._blockers = context, context.cache, blockers
        self._pods: dict[str, str] = {}  # uids by path; replaced and never edited, for the webhook's thread
        self._guard = Guard("moves", clock=context.clock.monotonic)

    def __enter__(self) -> Self:
        self._note_drain()
        self._cache.drain_listeners.append(self._note_drain)
        self._context.admission.evictions["moves"] = self._objection
        return self

    def __exit__(self, *_: object) -> None:
        self._cache.drain_listeners.remove(self._note_drain)
        del self._context.admission.evictions["moves"]

    def pods(self) -> dict[str, bool]:
        """As `Situation.drained` has them."""
        pods, nodes = self._cache.pods, self._cache.nodes
        delayed = filter(self._is_delayed, self._pods.values())
        return {uid: evictions_have_begun(nodes[pods[uid].spec.node_name]) for uid in delayed}

    def _objection(self, path: str) -> str:
        return DELAYED if self._context.changes.allowed and self._is_delayed(self._pods.get(path, "")) else ""

    def _is_delayed(self, uid: str) -> bool:
        pod = self._cache.pods.get(uid)
        since = self._cache.draining.get(pod.spec.node_name) if pod and pod.ready else None
        return since is not None and self._context.clock.now() < since + LONGEST_DELAY

    def _note_drain(self) -> None:
        """At once, since the first eviction follows within a moment. All draining nodes are judged again, together."""
        cluster, eligibility = self._cache.cluster, EvictionEligibility(self._cache, self._blockers)
        hosts = [cluster.nodes.rows[name] for name in self._cache.draining]
        uids = [cluster.pods[row].uid for host in hosts for row in cluster.pods_on(host).tolist()]
        wanted = (uid for uid in uids if self._guard.call(f"the drain of {uid}", self._is_lone, eligibility, uid))
        self._pods = {self._cache.pods[uid].metadata.path: uid for uid in wanted}

    def _is_lone(self, eligibility: EvictionEligibility, uid: str) -> bool:
        way = eligibility.way(uid, self._context.settings.of(MoveSettings))
        return way is Way.REPLACE_FIRST or part_in_move(self._cache.pods[uid]) == DETACHED
