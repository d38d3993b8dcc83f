"""Shares a pod's size among its containers, within all that bounds them."""

import math
from collections.abc import Collection, Mapping, Sequence
from itertools import filterfalse
from typing import NamedTuple

from kubesnug.core.objects import Container
from kubesnug.core.reasons import Reason, Why
from kubesnug.core.settings import Settings
from kubesnug.core.sizes import Size, alike, size_of
from kubesnug.core.units import RESOURCES, Amount
from kubesnug.features.sizing.decisions.containers import limit_ranges, qos, rounding
from kubesnug.features.sizing.decisions.containers.draft import Draft, as_pod
from kubesnug.features.sizing.decisions.containers.room import Quotas
from kubesnug.features.sizing.decisions.live.terms import SizingBounds, TargetRequests
from kubesnug.features.sizing.model.records import SizeReason
from kubesnug.features.sizing.model.workloads import WorkloadSpec
from kubesnug.features.sizing.settings import SizingSettings

UNBOUNDED = Amount(math.inf, math.inf)
USUAL_SURGE = 0.25  # a Deployment's default maxSurge
# Smaller changes are not worth a resize.
LEAST_RAISE, LEAST_CUT = 1.02, 0.9


class Sizable(NamedTuple):
    containers: Sequence[Container]  # as they are now
    asked: Mapping[str, Size]
    exists: bool = False  # then its QoS class cannot change
    frozen: Collection[tuple[str, str]] = ()  # by container and resource
    room: Amount = UNBOUNDED  # how far its requests may grow
    kept: Mapping[tuple[str, str], Why] = {}  # requests that are to be the owner's


class Fit(NamedTuple):
    sizes: dict[str, Size]
    notes: list[Why]  # what overrode the desired requests, the weightiest first


def fit(pod: Sizable, desired: TargetRequests | None, bounds: SizingBounds, settings: Settings, now: float) -> Fit:
    """No limit is added or lowered, and nothing is removed."""
    drafts, qos_before = [_open(each, pod) for each in pod.containers], qos.qos_class(pod.containers)
    guaranteed = qos_before == "Guaranteed"
    may_change_class = not pod.exists and (
        bounds.resource_policy.allow_qos_change or settings.of(SizingSettings).allow_qos_change
    )
    kept = qos.still_kept(pod.kept, may_change_class=may_change_class)
    if qos_before == "BestEffort" and not kept and desired and desired.settled and bounds.resource_policy.resize:
        if may_change_class:
            _add_requests(drafts, bounds, settings)
        else:
            drafts[0].note(Reason.QOS_KEPT, "it has no requests, and kubesnug.io/allow-qos-change would give it some")
    for resource in RESOURCES:
        if desired and resource in desired.requests:
            _share(drafts, pod, resource, desired, bounds, settings)
        # Init containers come last, as they follow the others.
        for draft in sorted((each for each in drafts if resource in each.open), key=_is_init):
            if _is_init(draft):
                _follow_apps(draft, drafts, pod, resource)
            _bound(draft, pod.asked[draft.current.name], resource, bounds, now)
            if why := kept.get((draft.current.name, resource)):
                _keep(draft, pod.asked[draft.current.name], resource, why)
    if guaranteed and not may_change_class:
        qos.keep_guaranteed(drafts)
    for resource, room in zip(RESOURCES, pod.room, strict=True):
        _grow_within(drafts, resource, room, with_limits=guaranteed and not may_change_class)
    spec = _spec(pod, bounds)
    limit_ranges.fit(spec, drafts)
    if not guaranteed:
        qos.keep_burstable(drafts)
    class_changed = qos.qos_class([each.container for each in drafts]) != qos_before
    refusal = Why(Reason.QOS_KEPT, "the new size would change its class") if class_changed > may_change_class else None
    if refusal := refusal or _refusal(spec, pod, drafts):
        return Fit({each.name: size_of(each) for each in pod.containers}, [refusal])
    notes = sorted((note for draft in drafts for note in draft.notes), key=lambda why: why.reason != Reason.OOM_KILLED)
    return Fit({draft.current.name: draft.size for draft in drafts}, notes)


def worth_it(before: Mapping[str, Size], after: Mapping[str, Size], resources: Collection[str] = RESOURCES) -> bool:
    for resource in resources:
        old, new = (sum(size.requests.get(resource, 0) for size in each.values()) for each in (before, after))
        if is_large_change(old, new):
            return True
    return any(before[name].limits != size.limits for name, size in after.items())


def is_large_change(old: float, new: float) -> bool:
    return not LEAST_CUT * old <= new <= LEAST_RAISE * old


def next_request(resource: str, current: float, wanted: float, limit: float, least: float, *, may_cut: bool) -> float:
    if math.isclose(wanted, current) or (wanted < current and not may_cut):
        return current
    return min(rounding.up(resource, max(wanted, min(least, current))), limit)


def grown_within(resource: str, current: float, wanted: float, room: float) -> float:
    too_much = rounding.exceeds(wanted - current, room)
    return max(rounding.down(resource, current + room), current) if too_much else wanted


def _open(container: Container, pod: Sizable) -> Draft:
    size = size_of(container)
    draft = Draft.of(Container(container.name, "", container.role, size.requests, size.limits), injected=False)
    if container.role != "init" or not pod.exists:
        draft.open = [key for key, value in size.requests.items() if value and (container.name, key) not in pod.frozen]
    return draft


def _is_init(draft: Draft) -> bool:
    return draft.current.role == "init"


def _add_requests(drafts: Sequence[Draft], bounds: SizingBounds, settings: Settings) -> None:
    """None that an HPA reads, which would wake it at a trigger that nobody chose."""
    for resource, least in zip(RESOURCES, settings.min_requests, strict=True):
        if all(target.resource != resource for target in bounds.hpa_targets):
            for draft in filterfalse(_is_init, drafts):
                draft.requests[resource] = least
                draft.open.append(resource)


def _follow_apps(init: Draft, drafts: Sequence[Draft], pod: Sizable, resource: str) -> None:
    """It ends too soon to be measured. Unless it asks for more than they do, it must not hold the request up."""
    apps = [each for each in drafts if each.current.role == "app"]
    asked = pod.asked[init.current.name].requests.get(resource, math.inf)
    if not rounding.exceeds(asked, sum(pod.asked[each.current.name].requests.get(resource, 0) for each in apps)):
        init.requests[resource] = min(
            asked, rounding.up(resource, sum(each.requests.get(resource, 0) for each in apps))
        )


def _share(
    drafts: Sequence[Draft],
    pod: Sizable,
    resource: str,
    desired: TargetRequests,
    bounds: SizingBounds,
    settings: Settings,
) -> None:
    index, running = RESOURCES.index(resource), list(filterfalse(_is_init, drafts))
    names = {each.current.name for each in running}
    weights = {name: pod.asked[name].requests.get(resource, 0.0) for name in names}
    if desired.settled and bounds.use.keys() >= names and any(bounds.use[name][index] for name in names):
        # A sidecar that is yet to be injected has its part in the history too.
        weights = {name: use[index] for name, use in bounds.use.items()}
    elif not any(weights.values()):
        weights = dict.fromkeys(names, 1.0)
    # The others reserve the part of a container that has no request.
    unreserved = {each.current.name for each in running if not each.requests.get(resource)}
    total = sum(weight for name, weight in sorted(weights.items()) if name not in unreserved)
    for draft in (each for each in running if resource in each.open and total):
        share, limit = (
            desired.requests[resource] * weights[draft.current.name] / total,
            draft.limits.get(resource, math.inf),
        )
        draft.requests[resource] = next_request(
            resource, draft.requests[resource], share, limit, settings.min_requests[index], may_cut=desired.may_cut
        )


def _bound(draft: Draft, asked: Size, resource: str, bounds: SizingBounds, now: float) -> None:
    name, index, resource_policy = draft.current.name, RESOURCES.index(resource), bounds.resource_policy
    had = draft.current.requests.get(resource, draft.requests[resource])
    original = asked.requests.get(resource, had)
    if not resource_policy.resize:
        draft.requests[resource] = original
        draft.notes.append(Why(SizeReason.OWNERS_SIZE, "its workload is not to be sized"))
        return
    # An annotation may keep what its owner asked for, but not get more.
    request = max(
        min(draft.requests[resource], resource_policy.most[index]), min(resource_policy.least[index], original)
    )
    if (floor := bounds.floors.get(name)) and alike(floor.asked, asked):
        if resource == "cpu" and now < floor.throttled_until:
            request = max(request, original, had)
            draft.note(Reason.THROTTLED, f"container {name} is throttled, so it has the CPU that its owner asked for")
        elif resource == "memory" and floor.killed_at:
            request = max(request, min(floor.request, max(resource_policy.most[index], original)))
            if resource in draft.limits:
                draft.limits[resource] = max(draft.limits[resource], floor.limit)
            if request > had or draft.limits != draft.current.limits:
                caveat = "a process that reads its limit once, as a JVM does, gains at its next start"
                draft.note(Reason.OOM_KILLED, f"container {name} was killed for lack of memory; {caveat}")
    for target in bounds.hpa_targets:
        if target.resource == resource and target.container in ("", name) and not _is_init(draft):
            if request != original or had != original:
                draft.note(
                    Reason.HPA_READS_IT, f"HPA {target.hpa} reads the {resource} request, so that stays as declared"
                )
            request = original
    draft.requests[resource] = min(request, draft.limits.get(resource, request))


def _keep(draft: Draft, asked: Size, resource: str, why: Why) -> None:
    draft.requests[resource] = asked.requests.get(resource, draft.current.requests[resource])
    draft.notes.append(why)


def _grow_within(drafts: Sequence[Draft], resource: str, room: float, *, with_limits: bool) -> None:
    resizable = (each for each in drafts if resource in each.open)
    growth = [(each, each.requests[resource] - each.current.requests.get(resource, 0)) for each in resizable]
    room = max(room, 0) - sum(amount for _, amount in growth if amount < 0)
    for draft, amount in growth:
        wanted = draft.requests[resource]
        if (request := grown_within(resource, draft.current.requests.get(resource, 0), wanted, room)) < wanted:
            draft.requests[resource] = request
            if with_limits:
                draft.limits[resource] = draft.requests[resource]
            draft.note(Reason.REQUESTS_DO_NOT_FIT, f"its node has no more {resource} unrequested")
        room = max(room - max(amount, 0), 0)


def _spec(pod: Sizable, bounds: SizingBounds) -> WorkloadSpec:
    return WorkloadSpec(
        workload=bounds.workload,
        template=tuple(pod.containers),
        replicas=bounds.replicas,
        surge=math.ceil(USUAL_SURGE * bounds.replicas),
        limit_ranges=bounds.limit_ranges,
        quotas=bounds.quotas,
    )


def _refusal(spec: WorkloadSpec, pod: Sizable, drafts: Sequence[Draft]) -> Why | None:
    if not any(draft.changed for draft in drafts):
        return None
    if why := limit_ranges.lowered_limit(drafts):
        return why
    before, after = as_pod(spec, pod.containers), as_pod(spec, (draft.container for draft in drafts))
    return limit_ranges.violation(spec, drafts) or Quotas().claim(spec, before, after)
