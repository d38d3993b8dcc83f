"""HorizontalPodAutoscalers, and the record that a ReplicaPolicy leaves on one, which sizing reads too."""

from typing import Annotated, Any, Literal

import msgspec

from kubesnug.cluster.kube.kinds import Kind
from kubesnug.cluster.kube.schema import Json, Meta, Object, Part
from kubesnug.cluster.kube.writes import Subject
from kubesnug.core.objects import Workload

HOLD = "kubesnug.io/replica-policy"
Count = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


class PolicyHold(msgspec.Struct, frozen=True):
    version: Literal[1]
    policy: str
    original: dict[str, Any]  # of each field of the spec that was changed; null where there was none
    applied: dict[str, Any]


class _OriginalSpec(Part, frozen=True, forbid_unknown_fields=True):
    min_replicas: Count = 1
    max_replicas: Count = 1
    metrics: list[Json] | None = None
    behavior: Json | None = None


class _Manager(Part, frozen=True):
    manager: str = ""


class _ManagedMeta(Meta, frozen=True):
    managed_fields: tuple[_Manager, ...] = ()


class MetricTarget(Part, frozen=True):
    average_utilization: int | None = None
    average_value: str | None = None


class ResourceMetric(Part, frozen=True):
    name: str
    target: MetricTarget
    container: str = ""


class _MetricSpec(Part, frozen=True):
    resource: ResourceMetric | None = None
    container_resource: ResourceMetric | None = None


class Hpa(Object, frozen=True, kw_only=True):
    metadata: _ManagedMeta = _ManagedMeta()
    spec: Json  # whole, since its fields are written back as they were

    @property
    def path(self) -> str:
        return f"{hpas_in(self.metadata.namespace).path}/{self.metadata.name}"

    @property
    def subject(self) -> Subject:
        return Subject(self.metadata, "HorizontalPodAutoscaler", "autoscaling/v2")

    @property
    def workload(self) -> Workload:
        target = self.spec["scaleTargetRef"]
        return Workload(self.metadata.namespace, target["kind"], target["name"])

    @property
    def resource_metrics(self) -> list[ResourceMetric | None]:
        """One for each of its metrics: None for those that are not a pod's or a container's resource."""
        metrics = msgspec.convert(self.spec.get("metrics") or [], list[_MetricSpec])
        return [each.resource or each.container_resource for each in metrics]

    @property
    def hold(self) -> PolicyHold | None:
        """Raises msgspec.DecodeError where the annotation is not one that this version wrote."""
        if (text := self.metadata.annotations.get(HOLD)) is None:
            return None
        try:
            hold = msgspec.json.decode(text, type=PolicyHold)
        except RecursionError:
            raise msgspec.DecodeError("it is nested too deeply") from None
        msgspec.convert(hold.original, _OriginalSpec)
        return hold

    @property
    def own_spec(self) -> Json:
        """As it would be without a ReplicaPolicy."""
        return self.spec | (self.hold.original if self.hold else {})


HPAS = Kind("/apis/autoscaling/v2/horizontalpodautoscalers", Hpa)


def hpas_in(namespace: str) -> Kind[Hpa]:
    return Kind(f"/apis/autoscaling/v2/namespaces/{namespace}/horizontalpodautoscalers", Hpa)
