"""The Standard Workload Format of the Parallel Workloads Archive, plain or gzipped as the archive serves it."""

import gzip
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from kubesnug.core.errors import InputError
from kubesnug.formats.tables.sheet import ROW, Sheet
from kubesnug.formats.tables.times import INSTANT, UNIX_SECONDS

FIELDS = 18
POSITIONS = {
    "job": 0,
    "submit": 1,
    "duration_s": 3,
    "allocated": 4,
    "used_memory": 6,
    "requested": 7,
    "time_limit_s": 8,
    "memory": 9,
    "status": 10,
    "user": 11,
}
# A job that was checkpointed has a line for each part, beside the line that sums them up.
PARTIAL = (2.0, 3.0, 4.0)
LONGEST_LINE = 10_000
START = re.compile(r";\s*UnixStartTime\s*:\s*([0-9]{1,10})\b", re.IGNORECASE)


def read_swf(path: Path, most_jobs: int) -> Sheet:
    """With the columns of a CSV log. What the format gives as -1, for unknown, is empty."""
    start, rows = 0, []
    for number, line in _lines(path, 2 * most_jobs):
        if found := START.match(line):
            start = int(found[1])
        elif cells := line.partition(";")[0].split():
            if len(cells) != FIELDS:
                raise InputError(path, f"has {len(cells)} fields, and the format has {FIELDS}", f"line {number}")
            rows.append((number, " ".join(cells[at] for at in POSITIONS.values())))
    fields = pl.col("line").str.split_exact(" ", len(POSITIONS) - 1).struct.rename_fields(list(POSITIONS))
    frame = pl.DataFrame(rows, {ROW: pl.Int64, "line": pl.String}, orient="row").with_columns(fields).unnest("line")
    return _as_log(Sheet(path, frame, lambda number: f"line {number}"), start)


def _as_log(sheet: Sheet, start: int) -> Sheet:
    numeric = [name for name in POSITIONS if name not in ("job", "user")]
    for name in numeric:
        value = pl.col(name).cast(pl.Float64, strict=False)
        sheet.refuse(name, ~value.is_finite().fill_null(False), "{} is not a number")
        sheet.refuse(name, value > UNIX_SECONDS[1], "{} is too large")
    sheet.refuse("submit", pl.col("submit").cast(pl.Float64) < 0, "{} is not a time of submission")
    values = pl.col(numeric).cast(pl.Float64)
    cores = pl.coalesce(pl.col("allocated").replace(0, None), "requested")
    frame = sheet.frame.with_columns(pl.when(values >= 0).then(values)).with_columns(
        cpu=cores,
        memory=pl.coalesce("memory", "used_memory") * 1024 * cores,  # in kilobytes for each processor
        submit=((pl.col("submit") + start) * 1e6).round().cast(pl.Int64).cast(INSTANT),
    )
    return Sheet(sheet.path, frame.filter(~pl.col("status").is_in(PARTIAL).fill_null(False)), sheet.locate)


def _lines(path: Path, most: int) -> Iterator[tuple[int, str]]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", errors="replace") as file:
            for number, line in enumerate(iter(lambda: file.readline(LONGEST_LINE), ""), 1):
                if len(line) == LONGEST_LINE or number > most:
                    cause = f"is past the limit of {most:,} lines of {LONGEST_LINE:,} characters"
                    raise InputError(path, cause, f"line {number}")
                yield number, line.strip()
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(path, f"cannot be read: {getattr(error, 'strerror', None) or error}") from None
