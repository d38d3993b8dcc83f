"""Holds new work at admission: a Job by suspending it, a pod by a gate."""

import msgspec

from kubesnug.cluster.kube.schema import Object
from kubesnug.cluster.webhook.admission import Mutation, Review
from kubesnug.core.clock import Clock
from kubesnug.features.queues.decisions.tree import Tree
from kubesnug.features.queues.kube import annotations
from kubesnug.features.queues.kube.objects import KubeJob

# With no sign of life from the reconciles for this long, new work is let through, and reconciled later.
STUCK_AFTER = 120.0


class Hooks:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._tree: Tree | None = None
        self._until, self._kueue = 0.0, True

    def hold_for(self, tree: Tree | None, *, kueue: bool = True) -> None:
        """Call it again and again. None holds nothing."""
        self._tree, self._until, self._kueue = tree, self._clock.monotonic() + STUCK_AFTER, kueue

    def job(self, review: Review) -> Mutation:
        job = msgspec.json.decode(review.object, type=KubeJob)
        if not (
            self._applies(review, annotations.job_options(job).queue)
            and annotations.is_ours_to_suspend(job, self._kueue)
        ):
            return Mutation()
        return Mutation(
            [{"op": "add", "path": "/spec/suspend", "value": True}], {annotations.STATE: annotations.WAITING}
        )

    def pod(self, review: Review) -> Mutation:
        meta = msgspec.json.decode(review.object, type=Object).metadata
        held = annotations.asks_for_queue(meta, self._kueue) and self._applies(
            review, annotations.read_options(meta).queue
        )
        return Mutation(gates=[annotations.QUEUE_GATE] if held else [])

    def _applies(self, review: Review, named: str) -> bool:
        tree = self._tree
        if tree is None or not tree.queues or self._clock.monotonic() > self._until:
            return False
        return bool(named or tree.default_for(review.namespace))
