import json
import random

import pytest
from msgspec.structs import replace
from typer.testing import CliRunner

from kubesnug.app.cli.main import app
from kubesnug.features.queues.model import Job, JobLog, LoggedJob
from kubesnug.features.queues.replay.compare import compare
from kubesnug.features.queues.replay.schedulers import SCHEDULERS
from kubesnug.features.queues.settings import QueueSettings


def log_of(*rows):
    """Each row is a user, a time of submission, cores, a duration and a time limit."""
    jobs = (
        LoggedJob(Job(key=str(number), queue=user, task={"cpu": cpu}, submitted=at, run_time=limit), duration)
        for number, (user, at, cpu, duration, limit) in enumerate(rows)
    )
    return JobLog("log", tuple(jobs))


def random_log(seed):
    draw = random.Random(seed)
    times = sorted(draw.randrange(0, 200_000, 1000) for _ in range(300))
    sizes, limits = [1, 1, 2, 8, 20], [3000, 30_000, float("inf")]
    return log_of(
        *((draw.choice("aaabcd"), at, draw.choice(sizes), draw.randrange(9000), draw.choice(limits)) for at in times)
    )


def runs_of(log, cores, policy):
    return compare(log, {"cpu": cores}, QueueSettings(), [policy]).runs[policy]


@pytest.mark.parametrize("policy", SCHEDULERS)
@pytest.mark.parametrize("seed", range(3))
def test_every_job_runs_to_its_end_within_the_cluster(policy, seed):
    log = random_log(seed)
    runs, jobs = runs_of(log, 24, policy), {each.job.key: each for each in log.jobs}
    last = {run.job: run for run in sorted(runs, key=lambda run: run.start)}
    assert {key: run.end - run.start for key, run in last.items()} == {key: jobs[key].duration for key in jobs}
    assert all(run.start >= jobs[run.job].job.submitted for run in runs)
    for at in {run.start for run in runs}:
        assert sum(jobs[run.job].job.task["cpu"] for run in runs if run.start <= at < run.end) <= 24


def test_no_decision_knows_how_long_a_job_will_really_run():
    log, moment = random_log(0), 100_000
    runs = runs_of(log, 24, "fair")
    ended = {run.job for run in {run.job: run for run in runs}.values() if run.end <= moment}
    later = (each if each.job.key in ended else replace(each, duration=each.duration + 50_000) for each in log.jobs)
    starts = [
        {run[:2] for run in each if run.start <= moment}
        for each in (runs, runs_of(replace(log, jobs=tuple(later)), 24, "fair"))
    ]
    assert starts[0] == starts[1]
    assert len(starts[0]) > 50


@pytest.mark.parametrize(
    ("policy", "starts"),
    [
        ("strict-fifo", [0, 100, 200, 200]),
        ("best-effort-fifo", [0, 502, 2, 3]),
        ("fair", [0, 100, 200, 3]),
    ],
)
def test_each_rule_treats_a_waiting_large_job_in_its_own_way(policy, starts):
    log = log_of(("a", 0, 2, 100, 100), ("a", 1, 4, 100, 100), ("a", 2, 1, 500, 500), ("a", 3, 1, 50, 50))
    assert [run.start for run in sorted(runs_of(log, 4, policy))] == starts


def test_without_lending_a_user_keeps_to_a_slice_or_to_one_larger_job():
    log = log_of(("a", 0, 2, 10, 10), ("a", 0, 1, 10, 10), ("b", 50, 3, 10, 10), ("b", 50, 1, 10, 10))
    assert [run.start for run in sorted(runs_of(log, 4, "no-lending"))] == [0, 10, 50, 60]


@pytest.fixture
def log(tmp_path):
    rows = ["b1,b,2026-01-01 00:00,7200,1", "b2,b,2026-01-01 00:00,7200,1", "a1,a,2026-01-01 00:10,1800,1"]
    (path := tmp_path / "[red]log.csv").write_text(
        "\n".join(["job,user,submit,duration_s,cpu", *rows, "huge,a,2026-01-01 00:00,1,3"])
    )
    return path


def replay(*arguments):
    return CliRunner().invoke(app, ["queues", "replay", *map(str, arguments)])


def test_the_command_writes_a_row_for_each_run_and_scores_them(log, tmp_path):
    answer = json.loads(replay(log, "--cores", 2, "--decisions", tmp_path / "out.csv", "-o", "json").stdout)
    assert (tmp_path / "out.csv").read_text().replace("2026-01-01T", "").split() == [
        "job,start,end",
        "b2,00:00:00Z,00:10:30Z",
        "b1,00:00:00Z,02:00:00Z",
        "a1,00:10:30Z,00:40:30Z",
        "b2,00:40:30Z,02:40:30Z",
    ]
    fair = answer["policies"][0]
    assert ([each["policy"] for each in answer["policies"]], answer["log"]["never_fit"]) == ([*SCHEDULERS], ["huge"])
    assert fair["mean_user_wait_hours"] == pytest.approx((30 + 2430 / 2) / 2 / 3600, abs=1e-4)
    assert fair["lost_core_hours_pct"] == pytest.approx(100 * 630 / 16200, abs=1e-4)


def test_the_table_names_what_was_left_out(log):
    text = replay(log, "--cores", 2, "--policy", "Best-Effort-FIFO").stdout
    assert all(part in text for part in ("[red]log.csv", "never fit the cluster: 1 (huge)", "best-effort-fifo"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--cores", "0"], "--cores: must be between"),
        (["--cores", "many"], "not a quantity"),
        (["--cores", "0.5"], "every job is larger"),
        (["--cores", "2", "--memory", "1Ti"], "no column memory"),
        (["--cores", "2", "--policy", "lifo"], "is not one of"),
        (["--cores", "2", "--decisions", "{log}"], "would replace a file"),
    ],
)
def test_a_bad_option_is_refused_with_its_cause(log, arguments, message):
    assert message in str(replay(log, *(each.format(log=log) for each in arguments)).exception)
