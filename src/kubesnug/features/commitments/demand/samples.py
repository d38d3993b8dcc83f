"""A table of `time,nodes`."""

from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from kubesnug.core.arrays import Floats
from kubesnug.core.errors import InputError
from kubesnug.core.notation import format_duration
from kubesnug.core.units import DAY, HOUR, STEP
from kubesnug.features.commitments.demand.limits import MOST_NODES, check_extent
from kubesnug.features.commitments.model import NodeDemand
from kubesnug.formats.output import writing
from kubesnug.formats.tables.reader import Column, ColumnType, columns_in, read_table
from kubesnug.formats.tables.sheet import Sheet
from kubesnug.formats.tables.times import parse_time, read_times

# A sample that comes up to this many steps after the last is late. After more, there is a gap.
LATE = 1.5


def read_samples(path: Path, zone: ZoneInfo | None = None) -> NodeDemand:
    """Each sample stands until the next. Times without an offset are in `zone`, or else in UTC."""
    sheet = _read(path, zone)
    check_extent(sheet, "time")
    sheet.refuse("nodes", pl.col("nodes") > MOST_NODES, f"{{}} is past the limit of {MOST_NODES:,} nodes")
    differs = pl.col("nodes") != pl.col("nodes").drop_nulls().first().over("time")
    advice = "keep one row for each time" + ("" if zone else ", or give --timezone if the clocks went back then")
    sheet.refuse("time", differs, f"{{}} comes twice, with different counts; {advice}")
    frame = sheet.frame.drop_nulls("nodes").unique("time").sort("time")
    if frame.is_empty():
        raise InputError(path, "has no values", "column nodes")
    starts = _seconds(frame["time"])
    step = _step(path, _seconds(sheet.frame["time"].unique().sort()))
    following = np.append(starts[1:], np.inf)
    ends = np.where(following - starts <= LATE * step, following, starts + step)
    notes = _notes(sheet.frame["nodes"].count() - len(frame), step)
    return NodeDemand(starts, ends, frame["nodes"].to_numpy(), path.name, zone or UTC, notes)


def _read(path: Path, zone: ZoneInfo | None) -> Sheet:
    stored = columns_in(path, ["time", "nodes"]).get("time")
    # Times are taken as text first, since only the text tells whether they had an offset.
    kind = ColumnType.TEXT if zone and stored == pl.String else ColumnType.TIME
    sheet = read_table(path, {"time": Column(kind), "nodes": Column(ColumnType.NUMBER, may_be_empty=True)})
    if kind is ColumnType.TEXT:
        texts = sheet.frame["time"]
        sheet = replace(sheet, frame=sheet.frame.with_columns(read_times(sheet, "time")))
        local = not any(
            reading and reading.tzinfo for reading in (parse_time(texts[0], each) for each in (True, False))
        )
    else:
        local = stored == pl.Date or (isinstance(stored, pl.Datetime) and not stored.time_zone)
    return _localised(sheet, zone) if zone and local else sheet


def _localised(sheet: Sheet, zone: ZoneInfo) -> Sheet:
    """When the clocks go back, the file's order tells the two readings of an hour apart."""
    clock = sheet.frame["time"].dt.replace_time_zone(None)
    earlier = clock.is_first_distinct() if clock[0] <= clock[-1] else clock.is_last_distinct()
    readings = earlier.replace_strict({True: "earliest", False: "latest"})
    times = clock.dt.replace_time_zone(zone.key, ambiguous=readings, non_existent="null")
    sheet.refuse(
        "time", times.is_null(), f"is a time that the clocks skipped in {zone.key}; if it is UTC, end it with Z"
    )
    return replace(sheet, frame=sheet.frame.with_columns(times.dt.convert_time_zone("UTC")))


def _seconds(times: pl.Series) -> Floats:
    return np.asarray(times.dt.epoch("us").to_numpy() / 1e6)


def _step(path: Path, times: Floats) -> float:
    """The usual distance between samples."""
    distances = np.sort(np.diff(times))
    step = float(distances[(len(distances) - 1) // 2]) if len(distances) else HOUR
    if len(distances) and distances[0] <= HOUR:
        # An hourly file stays hourly, however many of its rows are missing.
        return min(step, HOUR)
    if step > DAY + HOUR:
        raise InputError(path, f"has a row every {format_duration(step)}; it needs one an hour, or at least one a day")
    return step


def _notes(repeats: int, step: float) -> tuple[str, ...]:
    notes = [f"Rows that repeat an earlier one are counted once ({repeats:,})."] if repeats else []
    if step > LATE * HOUR:
        notes.append(
            f"Each row stands for {format_duration(step)}. Dips within that time are unseen, so this may overbuy."
        )
    return tuple(notes)


def write_demand(path: Path, start: float, nodes: Floats) -> None:
    """`nodes` holds a count for each step from `start` on."""
    times = (datetime.fromtimestamp(start + step * STEP, UTC) for step in range(len(nodes)))
    rows = (
        f"{time:%Y-%m-%dT%H:%M:%SZ},{round(count, 3):g}\n" for time, count in zip(times, nodes.tolist(), strict=True)
    )
    with writing(path.parent):
        path.write_text("time,nodes\n" + "".join(rows))
