"""Whether grown pods still fit their quotas and nodes."""

from collections import defaultdict
from collections.abc import Iterator

from kubesnug.core.objects import Pod
from kubesnug.core.reasons import Reason, Why
from kubesnug.core.units import RESOURCES
from kubesnug.features.sizing.decisions.containers.rounding import exceeds
from kubesnug.features.sizing.model.workloads import Quota, WorkloadSpec


class Quotas:
    """Raises add up across workloads. Cuts are not counted on, as nothing says that they are applied first."""

    def __init__(self) -> None:
        self._claimed: defaultdict[tuple[str, str, str], float] = defaultdict(float)

    def claim(self, spec: WorkloadSpec, before: Pod, after: Pod) -> Why | None:
        """Book the growth, or say which quota forbids it."""
        claims, pods = {}, max(spec.replicas, 1)
        for quota, key, resource, old, new in _growth(spec, before, after):
            account = spec.workload.namespace, quota.name, key
            claims[account] = (pods + spec.surge) * new - spec.replicas * old
            needed = quota.used.get(key, 0) + self._claimed[account] + claims[account]
            if exceeds(needed, quota.hard[key]):
                numbers = {f"needed_{resource}": needed, f"allowed_{resource}": quota.hard[key], "surge": spec.surge}
                return Why(Reason.QUOTA_EXCEEDED, f"{key} of quota {quota.name}", numbers)
        for account, amount in claims.items():
            self._claimed[account] += amount
        return None


def _growth(spec: WorkloadSpec, before: Pod, after: Pod) -> Iterator[tuple[Quota, str, str, float, float]]:
    for quota in spec.quotas:
        for resource in RESOURCES:
            requests = before.request(resource), after.request(resource)
            limits = before.limit(resource, unset=0), after.limit(resource, unset=0)
            counted = {resource: requests, f"requests.{resource}": requests, f"limits.{resource}": limits}
            for key, (old, new) in counted.items():
                if key in quota.hard and exceeds(new, old):
                    yield quota, key, resource, old, new


def misfit(spec: WorkloadSpec, before: Pod, after: Pod) -> Why | None:
    """A pod needs one node that holds it. A DaemonSet's needs every node that holds it today."""
    if not spec.node_sizes or not any(map(exceeds, after.requests, before.requests)):
        return None
    held, holds = ([not any(map(exceeds, pod.requests, size)) for size in spec.node_sizes] for pod in (before, after))
    lost = spec.workload.kind == "DaemonSet" and any(was and not now for was, now in zip(held, holds, strict=True))
    if any(holds) and not lost:
        return None
    detail = "some of its nodes are too small for the new pod" if any(holds) else "no node is large enough"
    return Why(Reason.FITS_NO_NODE, detail, {"pod_cpu": after.requests.cpu, "pod_memory": after.requests.memory})
