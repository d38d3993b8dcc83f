"""HorizontalPodAutoscalers, who writes them, and the record that a ReplicaPolicy leaves on one."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import msgspec
from msgspec.structs import replace

from kubesnug.cluster.kube.gitops import Tool, tool_of
from kubesnug.cluster.kube.kinds import Kind
from kubesnug.cluster.kube.schema import Condition, Json, Meta, Object, Part
from kubesnug.cluster.kube.writes import Subject
from kubesnug.core.objects import Workload

HOLD = "kubesnug.io/replica-policy"
ORIGINALS = "kubesnug.io/original-targets"  # it needs no seal: whoever can write it can also write the target
FIELD_MANAGER = "kubesnug"
# The managers that send whatever differs from their manifest. A server-side apply is known by its operation.
CLIENT_SIDE_APPLIERS = ("kubectl-client-side-apply", "helm", "argocd")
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


class _ManagedMeta(Meta, frozen=True):
    managed_fields: tuple[Json, ...] = ()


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


class _HpaStatus(Part, frozen=True):
    conditions: tuple[Condition, ...] = ()


class Hpa(Object, frozen=True, kw_only=True):
    metadata: _ManagedMeta = _ManagedMeta()
    spec: Json  # whole, since its fields are written back as they were
    status: _HpaStatus = _HpaStatus()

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
    def target_failure(self) -> str:
        """Why the HPA controller cannot read its target, such as that there is none. Empty where it can."""
        return next((each.message for each in self.status.conditions if each.reason == "FailedGetScale"), "")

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
    def metrics_held(self) -> bool:
        """Whether a ReplicaPolicy writes its metrics. It would undo any change to them."""
        try:
            hold = self.hold
        except msgspec.DecodeError:
            return True
        return hold is not None and "metrics" in hold.applied

    @property
    def gitops(self) -> Tool | None:
        return tool_of(self.metadata, [each.get("manager", "") for each in self.metadata.managed_fields])

    @property
    def others_fields(self) -> list[Json]:
        """Its managedFields, without kubesnug's."""
        return [each for each in self.metadata.managed_fields if each.get("manager") != FIELD_MANAGER]

    @property
    def claimed(self) -> bool:
        """Whether kubesnug manages a field of another's HPA, so that a server-side apply would meet a conflict."""
        return 0 < len(self.others_fields) < len(self.metadata.managed_fields) and not self.metadata.controller

    def has_metrics_from(self, manager: str) -> bool:
        """Whether that manager applies a manifest which has the metrics."""
        return any(
            (each.get("operation") == "Apply" or manager.startswith(CLIENT_SIDE_APPLIERS))
            and "f:metrics" in each.get("fieldsV1", {}).get("f:spec", {})
            for each in self.metadata.managed_fields
            if each.get("manager") == manager
        )

    def with_changes(self, spec: Json, annotations: Mapping[str, str]) -> Self:
        metadata = replace(self.metadata, annotations={**self.metadata.annotations, **annotations})
        return replace(self, metadata=metadata, spec=self.spec | spec)

    @property
    def own_spec(self) -> Json:
        """As it would be without a ReplicaPolicy."""
        return self.spec | (self.hold.original if self.hold else {})


HPAS = Kind("/apis/autoscaling/v2/horizontalpodautoscalers", Hpa)


def hpas_in(namespace: str) -> Kind[Hpa]:
    return Kind(f"/apis/autoscaling/v2/namespaces/{namespace}/horizontalpodautoscalers", Hpa)
