"""Replaces each finished hour with Prometheus' fuller account of it, and fills gaps while that has the samples."""

import logging
import math

from kubesnug.cluster.metrics.client import Client
from kubesnug.core.errors import ServiceError
from kubesnug.core.text import counted
from kubesnug.core.units import DAY, HOUR
from kubesnug.features.billing.books.ingest import ingest, last_settled
from kubesnug.features.billing.ledger.rows import Ledger
from kubesnug.features.billing.metrics.identity import read_identity
from kubesnug.features.billing.metrics.reader import Known
from kubesnug.features.billing.model.periods import Span, iso
from kubesnug.features.billing.settings import BillingSettings

log = logging.getLogger(__name__)

RECENT = 6 * HOUR  # asked about every hour; older gaps once a day


class LedgerBackfill:
    def __init__(self, client: Client, settings: BillingSettings) -> None:
        self._client, self._settings = client, settings
        self._reached = self._swept = -math.inf

    async def catch_up(self, ledger: Ledger, known: Known, now: float) -> None:
        """After a failure, the next call tries the same hours again."""
        end, born = last_settled(now), ledger.account.identity.born
        if end <= self._reached:
            return
        sweep = end - self._swept >= DAY
        since = max(end - max(self._settings.backfill, HOUR), born, -math.inf if sweep else self._reached - RECENT)
        period = Span(math.ceil(since / HOUR) * HOUR, end)
        if period.seconds:
            await self._ingest(ledger, known, period)
        self._reached, self._swept = end, end if sweep else self._swept

    async def _ingest(self, ledger: Ledger, known: Known, period: Span) -> None:
        identity = await read_identity(self._client, period)
        if identity.contradicts(ledger.account.identity):
            raise ServiceError(f"{self._client.endpoint} holds another cluster, which was made at {iso(identity.born)}")
        done = await ingest(ledger, self._client, period, self._settings.serverless_minimum, known)
        if done.hours_written:
            log.info("metered %s from Prometheus", counted(done.hours_written, "hour"))
        if done.failure:
            log.warning("metering from Prometheus is incomplete: %s", done.failure)
