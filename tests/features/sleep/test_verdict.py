"""When an app may sleep, by its schedule and by its readings."""

from datetime import datetime
from zoneinfo import ZoneInfo

import msgspec
import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from typer.testing import CliRunner

from kubesnug.app.cli.main import app as cli
from kubesnug.core.objects import Workload
from kubesnug.core.reasons import Why
from kubesnug.features.replicas.decisions.schedule import scheduled_count
from kubesnug.features.replicas.files import read_policy
from kubesnug.features.replicas.policy import BadFieldError, PolicySpec, check_target, scaling_of
from kubesnug.features.replicas.settings import ReplicaSettings
from kubesnug.features.sleep.decisions.verdict import Circumstances, judge
from kubesnug.features.sleep.model import ActivityForecast, App, SleepReason, SleepRecord
from tests.support.examples import ROOT
from tests.support.sleep import policy

OFFICE_HOURS = ROOT / "examples/replicas/office-hours.yaml"
NOW, WEB = 1_767_600_000.0, Workload("shop", "Deployment", "web")
FLAGS = {"opted_in": True, "by_idleness": True, "with_namespace": False}
APP = App(workload=WEB, replicas=1, services=(), routes=(), pinned=None, unwakeable=None, despite=frozenset(), **FLAGS)
IDLE = ActivityForecast(NOW - 60, 0, stay_up=False, wake_up=False, own_work=False, open_connections=False)
IN_DOUBT = {"uncounted_traffic": True, "since": NOW - 3600}
CASE = Circumstances(NOW, False, None, IDLE, activators=True, rolling_out=False, namespace_used_at=0)


def verdict(app=APP, record=None, **case):
    found = judge(app, SleepRecord(version=1, workload=WEB, **record or {}), CASE._replace(**case), 900, 180)
    return found.why.reason if found.up else None


def counts(spec, *times):
    schedule = scaling_of(spec, ReplicaSettings()).schedule
    moments = (datetime.fromisoformat(each).replace(tzinfo=ZoneInfo("Europe/Prague")) for each in times)
    return [scheduled_count(schedule, each.timestamp(), 300) for each in moments]


def spec_of(kind="Deployment", **spec):
    return msgspec.convert(policy("shop", kind, **spec)["spec"], PolicySpec)


def test_three_replicas_on_weekdays_in_prague_and_otherwise_none():
    friday = [f"2026-03-27T{each}" for each in ("06:24:59", "06:25", "22:09:59", "22:10")]
    after_the_clocks_change = "2026-03-28T12:00", "2026-03-30T06:24:59", "2026-03-30T06:25"
    assert counts(read_policy(OFFICE_HOURS), *friday, *after_the_clocks_change) == [0, 3, 3, 0, 0, 0, 3]


def test_a_window_of_zero_is_a_time_to_sleep_unless_a_higher_one_is_open():
    night = {"name": "night", "start": "0 22 * * *", "end": "0 6 * * *", "replicas": 0}
    launch = {"name": "launch", "start": "2026-03-04T01:00", "end": "2026-03-04T02:00", "replicas": 5}
    spec = spec_of(minReplicas=2, schedule={"timeZone": "Europe/Prague", "windows": [night], "dates": [launch]})
    times = "03T21:59", "03T22:00", "04T01:30", "04T05:54", "04T05:55"
    assert counts(spec, *(f"2026-03-{each}" for each in times)) == [None, 0, 5, 0, None]


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        (spec_of("Namespace", minReplicas=1), "must be 0 for a Namespace"),
        (spec_of("CronJob", maxReplicas=3), "takes only minReplicas: 0"),
        (spec_of("Rollout"), "only a Deployment, StatefulSet, CronJob or Namespace"),
    ],
)
def test_a_policy_that_cannot_be_followed_says_why(spec, cause):
    with pytest.raises(BadFieldError, match=cause):
        check_target(spec, "shop")


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        ({}, None),
        ({"forecast": None}, "NoData"),
        ({"forecast": IDLE._replace(read_until=NOW - 400)}, "NoData"),
        ({"forecast": None, "asleep": True}, None),
        ({"forecast": IDLE._replace(stay_up=True)}, "InUse"),
        ({"forecast": IDLE._replace(wake_up=True), "asleep": True}, "RequestExpected"),
        ({"forecast": IDLE._replace(own_work=True)}, "OwnWork"),
        ({"forecast": IDLE._replace(open_connections=True)}, "OpenConnections"),
        ({"forecast": IDLE._replace(own_work=True), "app": replace(APP, despite=frozenset({"ownwork"}))}, None),
        ({"asleep": True, "record": IN_DOUBT}, "OwnWork"),
        ({"asleep": True, "record": IN_DOUBT | {"since": NOW - 3000}}, None),
        ({"asleep": True, "record": IN_DOUBT | {"requested": True}}, None),
        ({"asleep": True, "record": IN_DOUBT, "app": replace(APP, despite=frozenset({"ownwork"}))}, None),
        ({"record": {"woken_at": NOW - 800, "woken_by": SleepReason.OWN_WORK}}, "InUse"),
        ({"activators": False, "asleep": True}, "NoActivator"),
        ({"rolling_out": True}, "RolloutInProgress"),
        ({"record": {"woken_at": NOW - 30, "woken_by": SleepReason.REQUESTED}}, "NoData"),
        ({"record": {"woken_at": NOW - 100, "woken_by": SleepReason.REQUESTED}}, None),
        ({"record": {"woken_at": NOW - 800, "woken_by": SleepReason.CHANGED}}, "InUse"),
        ({"scheduled": 3}, "Schedule"),
        ({"scheduled": 0, "forecast": None, "activators": False}, None),
        ({"scheduled": 0, "forecast": IDLE._replace(last_request=NOW - 800)}, "InUse"),
        ({"asleep": True, "record": {"reason": SleepReason.SCHEDULE}}, "Schedule"),
    ],
)
def test_an_app_sleeps_only_while_nothing_speaks_against_it(case, reason):
    assert verdict(**case) == reason


@given(st.booleans(), st.sampled_from([None, 0, 2]), st.booleans())
def test_what_no_request_would_wake_sleeps_only_by_schedule_and_what_is_pinned_never(asleep, scheduled, activators):
    case, why = {"asleep": asleep, "scheduled": scheduled, "activators": activators}, Why(SleepReason.MESH)
    assert verdict(replace(APP, pinned=why), **case)
    assert (verdict(replace(APP, unwakeable=why), **case) is None) == (scheduled == 0)


def backtest(folder, values, *options):
    times = pl.datetime_range(datetime(2026, 1, 5), datetime(2026, 2, 1), "1m", eager=True)[: len(values)]  # noqa: DTZ001
    pl.DataFrame({"time": times, "value": values}).write_csv(folder / "load.csv")
    arguments = [folder / "load.csv", "--per-replica=10", "--decisions", folder / "out.csv", *options]
    done = CliRunner().invoke(cli, ["replicas", "backtest", *map(str, arguments)])
    assert done.exit_code == 0, done.output
    return pl.read_csv(folder / "out.csv")["replicas"].to_numpy()


def test_a_backtest_follows_a_policy_to_zero_and_wakes_for_load(tmp_path):
    values = np.zeros(2 * 1440)
    values[600:900], values[1440 + 120] = 1, 1
    asked = backtest(tmp_path, values, "--policy", OFFICE_HOURS)  # Prague is an hour ahead of the file
    assert asked[[0, 5 * 60 + 24, 5 * 60 + 25, 21 * 60 + 9, 21 * 60 + 10]].tolist() == [0, 0, 3, 3, 0]
    assert asked[[1440 + 120, 1440 + 121, 1440 + 135, 1440 + 137]].tolist() == [0, 1, 1, 0]


def test_a_backtest_from_zero_sleeps_through_idle_nights_but_not_through_gaps(tmp_path):
    values = np.tile(np.repeat([0.0, 1.0, 0.0], 480), 4)
    values[-300:] = np.nan
    asked = backtest(tmp_path, values, "--min=0")
    assert asked[-1440:-1100].max() == 0
    assert asked[-950:-480].min() == asked[-290:].min() == 1
