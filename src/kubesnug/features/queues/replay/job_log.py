"""Reads a job log from Parquet, CSV or the Standard Workload Format, and writes a replay's runs as CSV."""

import math
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from kubesnug.core.errors import InputError
from kubesnug.core.text import FORMULA_START
from kubesnug.core.units import DAY
from kubesnug.features.queues.model import Job, JobLog, JobRun, LoggedJob
from kubesnug.features.queues.replay.swf import read_swf
from kubesnug.formats.output import writing
from kubesnug.formats.tables.reader import Column, ColumnType, columns_in, read_table
from kubesnug.formats.tables.sheet import Sheet
from kubesnug.formats.tables.times import INSTANT

MOST_JOBS = 5_000_000
LONGEST_RUN = 3650 * DAY
COLUMNS = {
    "job": Column(ColumnType.TEXT),
    "user": Column(ColumnType.TEXT),
    "submit": Column(ColumnType.TIME),
    "duration_s": Column(ColumnType.NUMBER, may_be_empty=True),
    "cpu": Column(ColumnType.CORES, may_be_empty=True),
    "time_limit_s": Column(ColumnType.NUMBER, may_be_empty=True),
}


def read_log(path: Path, *, memory: bool | None = False) -> JobLog:
    """Each job is one task of its user's queue. Memory is read when asked for or, with None, if the log has it."""
    is_swf = path.name.lower().endswith((".swf", ".swf.gz"))
    sheet = read_swf(path, MOST_JOBS) if is_swf else _read_columns(path, memory)
    if len(sheet.frame) > MOST_JOBS:
        raise InputError(path, f"has {len(sheet.frame):,} jobs; the limit is {MOST_JOBS:,}")
    sheet.refuse("job", ~pl.col("job").is_first_distinct(), "{} is the name of an earlier job too")
    sheet.refuse("duration_s", pl.col("duration_s") > LONGEST_RUN, "{} seconds is more than ten years")
    frame = sheet.frame.filter(pl.col("duration_s").is_not_null(), pl.col("cpu") > 0)
    if frame.is_empty():
        raise InputError(path, "no job has both a duration and a number of cores")
    sized = memory is not False and "memory" in frame.columns
    frame = frame.sort("submit", maintain_order=True).select(
        "job",
        pl.col("user").str.normalize("NFC"),  # an accent has two encodings, and a user has one queue
        pl.col("submit").dt.epoch("us") / 1e6,
        "duration_s",
        "time_limit_s",
        pl.struct("cpu", *[pl.col("memory").fill_null(0)] if sized else []).alias("task"),
    )
    jobs = tuple(
        LoggedJob(Job(key=key, queue=user, task=task, submitted=submit, run_time=limit or math.inf), duration)
        for key, user, submit, duration, limit, task in frame.iter_rows()
    )
    return JobLog(path.name, jobs, skipped=len(sheet.frame) - len(jobs))


def _read_columns(path: Path, memory: bool | None) -> Sheet:
    memory = "memory" in columns_in(path, [*COLUMNS, "memory"]) if memory is None else memory
    columns = COLUMNS | ({"memory": Column(ColumnType.BYTES, may_be_empty=True)} if memory else {})
    return read_table(path, columns, optional=["time_limit_s"])


def write_runs(path: Path, runs: Sequence[JobRun]) -> None:
    """A row for each run, by start. A job's last row is the run that finished."""
    frame = pl.DataFrame(runs, {"job": pl.String, "start": pl.Float64, "end": pl.Float64}, orient="row")
    times = pl.col("start", "end")
    fraction = "" if all(frame.select((times % 1 == 0).all()).row(0)) else "%.6f"
    frame = frame.sort("start", maintain_order=True).with_columns(
        pl.col("job").str.replace_all(FORMULA_START, "$1'$2"),
        (times * 1e6).round().cast(pl.Int64).cast(INSTANT),
    )
    with writing(path.parent), path.open("wb") as file:
        frame.write_csv(file, datetime_format=f"%Y-%m-%dT%H:%M:%S{fraction}Z")
