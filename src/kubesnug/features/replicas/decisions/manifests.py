"""Advice as Kubernetes objects."""

from typing import Any

from kubesnug.core.notation import format_duration
from kubesnug.core.objects import Workload
from kubesnug.features.replicas.model import POLICY_API, POLICY_KIND, Scaling

Manifest = dict[str, Any]

API_VERSIONS = {"Rollout": "argoproj.io/v1alpha1"}


def fixed_count(workload: Workload, replicas: int) -> Manifest:
    return _object(_api_version(workload), workload.kind, workload, {"replicas": replicas})


def plain_hpa(workload: Workload, name: str, scaling: Scaling) -> Manifest:
    return _object("autoscaling/v2", "HorizontalPodAutoscaler", workload._replace(name=name), _spec(workload, scaling))


def replica_policy(workload: Workload, scaling: Scaling) -> Manifest:
    prediction = {"enabled": scaling.predict, "capacity": _millicores(scaling.capacity)}
    spec = _spec(workload, scaling) | {"startup": format_duration(scaling.startup), "prediction": prediction}
    return _object(POLICY_API, POLICY_KIND, workload, spec | {"schedule": {"timeZone": str(scaling.schedule.zone)}})


def _spec(workload: Workload, scaling: Scaling) -> Manifest:
    """The target is absolute, so it holds whatever request a pod has."""
    target = {"type": "AverageValue", "averageValue": _millicores(scaling.target)}
    return {
        "scaleTargetRef": {"apiVersion": _api_version(workload), "kind": workload.kind, "name": workload.name},
        "minReplicas": scaling.minimum,
        "maxReplicas": scaling.maximum,
        "metrics": [{"type": "Resource", "resource": {"name": "cpu", "target": target}}],
    }


def _object(version: str, kind: str, named: Workload, spec: Manifest) -> Manifest:
    metadata = {"namespace": named.namespace, "name": named.name}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}


def _api_version(workload: Workload) -> str:
    return API_VERSIONS.get(workload.kind, "apps/v1")


def _millicores(cores: float) -> str:
    return f"{round(cores * 1000)}m"
