"""Writes to the ledger. Each decides within its transaction, so that writers may race, die and repeat."""

from collections.abc import Sequence

from msgspec.structs import replace

from kubesnug.features.billing.decisions.merge import extended, replaces
from kubesnug.features.billing.ledger.book import Ledger
from kubesnug.features.billing.model.metering import Metered


def record_hours(ledger: Ledger, hours: Sequence[Metered]) -> int:
    """Whole hours from Prometheus. Returns how many were taken."""
    taken = []
    with ledger.writing() as book:
        for read, usage in hours:
            if book.closing(read.hour):
                continue
            held, settled = book.hour(read.hour), read.complete and not read.partial
            if replaces(held, read):
                taken.append(Metered(replace(read, settled=settled), usage))
            elif held and settled:
                book.put_coverage(replace(held, settled=True))
        book.put(*taken)
    return len(taken)


def record_part(ledger: Ledger, part: Metered) -> None:
    """A few minutes of current readings."""
    with ledger.writing() as book:
        if not book.closing(part.coverage.hour):
            held = book.hour(part.coverage.hour)
            if whole := extended(book.metered(held), part) if held else part:
                book.put(whole)
