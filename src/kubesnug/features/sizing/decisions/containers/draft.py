"""A container's size while guards and bounds work on it."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from kubesnug.core.objects import Container, Pod
from kubesnug.core.reasons import Reason, Why
from kubesnug.core.sizes import Size
from kubesnug.core.units import RESOURCES
from kubesnug.features.sizing.decisions.containers.rounding import exceeds
from kubesnug.features.sizing.model.workloads import WorkloadSpec


@dataclass
class Draft:
    current: Container
    injected: bool
    requests: dict[str, float]
    limits: dict[str, float]
    open: list[str] = field(default_factory=list)  # the resources that may change
    notes: list[Why] = field(default_factory=list)

    @classmethod
    def of(cls, current: Container, injected: bool) -> "Draft":
        return cls(current, injected, dict(current.requests), dict(current.limits))

    @property
    def container(self) -> Container:
        return Container(self.current.name, role=self.current.role, requests=self.requests, limits=self.limits)

    @property
    def size(self) -> Size:
        return Size(dict(self.requests), dict(self.limits))

    @property
    def changed(self) -> bool:
        return self.requests != self.current.requests or self.limits != self.current.limits

    @property
    def limit_falls(self) -> bool:
        """A first limit counts too."""
        return any(limit < self.current.limits.get(resource, math.inf) for resource, limit in self.limits.items())

    def note(self, reason: Reason, detail: str, **numbers: float) -> None:
        if (why := Why(reason, detail, numbers)) not in self.notes:
            self.notes.append(why)

    def set_limit(self, resource: str, limit: float) -> None:
        self.limits[resource] = limit
        if self.requests.get(resource, 0) > limit:
            self.requests[resource] = limit

    def set_request(self, resource: str, request: float) -> None:
        self.requests[resource] = request
        if self.limits.get(resource, request) < request:
            self.limits[resource] = request

    def undo(self) -> None:
        self.requests, self.limits, self.open = dict(self.current.requests), dict(self.current.limits), []


def admitted(spec: WorkloadSpec) -> list[tuple[Container, bool]]:
    """The containers of a pod made from the template now, in order, and whether each is injected."""
    own = {each.name: (_with_defaults(each, spec), False) for each in spec.template}
    injected = {each.name: (_with_defaults(each, spec), True) for each in spec.running}
    return list((injected | own).values())


def as_pod(spec: WorkloadSpec, containers: Iterable[Container], *, overhead: bool = True) -> Pod:
    extra = spec.overhead if overhead else {}
    return Pod(uid="", name="", workload=spec.workload, containers=tuple(containers), overhead=extra)


def held_up_by_init(pod: Pod, resources: Iterable[str] = RESOURCES) -> bool:
    """Whether an init container makes it reserve more than its other containers ask for."""
    lasting = replace(pod, containers=tuple(each for each in pod.containers if each.role != "init"))
    return any(exceeds(pod.request(resource), lasting.request(resource)) for resource in resources)


def _with_defaults(container: Container, spec: WorkloadSpec) -> Container:
    limits = {name: limit for name, limit in container.limits.items() if limit}
    requests = {**limits, **container.requests}
    for bounds in spec.limit_ranges:
        if bounds.type == "Container":
            limits = {**bounds.max, **bounds.default, **limits}
            requests = {**bounds.min, **bounds.max, **bounds.default, **bounds.default_request, **requests}
    return Container(container.name, container.image, container.role, _sized(requests), _sized(limits))


def _sized(amounts: Mapping[str, float]) -> dict[str, float]:
    return {resource: amounts[resource] for resource in RESOURCES if resource in amounts}
