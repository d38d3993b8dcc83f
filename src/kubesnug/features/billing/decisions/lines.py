"""A statement's lines: use times rates, and each one's share of what the nodes cost."""

from collections.abc import Callable
from decimal import Decimal

import polars as pl

from kubesnug.core.units import DAY, HOUR
from kubesnug.features.billing.decisions.rounding import in_cents, wide
from kubesnug.features.billing.decisions.terms import with_tenants
from kubesnug.features.billing.model.metering import QUANTITIES
from kubesnug.features.billing.model.statement import METERS, MICRO_HOUR, MONEY, By, Per, View
from kubesnug.features.billing.model.tariff import PRICE_DECIMALS, BillingTerms, NodePrice


def lines_of(usage: pl.DataFrame, terms: BillingTerms, view: View) -> pl.DataFrame:
    """`usage` is the whole month's, so that any part gets the cents that it has in the whole."""
    rows = with_tenants(usage, terms.tariff, view.label).with_columns(day=pl.col("time") // DAY * DAY)
    levels = _levels(view)
    keys = [key for level in levels for key in level]
    exact = rows.select(*keys, *_exact(terms))
    cents = in_cents(exact, levels, _denominators(terms), "node_cost", {"day": view.day.start} if view.day else {})
    parts = rows.group_by(keys).agg(pl.col(QUANTITIES).sum()).join(cents, on=keys)
    if view.tenant is not None:
        parts = parts.filter(pl.col("tenant") == view.tenant)
    start, length = {
        Per.MONTH: (pl.lit(view.period.start, pl.Int64), view.period.seconds),
        Per.DAY: (pl.col("day"), DAY),
        Per.HOUR: (pl.col("time"), HOUR),
    }[view.per]
    parts = parts.with_columns(start=start, charge=pl.sum_horizontal(meter.charge for meter in METERS))
    lines = parts.group_by(*view.keys, "start").agg(pl.col(*QUANTITIES, *MONEY).sum()).sort(*view.keys, "start")
    return lines.with_columns(as_money(pl.col(MONEY), terms), end=pl.col("start") + length)


def node_cost(terms: BillingTerms) -> pl.Expr:
    def rate(of: Callable[[NodePrice], Decimal]) -> pl.Expr:
        rates = {machine: _scaled(of(price)) for machine, price in terms.node_prices.items()} | {"": 0}
        return pl.col("machine").replace_strict(list(rates), pl.Series(list(rates.values()), dtype=pl.Int128))

    cpu = pl.col("cpu_share").cast(pl.Int128) * rate(lambda price: price.for_cpu)
    memory = pl.col("memory_share").cast(pl.Int128) * rate(lambda price: price.hourly - price.for_cpu)
    return (cpu + memory).alias("node_cost")


def per_cent(terms: BillingTerms, per_unit: int = MICRO_HOUR) -> int:
    """The denominator that turns an exact amount into cents."""
    return int(per_unit * 10 ** (PRICE_DECIMALS - terms.tariff.decimals))


def as_money(cents: pl.Expr, terms: BillingTerms) -> pl.Expr:
    kind = pl.Decimal(38, terms.tariff.decimals)
    return cents.cast(kind) * pl.lit(Decimal(1).scaleb(-terms.tariff.decimals), kind)


def _levels(view: View) -> list[list[str]]:
    levels = [["namespace"], ["tenant"]]
    levels += [["kind", "workload"]] * (view.by is By.WORKLOAD)
    levels += [["day"]] * (view.per is not Per.MONTH or view.day is not None)
    return levels + [["time"]] * (view.per is Per.HOUR)


def _exact(terms: BillingTerms) -> list[pl.Expr]:
    rates = terms.tariff.rates
    serverless = terms.tariff.serverless or rates
    return [
        *(_times(meter.quantity, getattr(rates, meter.rate)).alias(meter.charge) for meter in METERS),
        (_times("cpu_serverless", serverless.core_hour) + _times("memory_serverless", serverless.gib_hour)).alias(
            "serverless_charge"
        ),
        node_cost(terms),
    ]


def _denominators(terms: BillingTerms) -> dict[str, int]:
    charges = {meter.charge: per_cent(terms, meter.per_unit) for meter in METERS}
    return charges | dict.fromkeys(("serverless_charge", "node_cost"), per_cent(terms))


def _times(quantity: str, price: Decimal) -> pl.Expr:
    return pl.col(quantity).cast(pl.Int128) * wide(_scaled(price))


def _scaled(price: Decimal) -> int:
    return int(price.scaleb(PRICE_DECIMALS))
