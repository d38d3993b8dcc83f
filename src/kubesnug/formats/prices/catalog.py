"""A user's catalog of machine types and their hourly prices."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from kubesnug.core.errors import InputError
from kubesnug.core.notation import quote
from kubesnug.core.objects import TYPICAL_RESERVE
from kubesnug.core.prices import ListedType, PriceList
from kubesnug.core.units import GIB, MIB, NOTHING, Amount
from kubesnug.formats.tables.reader import Column, ColumnType, columns_in, read_table
from kubesnug.formats.tables.sheet import Sheet

# Each tier is its width and the share of it that is kept.
CORE_TIERS = ((1, 0.06), (1, 0.01), (2, 0.005), (math.inf, 0.0025))
BYTE_TIERS = ((4 * GIB, 0.25), (4 * GIB, 0.2), (8 * GIB, 0.1), (112 * GIB, 0.06), (math.inf, 0.02))
LEAST_BYTES_KEPT = 255 * MIB
EVICTION_THRESHOLD = 100 * MIB

# These cannot keep all their cores busy, so they are not as cheap as they look.
BURSTABLE = r"(?i)^(t[0-9][a-z]?\.|e2-(micro|small|medium)|[fg]1-|standard_b)"
HOURS_PER_YEAR = 8760
MOST_OFFERS = 500_000
DEFAULT_SLOTS = 110
LEAST_GIB, MOST_GIB = 0.4, 2**20
# A rate this many times the on-demand one is for a whole month or year, not for an hour.
MOST_OVER_ON_DEMAND = 50

TEXT, NUMBER = Column(ColumnType.TEXT, may_be_empty=True), Column(ColumnType.NUMBER, may_be_empty=True)
REQUIRED = {"instance_type": Column(ColumnType.TEXT), "on_demand": NUMBER}
ALLOCATABLE = {"cpu": Column(ColumnType.CORES), "memory": Column(ColumnType.BYTES)}
CAPACITY = {"vcpu": Column(ColumnType.CORES), "memory_gib": Column(ColumnType.NUMBER)}
# `month` is not read: public price lists mean by it a month of on-demand use, which is no subscription.
OPTIONAL = {
    "pods": Column(ColumnType.COUNT, may_be_empty=True),
    **dict.fromkeys(("gpus", "spot", "monthly", "yearly", "commit_1y", "three_year", "commit_3y"), NUMBER),
    **dict.fromkeys(("region", "zone", "currency"), TEXT),
}


def read_catalog(path: Path, *, all_priced: bool = False) -> PriceList:
    """An empty or zero rate means that none is known. `all_priced` refuses a row with no on-demand rate."""
    sheet = _read(path)
    _check_names(sheet)
    _check_sizes(sheet)
    if all_priced:
        sheet.refuse("on_demand", pl.col("on_demand").fill_null(0) == 0, "must be above zero")
    _check_rates(sheet)
    currency = sheet.frame["currency"].drop_nulls().first() or ""
    return PriceList(map(_offer, sheet.frame.iter_rows(named=True)), str(currency), str(path))


def published_list(path: Path, offers: pl.DataFrame, currencies: pl.Series, basis: str) -> PriceList:
    """From another kind of file, reduced to a catalog's columns. A type with no size has a price, but is not bought."""
    check_length(path, offers)
    if not (offers["on_demand"] > 0).any():
        raise InputError(path, f"was read as {basis}, but has no on-demand price for a Linux machine")
    named = currencies.drop_nulls().str.to_uppercase().unique().sort().to_list()
    if len(named) > 1:
        raise InputError(path, f"has prices in {quote(named[0])} and {quote(named[1])}; keep to one currency")
    offers = offers.with_columns(pl.col("region").fill_null("").str.to_lowercase()).sort("instance_type", "region")
    if "vcpu" in offers:
        offers = offers.with_columns(vcpu=pl.when(~pl.col("instance_type").str.contains(BURSTABLE)).then("vcpu"))
    rows = (dict.fromkeys((*CAPACITY, *OPTIONAL)) | row | {"zone": ""} for row in offers.iter_rows(named=True))
    return PriceList(map(_offer, rows), "".join(named), str(path), basis=basis)


def check_length(path: Path, rows: pl.DataFrame) -> None:
    if len(rows) > MOST_OFFERS:
        raise InputError(path, f"has {len(rows):,} rows; the limit is {MOST_OFFERS:,}")


def _read(path: Path) -> Sheet:
    present = columns_in(path, [*REQUIRED, *ALLOCATABLE, *CAPACITY, *OPTIONAL])
    sheet = read_table(path, REQUIRED | _size_columns(present) | OPTIONAL, optional=OPTIONAL)
    check_length(path, sheet.frame)
    places = pl.col("region", "zone").fill_null("").str.to_lowercase()
    return replace(sheet, frame=sheet.frame.with_columns(places, pl.col("currency").str.to_uppercase()))


def _size_columns(present: Collection[str]) -> dict[str, Column]:
    """The pair that the file comes closest to, so that a message names the right missing column."""
    return max(ALLOCATABLE, CAPACITY, key=lambda pair: sum(name in present for name in pair))


def _check_names(sheet: Sheet) -> None:
    repeated = ~pl.struct(pl.col("instance_type").str.to_lowercase(), "region", "zone").is_first_distinct()
    sheet.refuse("instance_type", repeated, "{} is listed twice, and no region or zone tells the rows apart")


def _check_sizes(sheet: Sheet) -> None:
    for name in ("cpu", "vcpu", "pods"):
        if name in sheet.frame:
            sheet.refuse(name, pl.col(name) == 0, "must be above zero")
    if "memory" in sheet.frame:
        sheet.refuse("memory", pl.col("memory") < 16 * MIB, "{} bytes is too little for a node; add a unit, as in 16Gi")
    else:
        sheet.refuse("memory_gib", ~pl.col("memory_gib").is_between(LEAST_GIB, MOST_GIB), "{} GiB is no node's size")


def _check_rates(sheet: Sheet) -> None:
    on_demand, currency = pl.col("on_demand"), pl.col("currency")
    if not (sheet.frame["on_demand"] > 0).any():
        raise InputError(sheet.path, "has no price above zero", "column on_demand")
    for name in ("monthly", "yearly", "commit_1y", "three_year", "commit_3y"):
        for_a_term = (on_demand > 0) & (pl.col(name) > MOST_OVER_ON_DEMAND * on_demand)
        sheet.refuse(name, for_a_term, "{} is far above the on-demand price; give the price of one hour of the term")
    sheet.refuse("currency", currency != currency.drop_nulls().first(), "{} is a second currency; keep to one")


def _offer(row: dict[str, Any]) -> ListedType:
    if "cpu" in row:
        allocatable = Amount(row["cpu"], row["memory"])
        capacity = Amount(*((1 + TYPICAL_RESERVE) * amount for amount in allocatable))
    elif row["vcpu"] and (row["memory_gib"] or 0) >= LEAST_GIB:
        capacity = Amount(row["vcpu"], row["memory_gib"] * GIB)
        allocatable = allocatable_of(capacity)
    else:
        capacity = allocatable = NOTHING
    return ListedType(
        name=row["instance_type"],
        capacity=capacity,
        allocatable=allocatable,
        slots=int(row["pods"] or DEFAULT_SLOTS),
        gpus=row["gpus"] or 0.0,
        region=row["region"],
        zone=row["zone"],
        on_demand=row["on_demand"] or None,
        spot=row["spot"] or None,
        monthly=row["monthly"] or None,
        yearly=row["yearly"] or row["commit_1y"] or None,
        three_year=row["three_year"] or row["commit_3y"] or None,
    )


def allocatable_of(capacity: Amount) -> Amount:
    memory = capacity.memory - max(LEAST_BYTES_KEPT, _kept(capacity.memory, BYTE_TIERS)) - EVICTION_THRESHOLD
    return Amount(round(capacity.cpu - _kept(capacity.cpu, CORE_TIERS), 3), float(math.floor(memory)))


def _kept(amount: float, tiers: Sequence[tuple[float, float]]) -> float:
    kept = 0.0
    for width, share in tiers:
        kept += share * min(amount, width)
        amount -= min(amount, width)
    return kept
