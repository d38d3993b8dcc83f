"""Demand from a table of `time,nodes`, or from the nodes that a replay ran: a table of `instance_type,start,end`."""

from dataclasses import replace
from datetime import UTC, datetime, tzinfo
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from kubesnug.core.arrays import Floats
from kubesnug.core.errors import InputError
from kubesnug.core.notation import format_duration, quote
from kubesnug.core.prices import PriceList
from kubesnug.core.units import DAY, HOUR, STEP
from kubesnug.features.commitments.model import DemandHistory
from kubesnug.formats.output import writing
from kubesnug.formats.tables.reader import Column, ColumnType, columns_in, find_table, read_table
from kubesnug.formats.tables.sheet import Sheet
from kubesnug.formats.tables.times import parse_time, read_times

# A sample that comes up to this many steps after the last is late. After more, there is a gap.
LATE = 1.5
COLUMNS = {"instance_type": Column(ColumnType.TEXT), "start": Column(ColumnType.TIME), "end": Column(ColumnType.TIME)}
MOST_ROWS = 5_000_000
MOST_YEARS = 20
MOST_NODES = 10**9


def read_demand(
    path: Path, prices: PriceList, instance_type: str = "", region: str = "", zone: ZoneInfo | None = None
) -> DemandHistory:
    """It is counted in the instance type that is asked for, or else the file's own or most used one."""
    if replayed := path.is_dir():
        path = _table_in(path)
    present = columns_in(path, ["time", "nodes", "region", *COLUMNS])
    named = {
        name: _only_value(path, name) for name in ("instance_type", "region") if name in present and "time" in present
    }
    region = region or named.get("region", "")
    if "time" in present or "start" not in present:
        own = named.get("instance_type", "")
        demand = replace(read_samples(path, zone), instance_type=instance_type or own, region=region)
        return replace(_counted_in(demand, own, prices), after_savings=bool(own) and "region" in present)
    return replace(_read_leases(path, prices, instance_type, region, zone), after_savings=replayed)


def less_saving(demand: DemandHistory, share: float) -> DemandHistory:
    note = f"The demand is {100 * share:g}% less than the file's, for the saving."
    return replace(demand, nodes=demand.nodes * (1 - share), notes=(note, *demand.notes), after_savings=True)


def _only_value(path: Path, column: str) -> str:
    """Empty if the rows differ."""
    wanted = {"time": Column(ColumnType.TIME, may_be_empty=True), column: Column(ColumnType.TEXT, may_be_empty=True)}
    values = read_table(path, wanted).frame[column].drop_nulls().unique()
    return str(values[0]) if len(values) == 1 else ""


def _counted_in(demand: DemandHistory, own: str, prices: PriceList) -> DemandHistory:
    """A file that names its type is recounted by price in another."""
    stated, asked = (prices.of_type(name, demand.region) for name in (own, demand.instance_type))
    if not (stated and asked) or stated == asked:
        return demand
    note = f"The file's {quote(own)} nodes are counted as {quote(demand.instance_type)}, by their on-demand prices."
    return replace(demand, nodes=demand.nodes * stated.hourly / asked.hourly, notes=(note, *demand.notes))


def _table_in(folder: Path) -> Path:
    """A replay of several policies writes a folder for each."""
    if not any(folder.glob("nodes.*")) and (inner := sorted(folder.glob("*/nodes.parquet"))):
        raise InputError(folder, f"holds a folder for each policy; name one, such as {inner[0].parent}")
    return find_table(folder, "nodes")


def read_samples(path: Path, zone: ZoneInfo | None = None) -> DemandHistory:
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
    return DemandHistory(starts, ends, frame["nodes"].to_numpy(), path.name, zone or UTC, notes)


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


def write_demand(path: Path, start: float, nodes: Floats, instance_type: str = "", region: str = "") -> None:
    """`nodes` holds a count for each step from `start` on."""
    times = [f"{datetime.fromtimestamp(start + step * STEP, UTC):%Y-%m-%dT%H:%M:%SZ}" for step in range(len(nodes))]
    table = pl.DataFrame({"time": times, "nodes": nodes.round(3), "instance_type": instance_type, "region": region})
    with writing(path.parent):
        path.write_text(table.write_csv())


def _read_leases(path: Path, prices: PriceList, unit: str, region: str, zone: tzinfo | None) -> DemandHistory:
    """In nodes of the type `unit`. Another type counts by its price, so that the on-demand bill stays the same."""
    leases = read_table(path, COLUMNS)
    for column in ("start", "end"):
        check_extent(leases, column)
    leases.refuse("end", pl.col("end") <= pl.col("start"), "{} is not after the start")
    use = leases.frame.group_by("instance_type").agg(time=(pl.col("end") - pl.col("start")).dt.total_seconds().sum())
    types = use.sort("time", "instance_type", descending=[True, False])["instance_type"].to_list()
    unit = unit or types[0]
    listed = {name: price.hourly for name in (unit, *types) if (price := prices.of_type(name, region))}
    if prices.has_catalog and unit not in listed:
        raise InputError(prices.source, f"has no on-demand price for {quote(unit)}")
    others = [name for name in types if name.casefold() != unit.casefold()]
    if others and unit not in listed:
        cause = f"has nodes of type {quote(others[0])}; give --catalog, so that they can be counted as {quote(unit)}"
        raise InputError(path, cause)
    kind = pl.col("instance_type")
    leases.refuse(
        "instance_type", kind.is_in([name for name in others if name not in listed]), "{} has no price in the catalog"
    )
    weight = kind.replace_strict(
        {name: listed[name] / listed[unit] for name in others}, default=1.0, return_dtype=pl.Float64
    )
    edges = [leases.frame.select(time=edge, change=sign * weight) for edge, sign in (("start", 1), ("end", -1))]
    changes = pl.concat(edges).group_by("time").agg(pl.col("change").sum()).sort("time")
    times = _seconds(changes["time"])
    nodes = changes["change"].cum_sum().round(9).clip(0).to_numpy()
    notes = (f"Nodes of all types are counted as {quote(unit)}, by their on-demand prices.",) if others else ()
    return DemandHistory(
        times[:-1], times[1:], nodes[:-1], path.resolve().parent.name, zone or UTC, notes, unit, region
    )


def check_extent(sheet: Sheet, column: str) -> None:
    if len(sheet.frame) > MOST_ROWS:
        raise InputError(sheet.path, f"has {len(sheet.frame):,} rows; the limit is {MOST_ROWS:,}")
    year = pl.col(column).dt.year()
    cause = f"{{}} is more than {MOST_YEARS // 2} years from the middle of the file"
    sheet.refuse(column, (year - year.median()).abs() > MOST_YEARS // 2, cause)
