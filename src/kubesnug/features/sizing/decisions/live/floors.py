"""The floors that OOM kills and throttling put under the sizes of a workload's containers."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from kubesnug.core.evidence import START_UP
from kubesnug.core.settings import Settings
from kubesnug.core.sizes import Size, alike
from kubesnug.core.units import DAY
from kubesnug.features.sizing.decisions.containers import rounding
from kubesnug.features.sizing.decisions.containers.needs import oom_ceiling
from kubesnug.features.sizing.decisions.rules.vpa import after_oom_kill
from kubesnug.features.sizing.model.records import LearnedFloor
from kubesnug.features.sizing.settings import LiveSizingSettings, SizingSettings


class Kill(NamedTuple):
    time: float
    asked: Size
    had: Size  # when it was killed
    most: float  # the memory that a pod can get on its node


def after_kills(known: LearnedFloor | None, kills: Sequence[Kill], settings: Settings) -> tuple[LearnedFloor, bool]:
    """The floor, and whether it has hit its ceiling. Kills at one limit, however many, lead to one raise."""
    asked = kills[-1].asked
    floor, capped = _still_valid(known, asked), False
    for kill in [each for each in kills if each.time > floor.killed_at and alike(each.asked, asked)]:
        limit, original = kill.had.limits.get("memory", 0.0), asked.requests.get("memory", 0.0)
        at_limit = 0 < limit < kill.most  # or else its node ran out
        first = asked.limits.get("memory", limit) if at_limit else original
        ceiling = min(oom_ceiling(first, settings), kill.most)
        if at_limit and not settings.of(LiveSizingSettings).raise_limits:
            ceiling = limit
        demand = after_oom_kill(limit if at_limit else kill.had.requests.get("memory", 0.0))
        size = min(rounding.up("memory", demand), rounding.down("memory", ceiling))
        capped |= size < demand
        floor = replace(
            floor,
            killed_at=max(floor.killed_at, kill.time),
            request=max(floor.request, original, size),
            limit=max(floor.limit, size * at_limit),
        )
    return floor, capped


def after_throttling(known: LearnedFloor | None, asked: Size, age: float, now: float) -> LearnedFloor:
    """A start is often throttled and says little about what follows, so it is soon forgotten."""
    floor, span = _still_valid(known, asked), START_UP if age < 2 * START_UP else DAY
    return floor if floor.throttled_until > now + span / 2 else replace(floor, throttled_until=now + span)


def aged(floor: LearnedFloor, settings: Settings, now: float, *, has_pods: bool) -> LearnedFloor | None:
    """After the cool-off the request follows use again. The limit that was needed stays while the workload does."""
    if now - floor.killed_at >= settings.of(SizingSettings).oom_cool_off:
        floor = replace(floor, request=0.0, limit=floor.limit * has_pods)
    return floor if floor.request or floor.limit or now < floor.throttled_until else None


def _still_valid(known: LearnedFloor | None, asked: Size) -> LearnedFloor:
    return known if known and alike(known.asked, asked) else LearnedFloor(asked=asked)
