"""The HPAs, LimitRanges and quotas that apply to a workload."""

from collections import defaultdict

from msgspec.structs import replace

from kubesnug.cluster.kube.convert import amounts
from kubesnug.cluster.kube.hpa import Hpa
from kubesnug.core.objects import Workload
from kubesnug.features.sizing.kube.hpa_targets import (
    percentage_targets,
    resource_targets,
)
from kubesnug.features.sizing.kube.workloads.listing import Listing
from kubesnug.features.sizing.kube.workloads.schema import KubeLimitRange, KubeQuota, RunSpec, Scope
from kubesnug.features.sizing.model.workloads import HpaTarget, LimitRange, Quota


class NamespaceBounds:
    def __init__(self, listing: Listing) -> None:
        self.hpa_targets: defaultdict[Workload, tuple[HpaTarget, ...]] = defaultdict(tuple)
        self.percentages: defaultdict[Workload, tuple[HpaTarget, ...]] = defaultdict(tuple)
        self.max_replicas: dict[Workload, int] = {}
        self.on_other_metrics: set[Workload] = set()
        self.limit_ranges: defaultdict[str, tuple[LimitRange, ...]] = defaultdict(tuple)  # by namespace
        self._quotas: defaultdict[str, list[KubeQuota]] = defaultdict(list)
        for hpa in listing.hpas:
            self.hpa_targets[hpa.workload] += _targets(hpa)
            unconverted = (each.original for each in percentage_targets(hpa) if each.converted is None)
            self.percentages[hpa.workload] += tuple(unconverted)
            self.max_replicas[hpa.workload] = hpa.spec.get("maxReplicas", 0)
            if not all(hpa.resource_metrics):
                self.on_other_metrics.add(hpa.workload)
        for bounds in listing.limit_ranges:
            self.limit_ranges[bounds.metadata.namespace] += read_limit_range(bounds)
        for quota in listing.quotas:
            self._quotas[quota.metadata.namespace].append(quota)

    def quotas(self, namespace: str, pod: RunSpec) -> tuple[Quota, ...]:
        return tuple(
            read_quota(quota)
            for quota in self._quotas[namespace]
            if all(_in_scope(Scope(name, "Exists"), pod) for name in quota.spec.scopes)
            and all(_in_scope(scope, pod) for scope in quota.spec.scope_selector.match_expressions)
        )


def _targets(hpa: Hpa) -> tuple[HpaTarget, ...]:
    """A target that `run` has made absolute follows the template's requests, so no patch may change those."""
    held = {
        each.original.position: replace(each.original, editable=False, converted=True)
        for each in percentage_targets(hpa)
        if each.converted
    }
    return tuple(held.get(each.position, each) for each in resource_targets(hpa, editable=not hpa.metadata.controller))


def read_limit_range(bounds: KubeLimitRange) -> tuple[LimitRange, ...]:
    return tuple(
        LimitRange(
            name=bounds.metadata.name,
            type="Pod" if item.type == "Pod" else "Container",
            min=amounts(item.min),
            max=amounts(item.max),
            max_ratio=amounts(item.max_limit_request_ratio),
            default=amounts(item.default),
            default_request=amounts(item.default_request),
        )
        for item in bounds.spec.limits or ()
        if item.type in ("Container", "Pod")
    )


def read_quota(quota: KubeQuota) -> Quota:
    return Quota(quota.metadata.name, amounts(quota.spec.hard), amounts(quota.status.used))


def _in_scope(scope: Scope, pod: RunSpec) -> bool:
    """Judged for the pod once it has sizes, so it is never BestEffort."""
    match scope.key:
        case "PriorityClass":
            return scope.accepts(pod.priority_class_name or None)
        case "Terminating" | "NotTerminating":
            return bool(pod.active_deadline_seconds) == (scope.key == "Terminating")
        case "CrossNamespacePodAffinity":
            return _looks_across_namespaces(pod)
    return scope.key == "NotBestEffort"


def _looks_across_namespaces(pod: RunSpec) -> bool:
    return any(
        term.namespaces or term.namespace_selector is not None
        for rules in (pod.affinity.pod_affinity, pod.affinity.pod_anti_affinity)
        for term in (
            *rules.required_during_scheduling_ignored_during_execution,
            *(each.pod_affinity_term for each in rules.preferred_during_scheduling_ignored_during_execution),
        )
    )
