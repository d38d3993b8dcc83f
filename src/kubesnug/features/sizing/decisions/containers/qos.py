"""Keep a pod's quality-of-service class."""

from collections.abc import Sequence

from kubesnug.core.objects import Container
from kubesnug.core.reasons import Reason
from kubesnug.core.units import RESOURCES
from kubesnug.features.sizing.decisions.containers import rounding
from kubesnug.features.sizing.decisions.containers.draft import Draft
from kubesnug.features.sizing.model.recommendations import Qos
from kubesnug.features.sizing.model.workloads import Kept


def qos_class(containers: Sequence[Container]) -> Qos:
    if all(_fixed(each, resource) for each in containers for resource in RESOURCES):
        return "Guaranteed"
    sized = any(any(each.requests.values()) or any(each.limits.values()) for each in containers)
    return "Burstable" if sized else "BestEffort"


def still_kept(kept: Kept, *, may_change_class: bool) -> Kept:
    """Only Guaranteed pods get cores of their own, so leave to change the class is leave to give those up."""
    return {key: why for key, why in kept.items() if not (may_change_class and why.reason is Reason.WHOLE_CORES)}


def keep_guaranteed(drafts: Sequence[Draft]) -> None:
    for draft in drafts:
        if draft.requests != draft.limits:
            draft.note(Reason.QOS_KEPT, "requests equal limits, so the pod stays Guaranteed")
            draft.requests = dict(draft.limits)


def keep_burstable(drafts: Sequence[Draft]) -> None:
    """Where every request has come to equal its limit, leave one that did not just below."""
    if qos_class([draft.container for draft in drafts]) != "Guaranteed":
        return
    for resource in reversed(RESOURCES):
        for draft in drafts:
            if not _fixed(draft.current, resource):
                limit = draft.limits[resource]
                request = rounding.down(resource, limit - rounding.of_grains(resource, 1))
                was = draft.current.requests.get(resource, 0)
                draft.requests[resource] = max(request, was if was < limit else 0)
                draft.note(Reason.QOS_KEPT, f"the {resource} request is just under its limit, to stay Burstable")
                return


def _fixed(container: Container, resource: str) -> bool:
    return resource in container.limits and container.requests.get(resource) == container.limits[resource]
