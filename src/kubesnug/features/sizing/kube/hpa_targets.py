"""HPA targets that are made absolute, so that they mean the same whatever the requests are."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from kubesnug.cluster.kube.gitops import ARGO_CD
from kubesnug.cluster.kube.hpa import ORIGINALS, Hpa
from kubesnug.cluster.kube.writes import quantity
from kubesnug.core.notation import parse_quantity
from kubesnug.core.objects import Container
from kubesnug.core.reasons import Reason
from kubesnug.core.sizes import SizeBlocker
from kubesnug.core.units import RESOURCES
from kubesnug.features.sizing.decisions.containers import rounding
from kubesnug.features.sizing.decisions.containers.hpa import trigger_of
from kubesnug.features.sizing.model.workloads import HpaTarget
from kubesnug.features.sizing.settings import SizingSettings


class _OriginalTarget(Struct, frozen=True):
    utilization: int
    value: float  # that took its place


class _Originals(Struct, frozen=True):
    version: Literal[1]
    targets: dict[str, _OriginalTarget]  # by container/resource


class LiveHpaTarget(NamedTuple):
    """A percentage that an HPA has, or had before it was converted."""

    original: HpaTarget
    converted: float | None  # the absolute target that it has now
    reverted: bool  # it was converted, and somebody has put it back


def resource_targets(hpa: Hpa, *, editable: bool, writer: str = "") -> Iterator[HpaTarget]:
    for position, read in enumerate(hpa.resource_metrics):
        if read and read.name in RESOURCES:
            value = read.target.average_value
            yield HpaTarget(
                hpa=hpa.metadata.name,
                position=position,
                resource=read.name,
                container=read.container,
                utilization=None if value else read.target.average_utilization,
                average_value=_amount(value) if value else None,
                editable=editable,
                writer=writer,
            )


def percentage_targets(hpa: Hpa) -> list[LiveHpaTarget]:
    """An absolute target that its owner has set is not among them."""
    found, originals, writer = [], _originals(hpa), _writer(hpa)
    for target in resource_targets(hpa, editable=not writer, writer=writer):
        original = originals.get(_key(target))
        if target.utilization:
            found.append(LiveHpaTarget(target, None, reverted=original is not None))
        elif original and original.utilization and original.value == target.average_value:
            before = replace(target, utilization=original.utilization, average_value=None)
            found.append(LiveHpaTarget(before, original.value, reverted=False))
    return found


def is_convertible(target: HpaTarget, settings: SizingSettings) -> bool:
    """Whether `run` may make this one of `percentage_targets` absolute."""
    tolerated = target.editable or (target.writer == ARGO_CD.name and settings.argo_server_side_diff)
    return tolerated and settings.convert_hpas


def hpa_blocker(target: HpaTarget, containers: Sequence[Container], settings: SizingSettings) -> SizeBlocker | None:
    """What keeps `run` from converting one of `percentage_targets`. `containers` are a pod's, sidecars included."""
    if (trigger := trigger_of(target, containers)) is None:
        cause = f"HPA {target.hpa} cannot scale, as a container that it reads has no {target.resource} request"
        return SizeBlocker(Reason.HPA_READS_IT, cause, f"give every container a {target.resource} request")
    if is_convertible(target, settings):
        return None
    if is_convertible(target, replace(settings, convert_hpas=True)):
        return SizeBlocker(
            Reason.HPA_READS_IT, f"HPA {target.hpa} is not converted, by a setting", "set sizing.convertHpas to true"
        )
    fix = f"in {target.writer}, {one_time_patch(target, trigger)}"
    if target.writer == ARGO_CD.name:
        fix = (
            f"in Git, {one_time_patch(target, trigger)}; or, for all HPAs, set controller.diff.server.side to"
            ' "true" in argocd-cmd-params-cm, and then sizing.argoServerSideDiff to true'
        )
    return SizeBlocker(Reason.HPA_READS_IT, f"{target.writer} would undo a change to HPA {target.hpa}", fix)


def one_time_patch(target: HpaTarget, trigger: float) -> str:
    metric = " ".join(filter(None, [target.container, target.resource]))
    absolute = f"{{type: AverageValue, averageValue: {quantity(target.resource, trigger)}}}"
    return f"change the {metric} target of {target.utilization:g}% to {absolute}"


def converted(hpa: Hpa, values: Mapping[HpaTarget, float]) -> Hpa:
    """With these targets absolute, and their originals on record."""
    if not values:
        return hpa
    originals, metrics = _originals(hpa), copy.deepcopy(hpa.spec["metrics"])
    for target, value in values.items():
        originals[_key(target)] = _OriginalTarget(int(target.utilization or 0), value)
        absolute = {"type": "AverageValue", "averageValue": quantity(target.resource, value)}
        metrics[target.position][_source(target)]["target"] = absolute
    superseded = _superseded(hpa)
    metrics = [each for position, each in enumerate(metrics) if position not in superseded]
    return hpa.with_changes({"metrics": metrics}, _record_of(originals))


def keep_converted(old: Hpa, new: Hpa) -> Hpa:
    """For admission: a percentage that is applied again stands for what it did, and another in proportion."""
    if old.workload != new.workload or not (originals := _originals(old)):
        return new
    absolute = {_key(each.original) for each in percentage_targets(old) if each.converted or old.metrics_held}
    values = {}
    for target in resource_targets(new, editable=True):
        was = originals.get(_key(target))
        if was and was.utilization > 0 and target.utilization and _key(target) in absolute:
            values[target] = rounding.up(target.resource, was.value * target.utilization / was.utilization)
    # A replacement of the whole object comes without the record.
    return converted(new.with_changes({}, {ORIGINALS: old.metadata.annotations[ORIGINALS]}), values) if values else new


def forget_adopted(hpa: Hpa, applied: Hpa) -> Hpa:
    """For admission: an absolute target in the owner's manifest is the owner's, even if it equals the converted one.

    A plan's patch has that very value, beside smaller requests which the target must not follow.
    """
    own = {_key(each) for each in resource_targets(applied, editable=True) if each.average_value}
    if own.isdisjoint(originals := _originals(hpa)):
        return hpa
    return hpa.with_changes({}, _record_of({key: each for key, each in originals.items() if key not in own}))


def conversion_patch(hpa: Hpa, values: Mapping[HpaTarget, float]) -> list[dict[str, object]]:
    """A JSON Patch that changes the targets and records their originals, in one write."""
    after = converted(hpa, values)
    return [
        {"op": "replace", "path": "/spec/metrics", "value": after.spec["metrics"]},
        {"op": "add", "path": "/metadata/annotations", "value": after.metadata.annotations},
        {"op": "replace", "path": "/metadata/resourceVersion", "value": hpa.metadata.resource_version},
    ]


def restoring_patch(hpa: Hpa) -> list[dict[str, object]]:
    """It tests the targets and not the version, which the HPA's status changes every few seconds."""
    patch: list[dict[str, object]] = []
    for target in (each.original for each in percentage_targets(hpa) if each.converted is not None):
        read = hpa.resource_metrics[target.position]
        assert read
        patch.append({"op": "test", "path": f"{_path(target)}/averageValue", "value": read.target.average_value})
        percentage = {"type": "Utilization", "averageUtilization": target.utilization}
        patch.append({"op": "replace", "path": _path(target), "value": percentage})
    patch += [{"op": "remove", "path": f"/spec/metrics/{position}"} for position in reversed(_superseded(hpa))]
    return [*patch, {"op": "remove", "path": f"/metadata/annotations/{ORIGINALS.replace('/', '~1')}"}]


def _superseded(hpa: Hpa) -> list[int]:
    """The positions of converted targets that have a percentage beside them.

    autoscaling/v1 keeps an absolute target in an annotation, so an apply adds its percentage and replaces nothing.
    """
    targets = percentage_targets(hpa)
    applied = {_key(each.original) for each in targets if not each.converted}
    return [each.original.position for each in targets if each.converted and _key(each.original) in applied]


def _writer(hpa: Hpa) -> str:
    """Whoever would undo a change to its targets, or report it as drift."""
    if hpa.metrics_held:
        return "its ReplicaPolicy"
    if owner := hpa.metadata.controller:
        return f"{owner.kind} {owner.name}"
    return tool.name if (tool := hpa.gitops) and not tool.diffs_on_server else ""


def _originals(hpa: Hpa) -> dict[str, _OriginalTarget]:
    try:
        return msgspec.json.decode(hpa.metadata.annotations[ORIGINALS], type=_Originals).targets
    except (KeyError, msgspec.DecodeError, RecursionError):
        return {}


def _record_of(originals: dict[str, _OriginalTarget]) -> dict[str, str]:
    return {ORIGINALS: msgspec.json.encode(_Originals(1, originals)).decode()}


def _key(target: HpaTarget) -> str:
    return f"{target.container}/{target.resource}"


def _source(target: HpaTarget) -> str:
    return "containerResource" if target.container else "resource"


def _path(target: HpaTarget) -> str:
    return f"/spec/metrics/{target.position}/{_source(target)}/target"


def _amount(text: str) -> float | None:
    try:
        return parse_quantity(text)
    except ValueError:  # the API server takes quantities beyond any float
        return None
