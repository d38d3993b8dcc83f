"""Shares out a raise of a pod's requests among its containers, as far as a resize may go."""

import math

from kubesnug.core.objects import Pod
from kubesnug.core.units import MIB, RESOURCES, Amount

GRAIN = {"cpu": 0.001, "memory": float(MIB)}


def raised_requests(pod: Pod, qos_class: str, wanted: Amount) -> dict[str, dict[str, float]]:
    """The new requests of the containers that change. A resize keeps the QoS class and stays within limits."""
    if qos_class != "Burstable" or pod.pod_requests or pod.pod_limits:
        return {}
    changes: dict[str, dict[str, float]] = {}
    for resource, amount in zip(RESOURCES, wanted, strict=True):
        if amount > pod.request(resource):
            for name, request in _share_out(pod, resource, amount).items():
                changes.setdefault(name, {})[resource] = request
    if changes and _would_be_guaranteed(pod, changes):
        requests = next(iter(changes.values()))
        resource = next(iter(requests))
        requests[resource] -= min(GRAIN[resource], requests[resource])
    return changes


def _share_out(pod: Pod, resource: str, amount: float) -> dict[str, float]:
    running = sum(each.requests.get(resource, 0.0) for each in pod.containers if each.role != "init")
    grain = GRAIN[resource]
    short = math.ceil(round((amount - running - pod.overhead.get(resource, 0.0)) / grain, 6)) * grain
    requests = {}
    apps = [each for each in pod.containers if each.role == "app"]
    for container in sorted(apps, key=lambda each: -each.requests.get(resource, 0.0)):
        before = container.requests.get(resource, 0.0)
        after = min(before + short, container.limits.get(resource, math.inf))
        if after - before > grain / 2:
            requests[container.name] = after
            short -= after - before
    return requests


def _would_be_guaranteed(pod: Pod, changes: dict[str, dict[str, float]]) -> bool:
    return all(
        math.isclose({**each.requests, **changes.get(each.name, {})}.get(resource, 0.0), each.limits.get(resource, -1))
        for each in pod.containers
        for resource in RESOURCES
    )
