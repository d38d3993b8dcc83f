"""Keep the use at which an HPA scales out where it is."""

import math
from collections.abc import Sequence

from kubesnug.core.objects import Container
from kubesnug.core.reasons import Reason
from kubesnug.core.units import RESOURCES, format_amount
from kubesnug.features.sizing.decisions.containers import rounding
from kubesnug.features.sizing.decisions.containers.draft import Draft
from kubesnug.features.sizing.model.recommendations import HpaChange
from kubesnug.features.sizing.model.workloads import HpaTarget
from kubesnug.features.sizing.settings import SizingSettings

# Use must be able to pass the trigger by more than the HPA's tolerance of 10%.
_ROOM_ABOVE_TRIGGER = 1.25


def protect(target: HpaTarget, drafts: Sequence[Draft], settings: SizingSettings, *, guaranteed: bool) -> None:
    read, resource = _read_by(target, drafts), target.resource
    trigger = _trigger(target, read)
    if trigger is None:
        lacking = ", ".join(draft.current.name for draft in read if not draft.current.requests.get(resource))
        for draft in read:
            # Filling the gap would wake the HPA at a trigger that nobody chose.
            draft.note(Reason.HPA_DEAD, f"HPA {target.hpa} cannot scale: {lacking} has no {resource} request")
            _hold(draft, resource, guaranteed)
        return
    for draft in (each for each in read if resource in each.open):
        least = rounding.regular(resource, trigger * _ROOM_ABOVE_TRIGGER, settings)
        least = min(least, draft.current.limits.get(resource, math.inf))
        if draft.limits.get(resource, math.inf) < least:
            draft.limits[resource] = least
            draft.note(Reason.HPA_READS_IT, f"the {resource} limit lets use reach the trigger of HPA {target.hpa}")
        if target.utilization is not None and not (target.editable and settings.convert_hpas):
            draft.note(Reason.HPA_READS_IT, _why_it_stays(target, trigger))
            _hold(draft, resource, guaranteed)


def change(target: HpaTarget, drafts: Sequence[Draft]) -> HpaChange | None:
    """An absolute target, since a scaled percentage would misfire on each pod that still has the old size."""
    read, resource = _read_by(target, drafts), target.resource
    changed = [each for each in read if each.requests.get(resource) != each.current.requests.get(resource)]
    if target.utilization is None or not changed or (trigger := _trigger(target, read)) is None:
        return None
    for draft in changed:
        detail = f"HPA {target.hpa} must get an absolute target with this change"
        draft.note(Reason.HPA_CONVERTED, detail, **{f"target_{resource}": trigger})
    return HpaChange(target, trigger)


def trigger_of(target: HpaTarget, containers: Sequence[Container]) -> float | None:
    return _trigger(target, _read_by(target, [Draft.of(each, injected=False) for each in containers]))


def _why_it_stays(target: HpaTarget, trigger: float) -> str:
    if not target.converted:
        return f"HPA {target.hpa} reads the {target.resource} request, so it stays"
    return (
        f"the controller sizes its {target.resource} already. To cut that in Git too, first give HPA {target.hpa}"
        f" an averageValue of {format_amount(RESOURCES.index(target.resource), trigger)} there, in place of"
        f" {target.utilization:g}%"
    )


def _read_by(target: HpaTarget, drafts: Sequence[Draft]) -> list[Draft]:
    return [each for each in drafts if each.current.role != "init" and target.container in ("", each.current.name)]


def _trigger(target: HpaTarget, read: Sequence[Draft]) -> float | None:
    """The use for each pod that the HPA aims at; None when a missing request stops it."""
    if target.utilization is None:
        return target.average_value or 0.0
    if not all(target.resource in draft.current.requests for draft in read):
        return None
    total = sum(draft.current.requests[target.resource] for draft in read)
    return rounding.up(target.resource, total * target.utilization / 100) if total else None


def _hold(draft: Draft, resource: str, guaranteed: bool) -> None:
    if resource not in draft.open:
        return
    request = draft.current.requests.get(resource)
    if request is None:
        # Admission would copy a new limit into the missing request.
        draft.requests.pop(resource, None)
        draft.limits.pop(resource, None)
        draft.open.remove(resource)
    elif guaranteed:
        draft.requests[resource] = draft.limits[resource] = request
    else:
        draft.set_request(resource, request)
