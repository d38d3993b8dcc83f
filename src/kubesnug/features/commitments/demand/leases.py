"""Demand from the nodes that a replay ran: a table of `instance_type,start,end`."""

from collections.abc import Mapping
from datetime import UTC, tzinfo
from pathlib import Path

import polars as pl

from kubesnug.core.errors import InputError
from kubesnug.core.notation import quote
from kubesnug.features.commitments.demand.limits import check_extent
from kubesnug.features.commitments.model import NodeDemand
from kubesnug.formats.tables.reader import Column, ColumnType, read_table
from kubesnug.formats.tables.sheet import Sheet

COLUMNS = {"instance_type": Column(ColumnType.TEXT), "start": Column(ColumnType.TIME), "end": Column(ColumnType.TIME)}


def read_leases(path: Path) -> Sheet:
    sheet = read_table(path, COLUMNS)
    for column in ("start", "end"):
        check_extent(sheet, column)
    sheet.refuse("end", pl.col("end") <= pl.col("start"), "{} is not after the start")
    return sheet


def types_by_use(leases: Sheet) -> list[str]:
    """The instance types, the one with the most node-hours first."""
    use = leases.frame.group_by("instance_type").agg(time=(pl.col("end") - pl.col("start")).dt.total_seconds().sum())
    return use.sort("time", "instance_type", descending=[True, False])["instance_type"].to_list()


def demand_of(leases: Sheet, unit: str, prices: Mapping[str, float], zone: tzinfo | None = None) -> NodeDemand:
    """In nodes of the type `unit`. Another type counts by its price, so that the on-demand bill stays the same."""
    others = [name for name in types_by_use(leases) if name.casefold() != unit.casefold()]
    if others and not prices:
        cause = f"has nodes of type {quote(others[0])}; give --catalog, so that they can be counted as {quote(unit)}"
        raise InputError(leases.path, cause)
    kind = pl.col("instance_type")
    leases.refuse(
        "instance_type", kind.is_in([name for name in others if name not in prices]), "{} has no price in the catalog"
    )
    weight = kind.replace_strict(
        {name: prices[name] / prices[unit] for name in others}, default=1.0, return_dtype=pl.Float64
    )
    edges = [leases.frame.select(time=edge, change=sign * weight) for edge, sign in (("start", 1), ("end", -1))]
    changes = pl.concat(edges).group_by("time").agg(pl.col("change").sum()).sort("time")
    times = changes["time"].dt.epoch("us").to_numpy() / 1e6
    nodes = changes["change"].cum_sum().round(9).clip(0).to_numpy()
    notes = (f"Nodes of all types are counted as {quote(unit)}, by their on-demand prices.",) if others else ()
    return NodeDemand(times[:-1], times[1:], nodes[:-1], leases.path.resolve().parent.name, zone or UTC, notes)
