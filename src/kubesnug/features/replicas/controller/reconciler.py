"""Keeps one policy's HPA and status up to date. All that it remembers can be worked out again."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from http import HTTPStatus
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from kubesnug.cluster.kube.client import JSON_PATCH, ApiError
from kubesnug.cluster.kube.hpa import Hpa
from kubesnug.cluster.kube.schema import Json
from kubesnug.core.reasons import Why
from kubesnug.core.units import MINUTE, STEP
from kubesnug.features.context import Context
from kubesnug.features.replicas.controller import holding
from kubesnug.features.replicas.controller.hpa_patches import cpu_target, with_cpu_target_times
from kubesnug.features.replicas.controller.loads import Loads, Track, pods_of
from kubesnug.features.replicas.decisions.schedule import scheduled_count
from kubesnug.features.replicas.decisions.steering import Floor, ReplicaForecast, floor_at, forecast_after
from kubesnug.features.replicas.model import ReplicaReason, Scaling
from kubesnug.features.replicas.policy import (
    WITHOUT_HPA,
    BadFieldError,
    PolicySpec,
    ReplicaPolicy,
    check_target,
    scaling_of,
)
from kubesnug.features.replicas.settings import ReplicaSettings

NOT_VALID = (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY)


class PolicyCondition(NamedTuple):
    holds: bool
    why: Why


@dataclass
class Report:
    """It is filled in during one update."""

    now: float
    fields: Json
    verdicts: dict[str, PolicyCondition] = field(
        default_factory=lambda: {"Valid": PolicyCondition(True, Why(ReplicaReason.VALID))}
    )

    def as_status(self, before: Json, generation: int) -> Json:
        since = {(each["type"], each["status"]): each["lastTransitionTime"] for each in before.get("conditions", ())}
        changed = f"{datetime.fromtimestamp(self.now, UTC):%Y-%m-%dT%H:%M:%SZ}"
        conditions = [
            {
                "type": name,
                "status": str(holds),
                "reason": str(why.reason),
                "message": why.message,
                "observedGeneration": generation,
                "lastTransitionTime": since.get((name, str(holds)), changed),
            }
            for name, (holds, why) in self.verdicts.items()
        ]
        return self.fields | {"conditions": conditions}


def other_controller(status: Json, generation: int) -> Why | None:
    """The one that this status of the present spec names. KEDA deletes its HPA for as long as it is paused."""
    for each in status.get("conditions", ()):
        if each["reason"] == ReplicaReason.OTHER_CONTROLLER and each.get("observedGeneration") == generation:
            return Why(ReplicaReason.OTHER_CONTROLLER, each["message"])
    return None


class PolicyReconciler:
    def __init__(self, context: Context, loads: Loads, status: Json) -> None:
        self.extra = 0  # pods expected soon, beyond those that exist
        self._context, self._loads, self._status = context, loads, status
        self._last: tuple[object, ReplicaForecast] | None = None

    async def update(self, policy: ReplicaPolicy, hpas: Sequence[Hpa], obstacle: Why | None, now: float) -> None:
        """`hpas` are those of its workload."""
        report = Report(now, {"accepted": self._status["accepted"]} if "accepted" in self._status else {})
        self.extra = 0
        if not (obstacle or hpas):
            obstacle = other_controller(self._status, policy.metadata.generation)
        try:
            if obstacle:
                report.verdicts["Ready"] = PolicyCondition(False, obstacle)
                await holding.step_aside(self._context.changes, policy, hpas)
            else:
                await self._follow_last_good(policy, next(iter(hpas), None), report)
        except ApiError as error:
            if error.status == HTTPStatus.CONFLICT and hpas:
                return  # the watch has not caught up
            report.verdicts["Ready"] = PolicyCondition(False, Why(ReplicaReason.NOT_APPLIED, str(error)))
        await self._publish(policy, report)

    async def _follow_last_good(self, policy: ReplicaPolicy, hpa: Hpa | None, report: Report) -> None:
        try:
            await self._follow(policy, policy.spec, hpa, report)
            report.fields["accepted"] = msgspec.json.decode(msgspec.json.encode(policy.spec))
        except BadFieldError as error:
            kept = "; the last valid spec stays in force" * ("accepted" in report.fields)
            report.verdicts["Valid"] = PolicyCondition(False, Why(ReplicaReason.INVALID, f"{error}{kept}"))
            report.verdicts["Ready"] = PolicyCondition(
                False, Why(ReplicaReason.INVALID, "there is no valid spec to follow")
            )
            try:
                # The mode is a safety switch, so it counts whatever else is wrong.
                accepted = msgspec.convert(report.fields.get("accepted", {}) | {"mode": policy.spec.mode}, PolicySpec)
                await self._follow(policy, accepted, hpa, report)
            except (BadFieldError, msgspec.ValidationError):
                await holding.release(self._context.changes, policy, [hpa] if hpa else [])

    async def _follow(self, policy: ReplicaPolicy, spec: PolicySpec, hpa: Hpa | None, report: Report) -> None:
        check_target(spec, policy.metadata.namespace)
        if _needs_no_hpa(spec, hpa):
            scaling = scaling_of(spec, self._context.settings.of(ReplicaSettings))
            report.fields |= _floor_fields(scaling, report.now, Floor(1, Why(ReplicaReason.MINIMUM), 1))
            reason = ReplicaReason.NO_HPA_NEEDED if policy.acts else ReplicaReason.PREVIEW
            report.verdicts["Ready"] = PolicyCondition(True, Why(reason, "it says only when to sleep"))
            return
        cluster, now = self._context.cache.cluster, report.now
        plain = _plain(spec, hpa, made=hpa is None or holding.is_owner(policy, hpa))
        rows = pods_of(cluster, policy.workload)
        pods = [pod for row in rows if not (pod := cluster.pods[row]).terminating]
        target = cpu_target(spec.metrics or (hpa.own_spec.get("metrics") if hpa else None), pods)
        # The HPA's own behaviour counts, as the API server may have dropped a part of the stated one.
        real = replace(spec, behavior=hpa.spec.get("behavior")) if hpa and (policy.acts or not spec.behavior) else spec
        scaling = scaling_of(
            real, self._context.settings.of(ReplicaSettings), plain["minReplicas"], plain["maxReplicas"], target
        )
        predicted = await self._forecast(await self._loads.observe(policy.workload, rows, now), scaling, now)
        floor = await asyncio.to_thread(floor_at, now, scaling, predicted)

        report.fields |= _floor_fields(scaling, now, floor) | {"expectedReplicas": floor.soon}
        report.fields |= {"replicas": len(pods), "hpa": (hpa or policy).metadata.name}
        report.verdicts["Predicting"] = PolicyCondition(predicted.why.reason is ReplicaReason.BEATS_HPA, predicted.why)
        if not policy.acts:
            await holding.release(self._context.changes, policy, [hpa] if hpa else [])
            report.verdicts["Ready"] = PolicyCondition(True, Why(ReplicaReason.PREVIEW, "the HPA is left as it is"))
            return
        wanted = plain | {"minReplicas": floor.replicas}
        if spec.metrics and predicted.target > target:
            wanted["metrics"] = with_cpu_target_times(spec.metrics, predicted.target / target)
        why = Why(floor.why.reason, floor.why.detail, {"floor": floor.replicas})
        ready = report.verdicts["Ready"] = await self._hold(policy, hpa, plain, wanted, why)
        self.extra = max(floor.soon - len(pods), 0) if pods and ready.holds else 0

    async def _hold(
        self, policy: ReplicaPolicy, hpa: Hpa | None, plain: Json, wanted: Json, why: Why
    ) -> PolicyCondition:
        changes = self._context.changes
        try:
            await holding.hold(changes, policy, hpa, plain, wanted, why)
        except ApiError as error:
            if error.status in NOT_VALID:
                raise BadFieldError("metrics or behavior", error) from None
            raise
        if not changes.allowed:
            return PolicyCondition(False, Why(ReplicaReason.NOT_APPLIED, "kubesnug is paused, or in a dry run"))
        if hpa and hpa.target_failure:
            return PolicyCondition(False, Why(ReplicaReason.NOT_APPLIED, hpa.target_failure))
        owned = hpa is None or holding.is_owner(policy, hpa)
        if hpa and (tool := hpa.gitops) and not tool.diffs_on_server:
            fields = ", ".join(f"/spec/{name}" for name in wanted)
            detail = f"unless {tool.name} diffs on the server, have it ignore {fields} of HPA {hpa.metadata.name}"
            return PolicyCondition(True, Why(ReplicaReason.ADOPTED, detail))
        return PolicyCondition(True, Why(ReplicaReason.OWNED if owned else ReplicaReason.ADOPTED))

    async def _forecast(self, track: Track, scaling: Scaling, now: float) -> ReplicaForecast:
        basis = now // (MINUTE if scaling.tiers.counts else STEP), track.fillings, repr(scaling)
        if self._last is None or self._last[0] != basis:
            self._last = basis, await asyncio.to_thread(forecast_after, track.before(now), scaling)
        predicted = self._last[1]
        if track.awaited and self._status.get("floorReason") == ReplicaReason.FORECAST:
            # A takeover must not drop the floor for the moment that the history takes to come.
            return predicted._replace(forecast=max(predicted.forecast, self._status.get("floor", 0)))
        return predicted

    async def _publish(self, policy: ReplicaPolicy, report: Report) -> None:
        for name, (holds, why) in report.verdicts.items():
            if not holds or name == "Predicting":
                warning = not holds and name != "Predicting"
                self._context.events.tell(holding.subject_of(policy), why, warning=warning, topic=name)
        status = self._status = report.as_status(self._status, policy.metadata.generation)
        if status != policy.status:
            patch = [
                {"op": "test", "path": "/metadata/uid", "value": policy.metadata.uid},
                {"op": "add", "path": "/status", "value": status},
            ]
            path = f"{policy.path}/status"
            await self._context.changes.make("PATCH", path, patch, content_type=JSON_PATCH, even_paused=True)


def _needs_no_hpa(spec: PolicySpec, hpa: Hpa | None) -> bool:
    counted = hpa or spec.max_replicas or spec.metrics or any(spec.counts)
    return spec.scale_target_ref.kind in WITHOUT_HPA or (spec.reaches_zero and not counted)


def _floor_fields(scaling: Scaling, now: float, floor: Floor) -> Json:
    """The HPA's own floor is never zero. It rests by itself while its workload sleeps."""
    scheduled = scheduled_count(scaling.schedule, now, scaling.startup)
    if scheduled == 0 or (scheduled is None and scaling.sleeps_when_idle):
        return {"floor": 0, "floorReason": str(ReplicaReason.MINIMUM if scheduled is None else ReplicaReason.SCHEDULE)}
    return {"floor": floor.replicas, "floorReason": ": ".join(filter(None, [floor.why.reason, floor.why.detail]))}


def _plain(spec: PolicySpec, hpa: Hpa | None, *, made: bool) -> Json:
    """The fields of the HPA that the policy sets, before any floor. `made` is whether the HPA is the policy's own."""
    own = hpa.own_spec if hpa else {}
    if spec.reaches_zero and made and not spec.metrics:
        own = {"maxReplicas": max(1, *spec.counts)}
    own = own | {"minReplicas": 1} if spec.min_replicas == 0 else own
    minimum, maximum = spec.min_replicas or own.get("minReplicas", 1), spec.max_replicas or own.get("maxReplicas")
    if not maximum:
        raise BadFieldError("maxReplicas", "is needed, as the workload has no HPA to adopt")
    if minimum > maximum:
        raise BadFieldError("minReplicas", f"{minimum} is above the maximum of {maximum}; state both")
    stated = {name: value for name, value in {"metrics": spec.metrics, "behavior": spec.behavior}.items() if value}
    return {"minReplicas": minimum, "maxReplicas": maximum, **stated}
