import gzip
import math
from contextlib import suppress

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubesnug.core.errors import InputError
from kubesnug.features.queues.model import Job, JobRun, LoggedJob
from kubesnug.features.queues.replay.job_log import read_log, write_runs

START = 1767225600  # 2026-01-01
CSV = """job,user,submit,duration_s,cpu,memory,time_limit_s
2,8,2026-01-01T00:01:00Z,30,2,1Mi,0
1,7,2026-01-01T00:00:00Z,100,4,8Mi,3600
3,7,2026-01-01T00:02:00Z,,1,1Mi,60
"""
SWF = f"""; Version: 2.2
;   UnixStartTime: {START}

1    0  5 100  4 -1 999  8 3600 2048  1 7 1 -1 1 -1 -1 -1
1    0  5  40  4 -1  -1  8 3600 2048  2 7 1 -1 1 -1 -1 -1
2   60  0  30 -1 -1 512  2   -1   -1  1 8 1 -1 1 -1 -1 -1
3  120 -1  -1  1 -1  -1  1   60   -1  5 7 1 -1 1 -1 -1 -1
"""
JOBS = (
    LoggedJob(Job(key="1", queue="7", task={"cpu": 4, "memory": 2**23}, submitted=START, run_time=3600), 100),
    LoggedJob(Job(key="2", queue="8", task={"cpu": 2, "memory": 2**20}, submitted=START + 60), 30),
)


def saved(folder, name, content):
    (path := folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize("name", ["log.csv", "log.parquet", "log.swf", "LOG.SWF.GZ"])
def test_every_format_gives_the_same_jobs(tmp_path, name):
    content = {"log.swf": SWF.replace("\n", "\r\n"), "LOG.SWF.GZ": gzip.compress(SWF.encode())}.get(name, CSV)
    path = saved(tmp_path, name, content)
    if name == "log.parquet":
        pl.read_csv(CSV.encode(), try_parse_dates=True).write_parquet(path)
    log = read_log(path, memory=True)
    assert (log.jobs, log.skipped) == (JOBS, 1)


def test_time_limits_and_memory_may_be_missing(tmp_path):
    (only,) = read_log(saved(tmp_path, "log.csv", "Job;User;Submit;Duration S;CPU\na;u;2026-01-01;1,5;500m\n")).jobs
    assert (only.job.run_time, only.job.task, only.duration) == (math.inf, {"cpu": 0.5}, 1.5)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("log.csv", CSV.replace("\n3,", "\n1,"), "line 4, column job: '1' is the name of an earlier job too"),
        ("log.csv", CSV.replace("3600", "1h"), "line 3, column time_limit_s: '1h' is not a number"),
        ("log.csv", CSV.replace(",100,", ",1e15,"), "more than ten years"),
        ("log.csv", CSV.replace("user", "owner"), "no column user"),
        ("log.swf", SWF + "4 1 2\n", "line 8: has 3 fields"),
        ("log.swf", SWF.replace(" 100 ", " soon "), "line 4, column duration_s: 'soon' is not a number"),
        ("log.swf", "; nothing\n", "no job has both"),
        ("log.swf", "x" * 20_000, "line 1: is past the limit"),
        ("log.swf.gz", SWF, "cannot be read"),
    ],
    ids=lambda value: value[-25:],
)
def test_a_fault_is_named_with_its_place(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read_log(saved(tmp_path, name, content))


@given(st.lists(st.sampled_from(["-1", "0", "1", "2.5", "1e10"] * 8 + ["nan", "1e400"]), min_size=18, max_size=18))
def test_any_line_is_read_or_refused(tmp_path_factory, cells):
    with suppress(InputError):
        (only,) = read_log(saved(tmp_path_factory.getbasetemp(), "any.swf", " ".join(cells)), memory=True).jobs
        assert (only.duration, only.job.submitted) == (float(cells[3]), float(cells[1]))


def test_runs_are_written_by_start_and_stay_text(tmp_path):
    write_runs(tmp_path / "runs.csv", [JobRun("=1+1", START + 5, START + 6), JobRun("a", START, START + 9)])
    assert (tmp_path / "runs.csv").read_text().splitlines() == [
        "job,start,end",
        "a,2026-01-01T00:00:00Z,2026-01-01T00:00:09Z",
        "'=1+1,2026-01-01T00:00:05Z,2026-01-01T00:00:06Z",
    ]


def test_a_user_has_one_queue_however_an_accent_is_encoded(tmp_path):
    rows = "job,user,submit,duration_s,cpu\n1,zo\u00eb,2026-01-31,60,1\n2,zoe\u0308,2026-01-31,60,1\n"
    (path := tmp_path / "jobs.csv").write_text(rows, "utf-8")
    assert {each.job.queue for each in read_log(path).jobs} == {"zo\u00eb"}
