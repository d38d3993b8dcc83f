"""A replay's runs as CSV."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from kubesnug.core.text import FORMULA_START
from kubesnug.features.queues.model import JobRun
from kubesnug.formats.output import writing
from kubesnug.formats.tables.times import INSTANT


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
