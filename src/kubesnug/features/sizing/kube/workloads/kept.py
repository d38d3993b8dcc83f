"""Sizes whose number means something to the program, the kubelet or the operator, and so must not follow use."""

import re
from collections.abc import Iterator

from kubesnug.cluster.kube.schema import KubeContainer, PodSpec
from kubesnug.core.notation import parse_quantity
from kubesnug.core.reasons import Reason, Why
from kubesnug.core.units import RESOURCES
from kubesnug.features.sizing.model.workloads import Kept

_PAUSE_IMAGE = re.compile(r"(^|[/-])pause(-\w+)?([:@][^/]*)?$")
_WAITS = re.compile(
    r"((\S*/)?(ba|a)?sh -c (-- )?)?(trap [^;]*; *)?(while (true|:); *do )?(exec )?(\S*/)?"
    r"(pause|sleep \S+?|tail -f /dev/null)(; *done;?| *& *wait)?"
)
_HEADROOM_CLASS = re.compile("over-?provision|headroom|placeholder|balloon")
_FARGATE = Why(Reason.SIZES_MACHINE, "Fargate sizes the pod's machine by its requests, so they are limits too")
_HEADROOM = Why(Reason.HEADROOM, "the pod does no work, and its requests hold room for others")
_WHOLE_CORES = Why(Reason.WHOLE_CORES, "a Guaranteed container with whole cores may have them to itself")


def kept_requests(pod: PodSpec) -> Kept:
    """Which container's request of which resource must stay as its owner wrote it, and why."""
    if why := _FARGATE if pod.scheduler_name == "fargate-scheduler" else _HEADROOM if _is_headroom(pod) else None:
        return {(each.name, resource): why for each in _containers(pod) for resource in RESOURCES}
    return {(name, "cpu"): _WHOLE_CORES for name in _with_whole_cores(pod)} | dict(_read(pod, "requests"))


def kept_limits(pod: PodSpec) -> Kept:
    """The limits that a program is told of. Where none is set, it is told its node's allocatable."""
    return dict(_read(pod, "limits"))


def _read(pod: PodSpec, side: str) -> Iterator[tuple[tuple[str, str], Why]]:
    sources = [(each.name, "a variable", variable.value_from) for each in _containers(pod) for variable in each.env]
    for volume in pod.volumes:
        files = (file for each in volume.sources if each.downward_api for file in each.downward_api.items)
        sources += [("", f"volume {volume.name}", file) for file in files]
    for own, place, source in sources:
        if source and (field := source.resource_field_ref):
            part, _, resource = field.resource.partition(".")
            if part == side and resource in RESOURCES:
                why = Why(Reason.DOWNWARD_API, f"{place} passes {field.resource} to the program")
                yield (field.container_name or own, resource), why


def _is_headroom(pod: PodSpec) -> bool:
    """A template names its class, and only its pods have the priority. Idle pods need a class for nothing else."""
    if pod.priority > 0 or not (pod.priority or pod.priority_class_name):
        return False
    return bool(
        _HEADROOM_CLASS.search(pod.priority_class_name)
        or any(_PAUSE_IMAGE.search(each.image) for each in pod.containers)
        or all(_WAITS.fullmatch(" ".join((*each.command, *each.args)).strip()) for each in pod.containers)
    )


def _with_whole_cores(pod: PodSpec) -> list[str]:
    """The kubelet's static CPU policy pins these. A missing request is the limit."""
    cores = {}
    for each in _containers(pod):
        requests, limits = each.resources.requests, each.resources.limits
        for resource in RESOURCES:
            limit = parse_quantity(limits.get(resource, "0"))
            if not limit or (resource in requests and parse_quantity(requests[resource]) != limit):
                return []
        cores[each.name] = parse_quantity(limits["cpu"])
    return [name for name, count in cores.items() if count % 1 == 0]


def _containers(pod: PodSpec) -> tuple[KubeContainer, ...]:
    return (*pod.init_containers, *pod.containers)
