"""A request above the owner's is a loan. It is made only where it can be taken back before it holds up a pod."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from enum import Enum, auto

from msgspec.structs import replace

from kubesnug.core.objects import Container
from kubesnug.core.settings import Settings
from kubesnug.core.sizes import Size, size_of
from kubesnug.features.sizing.decisions.containers.qos import qos_class
from kubesnug.features.sizing.decisions.containers.rounding import exceeds
from kubesnug.features.sizing.decisions.live.containers import Fit, Sizable, fit
from kubesnug.features.sizing.decisions.live.terms import SizingBounds, TargetRequests
from kubesnug.features.sizing.model.workloads import Quota


class Lending(Enum):
    AFTER_KILLS = auto()  # what it has, and what an OOM kill has shown it to need
    NO_MORE = auto()  # what it has
    NOTHING = auto()


def is_under_quota(quotas: Iterable[Quota], resource: str) -> bool:
    """Nothing is lent then. The API server would refuse the next pod, and only a back-off would bring it again."""
    return any(key in quota.hard for quota in quotas for key in (resource, f"requests.{resource}"))


def fit_within_loans(
    pod: Sizable,
    aim: TargetRequests | None,
    terms: SizingBounds,
    lending: Mapping[str, Lending],
    settings: Settings,
    now: float,
) -> Fit:
    """`lending` has the resources for which loans are bounded. A request that is added by opt-in is no loan."""
    present = {each.name: size_of(each) for each in pod.containers}
    highest = {}
    for resource, allowed in lending.items():
        if owners := _total(pod.containers, pod.asked, resource):
            keeps = allowed is not Lending.NOTHING and _total(pod.containers, present, resource) > owners
            highest[resource] = present if keeps else pod.asked
    most = {resource: _total(pod.containers, sizes, resource) for resource, sizes in highest.items()}
    if aim:
        aim = aim._replace(requests={key: min(value, most.get(key, value)) for key, value in aim.requests.items()})
    sizes, notes = fit(pod, aim, terms, settings, now)
    killed = any(lesson.killed_at for lesson in terms.lessons.values())
    for resource, ceiling in highest.items():
        excused = resource == "memory" and killed and lending[resource] is Lending.AFTER_KILLS
        if exceeds(_total(pod.containers, sizes, resource), most[resource]) and not excused:
            sizes = with_owners_requests(pod.containers, sizes, ceiling, [resource], pod.frozen)
    return Fit(sizes, notes)


def with_owners_requests(
    containers: Sequence[Container],
    sizes: Mapping[str, Size],
    asked: Mapping[str, Size],
    resources: Collection[str],
    frozen: Collection[tuple[str, str]] = (),
) -> dict[str, Size]:
    """Limits stay, so a Guaranteed pod keeps its requests too."""
    after = dict(sizes)
    for name in (each.name for each in containers if each.role != "init"):
        back = {
            key: value for key, value in asked[name].requests.items() if key in resources and (name, key) not in frozen
        }
        after[name] = replace(sizes[name], requests={**sizes[name].requests, **back})
    before_class, after_class = (
        qos_class(
            [replace(each, requests=side[each.name].requests, limits=side[each.name].limits) for each in containers]
        )
        for side in (sizes, after)
    )
    return after if after_class == before_class else dict(sizes)


def _total(containers: Sequence[Container], sizes: Mapping[str, Size], resource: str) -> float:
    return sum(sizes[each.name].requests.get(resource, 0.0) for each in containers if each.role != "init")
