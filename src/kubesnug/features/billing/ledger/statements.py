"""Statements from the ledger, and the closing of a month."""

from pathlib import Path
from typing import NamedTuple

import polars as pl

from kubesnug.core.errors import InputError
from kubesnug.core.notation import format_duration
from kubesnug.core.prices import NO_CATALOG, PriceList
from kubesnug.core.units import DAY, HOUR
from kubesnug.features.billing.decisions.statement import compared_days, statement_of
from kubesnug.features.billing.decisions.terms import terms_for
from kubesnug.features.billing.ledger.accounts import find_account
from kubesnug.features.billing.ledger.database import Database, EmptyLedgerError, locate
from kubesnug.features.billing.ledger.rows import ClusterLedger, Ledger
from kubesnug.features.billing.ledger.writing import add_up
from kubesnug.features.billing.model.metering import Coverage
from kubesnug.features.billing.model.periods import SETTLING, Span, iso, last_settled, month_name, total_seconds
from kubesnug.features.billing.model.statement import By, Per, Statement, View
from kubesnug.features.billing.model.tariff import Closing, Tariff
from kubesnug.features.billing.settings import BillingSettings
from kubesnug.features.billing.tariff_file import read_tariff
from kubesnug.formats.prices.load import load_prices

MOST_HOURLY_ROWS = 1_000_000


class Pricing(NamedTuple):
    tariff: Tariff | None = None
    nodes: PriceList = NO_CATALOG

    @classmethod
    def read(cls, settings: BillingSettings) -> "Pricing":
        tariff = read_tariff(Path(settings.tariff)) if settings.tariff else None
        return cls(tariff, load_prices(settings.prices, settings.discount))


class _Month(NamedTuple):
    usage: pl.DataFrame
    hours: list[Coverage]
    closing: Closing | None


def this_month(settings: BillingSettings, state_dir: Path, uid: str, now: float) -> Statement | None:
    """By namespace, for the cluster with this uid. It blocks. None while that has not been metered."""
    database = Database(locate(state_dir, setting=settings.ledger))
    try:
        ledger = Ledger(database, find_account(database, uid=uid))
    except EmptyLedgerError:
        return None
    return statement(ledger, View(month=Span.month_of(now), by=By.NAMESPACE), Pricing.read(settings), now)


def statement(ledger: Ledger, view: View, pricing: Pricing, now: float) -> Statement:
    """A closed month has the terms that it was closed with, whatever `pricing` says."""
    with ledger.reading() as transaction:
        month = _read(transaction, view)
    return _statement(ledger, view, month, pricing, now)


def close_month(ledger: Ledger, span: Span, pricing: Pricing, now: float, *, accept_gaps: bool = False) -> bool:
    """Returns whether it was open."""
    view = View(month=span)
    with ledger.writing() as transaction:
        if transaction.closing(span.start):
            return False
        add_up(transaction, span)
        month = _read(transaction, view)
        draft = _statement(ledger, view, month, pricing, now)
        _check_closable(draft, month, now, accept_gaps)
        transaction.close(span, Closing(int(now), draft.terms, ledger.account.identity.born))
    return True


def _read(transaction: ClusterLedger, view: View) -> _Month:
    readings = transaction.readings(view.month)
    hours = list(
        {
            each.hour: each for each in (*transaction.coverage(view.month), *(each.coverage for each in readings))
        }.values()
    )
    if view.per is Per.MONTH and not view.day:
        usage = transaction.monthly(view.month, compared_days(hours))
    else:
        usage = transaction.daily(view.month)
    if view.per is Per.HOUR:
        if gone := [day.start for day in view.period.cut(DAY) if transaction.has_only_sums(day.start)]:
            raise InputError("--per hour", f"{iso(gone[-1])[:10]} has only its sums left; see billing.keepHours")
        within = pl.col("time").is_between(*view.period, closed="left")
        if not view.day and len(usage) * (DAY // HOUR) > MOST_HOURLY_ROWS:
            raise InputError("--per hour", f"the month has up to {len(usage) * 24:,} hourly rows; choose one --day")
        usage = pl.concat([usage.filter(~within), transaction.hourly(view.period)])
    added = (more.select(pl.lit(coverage.hour, pl.Int64).alias("time"), pl.all()) for coverage, more in readings)
    return _Month(pl.concat([usage, *added]), hours, transaction.closing(view.month.start))


def _statement(ledger: Ledger, view: View, month: _Month, pricing: Pricing, now: float) -> Statement:
    if closing := month.closing:
        terms, due, closed_at = closing.terms, Span(closing.due_from, view.month.end), closing.time
    else:
        terms = terms_for(month.usage["machine"].unique(), *pricing, month.hours)
        # Readings are due at once, and Prometheus' hours only when they are over.
        live = month.hours and max(month.hours, key=lambda each: each.hour).source == "readings"
        due, closed_at = Span(ledger.account.identity.born, int(now) - SETTLING if live else last_settled(now)), None
    return statement_of(ledger.account.name, view, month.usage, month.hours, terms, due, closed_at)


def _check_closable(draft: Statement, month: _Month, now: float, accept_gaps: bool) -> None:
    name = month_name(draft.view.month.start)
    if last_settled(now) < draft.view.month.end:
        raise InputError(name, "cannot be closed before its last hour is over and can be read")
    if not month.hours:
        raise InputError(name, "has nothing metered; see `kubesnug bill ingest`")
    if draft.terms.tariff_guessed:
        raise InputError(name, "cannot be closed on guessed rates; give --tariff FILE")
    if draft.terms.tariff.break_even and not draft.machines:
        advice = "have Prometheus scrape kube-state-metrics and run `kubesnug bill ingest`, or give fixed rates"
        raise InputError(name, f"has no node metered, so its break-even rates would be zero; {advice}")
    if accept_gaps:
        return
    if draft.rates_guessed:
        advice = "give real ones with --prices FILE, or close the month as it is with --accept-gaps"
        raise InputError(name, f"has break-even rates that rest on guessed node prices; {advice}")
    advice = "fill it with `kubesnug bill ingest`, or close the month as it is with --accept-gaps"
    if draft.flags:
        raise InputError(name, f"is incomplete: {next(iter(draft.flags))}; {advice}")
    if draft.gaps:
        missing = format_duration(total_seconds(draft.gaps))
        raise InputError(name, f"has {missing} that was not metered, first from {iso(draft.gaps[0].start)}; {advice}")
