"""Writes HPAs' targets, and remembers which HPAs do not keep them. Any thread may read it."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from http import HTTPStatus

from kubesnug.cluster.hpa_writes import give_up_fields, patch_hpa, reaches_webhook
from kubesnug.cluster.kube.client import ApiError, is_refusal
from kubesnug.cluster.kube.hpa import Hpa
from kubesnug.core.errors import KubesnugError
from kubesnug.core.objects import Workload
from kubesnug.core.reasons import Reason, Why
from kubesnug.core.units import HOUR, MINUTE
from kubesnug.features.context import Context
from kubesnug.features.sizing.controller.pod import PodResize, SizedPod, trigger_for
from kubesnug.features.sizing.kube.hpa_targets import (
    LiveHpaTarget,
    conversion_patch,
    converted,
    is_convertible,
    percentage_targets,
    restoring_patch,
)
from kubesnug.features.sizing.model.records import SizeReason
from kubesnug.features.sizing.model.workloads import HpaTarget
from kubesnug.features.sizing.settings import SizingSettings

log = logging.getLogger(__name__)

# A percentage comes back only where the webhook was not reached. This many times in an hour is a fight.
MOST_REVERTS = 3
# A leader registers the webhook after its first reconcile, so the first tries may well fail.
FIRST_RETRY, QUIET_RETRIES, LONGEST_RETRY = 1.0, 8.0, 600.0


@dataclass
class _History:
    sent: str = ""  # the version that has been patched
    places: set[int] = field(default_factory=set)  # of the metrics that have been converted
    reverts: list[float] = field(default_factory=list)
    left_until: float = 0.0
    left_for: float = 0.0
    why: Why | None = None
    tidy_after: float = 0.0


class HpaConversions:
    def __init__(self, context: Context) -> None:
        self.sized: Mapping[Workload, Sequence[SizedPod]] = {}  # as of the last reconcile, oldest first
        self._context, self._settings = context, context.settings.of(SizingSettings)
        self._by_uid: dict[str, _History] = {}

    def may_convert(self, hpa: Hpa, target: LiveHpaTarget, pod: SizedPod) -> bool:
        allowed = is_convertible(target.original, self._settings) and self._leaving(hpa) is None
        return allowed and pod.trigger(target.original) is not None

    def reads_requests(self, hpa: Hpa, target: LiveHpaTarget, pod: SizedPod, *, converting: bool) -> bool:
        """Whether the requests must be the owner's. They also must before a percentage can be put back."""
        if target.converted:
            return not is_convertible(target.original, self._settings)
        return not (converting and self.may_convert(hpa, target, pod))

    def why_left(self, hpa: Hpa) -> Why | None:
        history = self._leaving(hpa)
        return history.why if history else None

    def expect(self, resizes: Sequence[PodResize]) -> None:
        """For an HPA that comes before the next reconcile has seen these sizes."""
        sized, resized = dict(self.sized), {each.pod.source.metadata.uid: dict(each.sizes) for each in resizes}
        for workload in {each.pod.workload for each in resizes}:
            pods = sized[workload]
            sized[workload] = [pod._replace(sizes=resized.get(pod.source.metadata.uid, pod.sizes)) for pod in pods]
        self.sized = sized

    def admit(self, hpa: Hpa) -> Hpa:
        """For admission: a new percentage must not misread the pods that are already sized."""
        group, values = self.sized.get(hpa.workload, ()), {}
        for target in percentage_targets(hpa):
            misread = not target.converted and any(each.misleads(target.original, each.sizes) for each in group)
            convertible = misread and self.may_convert(hpa, target, group[-1])
            if convertible and (trigger := trigger_for(group, target.original)):
                values[target.original] = trigger
        return converted(hpa, values)

    async def change(self, hpa: Hpa, values: Mapping[HpaTarget, float]) -> None:
        """With no values, it gets its percentages back."""
        history = self._by_uid.setdefault(hpa.metadata.uid, _History())
        if history.sent == hpa.metadata.resource_version or (values and self._is_fought_over(hpa, history)):
            return
        numbers = {f"target_{target.resource}": value for target, value in values.items()}
        why = Why(Reason.HPA_CONVERTED, "it scales at the same use", numbers)
        why = why if values else Why(SizeReason.OWNERS_SIZE, "its pods have their own requests, so its targets do too")
        patch, changes = conversion_patch(hpa, values) if values else restoring_patch(hpa), self._context.changes
        # Where pods may already be small, any delay is worse than a write that does not last.
        first = not any(each.converted or each.reverted for each in percentage_targets(hpa))
        doubtful = values and (history.left_for or (first and hpa.gitops))
        try:
            if doubtful and not await reaches_webhook(changes, hpa, patch):
                detail = "the API server does not reach kubesnug's webhook, which would keep its target absolute"
                wait = min(max(2 * history.left_for, FIRST_RETRY), LONGEST_RETRY)
                self._leave(history, wait, Why(Reason.HPA_READS_IT, detail) if wait > QUIET_RETRIES else None)
            elif await patch_hpa(changes, hpa, patch, (hpa.subject, why)):
                history.sent, history.why, history.left_for = hpa.metadata.resource_version, None, 0.0
                history.places = history.places | {target.position for target in values} if values else set()
        except KubesnugError as error:
            if isinstance(error, ApiError) and is_refusal(error) and values:
                self._leave(history, HOUR, Why(SizeReason.HPA_REVERTED, f"its target may not be changed: {error}"))
            elif not _is_conflict(error):
                log.warning("%s: cannot change its target: %s", hpa.metadata.path, error)

    async def review(self, hpas: Sequence[Hpa]) -> None:
        """Gives up the fields that an interrupted write, or an earlier version, has left to kubesnug."""
        self._by_uid = {uid: self._by_uid[uid] for each in hpas if (uid := each.metadata.uid) in self._by_uid}
        for hpa in (each for each in hpas if each.claimed):
            history, now = self._by_uid.setdefault(hpa.metadata.uid, _History()), self._context.clock.now()
            if now >= history.tidy_after:
                try:
                    await give_up_fields(self._context.changes, hpa)
                except KubesnugError as error:
                    if not _is_conflict(error):
                        history.tidy_after = now + MINUTE
                        log.warning("%s: cannot give up its fields: %s", hpa.metadata.path, error)

    def _is_fought_over(self, hpa: Hpa, history: _History) -> bool:
        if not any(not each.converted and each.original.position in history.places for each in percentage_targets(hpa)):
            return False
        now, history.places = self._context.clock.now(), set()
        history.reverts = [*(time for time in history.reverts if time > now - HOUR), now]
        if fight := len(history.reverts) >= MOST_REVERTS:
            detail = "its target does not stay absolute, so the requests that it reads are left to their owner"
            self._leave(history, HOUR, Why(SizeReason.HPA_REVERTED, detail))
        return fight

    def _leave(self, history: _History, seconds: float, why: Why | None) -> None:
        history.left_until, history.left_for, history.why = self._context.clock.now() + seconds, seconds, why

    def _leaving(self, hpa: Hpa) -> _History | None:
        history = self._by_uid.get(hpa.metadata.uid)
        return history if history and self._context.clock.now() < history.left_until else None


def _is_conflict(error: KubesnugError) -> bool:
    return isinstance(error, ApiError) and error.status == HTTPStatus.CONFLICT
