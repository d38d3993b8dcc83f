"""Bring sizes within a namespace's LimitRanges. Limits kill, so a ratio is met by raising the request."""

import math
from collections.abc import Callable, Sequence

from kubesnug.core.reasons import Reason, Why
from kubesnug.core.units import RESOURCES
from kubesnug.features.sizing.decisions.containers import rounding
from kubesnug.features.sizing.decisions.containers.draft import Draft, as_pod
from kubesnug.features.sizing.model.workloads import LimitRange, WorkloadSpec

_WORDS = {Reason.LIMIT_RANGE_MIN: "minimum", Reason.LIMIT_RANGE_MAX: "maximum", Reason.LIMIT_RANGE_RATIO: "ratio"}


def fit(spec: WorkloadSpec, drafts: Sequence[Draft]) -> None:
    for resource in RESOURCES:
        bounder = _Bounder(spec, drafts, resource)
        # Each step keeps what the earlier ones have met.
        steps: tuple[tuple[str, Callable[[LimitRange], None]], ...] = (
            ("Container", bounder.container_range),
            ("Pod", bounder.pod_max),
            ("Pod", bounder.pod_min),
            ("Container", bounder.container_ratio),
            ("Pod", bounder.pod_ratio),
        )
        for level, step in steps:
            for bounds in spec.limit_ranges:
                if bounds.type == level:
                    step(bounds)


def violation(spec: WorkloadSpec, drafts: Sequence[Draft]) -> Why | None:
    """What admission would still refuse."""
    for bounds in spec.limit_ranges:
        for group in [drafts] if bounds.type == "Pod" else [[draft] for draft in drafts]:
            for resource in RESOURCES:
                request, limit = _totals(spec, group, resource)
                if rounding.exceeds(bounds.min.get(resource, 0), min(request, limit or request)):
                    return _why(Reason.LIMIT_RANGE_MIN, bounds, resource)
                if rounding.exceeds(max(request, limit), bounds.max.get(resource, math.inf)):
                    return _why(Reason.LIMIT_RANGE_MAX, bounds, resource)
                if resource in bounds.max_ratio and rounding.exceeds(limit, request * bounds.max_ratio[resource]):
                    return _why(Reason.LIMIT_RANGE_RATIO, bounds, resource)
    return None


def lowered_limit(drafts: Sequence[Draft]) -> Why | None:
    """For where no limit may fall. A LimitRange that is newer than the pod would have one do so."""
    for draft in drafts:
        if draft.limit_falls:
            return Why(Reason.LIMIT_RANGE_MAX, f"a limit of {draft.current.name} is above a LimitRange's maximum")
    return None


class _Bounder:
    def __init__(self, spec: WorkloadSpec, drafts: Sequence[Draft], resource: str) -> None:
        self._spec, self._drafts, self._resource = spec, drafts, resource
        self._open = [draft for draft in drafts if resource in draft.open]

    def container_range(self, bounds: LimitRange) -> None:
        resource = self._resource
        least, most = bounds.min.get(resource, 0), bounds.max.get(resource, math.inf)
        for draft in self._open:
            if draft.requests.get(resource, 0) < least:
                draft.set_request(resource, least)
                draft.notes.append(_why(Reason.LIMIT_RANGE_MIN, bounds, resource))
            if draft.limits.get(resource, 0) > most:
                draft.set_limit(resource, most)
                draft.notes.append(_why(Reason.LIMIT_RANGE_MAX, bounds, resource))

    def container_ratio(self, bounds: LimitRange) -> None:
        resource = self._resource
        for draft in self._open if resource in bounds.max_ratio else ():
            limit = draft.limits.get(resource, 0)
            if rounding.exceeds(least := limit / bounds.max_ratio[resource], draft.requests.get(resource, 0)):
                draft.requests[resource] = min(rounding.up(resource, least), limit)
                draft.notes.append(_why(Reason.LIMIT_RANGE_RATIO, bounds, resource))

    def pod_max(self, bounds: LimitRange) -> None:
        """Cuts stand. Raises are granted in the containers' order, as far as the maximum allows."""
        resource, most = self._resource, bounds.max.get(self._resource, math.inf)
        if not rounding.exceeds(max(self._totals(self._drafts)), most):
            return
        wanted = [(draft, draft.requests.get(resource, 0), draft.limits.get(resource)) for draft in self._open]
        for draft, request, limit in wanted:
            draft.requests[resource] = min(request, draft.current.requests.get(resource, 0))
            if limit is not None and resource in draft.current.limits:
                draft.limits[resource] = min(limit, draft.current.limits[resource])
            else:
                draft.limits.pop(resource, None)  # a first limit is given in full or not at all
        for draft, request, limit in wanted:
            if limit is not None and resource in draft.limits:
                self._grant(draft.limits, limit, most, side=1)
            self._grant(draft.requests, min(request, draft.limits.get(resource, request)), most, side=0)
            if (draft.requests[resource], draft.limits.get(resource)) != (request, limit):
                draft.notes.append(_why(Reason.LIMIT_RANGE_MAX, bounds, resource))

    def pod_min(self, bounds: LimitRange) -> None:
        least = bounds.min.get(self._resource, 0)
        self._raise_requests(least, Reason.LIMIT_RANGE_MIN, bounds, past_limits=False)
        self._raise_requests(least, Reason.LIMIT_RANGE_MIN, bounds, past_limits=True)

    def pod_ratio(self, bounds: LimitRange) -> None:
        least = self._totals(self._drafts)[1] / bounds.max_ratio.get(self._resource, math.inf)
        self._raise_requests(least, Reason.LIMIT_RANGE_RATIO, bounds, past_limits=False)

    def _grant(self, amounts: dict[str, float], wanted: float, most: float, side: int) -> None:
        resource = self._resource
        base, amounts[resource] = amounts[resource], wanted
        if rounding.exceeds(total := self._totals(self._drafts)[side], most):
            amounts[resource] = max(rounding.down(resource, wanted - (total - most)), base)

    def _raise_requests(self, least: float, reason: Reason, bounds: LimitRange, *, past_limits: bool) -> None:
        """Raise the containers that run together or, if they cannot get there, one init container."""
        resource = self._resource
        if not rounding.exceeds(least, self._totals(self._drafts)[0]):
            return
        together = [each for each in self._drafts if each.current.role != "init"]
        for group in [together, *([each] for each in self._open if each.current.role == "init")]:
            short, raises = least - self._totals(group)[0], []
            for draft in (each for each in group if resource in each.open):
                request = draft.requests.get(resource, 0)
                most = self._container_max() if past_limits else draft.limits.get(resource, math.inf)
                if (
                    rounding.exceeds(short, 0)
                    and (raised := min(rounding.up(resource, request + short), most)) > request
                ):
                    raises.append((draft, raised))
                    short -= raised - request
            if not rounding.exceeds(short, 0):
                for draft, raised in raises:
                    draft.set_request(resource, raised)
                    draft.notes.append(_why(reason, bounds, resource))
                return

    def _container_max(self) -> float:
        ranges = (each for each in self._spec.limit_ranges if each.type == "Container")
        return min((each.max.get(self._resource, math.inf) for each in ranges), default=math.inf)

    def _totals(self, drafts: Sequence[Draft]) -> tuple[float, float]:
        return _totals(self._spec, drafts, self._resource)


def _totals(spec: WorkloadSpec, drafts: Sequence[Draft], resource: str) -> tuple[float, float]:
    pod = as_pod(spec, (draft.container for draft in drafts), overhead=False)
    return pod.request(resource), pod.limit(resource, unset=0)


def _why(reason: Reason, bounds: LimitRange, resource: str) -> Why:
    detail = f"the {resource} {_WORDS[reason]} for a {bounds.type.lower()} in LimitRange {bounds.name}"
    if reason is Reason.LIMIT_RANGE_RATIO:
        return Why(reason, detail, {"ratio": bounds.max_ratio[resource]})
    return Why(reason, detail, {resource: (bounds.min if reason is Reason.LIMIT_RANGE_MIN else bounds.max)[resource]})
