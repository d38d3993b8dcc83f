"""What keeps an app from sleeping, with the way to allow it."""

import re
from collections.abc import Collection, Iterable, Iterator

import msgspec

from kubesnug.cluster.kube.convert import SAFE_TO_EVICT, asks_to_stay
from kubesnug.cluster.kube.gitops import tool_of
from kubesnug.cluster.kube.local_data import is_scratch, volumes_on_node
from kubesnug.cluster.kube.schema import Json, KubePod, Meta, Part, PodTemplate
from kubesnug.core.reasons import Why
from kubesnug.features.sleep.kube.objects import AppAutoscaler, AppService, Scalable
from kubesnug.features.sleep.model import Route, RoutePort, SleepReason

DESPITE = "kubesnug.io/sleep-despite"
# They guard more than the app itself, so only whoever may edit the namespace can waive them.
GUARDING = (SleepReason.NETWORK_POLICY, SleepReason.MESH)
# Labels that its controller adds to each pod.
OF_ONE_POD = {
    "statefulset.kubernetes.io/pod-name",
    "apps.kubernetes.io/pod-index",
    "controller-revision-hash",
    "pod-template-hash",
}
MESH_PROXIES = {
    "istio-proxy": "Istio",
    "linkerd-proxy": "Linkerd",
    "kuma-sidecar": "Kuma",
    "consul-dataplane": "Consul",
}
_MESH_SWITCHES = {
    "Istio": (("sidecar.istio.io/inject", "istio-injection", "istio.io/rev"), ("istio.io/dataplane-mode",)),
    "Linkerd": (("linkerd.io/inject",),),
    "Kuma": (("kuma.io/sidecar-injection",),),
    "Consul": (("consul.hashicorp.com/connect-inject",),),
}
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


class _Applied(Part, frozen=True):
    spec: Json = msgspec.field(default_factory=dict)


def waived(found: Meta, namespace: Meta) -> frozenset[str]:
    own, shared = (set(re.findall("[a-z]+", each.annotations.get(DESPITE, "").lower())) for each in (found, namespace))
    return frozenset(shared | (own - {each.lower() for each in GUARDING}))


def unless_waived(reason: SleepReason, cause: str, despite: Collection[str], better: str = "") -> Iterator[Why]:
    if reason.lower() not in despite:
        where = "its namespace" if reason in GUARDING else "it"
        yield Why(
            reason, f"{cause}; {better}{', or ' * bool(better)}to allow that, annotate {where} {DESPITE}={reason}"
        )


def pins(found: Scalable, autoscalers: Iterable[AppAutoscaler], despite: Collection[str]) -> Iterator[Why]:
    """Against scaling it to zero, even by a schedule."""
    template = found.spec.template
    if found.spec.persistent_volume_claim_retention_policy.when_scaled == "Delete":
        cause = "its volumes would be deleted; set persistentVolumeClaimRetentionPolicy.whenScaled to Retain"
        yield Why(SleepReason.LOCAL_DATA, cause)
    if owner := found.metadata.controller:
        cause = f"{owner.kind} {owner.name} owns it, and may put its {found.FIELD} back"
        yield from unless_waived(SleepReason.OTHER_CONTROLLER, cause, despite)
    for hpa in autoscalers:
        if (owner := hpa.metadata.controller) and owner.kind == "ScaledObject":
            yield Why(SleepReason.OTHER_CONTROLLER, f"KEDA's ScaledObject {owner.name} would scale it up again")
        elif not hpa.spec.min_replicas:
            yield Why(SleepReason.OTHER_CONTROLLER, f"HPA {hpa.metadata.name} scales it from zero itself")
    if tool := reverting_tool(found):
        cause = f"{tool} would put spec.{found.FIELD} back, unless it is told to ignore that field"
        yield from unless_waived(SleepReason.GITOPS, cause, despite, "leave the field out in Git")
    if asks_to_stay(KubePod(template.metadata)):
        yield from unless_waived(SleepReason.DO_NOT_DISRUPT, "its pods are marked as not to be disrupted", despite)
    if volume := next(_data_volumes(template), None):
        yield from unless_waived(SleepReason.LOCAL_DATA, f"what is in the emptyDir {volume} would be lost", despite)


def reverting_tool(found: Scalable) -> str:
    """The GitOps tool that keeps it, unless Git is known to leave the count out."""
    meta = found.metadata
    if not (tool := tool_of(meta, [each.manager for each in meta.managed_fields])):
        return ""
    applied = [each for each in meta.managed_fields if each.manager.startswith(tool.managers)]
    if on_server := [each for each in applied if each.operation == "Apply"]:
        stated = any(getattr(each.fields_v1.spec, found.FIELD) for each in on_server)
    else:
        try:
            stated = found.FIELD in msgspec.json.decode(meta.annotations.get(_LAST_APPLIED, ""), type=_Applied).spec
        except (msgspec.DecodeError, RecursionError):
            stated = True
    return tool.name * stated


def _data_volumes(template: PodTemplate) -> Iterator[str]:
    marks = template.metadata.annotations
    for volume in volumes_on_node(template.spec, marks.get(f"{SAFE_TO_EVICT}-local-volumes", "")):
        if volume.empty_dir and marks.get(SAFE_TO_EVICT) != "true" and not is_scratch(template.spec, volume):
            yield volume.name


def mesh_of(template: PodTemplate, namespace: Meta) -> str:
    """The mesh that its next pod would join. A pod's own switch comes before its namespace's."""
    for each in (*template.spec.containers, *template.spec.init_containers):
        if each.name in MESH_PROXIES:
            return MESH_PROXIES[each.name]
    places = [each.annotations | each.labels for each in (template.metadata, namespace)]
    for mesh, switches in _MESH_SWITCHES.items():
        for names in switches:
            said = (place[name] for place in places for name in names if name in place)
            if next(said, "false").lower() not in ("false", "disabled", "none"):
                return mesh
    return ""


def to_route(service: AppService) -> Route | None:
    """Without ports for metrics, whose scrapes would wake the app. None if there is no other port."""
    meta, spec = service.metadata, service.spec
    ports = [each for each in spec.ports if "metrics" not in each.name]
    if not spec.selector or spec.type == "ExternalName" or (spec.ports and not ports):
        return None
    served = (RoutePort(p.name, p.port, p.target_port or p.port, p.app_protocol) for p in ports if p.protocol == "TCP")
    return Route(meta.name, meta.uid, spec.ip_families, spec.selector, tuple(served))


def service_obstacles(service: AppService, others: Collection[str], to_pods: bool) -> Iterator[tuple[SleepReason, str]]:
    """Against an activator in its endpoints. `others` are the other workloads that it selects."""
    name, spec = f"Service {service.metadata.name}", service.spec
    if spec.cluster_ip == "None":
        yield SleepReason.HEADLESS, f"{name} is headless, so its clients would find no address and wake nothing"
    if others:
        yield SleepReason.SHARED_SERVICE, f"{name} also selects {min(others)}, so its requests would not wake this one"
    if OF_ONE_POD & spec.selector.keys():
        yield SleepReason.SHARED_SERVICE, f"{name} selects only some of its pods, so its requests would not wake it"
    if "Local" in (spec.external_traffic_policy, spec.internal_traffic_policy):
        yield SleepReason.LOCAL_TRAFFIC, f"{name} keeps traffic on its node, where no activator may be to wake it"
    if to_pods or "cloud.google.com/neg-status" in service.metadata.annotations:
        yield SleepReason.DIRECT_TO_PODS, f"a cloud's load balancer sends {name}'s requests straight to pods"
    if protocols := {each.protocol for each in spec.ports} - {"TCP"}:
        yield SleepReason.NOT_TCP, f"{name} has a {min(protocols)} port, and only TCP can wake it"
