"""Raises the requests of a pod that is left to kube-scheduler, which judges by requests alone."""

import asyncio

import numpy as np
from msgspec.structs import replace

from kubesnug.cluster.kube.client import ApiError, is_refusal
from kubesnug.cluster.kube.schema import KubePod
from kubesnug.core.errors import KubesnugError
from kubesnug.core.reasons import Why
from kubesnug.core.units import RESOURCES, Amount
from kubesnug.features.context import Context
from kubesnug.features.sizing.controller.full_size import raised_requests
from kubesnug.features.sizing.controller.knowledge import SizingState
from kubesnug.features.sizing.controller.replica import PodResize
from kubesnug.features.sizing.controller.resizer import Resizer, is_overtaken
from kubesnug.features.sizing.decisions.live.lending import is_under_quota
from kubesnug.features.sizing.model.records import SizeReason

ATTEMPTS, CATCH_UP = 5, 0.1
# A request may end a step below its limit, so that the pod stays Burstable.
NEARLY = 0.99


class Raiser:
    def __init__(self, context: Context, knowledge: SizingState, resizer: Resizer) -> None:
        self._context, self._knowledge, self._resizer = context, knowledge, resizer

    def obstacle(self, source: KubePod, wanted: Amount) -> str:
        return self._plan(source, wanted)[1]

    async def raise_requests(self, source: KubePod, wanted: Amount) -> str:
        for _ in range(ATTEMPTS):
            change, obstacle = self._plan(self._context.cache.pods.get(source.metadata.uid, source), wanted)
            try:
                return obstacle if change is None or await self._resizer.send(change) else "kubesnug is paused"
            except KubesnugError as error:
                if change and isinstance(error, ApiError) and is_refusal(error):
                    self._resizer.give_up(change, "a resize was refused")
                if not is_overtaken(error):
                    return str(error)
            await asyncio.sleep(CATCH_UP)
        return "the pod keeps changing"

    def _plan(self, source: KubePod, wanted: Amount) -> tuple[PodResize | None, str]:
        """The change that goes furthest, and why it falls short, if it does."""
        knowledge, replica = self._knowledge, self._knowledge.replica(source)
        try:
            terms = knowledge.terms(replica, knowledge.resource_policy(replica))
        except ValueError as error:
            return None, str(error)
        if not terms.resource_policy.resize or self._context.changes.paused:
            return None, "it is not to be resized" if not terms.resource_policy.resize else "kubesnug is paused"
        obstacles = knowledge.obstacles(replica)
        if cause := next((cause for (name, _), cause in obstacles.items() if name in replica.apps), ""):
            return None, cause
        bounded = {target.resource for target in terms.hpa_targets} | {resource for _, resource in replica.kept}
        bounded.update(resource for resource in RESOURCES if is_under_quota(terms.quotas, resource))
        owners = replica.with_sizes(replica.asked).requests
        allowed = np.where([resource in bounded for resource in RESOURCES], np.minimum(wanted, owners), wanted)
        raised = raised_requests(replica.with_sizes(replica.sizes), source.status.qos_class, Amount(*allowed.tolist()))
        sizes = {
            name: replace(size, requests={**size.requests, **raised.get(name, {})})
            for name, size in replica.sizes.items()
        }
        why = Why(SizeReason.FULL_SIZE, "kube-scheduler places it, and judges by requests alone")
        short = np.less(replica.with_sizes(sizes).requests, np.multiply(NEARLY, wanted)).any()
        obstacle = (
            "its QoS class, its limits, a quota or something that reads its requests allows no more" if short else ""
        )
        return PodResize(replica, sizes, None, why) if raised else None, obstacle
