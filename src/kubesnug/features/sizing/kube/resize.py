"""In-place resize: what stands in its way, how to ask for it, and what became of it."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from kubesnug.cluster.kube.client import Kube
from kubesnug.cluster.kube.convert import amounts
from kubesnug.cluster.kube.schema import (
    ContainerStatus,
    KubeContainer,
    KubeNode,
    KubePod,
    Named,
    Part,
    ResizePolicy,
    Resources,
    Termination,
)
from kubesnug.cluster.kube.writes import quantity
from kubesnug.core.sizes import Size
from kubesnug.core.units import RESOURCES

SIDECARS_FROM, LOWER_LIMITS_FROM = 33, 34
# A kubelet reads sizes back from the cgroup, which counts in shares and pages.
NOISE = {"cpu": 0.0011, "memory": 65536.0}
# A kubelet takes such a resize and shows it, but leaves the pod's cgroup as it was (kubernetes/kubernetes#138760).
NOT_RUNNING = "a container that is not running cannot be resized"
# A lone kill is followed by a start at once. In a crash loop the kubelet waits, for 10 s at first.
BACKED_OFF_AFTER = 5.0


class Support(NamedTuple):
    resize: bool = False
    sidecars: bool = False
    lower_memory_limits: bool = False


class _Discovery(Part, frozen=True):
    resources: tuple[Named, ...] = ()
    minor: str = ""


async def read_support(kube: Kube) -> Support:
    served, version = await kube.get("/api/v1", _Discovery), await kube.get("/version", _Discovery)
    minor = int(text) if (text := version.minor.rstrip("+")).isdecimal() else 0  # clouds add a plus
    return Support(Named("pods/resize") in served.resources, minor >= SIDECARS_FROM, minor >= LOWER_LIMITS_FROM)


def obstacles(pod: KubePod, node: KubeNode | None, support: Support) -> dict[tuple[str, str], str]:
    """Why a resource of a container cannot be resized in place without a restart, for each that cannot."""
    node, found = node or KubeNode(), {}
    of_all, statuses = _of_whole_pod(pod, node, support), _statuses(pod)
    for container in (*pod.spec.init_containers, *pod.spec.containers):
        for resource in RESOURCES:
            if cause := of_all or _of_container(pod, container, resource, node, support, statuses.get(container.name)):
                found[container.name, resource] = cause
    return found


def _of_whole_pod(pod: KubePod, node: KubeNode, support: Support) -> str:
    if not support.resize:
        return "the API server has no pods/resize"
    if "windows" in (pod.spec.os and pod.spec.os.name, node.status.node_info.operating_system):
        return "it is a Windows pod"
    if pod.spec.resources != Resources():
        return "it has pod-level resources"
    sized = {each.name for each in pod.spec.containers if each.resources != Resources()}
    if any(
        each.state.running is not None and each.resources == Resources()
        for each in pod.status.container_statuses
        if each.name in sized
    ):
        return "its node does not support resizing"
    lasting = (*pod.spec.containers, *(each for each in pod.spec.init_containers if each.is_sidecar))
    cores = (amounts(each.resources.requests).get("cpu", 0) for each in lasting)
    if pod.spec.node_name and pod.status.qos_class == "Guaranteed" and any(each % 1 == 0 for each in cores):
        return "it is Guaranteed with whole cores, which may be pinned"
    return ""


def _of_container(
    pod: KubePod,
    container: KubeContainer,
    resource: str,
    node: KubeNode,
    support: Support,
    status: ContainerStatus | None,
) -> str:
    if container in pod.spec.init_containers and not (container.is_sidecar and support.sidecars):
        return f"{container.name} is an init container"
    if status and ResizePolicy(resource, "RestartContainer") in container.resize_policy:
        return f"a change of {resource} would restart {container.name}"
    if resource == "memory" and node.status.node_info.swap.capacity and pod.status.qos_class == "Burstable":
        return "its node has swap, whose share follows the memory request"
    return NOT_RUNNING if status and status.state.running is None else ""


def applied_sizes(pod: KubePod) -> dict[str, Size]:
    """What the kubelet says that its containers have, for those that it says so of."""
    return {
        name: Size(*({key: value for key, value in amounts(side).items() if key in RESOURCES} for side in sides))
        for name, status in _statuses(pod).items()
        if any(sides := (status.resources.requests, status.resources.limits))
    }


def has_taken_effect(pod: KubePod, sizes: Mapping[str, Size]) -> bool:
    return pod.status.pending_resize.reason not in ("Deferred", "Infeasible") and not any(
        abs(theirs.get(key, value) - value) > NOISE[key]
        for name, applied in applied_sizes(pod).items()
        if name in sizes
        for ours, theirs in ((sizes[name].requests, applied.requests), (sizes[name].limits, applied.limits))
        for key, value in ours.items()
    )


def raise_reached_cgroup(before: KubePod, after: KubePod) -> bool | None:
    """Whether each container whose memory limit has risen between two sights ran all the while. None if none has."""
    was, now = _statuses(before), _statuses(after)
    old, new = (
        {name: size.limits["memory"] for name, size in applied_sizes(pod).items() if "memory" in size.limits}
        for pod in (before, after)
    )
    ran = [
        None not in (was[name].state.running, now[name].state.running) and _last_end(was[name]) == _last_end(now[name])
        for name in old.keys() & new.keys()
        if new[name] > old[name] + NOISE["memory"]
    ]
    return all(ran) if ran else None


def resize_body(pod: KubePod, version: str, before: Mapping[str, Size], after: Mapping[str, Size]) -> dict[str, object]:
    """A strategic merge for pods/resize, which holds only while the pod is at this resource version."""
    spec: dict[str, dict[str, dict[str, dict[str, str]]]] = {}
    for group, _, name, side, resource, text in _changes(pod, before, after):
        spec.setdefault(group, {}).setdefault(name, {}).setdefault(side, {})[resource] = text
    return {
        "metadata": {"uid": pod.metadata.uid, "resourceVersion": version},
        "spec": {
            group: [{"name": name, "resources": sides} for name, sides in each.items()] for group, each in spec.items()
        },
    }


def admission_patch(pod: KubePod, before: Mapping[str, Size], after: Mapping[str, Size]) -> list[dict[str, object]]:
    values: dict[str, object] = {}
    for group, place, name, side, resource, text in _changes(pod, before, after):
        path = f"/spec/{group}/{place}/resources/{side}"
        container = next(each for each in (*pod.spec.init_containers, *pod.spec.containers) if each.name == name)
        if not getattr(container.resources, side):
            values[path] = {}
        values[f"{path}/{resource}"] = text
    return [{"op": "add", "path": path, "value": value} for path, value in values.items()]


def _changes(
    pod: KubePod, before: Mapping[str, Size], after: Mapping[str, Size]
) -> Iterator[tuple[str, int, str, str, str, str]]:
    for group, containers in (("initContainers", pod.spec.init_containers), ("containers", pod.spec.containers)):
        for place, container in enumerate(containers):
            old, new = before[container.name], after[container.name]
            for side, was, values in (("requests", old.requests, new.requests), ("limits", old.limits, new.limits)):
                for resource, value in values.items():
                    if value != was.get(resource):
                        yield group, place, container.name, side, resource, quantity(resource, value)


def _statuses(pod: KubePod) -> dict[str, ContainerStatus]:
    return {each.name: each for each in (*pod.status.init_container_statuses, *pod.status.container_statuses)}


def oom_kills(pod: KubePod) -> Iterator[tuple[str, float]]:
    """Each container's latest known OOM kill, and its time."""
    for name, status in _statuses(pod).items():
        ends = (state.terminated for state in (status.state, status.last_state))
        times = [end.finished_at for end in ends if end and end.finished_at and end.reason == "OOMKilled"]
        if times:
            yield name, max(times).timestamp()


def oom_looping(pod: KubePod, now: float) -> list[str]:
    """The containers that have been OOM-killed, and that their kubelet is in no hurry to start again."""
    return [
        name
        for name, status in _statuses(pod).items()
        if status.state.running is None
        and status.last_state.terminated
        and (end := _last_end(status)).reason == "OOMKilled"
        and end.finished_at
        and now - end.finished_at.timestamp() >= BACKED_OFF_AFTER
    ]


def _last_end(status: ContainerStatus) -> Termination:
    return status.state.terminated or status.last_state.terminated or Termination()
