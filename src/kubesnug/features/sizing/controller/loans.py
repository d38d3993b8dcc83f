"""Gives raised requests back as soon as they keep a pod from a node. It does not wait for a round of sizing."""

import asyncio
from collections import defaultdict

import numpy as np

from kubesnug.cluster.kube.enrolment import gates
from kubesnug.cluster.tasks import all_of, loop_time
from kubesnug.core.columns import NOWHERE
from kubesnug.core.objects import Workload
from kubesnug.core.reasons import Why
from kubesnug.core.units import RESOURCES
from kubesnug.features.context import Context
from kubesnug.features.nodes.kube.requests import is_order
from kubesnug.features.placement.decisions.loans import Recall, loans, recalls
from kubesnug.features.placement.decisions.placer import Placer
from kubesnug.features.sizing.controller.knowledge import SizingState
from kubesnug.features.sizing.controller.replica import PodResize
from kubesnug.features.sizing.controller.resizer import Resizer
from kubesnug.features.sizing.decisions.live.lending import with_owners_requests
from kubesnug.features.sizing.decisions.requests import RAISE_AFTER
from kubesnug.features.sizing.model.records import SizeReason

LOOK_EVERY = 0.1
SPARE_TIME = 0.1  # looks take no more than this share of the time
MOST_WAITING = 200


class Loans:
    def __init__(self, context: Context, knowledge: SizingState, resizer: Resizer) -> None:
        self._context, self._cache, self._knowledge, self._resizer = context, context.cache, knowledge, resizer

    async def run(self) -> None:
        cluster, seen, took = self._cache.cluster, None, 0.0
        while True:
            await asyncio.sleep(max(LOOK_EVERY, took / SPARE_TIME))
            began, awaiting = loop_time(), np.count_nonzero(cluster.pods.awaits_resize)
            state = cluster.pods.version, cluster.nodes.version, cluster.usage.version, awaiting
            changes = self._knowledge.guard.call("raised requests", self._changes) if state != seen else None
            seen, took = None if changes else state, loop_time() - began
            guarded = self._knowledge.guard.call_async
            await all_of(
                guarded(each.replica.source.metadata.path, self._resizer.resize, each) for each in changes or ()
            )

    def _changes(self) -> list[PodResize]:
        cluster, now = self._cache.cluster, self._context.clock.now()
        if not (self._context.changes.allowed and (waiting := self._waiting()) and loans(cluster).any()):
            return []
        by_borrower: defaultdict[int, list[Recall]] = defaultdict(list)
        for recall in recalls(Placer(self._context.observer.snapshot(), now), waiting):
            by_borrower[recall.borrower].append(recall)
        self._knowledge.recalled = {place: until for place, until in self._knowledge.recalled.items() if now < until}
        return [change for row, each in by_borrower.items() if (change := self._give_back(row, each, now))]

    def _waiting(self) -> list[int]:
        """In any namespace. The newest come first, since those that have waited long are likely past help."""
        pods, sources = self._cache.cluster.pods, self._cache.pods
        unplaced = np.flatnonzero(pods.live & (pods.node == NOWHERE) & ~pods.colocated).tolist()
        waiting = [
            row
            for row in unplaced
            if (source := sources.get(pods[row].uid))
            and (pods.awaits_resize[row] or pods.held[row] or not gates(source))  # the gate has yet to judge the others
            and not (pods[row].terminating or is_order(source, self._context.home))
        ]
        return sorted(waiting, key=lambda row: (-pods[row].priority, -pods[row].created))[:MOST_WAITING]

    def _give_back(self, row: int, wanted: list[Recall], now: float) -> PodResize | None:
        knowledge, pods = self._knowledge, self._cache.cluster.pods
        replica = knowledge.replica(self._cache.pods[pods[row].uid])
        node, resources = replica.source.spec.node_name, {RESOURCES[each.resource] for each in wanted}
        if not (node or gates(replica.source)):
            resources.discard("memory")  # it keeps the pod off other nodes too, so a round decides how much stays
        resources -= {resource for name, resource in knowledge.obstacles(replica) if name in replica.lasting}
        places: list[str | Workload] = [replica.workload, *[node] * bool(node)]
        knowledge.recalled |= {(place, resource): now + RAISE_AFTER for place in places for resource in resources}
        sizes = with_owners_requests(replica.containers, replica.sizes, replica.asked, resources)
        waiting = pods[wanted[0].waiting]
        whom = waiting.name if waiting.namespace == replica.workload.namespace else "a pod of another namespace"
        why = Why(SizeReason.GIVEN_BACK, f"what it had beyond its owner's requests kept {whom} from a node")
        return PodResize(replica, sizes, None, why) if sizes != replica.sizes else None
