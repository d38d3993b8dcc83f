"""AWS's offer file for EC2, as JSON or CSV: a row for each product, term and part of the price."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import msgspec
import polars as pl
from msgspec import Meta, Raw, Struct, field

from kubesnug.core.errors import InputError
from kubesnug.core.prices import PriceList
from kubesnug.formats.prices.catalog import HOURS_PER_YEAR, NUMBER, TEXT, published_list
from kubesnug.formats.prices.json_file import head_of, json_bytes
from kubesnug.formats.tables.reader import LARGEST_NUMBER, MOST_CSV_BYTES, columns_in, read_table

SIGNATURE = ("OfferTermCode", "PricePerUnit")
# The product that a node is, by the CSV's column and the JSON's attribute. Older files lack some of these.
PLAIN_LINUX = {
    ("Operating System", "operatingSystem"): "linux",
    ("Tenancy", "tenancy"): "shared",
    ("Pre Installed S/W", "preInstalledSw"): "na",
    ("License Model", "licenseModel"): "no license required",
    ("CapacityStatus", "capacitystatus"): "used",
    ("MarketOption", "marketoption"): "ondemand",
}
OF_MACHINE = {
    "Instance Type": "instanceType",
    "Region Code": "regionCode",
    "Location": "location",
    "vCPU": "vcpu",
    "Memory": "memory",
    "GPU": "gpu",
}
OF_TERM = ("SKU", "OfferTermCode", "LeaseContractLength", "OfferingClass", "Unit", "Currency")
COLUMNS = {**dict.fromkeys((*OF_MACHINE, *OF_TERM), TEXT), "PricePerUnit": NUMBER}
NEEDED = ("SKU", "Instance Type", "Unit", *SIGNATURE)

# Only these are kept of a product's many attributes.
_Attributes = msgspec.defstruct(
    "_Attributes", [(name, str | None, None) for name in (*OF_MACHINE.values(), *(name for _, name in PLAIN_LINUX))]
)


class _Product(Struct, gc=False):
    attributes: Raw = Raw(b"{}")


class _Dimension(Struct, rename="camel"):
    unit: str
    price_per_unit: dict[str, Annotated[float, Meta(ge=0, le=LARGEST_NUMBER)]]


class _Term(Struct, rename="camel"):
    dimensions: dict[str, _Dimension] = field(name="priceDimensions")
    term_attributes: dict[str, str] = {}


class _Offer(Struct):
    products: dict[str, _Product]
    terms: dict[str, dict[str, Raw]]  # by kind and SKU. Most are of no use, and are never decoded.


def read_offer_json(path: Path) -> PriceList:
    schema = {name: pl.String if column is TEXT else pl.Float64 for name, column in COLUMNS.items()}
    with json_bytes(path, "AWS's offer file") as content:
        rows = pl.DataFrame(list(_rows(msgspec.json.decode(content, type=_Offer))), schema, orient="row")
    return _price_list(path, rows)


def _rows(offer: _Offer) -> Iterator[tuple[object, ...]]:
    attributes, terms = msgspec.json.Decoder(_Attributes), msgspec.json.Decoder(dict[str, _Term], strict=False)
    for sku, product in offer.products.items():
        about = attributes.decode(product.attributes)
        if any((getattr(about, name) or value).strip().lower() != value for (_, name), value in PLAIN_LINUX.items()):
            continue
        machine = [getattr(about, name) for name in OF_MACHINE.values()]
        for by_sku in offer.terms.values():
            for code, term in terms.decode(by_sku.get(sku, b"{}")).items():
                lease = [term.term_attributes.get(name) for name in ("LeaseContractLength", "OfferingClass")]
                for part in term.dimensions.values():
                    yield from ((*machine, sku, code, *lease, part.unit, *each) for each in part.price_per_unit.items())


def read_offer_csv(path: Path) -> PriceList:
    if path.stat().st_size > MOST_CSV_BYTES:
        raise InputError(path, f"is larger than {MOST_CSV_BYTES >> 30} GiB; use the file of one region")
    possible = COLUMNS | {name: TEXT for name, _ in PLAIN_LINUX}
    present = columns_in(path, possible)
    plain = (
        pl.col(name).cast(pl.String).fill_null("").str.strip_chars(' "').str.to_lowercase().is_in([value, ""])
        for (name, _), value in PLAIN_LINUX.items()
        if name in present
    )
    sheet = read_table(path, possible, pl.all_horizontal(True, *plain), possible.keys() - NEEDED)
    return _price_list(path, sheet.frame)


def _price_list(path: Path, rows: pl.DataFrame) -> PriceList:
    """A term's price is that of its cheapest standard Reserved Instance, with any upfront fee spread over it."""

    def number(name: str) -> pl.Expr:
        return pl.col(name).str.replace_all(",", "").str.extract(r"^([0-9.]+)").cast(pl.Float64, strict=False)

    standard = pl.col("OfferingClass").str.to_lowercase().is_in(["standard"]).fill_null(True)
    rows = rows.filter(pl.col("Instance Type").str.contains(".", literal=True), standard)
    unit, years = pl.col("Unit").str.to_lowercase(), number("LeaseContractLength")
    hours = pl.when(unit == "quantity").then(years * HOURS_PER_YEAR).when(unit.is_in(["hrs", "hours"])).then(1.0)
    # Files from before 2022 name a region only in words, which no node's label has.
    region = pl.col("Region Code").fill_null(pl.col("Location") if rows["Location"].n_unique() > 1 else "")
    terms = rows.group_by("SKU", "OfferTermCode").agg(
        instance_type=pl.col("Instance Type").first(),
        region=region.first(),
        vcpu=number("vCPU").first(),
        memory_gib=number("Memory").first(),
        gpus=number("GPU").first(),
        years=years.first().fill_null(0),
        hourly=(pl.col("PricePerUnit") / hours).sum(),
    )
    rates = {"on_demand": 0, "yearly": 1, "three_year": 3}
    offers = terms.filter(pl.col("hourly") > 0).group_by("instance_type", "region")
    cheapest = {rate: pl.col("hourly").filter(pl.col("years") == length).min() for rate, length in rates.items()}
    date = re.search(r"(?i)publication ?date\W+([0-9]{4}-[0-9]{2}-[0-9]{2})", head_of(path))
    basis = "AWS's offer file" + (f" of {date[1]}" if date else "")
    frame = offers.agg(pl.col("vcpu", "memory_gib", "gpus").max(), **cheapest)
    return published_list(path, frame, rows["Currency"], basis)
