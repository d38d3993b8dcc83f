"""A statement as a FOCUS 1.2 dataset: a row for each workload's line and meter. Tenants are the billing accounts."""

from decimal import Decimal
from typing import BinaryIO, NamedTuple

import polars as pl

from kubesnug.features.billing.model.periods import iso, month_name
from kubesnug.features.billing.model.statement import METERS, Meter, Statement
from kubesnug.features.billing.reports.columns import as_cell, csv_lines, in_units, write_csv

NULL = pl.lit(None, pl.String)


class _FocusService(NamedTuple):
    category: str
    subcategory: str
    name: str
    unit: str
    description: str


_SERVICES = {
    "cpu": _FocusService("Compute", "Containers", "Kubernetes Pods", "Core-Hours", "CPU used"),
    "memory": _FocusService("Compute", "Containers", "Kubernetes Pods", "GiB-Hours", "Memory used"),
    "volume": _FocusService("Storage", "Other (Storage)", "Kubernetes Volumes", "GiB-Hours", "Volume claimed"),
    "sent": _FocusService("Networking", "Other (Networking)", "Kubernetes Network", "GiB", "Data sent"),
    "received": _FocusService("Networking", "Other (Networking)", "Kubernetes Network", "GiB", "Data received"),
}


def as_focus(statement: Statement, file: BinaryIO) -> None:
    write_csv(file, csv_lines(statement), lambda lines: pl.concat(_rows(statement, lines, meter) for meter in METERS))


def _rows(statement: Statement, lines: pl.DataFrame, meter: Meter) -> pl.DataFrame:
    tariff, service, month = statement.terms.tariff, _SERVICES[meter.quantity], statement.view.month
    quantity, billed = in_units(meter.quantity, meter.per_unit), pl.col(meter.charge).cast(pl.String)
    price: Decimal = getattr(tariff.rates, meter.rate)
    unit_price, account = pl.lit(f"{price:f}"), pl.col("tenant")
    # The specification wants the exact product here; only what is billed is in cents.
    kind = pl.Decimal(38, 9 + len(f"{price:f}".partition(".")[2].rstrip("0")))
    listed = (quantity.cast(kind) * pl.lit(price).cast(kind)).cast(pl.String)
    issuer = as_cell(pl.lit(tariff.issuer))
    return lines.filter(pl.col(meter.quantity) > 0).select(
        BilledCost=billed,
        BillingAccountId=account,
        BillingAccountName=account,
        BillingCurrency=pl.lit(tariff.currency),
        BillingPeriodEnd=pl.lit(iso(month.end)),
        BillingPeriodStart=pl.lit(iso(month.start)),
        ChargeCategory=pl.lit("Usage"),
        ChargeClass=NULL,
        ChargeDescription=pl.lit(service.description),
        ChargeFrequency=pl.lit("Usage-Based"),
        ChargePeriodEnd=pl.col("end"),
        ChargePeriodStart=pl.col("start"),
        ConsumedQuantity=quantity,
        ConsumedUnit=pl.lit(service.unit),
        ContractedCost=listed,
        ContractedUnitPrice=unit_price,
        EffectiveCost=billed,
        InvoiceId=pl.concat_str("cluster", pl.lit(month_name(month.start)), account, separator="/"),
        InvoiceIssuerName=issuer,
        ListCost=listed,
        ListUnitPrice=unit_price,
        PricingQuantity=quantity,
        PricingUnit=pl.lit(service.unit),
        ProviderName=issuer,
        PublisherName=issuer,
        ResourceId=pl.concat_str("cluster", "namespace", "kind", "workload", separator="/"),
        ResourceName=pl.col("workload"),
        ResourceType=pl.col("kind"),
        ServiceCategory=pl.lit(service.category),
        ServiceName=pl.lit(service.name),
        ServiceSubcategory=pl.lit(service.subcategory),
        SkuId=pl.lit(meter.quantity),
        SkuMeter=pl.lit(service.description),
        SkuPriceDetails=NULL,
        SkuPriceId=pl.lit(meter.quantity),
        SubAccountId=pl.concat_str("cluster", "namespace", separator="/"),
        SubAccountName=pl.col("namespace"),
        x_Cluster=pl.col("cluster"),
        x_Incomplete=bool(statement.gaps or statement.flags),
        x_RatesGuessed=statement.terms.tariff_guessed,
    )
