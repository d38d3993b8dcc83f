"""Demand from whichever file or folder the user names."""

from pathlib import Path
from zoneinfo import ZoneInfo

from kubesnug.core.errors import InputError
from kubesnug.core.notation import quote
from kubesnug.core.prices import PriceList
from kubesnug.features.commitments.demand.leases import COLUMNS, demand_of, read_leases, types_by_use
from kubesnug.features.commitments.demand.samples import read_samples
from kubesnug.features.commitments.model import NodeDemand
from kubesnug.formats.tables.reader import columns_in, find_table


def read_demand(
    path: Path, prices: PriceList, instance_type: str = "", region: str = "", zone: ZoneInfo | None = None
) -> tuple[NodeDemand, str]:
    """With the instance type that it is counted in: the one asked for, or else a history's most used one."""
    if path.is_dir():
        path = _table_in(path)
    present = columns_in(path, ["time", "nodes", *COLUMNS])
    if "time" in present or "start" not in present:
        return read_samples(path, zone), instance_type
    leases = read_leases(path)
    types = types_by_use(leases)
    unit = instance_type or types[0]
    listed = {name: price.hourly for name in (unit, *types) if (price := prices.listed(name, region))}
    if prices.offers and unit not in listed:
        raise InputError(prices.source, f"has no on-demand price for {quote(unit)}")
    return demand_of(leases, unit, listed, zone), unit


def _table_in(folder: Path) -> Path:
    """A replay of several policies writes a folder for each."""
    if not any(folder.glob("nodes.*")) and (inner := sorted(folder.glob("*/nodes.parquet"))):
        raise InputError(folder, f"holds a folder for each policy; name one, such as {inner[0].parent}")
    return find_table(folder, "nodes")
