"""A statement's lines for a spreadsheet."""

from typing import BinaryIO

import polars as pl

from kubesnug.core.units import GIB
from kubesnug.features.billing.model.statement import MICRO_HOUR, MONEY, Statement
from kubesnug.features.billing.reports.columns import SHOWN, TRAFFIC, csv_lines, in_units, write_csv


def as_csv(statement: Statement, file: BinaryIO) -> None:
    lines = csv_lines(statement).with_columns(
        currency=pl.lit(statement.terms.tariff.currency),
        rates_guessed=statement.terms.tariff_guessed,
        node_cost_guessed=statement.node_cost_guessed,
        incomplete=bool(statement.gaps or statement.flags),
    )
    flags = ("currency", "rates_guessed", "node_cost_guessed", "incomplete")
    names = "cluster", *statement.view.keys, "start", "end"
    write_csv(file, lines, lambda some: some.select(*names, *map(_amount, SHOWN), *MONEY, *flags))


def _amount(name: str) -> pl.Expr:
    if name in TRAFFIC:
        return in_units(name, GIB).alias(f"{name}_gib")
    return in_units(name, MICRO_HOUR).alias(f"{name}_{'core' if name.startswith('cpu') else 'gib'}_hours")
