"""The objects that sleep reads, with only the fields that it needs."""

from typing import ClassVar

from msgspec import field

from kubesnug.cluster.kube.kinds import Kind
from kubesnug.cluster.kube.schema import Condition, Json, Meta, Object, Part, PodSpec, PodTemplate, Port
from kubesnug.cluster.kube.writes import Subject
from kubesnug.core.objects import Workload

OPT_IN = "kubesnug.io/sleep"
ASLEEP = "kubesnug.io/asleep"
ACTIVATOR_LABELS = {"app.kubernetes.io/name": "kubesnug", "app.kubernetes.io/component": "activator"}


class _ServingContainer(Part, frozen=True):
    ports: tuple[Port, ...] = ()


class _ServingSpec(Part, frozen=True):
    containers: tuple[_ServingContainer, ...] = ()
    init_containers: tuple[_ServingContainer, ...] = ()
    node_name: str = ""


def target_port(spec: _ServingSpec | PodSpec, target: int | str) -> Port | None:
    """The one that a Service's `targetPort` means. A number needs no declaring."""
    declared = (port for kind in (spec.containers, spec.init_containers) for each in kind for port in each.ports)
    found = (port for port in declared if port.protocol == "TCP" and target in (port.name, port.container_port))
    return next(found, Port(container_port=target) if isinstance(target, int) else None)


class _PodAddress(Part, frozen=True):
    ip: str


class _ServingStatus(Part, frozen=True):
    conditions: tuple[Condition, ...] = ()
    addresses: tuple[_PodAddress, ...] = field(name="podIPs", default=())


class ServingPod(Object, frozen=True):
    spec: _ServingSpec = _ServingSpec()
    status: _ServingStatus = _ServingStatus()

    @property
    def addresses(self) -> list[str]:
        """None unless it is Ready. Only a kubelet can write them."""
        ready = any((each.type, each.status) == ("Ready", "True") for each in self.status.conditions)
        return [each.ip for each in self.status.addresses] if ready and not self.metadata.deletion_timestamp else []


class _ManagedSpec(Part, frozen=True):
    replicas: Part | None = field(name="f:replicas", default=None)
    suspend: Part | None = field(name="f:suspend", default=None)


class _ManagedFields(Part, frozen=True):
    spec: _ManagedSpec = field(name="f:spec", default=_ManagedSpec())


class FieldManager(Part, frozen=True):
    manager: str = ""
    operation: str = ""
    fields_v1: _ManagedFields = _ManagedFields()


class _ScalableMeta(Meta, frozen=True):
    managed_fields: tuple[FieldManager, ...] = ()


class _Retention(Part, frozen=True):
    when_scaled: str = "Retain"


class _ScalableSpec(Part, frozen=True):
    replicas: int = 1
    suspend: bool = False
    template: PodTemplate = PodTemplate()
    persistent_volume_claim_retention_policy: _Retention = _Retention()


class _ScalableStatus(Part, frozen=True):
    replicas: int = 0
    updated_replicas: int = 0


class Scalable(Object, frozen=True):
    """A workload that can be brought to no pods."""

    KIND: ClassVar[str]
    API: ClassVar[str] = "apps/v1"
    FIELD: ClassVar[str] = "replicas"  # of the spec, that sleep changes

    metadata: _ScalableMeta = _ScalableMeta()
    spec: _ScalableSpec = _ScalableSpec()
    status: _ScalableStatus = _ScalableStatus()

    @property
    def workload(self) -> Workload:
        return Workload(self.metadata.namespace, self.KIND, self.metadata.name)

    @property
    def subject(self) -> Subject:
        return Subject(self.metadata, self.KIND, self.API)

    @property
    def stopped(self) -> bool:
        return self.spec.suspend or not self.spec.replicas

    @property
    def marked(self) -> bool:
        """kubesnug has put it to sleep. It may have been woken since."""
        return ASLEEP in self.metadata.annotations

    @property
    def asleep(self) -> bool:
        return self.stopped and self.marked

    @property
    def replicas_awake(self) -> int:
        saved = self.metadata.annotations.get(ASLEEP, "").strip()
        return max(int(saved) if saved.isdecimal() and len(saved) < 10 else 1, 1) if self.asleep else self.spec.replicas

    @property
    def rolling_out(self) -> bool:
        return self.KIND == "Deployment" and self.status.updated_replicas < self.status.replicas

    def running(self, replicas: int) -> Json:
        """The spec's field for this count."""
        return {self.FIELD: replicas if self.FIELD == "replicas" else not replicas}


class _Deployment(Scalable, frozen=True):
    KIND = "Deployment"


class _StatefulSet(Scalable, frozen=True):
    KIND = "StatefulSet"


class _CronJob(Scalable, frozen=True):
    KIND, API, FIELD = "CronJob", "batch/v1", "suspend"


SCALABLES: dict[str, Kind[Scalable]] = {
    each.KIND: Kind(f"/apis/{each.API}/{each.KIND.lower()}s", each) for each in (_Deployment, _StatefulSet, _CronJob)
}


def workloads_path(kind: str, namespace: str) -> str:
    root, _, plural = SCALABLES[kind].path.rpartition("/")
    return f"{root}/namespaces/{namespace}/{plural}"


def workload_path(workload: Workload) -> str:
    return f"{workloads_path(workload.kind, workload.namespace)}/{workload.name}"


def is_activator(pod: Meta, home: str) -> bool:
    return pod.namespace == home and ACTIVATOR_LABELS.items() <= pod.labels.items()


def activators_in(home: str) -> Kind[ServingPod]:
    labels = ",".join(map("=".join, ACTIVATOR_LABELS.items()))
    return Kind(f"/api/v1/namespaces/{home}/pods", ServingPod, label_selector=labels)


class _ServicePort(Part, frozen=True):
    port: int
    name: str = ""
    protocol: str = "TCP"
    target_port: int | str = 0
    app_protocol: str | None = None


class _ServiceSpec(Part, frozen=True):
    type: str = "ClusterIP"
    selector: dict[str, str] = field(default_factory=dict)
    ports: tuple[_ServicePort, ...] = ()
    cluster_ip: str = field(name="clusterIP", default="")
    ip_families: tuple[str, ...] = ("IPv4",)
    external_traffic_policy: str = ""
    internal_traffic_policy: str = ""


class AppService(Object, frozen=True):
    spec: _ServiceSpec = _ServiceSpec()


class _Named(Part, frozen=True):
    name: str = ""
    kind: str = ""


class _Metric(Part, frozen=True):
    type: str = ""


class _AutoscalerSpec(Part, frozen=True):
    scale_target_ref: _Named = _Named()
    min_replicas: int = 1
    metrics: tuple[_Metric, ...] = ()


class AppAutoscaler(Object, frozen=True):
    spec: _AutoscalerSpec = _AutoscalerSpec()


class _BindingSpec(Part, frozen=True):
    service_ref: _Named = _Named()
    target_type: str = ""


class TargetGroupBinding(Object, frozen=True):
    """The AWS Load Balancer Controller makes one for each Service behind a load balancer."""

    spec: _BindingSpec = _BindingSpec()


APP_SERVICES = Kind("/api/v1/services", AppService)
AUTOSCALERS = Kind("/apis/autoscaling/v2/horizontalpodautoscalers", AppAutoscaler)
TARGET_GROUP_BINDINGS = Kind("/apis/elbv2.k8s.aws/v1beta1/targetgroupbindings", TargetGroupBinding)
SERVING_PODS = Kind("/api/v1/pods", ServingPod, "status.phase=Running")
