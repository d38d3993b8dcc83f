"""Whether one app should be up now, and why."""

from typing import NamedTuple

from kubesnug.core.reasons import Why
from kubesnug.core.units import HOUR, MINUTE
from kubesnug.features.sleep.model import ActivityForecast, App, SleepReason, SleepRecord

# A minute is read soon after its end.
READING_LAG = 2 * MINUTE
# What an app fetches, as from a queue, looks like requests until it sleeps and no connection comes.
LONGEST_SLEEP_IN_DOUBT = HOUR
WAIVER = "to allow that, annotate it kubesnug.io/sleep-despite="


class Circumstances(NamedTuple):
    now: float
    asleep: bool
    scheduled: int | None  # the replicas that its schedule asks for; None where it says nothing
    forecast: ActivityForecast | None
    activators: bool  # one is Ready, or was a moment ago
    rolling_out: bool
    namespace_used_at: float  # the latest `used_at` of the apps that share its schedule


class Verdict(NamedTuple):
    up: bool
    why: Why


def used_at(record: SleepRecord, forecast: ActivityForecast | None) -> float:
    """When somebody last wanted it."""
    asked = record.woken_by in (SleepReason.REQUESTED, SleepReason.CHANGED)
    return max(record.woken_at * asked, forecast.last_request if forecast else 0.0)


def judge(app: App, record: SleepRecord, case: Circumstances, keep_awake: float, max_age: float) -> Verdict:
    """`max_age` is that of a reading."""
    if not app.opted_in:
        return _up(SleepReason.NOT_OPTED_IN, "it is no longer opted in")
    if app.pinned:
        return Verdict(True, app.pinned)
    if not case.asleep and record.woken_by is SleepReason.NO_ACTIVATOR and case.now < record.woken_at + keep_awake:
        return _up(SleepReason.NO_ACTIVATOR, record.detail)
    if case.scheduled == 0:
        own = 0.0 if case.asleep or app.workload.kind == "CronJob" else used_at(record, case.forecast)
        if case.now < max(own, case.namespace_used_at * app.follows) + keep_awake:
            return _up(SleepReason.IN_USE, "it or an app that may need it was used a moment ago")
        return Verdict(False, Why(SleepReason.SCHEDULE, "its schedule asks for no replica"))
    if case.scheduled or not app.by_idleness or (case.asleep and record.reason is SleepReason.SCHEDULE):
        return _up(SleepReason.SCHEDULE, "its schedule keeps it up")
    if app.unwakeable:
        return Verdict(True, app.unwakeable)
    if not case.activators:
        return _up(SleepReason.NO_ACTIVATOR, "no activator is Ready, so no request would wake it")
    if case.asleep and case.forecast and case.forecast.wake_up:
        return _up(SleepReason.EXPECTED, "a request is likely soon")
    in_doubt = record.uncounted_traffic and not record.requested and SleepReason.OWN_WORK.lower() not in app.despite
    if case.asleep and in_doubt and case.now >= record.since + LONGEST_SLEEP_IN_DOUBT:
        cause = "its traffic may be work of its own, so it sleeps an hour at a time until a connection has woken it"
        return _up(SleepReason.OWN_WORK, f"{cause}; {WAIVER}{SleepReason.OWN_WORK}")
    if not case.asleep and (why := _reason_to_stay(app, record, case, keep_awake, max_age)):
        return Verdict(True, why)
    return Verdict(False, Why(SleepReason.IDLE, "it is idle, and no request is expected soon"))


def _reason_to_stay(
    app: App, record: SleepRecord, case: Circumstances, keep_awake: float, max_age: float
) -> Why | None:
    forecast = case.forecast
    if record.woken_by not in (SleepReason.REQUESTED, SleepReason.EXPECTED) and case.now < record.woken_at + keep_awake:
        return Why(SleepReason.IN_USE, "it was woken a moment ago")
    if case.rolling_out:
        return Why(SleepReason.ROLLOUT, "a release is under way")
    if forecast is None or forecast.read_until < max(record.woken_at, case.now - max_age - READING_LAG):
        return Why(SleepReason.NO_DATA, "Prometheus has no fresh count of its requests, nor enough of its network use")
    in_use = Why(SleepReason.IN_USE, "it is in use, or likely to be soon") if forecast.stay_up else None
    return kept_up_by(app, forecast.own_work, forecast.open_connections) or in_use


def kept_up_by(app: App, own_work: bool, open_connections: bool) -> Why | None:
    for reason, holds, cause in (
        (SleepReason.OWN_WORK, own_work, "it works without requests, and that work would not wake it"),
        (SleepReason.OPEN_CONNECTIONS, open_connections, "it has connections open, which would be cut"),
    ):
        if holds and reason.lower() not in app.despite:
            return Why(reason, f"{cause}; {WAIVER}{reason}")
    return None


def _up(reason: SleepReason, detail: str) -> Verdict:
    return Verdict(True, Why(reason, detail))
