"""HPA targets that are made absolute, so that they mean the same whatever the requests are."""

from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from kubesnug.cluster.kube.hpa import Hpa
from kubesnug.cluster.kube.writes import quantity
from kubesnug.core.notation import parse_quantity
from kubesnug.core.units import RESOURCES
from kubesnug.features.sizing.model.workloads import HpaTarget

# It needs no seal: whoever can write it can also write the target.
ORIGINALS = "kubesnug.io/original-targets"
GITOPS_MARKS = (
    "argocd.argoproj.io/",
    "kustomize.toolkit.fluxcd.io/",
    "helm.toolkit.fluxcd.io/",
    "configmanagement.gke.io/",
)
GITOPS_MANAGERS = ("argocd", "kustomize-controller", "helm-controller", "fleetagent")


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


def resource_targets(hpa: Hpa, *, editable: bool) -> Iterator[HpaTarget]:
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
            )


def percentage_targets(hpa: Hpa) -> list[LiveHpaTarget]:
    """An absolute target that its owner has set is not among them."""
    found, originals = [], _originals(hpa)
    for target in resource_targets(hpa, editable=_editable(hpa)):
        original = originals.get(f"{target.container}/{target.resource}")
        if target.utilization:
            found.append(LiveHpaTarget(target, None, reverted=original is not None))
        elif original and original.utilization and original.value == target.average_value:
            before = replace(target, utilization=original.utilization, average_value=None)
            found.append(LiveHpaTarget(before, original.value, reverted=False))
    return found


def conversion_patch(hpa: Hpa, values: Mapping[HpaTarget, float]) -> list[dict[str, object]]:
    """A JSON Patch that changes the targets and records their originals, in one write."""
    originals, patch = _originals(hpa), []
    for target, value in values.items():
        originals[f"{target.container}/{target.resource}"] = _OriginalTarget(int(target.utilization or 0), value)
        patch.append(_set(target, {"type": "AverageValue", "averageValue": quantity(target.resource, value)}))
    record = msgspec.json.encode(_Originals(1, originals)).decode()
    return [
        *patch,
        {"op": "add", "path": "/metadata/annotations", "value": hpa.metadata.annotations | {ORIGINALS: record}},
        {"op": "replace", "path": "/metadata/resourceVersion", "value": hpa.metadata.resource_version},
    ]


def restoring_patch(hpa: Hpa) -> list[dict[str, object]]:
    """It tests the targets and not the version, which the HPA's status changes every few seconds."""
    patch: list[dict[str, object]] = []
    for target in (each.original for each in percentage_targets(hpa) if each.converted is not None):
        read = hpa.resource_metrics[target.position]
        assert read
        patch.append({"op": "test", "path": f"{_path(target)}/averageValue", "value": read.target.average_value})
        patch.append(_set(target, {"type": "Utilization", "averageUtilization": target.utilization}))
    return [*patch, {"op": "remove", "path": f"/metadata/annotations/{ORIGINALS.replace('/', '~1')}"}]


def _editable(hpa: Hpa) -> bool:
    meta = hpa.metadata
    marked = any(key.startswith(GITOPS_MARKS) for key in (*meta.labels, *meta.annotations))
    managed = any(each.manager.startswith(GITOPS_MANAGERS) for each in meta.managed_fields)
    return not (marked or managed or meta.controller)


def _originals(hpa: Hpa) -> dict[str, _OriginalTarget]:
    try:
        return msgspec.json.decode(hpa.metadata.annotations[ORIGINALS], type=_Originals).targets
    except (KeyError, msgspec.DecodeError, RecursionError):
        return {}


def _path(target: HpaTarget) -> str:
    return f"/spec/metrics/{target.position}/{'containerResource' if target.container else 'resource'}/target"


def _set(target: HpaTarget, value: Mapping[str, object]) -> dict[str, object]:
    return {"op": "replace", "path": _path(target), "value": value}


def _amount(text: str) -> float | None:
    try:
        return parse_quantity(text)
    except ValueError:  # the API server takes quantities beyond any float
        return None
