"""Azure's retail prices: the answers of its API, page after page, or their items as JSON or CSV."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated

import msgspec
import polars as pl
from msgspec import Meta, Struct, field

from kubesnug.core.prices import PriceList
from kubesnug.formats.prices.catalog import HOURS_PER_YEAR, NUMBER, TEXT, published_list
from kubesnug.formats.prices.json_file import json_bytes
from kubesnug.formats.tables.reader import LARGEST_NUMBER, Column, ColumnType, read_table

SIGNATURE = ("armSkuName", "retailPrice")
NEEDED = (*SIGNATURE, "armRegionName", "productName", "skuName", "type")


class _Entry(Struct, rename="camel"):
    """An item, or a page of them."""

    arm_sku_name: str | None = None
    retail_price: Annotated[float, Meta(ge=0, le=LARGEST_NUMBER)] | None = None
    arm_region_name: str | None = None
    product_name: str | None = None
    sku_name: str | None = None
    type: str | None = None
    service_name: str | None = None
    reservation_term: str | None = None
    currency_code: str | None = None
    effective_start_date: str | None = None
    items: "list[_Entry]" = field(default_factory=list, name="Items")


COLUMNS = dict.fromkeys(_Entry.__struct_encode_fields__[:-1], TEXT) | {"retailPrice": NUMBER}


def read_retail_json(path: Path) -> PriceList:
    schema = {name: pl.String if column is TEXT else pl.Float64 for name, column in COLUMNS.items()}
    with json_bytes(path, "Azure's retail prices") as content:
        documents = msgspec.json.Decoder(_Entry | list[_Entry]).decode_lines(content)
    entries = (entry for each in documents for entry in (each if isinstance(each, list) else [each]))
    return _price_list(path, pl.DataFrame(list(_rows(entries)), schema, orient="row"))


def _rows(entries: Iterable[_Entry]) -> Iterator[tuple[object, ...]]:
    for entry in entries:
        yield from (msgspec.structs.astuple(item)[:-1] for item in entry.items or [entry])


def read_retail_csv(path: Path) -> PriceList:
    columns = COLUMNS | {"effectiveStartDate": Column(ColumnType.TIME, may_be_empty=True)}
    return _price_list(path, read_table(path, columns, optional=columns.keys() - NEEDED).frame)


def _price_list(path: Path, rows: pl.DataFrame) -> PriceList:
    """A reservation's price is for its whole term, although its unit says 1 Hour."""

    def has(name: str, pattern: str) -> pl.Expr:
        return pl.col(name).str.contains(f"(?i){pattern}").fill_null(False)

    rows = rows.filter(
        has("armSkuName", r"\S"),
        has("serviceName", "^virtual machines$") | pl.col("serviceName").is_null(),
        ~has("productName", "windows|cloud ?services|dedicated ?host"),
        ~has("skuName", r"low\spriority"),
        pl.col("retailPrice") > 0,
    )
    by_use, spot, reserved = has("type", "^consumption$"), has("skuName", r"\bspot\b"), has("type", "^reservation$")
    kinds = {
        "on_demand": (by_use & ~spot, 1),
        "spot": (by_use & spot, 1),
        "yearly": (reserved & has("reservationTerm", "^1 year"), HOURS_PER_YEAR),
        "three_year": (reserved & has("reservationTerm", "^3 year"), 3 * HOURS_PER_YEAR),
    }
    newest = {rate: pl.col("retailPrice").filter(kind).last() / hours for rate, (kind, hours) in kinds.items()}
    offers = rows.sort("effectiveStartDate", "retailPrice").group_by(instance_type="armSkuName", region="armRegionName")
    return published_list(path, offers.agg(**newest), rows["currencyCode"], "Azure's retail prices")
