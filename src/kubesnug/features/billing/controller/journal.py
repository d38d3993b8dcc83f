"""Measurements on their way to the ledger. They wait here while it is down or its disk is full."""

from collections import defaultdict
from collections.abc import Iterable

from kubesnug.cluster.guard import Guard
from kubesnug.core.errors import KubesnugError
from kubesnug.core.units import HOUR, Amount
from kubesnug.features.billing.books.recording import record_part
from kubesnug.features.billing.decisions.merge import extended
from kubesnug.features.billing.decisions.meter import meter
from kubesnug.features.billing.ledger.rows import Ledger
from kubesnug.features.billing.model.metering import Measured, Metered
from kubesnug.features.billing.model.periods import iso

MOST_HOURS = 72  # older ones become gaps


class Journal:
    def __init__(self, minimum: Amount) -> None:
        self.waiting: dict[int, Metered] = {}
        self._minimum, self._guard = minimum, Guard("metering", unless=(KubesnugError,))

    def add(self, parts: Iterable[Measured]) -> None:
        by_hour = defaultdict(list)
        for part in parts:
            by_hour[part.span.start // HOUR * HOUR].append(part)
        for hour, of_hour in by_hour.items():
            with self._guard.over(f"the readings from {iso(hour)}"):
                more, held = meter(of_hour, "readings", self._minimum), self.waiting.get(hour)
                self.waiting[hour] = (extended(held, more) or held) if held else more
        for hour in sorted(self.waiting)[:-MOST_HOURS]:
            del self.waiting[hour]

    def write(self, ledger: Ledger) -> None:
        for hour in sorted(self.waiting):
            with self._guard.over(f"the hour from {iso(hour)}"):
                record_part(ledger, self.waiting[hour])
                del self.waiting[hour]
