"""Carries out resizes: the record first, then the size. One is done only when the kubelet shows the new values."""

import logging
from collections.abc import Mapping
from http import HTTPStatus

from kubesnug.cluster.changes import Changes
from kubesnug.cluster.kube.client import JSON_PATCH, STRATEGIC_MERGE, ApiError, decode, is_refusal
from kubesnug.cluster.kube.hpa import Hpa
from kubesnug.cluster.kube.kinds import pod_path
from kubesnug.cluster.kube.schema import Object
from kubesnug.cluster.kube.size_records import Seal
from kubesnug.cluster.kube.writes import Subject
from kubesnug.core.errors import KubesnugError
from kubesnug.core.reasons import Reason, Why
from kubesnug.core.units import HOUR
from kubesnug.features.context import Context
from kubesnug.features.sizing.controller.knowledge import SizingState
from kubesnug.features.sizing.controller.replica import PodResize, describe
from kubesnug.features.sizing.kube.hpa_targets import (
    conversion_patch,
    percentage_targets,
    restoring_patch,
)
from kubesnug.features.sizing.kube.resize import applied_sizes, has_taken_effect, resize_body
from kubesnug.features.sizing.model.records import SizeReason
from kubesnug.features.sizing.model.workloads import HpaTarget

log = logging.getLogger(__name__)

AFTER_REFUSAL = HOUR


class Resizer:
    def __init__(self, context: Context, knowledge: SizingState) -> None:
        self._context, self._knowledge = context, knowledge
        self._awaited: dict[str, PodResize] = {}
        self._converted: dict[str, set[int]] = {}  # by an HPA's uid, the places of its metrics
        self._sent: dict[str, str] = {}  # by uid, the version of an HPA that has been patched

    async def resize(self, change: PodResize) -> None:
        meta = change.replica.source.metadata
        if change.why.reason == SizeReason.INFEASIBLE:
            self.give_up(change, change.why.detail)
        try:
            await self.send(change)
        except KubesnugError as error:
            if isinstance(error, ApiError) and is_refusal(error):
                self.give_up(change, "a resize was refused")
                self._context.events.announce(Subject(meta), Why(SizeReason.REFUSED, str(error)), warning=True)
            elif not is_overtaken(error):
                log.warning("%s: cannot resize: %s", meta.path, error)

    async def send(self, change: PodResize) -> bool:
        if not await send_resize(self._context.changes, self._knowledge.seal, change, self._context.clock.now()):
            return False
        replica, meta = change.replica, change.replica.source.metadata
        if replica.source.spec.node_name and change.why.reason != SizeReason.INFEASIBLE:
            self._awaited[meta.uid] = change
            if replica.record.settled:  # a pod's first cut is not the churn that the budget is for
                self._context.observer.snapshot().count_resizes(1)
        return True

    def review(self) -> None:
        """Report what has become of earlier resizes."""
        pods, events, now = self._context.cache.pods, self._context.events, self._context.clock.now()
        for uid, change in list(self._awaited.items()):
            if (pod := pods.get(uid)) is None:
                del self._awaited[uid]
            elif (pending := pod.status.pending_resize).reason == "Deferred":
                why = Why(SizeReason.DEFERRED, f"the larger size stays reserved while it waits: {pending.message}")
                events.tell(Subject(pod.metadata), why, warning=True, topic=" resize")
            elif applied_sizes(pod) and has_taken_effect(pod, change.sizes):
                del self._awaited[uid]
                events.announce(
                    Subject(pod.metadata), Why(SizeReason.RESIZED, describe(change.replica.sizes, change.sizes))
                )
        self._knowledge.refused = {uid: each for uid, each in self._knowledge.refused.items() if now < each[0]}
        for uid in [each for each in self._sent if not self._knowledge.rules.hpas.has(each)]:
            del self._sent[uid], self._converted[uid]

    async def change_hpa(self, hpa: Hpa, values: Mapping[HpaTarget, float]) -> None:
        uid, places = hpa.metadata.uid, self._converted.get(hpa.metadata.uid, set())
        if self._sent.get(uid) == hpa.metadata.resource_version:
            return
        if any(each.converted is None and each.original.position in places for each in percentage_targets(hpa)):
            self._knowledge.hpas_to_leave.add(uid)  # it was replaced, record and all
            return
        why = Why(
            Reason.HPA_CONVERTED, "it scales at the same use", {f"target_{t.resource}": v for t, v in values.items()}
        )
        why = why if values else Why(SizeReason.OWNERS_SIZE, "its pods are not sized, so its targets are as they were")
        patch = conversion_patch(hpa, values) if values else restoring_patch(hpa)
        try:
            if await self._context.changes.make(
                "PATCH", hpa.path, patch, content_type=JSON_PATCH, about=(hpa.subject, why)
            ):
                self._sent[uid] = hpa.metadata.resource_version
                self._converted[uid] = places | {target.position for target in values} if values else set()
        except KubesnugError as error:
            if not is_overtaken(error):
                log.warning("%s: cannot change its target: %s", hpa.metadata.path, error)
            if isinstance(error, ApiError) and is_refusal(error):
                self._knowledge.hpas_to_leave.add(uid)

    def forget_hpas(self) -> None:
        """In a pause, a target that is put back is no sign of a fight."""
        self._converted = {uid: set() for uid in self._sent}
        self._knowledge.hpas_to_leave.clear()

    def give_up(self, change: PodResize, cause: str) -> None:
        uid = change.replica.source.metadata.uid
        self._awaited.pop(uid, None)
        self._knowledge.refused[uid] = self._context.clock.now() + AFTER_REFUSAL, cause


async def send_resize(changes: Changes, seal: Seal, change: PodResize, now: float) -> bool:
    replica, make = change.replica, changes.make
    meta, path = replica.source.metadata, pod_path(replica.source.metadata)
    record = replica.record_of(change.sizes, change.aim, now, replica.kept_until)
    marks = {
        "resourceVersion": meta.resource_version,
        "annotations": seal.annotations(meta, record),
    }
    answer = await make("PATCH", path, {"metadata": marks}, content_type=STRATEGIC_MERGE)
    version = decode(answer, Object, path).metadata.resource_version if answer else meta.resource_version
    about = Subject(meta), Why(change.why.reason, change.detail, change.why.numbers)
    body = resize_body(replica.source, version, replica.sizes, change.sizes)
    return await make("PATCH", f"{path}/resize", body, content_type=STRATEGIC_MERGE, about=about) is not None


def is_overtaken(error: KubesnugError) -> bool:
    """The object has changed or gone, and the next round sees it as it is."""
    return isinstance(error, ApiError) and error.status in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND)
