"""The options of `kubesnug bill`, and the periods that people type."""

import re
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer
from msgspec.structs import replace

from kubesnug.app.cli import options
from kubesnug.app.cli.options import default_state_dir, option_group
from kubesnug.cluster.clock import SYSTEM_CLOCK
from kubesnug.core.errors import InputError
from kubesnug.core.notation import quote
from kubesnug.features.billing.model.periods import Span
from kubesnug.features.billing.settings import BillingSettings

if TYPE_CHECKING:
    from kubesnug.features.billing.ledger.database import Database
    from kubesnug.features.billing.ledger.rows import Ledger
    from kubesnug.features.billing.ledger.statements import Pricing

TariffFile = Annotated[Path | None, typer.Option("--tariff", metavar="FILE", help="The rates that tenants pay.")]
PricesFile = Annotated[Path | None, typer.Option("--prices", metavar="FILE", help="A catalog of node prices.")]


class LedgerOptions(NamedTuple):
    database: "Database"
    settings: BillingSettings

    def opened(self, tariff: Path | None, prices: Path | None) -> "tuple[Ledger, Pricing]":
        from kubesnug.features.billing.ledger.accounts import find_account
        from kubesnug.features.billing.ledger.rows import Ledger
        from kubesnug.features.billing.ledger.statements import Pricing

        given = self.settings
        pricing = Pricing.read(replace(given, tariff=str(tariff or given.tariff), prices=str(prices or given.prices)))
        return Ledger(self.database, find_account(self.database, given.cluster)), pricing


def _ledger_options(
    ledger: Annotated[
        str | None, typer.Option(metavar="FILE|URL", help="SQLite or PostgreSQL; also $KUBESNUG_LEDGER.")
    ] = None,
    state_dir: Annotated[Path | None, typer.Option(metavar="DIR", help="Where `run` keeps its ledger.")] = None,
    cluster_name: Annotated[str | None, typer.Option(metavar="NAME", help="The cluster's name in the ledger.")] = None,
    settings_file: options.SettingsFile = None,
) -> LedgerOptions:
    from kubesnug.features.billing.ledger.database import Database, locate

    settings = options.load_settings(settings_file).billing
    database = Database(locate(state_dir or default_state_dir(), ledger, settings.ledger))
    return LedgerOptions(database, replace(settings, cluster=cluster_name or settings.cluster))


with_ledger = option_group("source", _ledger_options)


def month_of(text: str) -> Span:
    now = Span.month_of(SYSTEM_CLOCK.now())
    if text.lower() in ("this", "last"):
        return now if text.lower() == "this" else Span.month_of(now.start - 1)
    if not (match := re.fullmatch(r"(2[0-9]{3})[-/](0?[1-9]|1[0-2])", text.strip())):
        raise InputError("MONTH", f"{quote(text)} is not a month such as 2026-09, this or last")
    return Span.month_of(datetime(int(match[1]), int(match[2]), 1, tzinfo=UTC).timestamp())
