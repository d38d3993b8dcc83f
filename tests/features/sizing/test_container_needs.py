import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubesnug.core.evidence import Jvm, OomKill, StartUp
from kubesnug.core.reasons import Reason
from kubesnug.core.units import DAY, GIB, HOUR, MIB, STEPS_PER_DAY
from kubesnug.features.sizing.decisions.containers.jvm import Flags, parse_flags
from kubesnug.features.sizing.model.workloads import Probe, Process
from kubesnug.features.sizing.settings import Rule
from tests.support.builders import NOW
from tests.support.sizing import (
    STEPS,
    amounts,
    make_container,
    make_history,
    make_spec,
    reasons,
    size,
    size_with_limits,
)

SLOT = np.arange(STEPS)
DAYS_AGO = (STEPS - 1 - SLOT) // STEPS_PER_DAY


def advice(container, history, *, sizing=None, partial=(), **fields):
    return size_with_limits(
        make_spec(container, **fields), history, sizing=sizing, partial=partial
    ).standalone.containers[0]


def kill(limit, days_ago=1.0, kills=1):
    return OomKill(NOW - days_ago * DAY, limit * MIB, "pod", kills)


def test_a_padded_container_is_cut_to_its_use_with_the_grounds_shown():
    app = advice(make_container((1, 1024), (2, 2048)), make_history(0.1, 200))
    assert (app.recommended.requests, app.recommended.limits) == (amounts(0.11, 277), amounts(2, 277))
    assert (app.why.reason, app.grounds.confidence, app.grounds.covered) == (Reason.FOLLOWS_USE, "high", 14 * DAY)
    assert app.grounds.peak["memory"] == 200 * MIB


def test_a_size_within_the_tolerance_stays():
    container = make_container((0.12, 300), (None, 300))
    assert advice(container, make_history()).why.reason == Reason.RIGHT_SIZED
    assert advice(container, make_history(), sizing={"tolerance": 0}).recommended.requests == amounts(0.11, 277)


def test_sizes_round_up_to_the_regular_ones():
    regular = {"cpu_sizes": (0.5, 0.25), "memory_sizes": (128 * MIB, 256 * MIB)}
    app = advice(make_container((0.115, 1024)), make_history(0.1, 150), sizing=regular)
    assert (app.recommended.requests, app.recommended.limits) == (amounts(0.25, 256), amounts(None, 256))
    assert advice(make_container(), make_history(0.6), sizing=regular).recommended.requests == amounts(0.66, 277)


@pytest.mark.parametrize("rule", Rule)
def test_every_rule_keeps_the_limit_above_a_brief_peak(rule):
    history = make_history(memory=np.where(SLOT == 100, 1126, 450))
    app = advice(make_container(limits=(None, 4096)), history, sizing={"rule": rule})
    assert 1126 * MIB * 1.1 < app.recommended.limits["memory"] < 2 * GIB


def slow_starter(container, budget=90, seen=True):
    starting = SLOT % 1000 == 0
    start_up = StartUp(cpu_peak=2, cpu_seconds=126) if seen else StartUp()
    history = make_history(
        np.where(starting, 0.42, 0.02), steady_cpu=np.where(starting, np.nan, 0.02), start_up=start_up
    )
    probe = Probe(budget - 20) if budget else None
    return advice(container, history, processes={"app": Process(liveness_probe=probe)})


@pytest.mark.parametrize("container", [make_container((0.1, 512), (0.1, 1024)), make_container((4, 512), (4, 512))])
def test_a_cpu_limit_lets_the_start_beat_its_probe(container):
    app = slow_starter(container)
    assert 120 / 90 < app.recommended.limits["cpu"] < 2
    assert Reason.START_UP in reasons(app)


def test_a_jvms_cpu_limit_is_not_cut_before_a_start_was_seen():
    firm, history = make_container((2, 4096), (2, 4096)), make_history(0.02)
    java, other = (advice(firm, history, processes={"app": Process(command_line=each)}) for each in ("java", "nginx"))
    assert (java.recommended.limits["cpu"], other.recommended.limits["cpu"]) == (2, 0.1)


def test_the_request_follows_steady_use_and_not_the_start():
    assert slow_starter(make_container((2, 512), (2, 1024))).recommended.requests["cpu"] == 0.022


def test_a_tight_probe_blocks_a_cut_but_asks_for_no_more_than_a_start_draws():
    assert slow_starter(make_container((4, 512), (4, 512)), budget=20).recommended.limits["cpu"] == 4
    assert slow_starter(make_container((1, 512), (1, 1024)), budget=20).recommended.limits["cpu"] == 2.5


def test_a_cpu_limit_is_not_cut_under_a_probe_until_a_start_was_seen():
    guaranteed = make_container((4, 512), (4, 512))
    assert slow_starter(guaranteed, seen=False).recommended.limits["cpu"] == 4
    assert slow_starter(guaranteed, budget=None, seen=False).recommended.limits["cpu"] == 0.1


def test_a_cpu_limit_without_a_probe_still_lets_it_start_in_five_minutes():
    assert slow_starter(make_container((4, 512), (4, 512)), budget=None).recommended.limits["cpu"] == 0.5


def java(command_line, limit=4096, metrics=None, **history):
    processes = {"app": Process(command_line=command_line)}
    container = make_container((1, 512), (None, limit))
    return advice(container, make_history(memory=600, jvm=metrics, **history), processes=processes)


@pytest.mark.parametrize("limit", [1024, 4096, None])
def test_the_limit_holds_a_fixed_heap_and_the_rest_of_the_jvm(limit):
    app = java("java -Xmx2g -jar app.jar", limit)
    assert (app.recommended.limits["memory"], app.why.reason) == (2560 * MIB, Reason.JVM_HEAP)
    assert app.recommended.requests["memory"] < GIB


@pytest.mark.parametrize(
    ("command_line", "metrics"),
    [("-XX:MaxRAMPercentage=75", None), ("/usr/bin/java -jar a.jar", None), ("", Jvm(3 * GIB, 300 * MIB))],
)
@pytest.mark.parametrize("limit", [4096, None])
def test_a_limit_that_may_size_the_heap_stays(command_line, metrics, limit):
    assert java(command_line, limit, metrics).recommended.limits == amounts(None, limit)


def test_heap_metrics_justify_a_cut_of_a_limit_that_sizes_the_heap():
    app = java("-XX:MaxRAMPercentage=50.0", metrics=Jvm(2 * GIB, 400 * MIB))
    assert app.recommended.limits["memory"] == 1000 * MIB


def test_a_reported_heap_beyond_the_limit_raises_it():
    assert java("", 1024, Jvm(2 * GIB, 400 * MIB)).recommended.limits["memory"] == 2560 * MIB


def test_a_kill_raises_a_limit_that_sizes_the_heap():
    assert java("-XX:MaxRAMPercentage=75", 1000, oom_kills=(kill(1000),)).recommended.limits["memory"] == 1200 * MIB


@pytest.mark.parametrize(
    ("command_line", "flags"),
    [
        ("node javascript.js --lang=java", None),
        ("sh -c 'exec java -Xmx1G -Xmx512m'", Flags(512 * MIB)),
        ('JAVA_OPTS="-XX:MaxHeapSize=1073741824"', Flags(GIB)),
        ("-Xmx2g -XX:MaxRAMPercentage=50", Flags(2 * GIB, 0.5)),
        ("-XX:MaxRAM=4g -XX:MaxRAMFraction=2", Flags(2 * GIB, 0.5)),
        ("java -Xmx$(HEAP) -XX:MaxDirectMemorySize=1g", Flags(off_heap=GIB)),
    ],
)
def test_jvm_flags(command_line, flags):
    assert parse_flags(command_line) == flags


@given(st.lists(st.sampled_from(["-Xmx", "-XX:MaxRAMPercentage=", "-XX:MaxRAMFraction=", "0", "9", ".", "g", " "])))
def test_any_command_line_can_be_read(words):
    assert min(parse_flags("java " + "".join(words))) >= 0


@pytest.mark.parametrize("limits", [False, True])
@pytest.mark.parametrize("sampled", [True, False])
def test_a_kill_proves_more_than_its_limit_whatever_the_samples(sampled, limits):
    history = make_history(memory=40, when=sampled, oom_kills=(kill(256),))
    app = advice(make_container((0.1, 128), (None, 256)), history, kind="CronJob", sizing={"limits": limits})
    assert app.recommended.requests["memory"] == app.recommended.limits["memory"] == 356 * MIB
    assert app.why.reason == Reason.OOM_KILLED


@pytest.mark.parametrize(("days_ago", "limit"), [(6, 2048), (8, 356)])
def test_no_memory_is_cut_soon_after_a_kill(days_ago, limit):
    history = make_history(memory=40, oom_kills=(kill(256, days_ago),))
    app = advice(make_container((0.1, 2048), (None, 2048)), history)
    assert app.recommended.requests["memory"] == app.recommended.limits["memory"] == limit * MIB


@pytest.mark.parametrize(("sized_at", "limit"), [(NOW - 2 * DAY, 356), (NOW - HOUR, 256)])
def test_a_kill_at_an_unrecorded_limit_counts_only_against_the_limit_of_its_time(sized_at, limit):
    history = make_history(memory=40, oom_kills=(kill(np.nan),))
    app = advice(make_container((0.1, 128), (None, 256)), history, sized_at=sized_at)
    assert app.recommended.limits["memory"] == limit * MIB


def test_fifty_kills_at_one_limit_are_one_raise():
    history = make_history(memory=1000, oom_kills=tuple(kill(1024, hours / 24) for hours in range(50)))
    app = advice(make_container((0.1, 1024), (None, 1024)), history)
    assert (app.recommended.limits["memory"], app.grounds.oom_kills) == (1229 * MIB, 50)


@pytest.mark.parametrize(("sizing", "ceiling"), [({}, 4096), ({"oom_ceiling": 2 * GIB}, 2048)])
def test_a_leak_stops_at_the_ceiling(sizing, ceiling):
    limit, kills = 1024, ()
    for _ in range(10):
        kills += (kill(limit),)
        history = make_history(memory=limit, oom_kills=kills)
        app = advice(make_container((0.1, limit), (None, limit)), history, sizing=sizing)
        limit = app.recommended.limits["memory"] / MIB
    assert (limit, app.why.reason) == (ceiling, Reason.OOM_CEILING)


def test_an_old_kill_at_a_small_limit_does_not_cap_what_is_used_now():
    history = make_history(memory=3000, oom_kills=(kill(256, 10),))
    assert advice(make_container((0.1, 8192), (None, 8192)), history).recommended.limits["memory"] > 3200 * MIB


@pytest.mark.parametrize("limits", [False, True])
@pytest.mark.parametrize("used", [0.2, 0.05])
@pytest.mark.parametrize("memory_limit", [512, 1024])
def test_throttled_use_is_a_lower_bound(used, memory_limit, limits):
    container, history = make_container((0.2, 512), (0.2, memory_limit)), make_history(used, throttled=0.6)
    app = advice(container, history, sized_at=NOW - DAY, sizing={"limits": limits})
    assert (app.why.reason, app.grounds.confidence) == (Reason.THROTTLED, "medium")
    assert app.recommended.limits["cpu"] >= 0.3
    assert app.recommended.requests["cpu"] >= 0.2


@pytest.mark.parametrize(("steps", "starved"), [(3, False), (48, True)])
def test_hours_of_throttling_count_and_minutes_do_not(steps, starved):
    history = make_history(throttled=np.where(steps > SLOT % STEPS_PER_DAY, 0.6, 0))
    assert (Reason.THROTTLED in reasons(advice(make_container(limits=(1,)), history))) == starved


@pytest.mark.parametrize(("when", "days"), [(DAYS_AGO < 2, 2), (DAYS_AGO % 7 < 2, 4)])
def test_nothing_is_cut_on_less_than_a_week(when, days):
    result = size_with_limits(make_spec(make_container((1, 1024), (2, 2048)), window=30 * DAY), make_history(when=when))
    alone = result.standalone.containers[0]
    assert (alone.recommended, alone.why.reason) == (alone.current, Reason.SHORT_HISTORY)
    assert (alone.grounds.window, alone.grounds.covered) == (30 * DAY, days * DAY)


def test_a_short_history_raises_sizes_but_adds_no_limit():
    app = advice(make_container((0.01, 64)), make_history(when=DAYS_AGO < 2))
    assert (app.recommended.requests, app.recommended.limits) == (amounts(0.11, 285), {})


def test_partial_data_cuts_nothing():
    app = advice(make_container(limits=(2, 2048)), make_history(), partial=("a store is down",))
    assert (app.recommended, app.why.reason, app.grounds.confidence) == (app.current, Reason.PARTIAL_DATA, "low")


@pytest.mark.parametrize(("window", "kept"), [(None, False), (35 * DAY, True)])
def test_a_workloads_own_window_keeps_a_monthly_peak(window, kept):
    month_end = np.arange(35 * STEPS_PER_DAY) // STEPS_PER_DAY == 10
    history = make_history(np.where(month_end, 2, 0.1), np.where(month_end, 2000, 200), steps=len(month_end))
    requests = advice(make_container(), history, window=window).recommended.requests
    assert (requests["cpu"] > 2, requests["memory"] > 2000 * MIB) == (kept, kept)


def test_a_tiny_service_stays_tiny():
    assert advice(make_container((0.01, 32)), make_history(0.002, 20)).recommended.requests == amounts(0.003, 32)
    idle = advice(make_container((0.01, 32)), make_history(0, 1))
    assert (idle.recommended.requests, idle.recommended.limits) == (amounts(0.001, 4), amounts(None, 16))
    assert Reason.AT_FLOOR in reasons(idle)


def test_a_resource_without_samples_keeps_its_size():
    app = advice(make_container(), make_history(cpu=np.nan))
    assert (app.recommended.requests, app.why.reason) == (amounts(1, 277), Reason.NO_DATA)
    unseen = advice(make_container(), None)
    assert (unseen.recommended, unseen.why.reason, unseen.grounds.confidence) == (None, Reason.NO_DATA, "none")


def test_a_nightly_job_is_sized_by_its_runs_and_changes_at_the_next():
    history = make_history(2, when=SLOT % STEPS_PER_DAY < 2, steady_cpu=np.nan)
    proposal = size(make_spec(make_container((8, 1024)), kind="CronJob"), history).standalone
    assert proposal.patch["app"].requests["cpu"] == 2.2
    assert Reason.NEXT_RUN in reasons(proposal)


@pytest.mark.parametrize("history", [None, make_history(np.nan, 3, when=SLOT % 100 == 0)])
def test_a_job_that_ends_between_scrapes_has_not_enough_data(history):
    app = advice(make_container(), history, kind="CronJob")
    assert (app.recommended, app.why.reason) == (None, Reason.NOT_ENOUGH_DATA)
