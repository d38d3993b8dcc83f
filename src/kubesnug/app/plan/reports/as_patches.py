"""A plan as kustomize components: one for each namespace, and one for all.

Patches of earlier plans stay. Once applied, their workloads need no change, and removing them would undo the sizes.
"""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import msgspec

from kubesnug.app.plan.model import Plan, PlannedWorkload
from kubesnug.cluster.kube.writes import quantity
from kubesnug.core.errors import InputError
from kubesnug.core.objects import Container, Workload
from kubesnug.core.sizes import Size
from kubesnug.features.sizing.model.recommendations import HpaChange, Recommendation
from kubesnug.formats.output import check_writable, writing

HEADER = "# Written by kubesnug plan, format 1.\n"
INDEX = "kustomization.yaml"
HPA = "HorizontalPodAutoscaler"
GROUPS = {
    **dict.fromkeys(("Deployment", "StatefulSet", "DaemonSet"), "apps"),
    **{"CronJob": "batch", "Rollout": "argoproj.io", HPA: "autoscaling"},
}
LONGEST_HEADER = 100


def check_folder(folder: Path) -> None:
    check_writable(folder, folder=True)
    for index in (folder / INDEX, *folder.glob(f"*/{INDEX}")):
        if index.exists() and not _ours(index):
            raise InputError(index, "was not written by kubesnug, so it will not be replaced; name a folder of its own")


def write_patches(folder: Path, plan: Plan) -> int:
    """Returns how many were written."""
    patches = dict(patch for entry in plan.entries for patch in _patches(folder, entry))
    with writing(folder):
        for path, patch in patches.items():
            (folder / path).parent.mkdir(exist_ok=True)
            _write(folder / path, patch)
        everything = []
        for namespace in sorted(path for path in folder.iterdir() if path.is_dir()):
            if files := sorted(path for path in namespace.glob("*_*.yaml") if _ours(path)):
                # A base's objects often get their namespace only later, from the overlay.
                _write(namespace / INDEX, _component({"path": file.name, "target": _target(file)} for file in files))
            everything += [
                {"path": f"{namespace.name}/{file.name}", "target": _target(file) | {"namespace": namespace.name}}
                for file in files
            ]
        _write(folder / INDEX, _component(everything))
    return len(patches)


def _patches(folder: Path, entry: PlannedWorkload) -> Iterator[tuple[str, object]]:
    proposal, target = entry.sizing.standalone, entry.sizing.patch_target
    if entry.live.by_hand or not proposal.patch:
        return
    path, advice = (
        f"{target.namespace}/{target.kind}_{target.name}.yaml",
        {each.container: each for each in proposal.containers},
    )
    # A patch that names a limit would hold it down after its owner has raised it. But an earlier one may have set it.
    with_limits = any(size.limits != advice[name].current.limits for name, size in proposal.patch.items())
    with_limits |= (folder / path).is_file() and b"limits:" in (folder / path).read_bytes()
    sized = [(each, _written(each, advice[each.name], with_limits)) for each in entry.live.spec.template]
    yield path, _by_position(sized) if target.kind == "Rollout" else _by_name(target, sized)
    for change in proposal.hpa_changes:
        yield f"{target.namespace}/{HPA}_{change.target.hpa}_{change.target.position}.yaml", _absolute(change)


def _written(template: Container, advice: Recommendation, with_limits: bool) -> Size:
    """With the sizes that stay as they are, but not a limit that only a LimitRange gives it."""
    new, old = advice.recommended or advice.current, advice.current.limits
    limits = {name: limit for name, limit in new.limits.items() if name in template.limits or limit != old.get(name)}
    return Size(new.requests, limits if with_limits else {})


def _by_name(target: Workload, sized: list[tuple[Container, Size]]) -> object:
    pod: dict[str, list[object]] = {}
    for container, size in sized:
        if resources := _resources(size.requests, size.limits):
            pod.setdefault(_list_of(container), []).append({"name": container.name, "resources": resources})
    spec: object = {"template": {"spec": pod}}
    return {
        "apiVersion": f"{GROUPS[target.kind]}/v1",
        "kind": target.kind,
        "metadata": {"name": target.name, "namespace": target.namespace},
        "spec": {"jobTemplate": {"spec": spec}} if target.kind == "CronJob" else spec,
    }


def _by_position(sized: list[tuple[Container, Size]]) -> object:
    """kustomize cannot merge a custom resource's lists by name, and would replace its containers whole."""
    operations: list[object] = []
    for field in ("initContainers", "containers"):
        for at, (container, size) in enumerate(each for each in sized if _list_of(each[0]) == field):
            path = f"/spec/template/spec/{field}/{at}"
            resources = _resources({**container.requests, **size.requests}, {**container.limits, **size.limits})
            operations.append({"op": "test", "path": f"{path}/name", "value": container.name})
            operations.append({"op": "add", "path": f"{path}/resources", "value": resources})
    return operations


def _absolute(change: HpaChange) -> object:
    target = change.target
    path = f"/spec/metrics/{target.position}/{'containerResource' if target.container else 'resource'}"
    value = {"type": "AverageValue", "averageValue": quantity(target.resource, change.average_value)}
    return [
        {"op": "test", "path": f"{path}/name", "value": target.resource},
        {"op": "replace", "path": f"{path}/target", "value": value},
    ]


def _resources(requests: Mapping[str, float], limits: Mapping[str, float]) -> dict[str, dict[str, str]]:
    parts = {"requests": requests, "limits": limits}
    return {part: {name: quantity(name, each[name]) for name in sorted(each)} for part, each in parts.items() if each}


def _list_of(container: Container) -> str:
    return "containers" if container.role == "app" else "initContainers"


def _target(file: Path) -> dict[str, str]:
    kind, name, *_ = file.stem.split("_")
    return {"group": GROUPS[kind], "kind": kind, "name": name.replace(".", r"\.")}  # the name is a pattern


def _component(patches: Iterable[object]) -> object:
    return {"apiVersion": "kustomize.config.k8s.io/v1alpha1", "kind": "Component", "patches": list(patches)}


def _write(path: Path, content: object) -> None:
    path.write_bytes(HEADER.encode() + msgspec.yaml.encode(content))


def _ours(path: Path) -> bool:
    with path.open("rb") as file:
        return file.readline(LONGEST_HEADER).strip() == HEADER.strip().encode()
