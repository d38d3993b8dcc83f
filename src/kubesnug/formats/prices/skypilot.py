"""SkyPilot's vms.csv: a row for each machine type and zone, in US dollars."""

from pathlib import Path

import polars as pl

from kubesnug.core.prices import PriceList
from kubesnug.formats.prices.catalog import NUMBER, TEXT, published_list
from kubesnug.formats.tables.reader import read_table

SIGNATURE = ("vCPUs", "Price")
NEEDED = {"InstanceType": TEXT, "Region": TEXT, **dict.fromkeys((*SIGNATURE, "MemoryGiB"), NUMBER)}
OPTIONAL = dict.fromkeys(("AcceleratorCount", "SpotPrice"), NUMBER)
# Google Cloud's machines that always have GPUs. Their rows leave those out of the price, so the built-in rates serve.
WITH_GPUS = "^[ag][2-9][a-z]?-"


def read_skypilot(path: Path) -> PriceList:
    """Zones are merged, as AWS's are given by IDs that a node's zone label does not have."""
    rows = read_table(path, NEEDED | OPTIONAL, optional=OPTIONAL).frame
    host_only = pl.col("InstanceType").str.contains(WITH_GPUS) & pl.col("AcceleratorCount").is_null()
    machines = rows.filter(pl.col("InstanceType").is_not_null(), pl.col("vCPUs").is_not_null(), ~host_only)
    offers = machines.group_by(instance_type="InstanceType", region="Region").agg(
        vcpu=pl.max("vCPUs"),
        memory_gib=pl.max("MemoryGiB"),
        gpus=pl.max("AcceleratorCount"),
        on_demand=pl.col("Price").replace(0, None).median(),
        spot=pl.col("SpotPrice").replace(0, None).median(),
    )
    return published_list(path, offers, pl.Series(["USD"]), "SkyPilot's catalog")
