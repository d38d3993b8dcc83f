"""Fills the ledger from Prometheus, oldest hour first, since that is the next to expire."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field

from kubesnug.cluster.metrics.client import Client
from kubesnug.cluster.metrics.endpoint import PrometheusEndpoint
from kubesnug.cluster.tasks import all_of
from kubesnug.core.errors import InputError, ServiceError
from kubesnug.core.units import DAY, HOUR, Amount
from kubesnug.features.billing.decisions.limits import within_nodes
from kubesnug.features.billing.decisions.meter import meter, worth_reading
from kubesnug.features.billing.decisions.statement import flags_of
from kubesnug.features.billing.ledger.accounts import open_account
from kubesnug.features.billing.ledger.database import Database
from kubesnug.features.billing.ledger.rows import Ledger
from kubesnug.features.billing.ledger.writing import record_hours
from kubesnug.features.billing.metrics.reader import DayReader, LiveMetadata, read_day, read_identity, why_no_data
from kubesnug.features.billing.metrics.use import read_covered
from kubesnug.features.billing.model.metering import Coverage, Metered
from kubesnug.features.billing.model.periods import Span, iso, month_name, total_seconds
from kubesnug.features.billing.settings import BillingSettings

HOURS_AT_ONCE = 6  # in one transaction


@dataclass
class Ingested:
    cluster: str
    period: Span
    hours_written: int = 0
    closed_months: list[str] = field(default_factory=list)  # which were left as they are
    gaps: list[Span] = field(default_factory=list)
    flags: list[str] = field(default_factory=list)
    failure: str = ""  # why it should be run again, or differently


async def ingest_period(
    database: Database,
    endpoint: PrometheusEndpoint,
    settings: BillingSettings,
    period: Span,
    again: bool = False,
    progress: Callable[[int], None] = lambda _: None,
) -> Ingested:
    """With nothing but Prometheus to go by. Hours that lacked a metric are read again, and with `again` all are."""

    def is_redone(held: Coverage) -> bool:
        return again or (held.source == "prometheus" and bool(held.flaws))

    client = Client(endpoint)
    try:
        identity = await read_identity(client, period)
        # So that a mistyped selector leaves no empty cluster in the ledger.
        if not (identity.born or await _has_data(client, period)):
            raise ServiceError(await why_no_data(client, period))
        ledger = Ledger(database, open_account(database, identity, settings.cluster))
        return await ingest(ledger, client, period, settings.serverless_minimum, LiveMetadata(), is_redone, progress)
    finally:
        await client.close()


async def ingest(
    ledger: Ledger,
    client: Client,
    period: Span,
    minimum: Amount,
    known: LiveMetadata,
    again: Callable[[Coverage], bool] = lambda _: False,
    progress: Callable[[int], None] = lambda _: None,
) -> Ingested:
    """`again` chooses hours to read as if they were new. `progress` is told how many of the seconds are done."""
    born = ledger.account.identity.born
    if period.end <= born:
        raise InputError("the period", f"ends before the cluster was made, at {iso(born)}")
    asked, period = period, Span(max(period.start, Span.containing(born, HOUR).start), period.end)
    done = Ingested(ledger.account.name, period)
    held, done.closed_months = await asyncio.to_thread(_state, ledger, period)
    held = {hour: each for hour, each in held.items() if not again(each)}
    wanted = {hour for hour in period.cut(HOUR) if not (hour.start in held and held[hour.start].settled)}
    for span in period.cut(DAY):
        hours = [hour for hour in span.cut(HOUR) if hour in wanted and month_name(hour.start) not in done.closed_months]
        if not (hours and (day := await read_day(client, Span(hours[0].start, hours[-1].end), known))):
            continue
        for first in range(0, len(hours), HOURS_AT_ONCE):
            batch = hours[first : first + HOURS_AT_ONCE]
            read = await all_of(_read_hour(day, hour, held.get(hour.start), minimum) for hour in batch)
            if found := [each for each in read if each]:
                done.hours_written += await asyncio.to_thread(record_hours, ledger, found)
            if warnings := [warning for each in found for warning in each.coverage.partial]:
                done.failure = f"{client.endpoint} gave a partial answer ({warnings[0]}); ingest again when it is well"
            progress(batch[-1].end - asked.start)
    held, _ = await asyncio.to_thread(_state, ledger, period)
    done.gaps = Span(max(period.start, born), period.end).without(span for each in held.values() for span in each.spans)
    done.flags = sorted({flag for each in held.values() for flag in flags_of(each)})
    if wanted and not (held or done.closed_months):
        done.failure = await why_no_data(client, period)
    return done


async def _read_hour(day: DayReader, hour: Span, held: Coverage | None, minimum: Amount) -> Metered | None:
    batches = day.batches()
    spans = await read_covered(batches, day.sources, hour, day.intervals)
    if not (spans and worth_reading(held, total_seconds(spans))):
        return None
    parts = [within_nodes(await day.measure(batches, span)) for span in spans]
    return await asyncio.to_thread(meter, parts, "prometheus", minimum, batches.warnings)


def _state(ledger: Ledger, period: Span) -> tuple[dict[int, Coverage], list[str]]:
    months = sorted({Span.month_of(day.start).start for day in period.cut(DAY)})
    with ledger.reading() as transaction:
        closed = [month_name(month) for month in months if transaction.closing(month)]
        hours = *transaction.coverage(period), *(each.coverage for each in transaction.readings(period))
        return {each.hour: each for each in hours}, closed


async def _has_data(client: Client, period: Span) -> bool:
    for span in reversed(list(period.cut(DAY))):
        if await read_day(client, span, LiveMetadata()):
            return True
    return False
