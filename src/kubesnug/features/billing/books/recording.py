"""Writes to the ledger. Each decides within its transaction, so that writers may race, die and repeat."""

from collections.abc import Sequence

from msgspec.structs import replace

from kubesnug.features.billing.decisions.merge import extended, replaces
from kubesnug.features.billing.ledger.rows import Ledger
from kubesnug.features.billing.model.metering import Metered


def record_hours(ledger: Ledger, hours: Sequence[Metered]) -> int:
    """Whole hours from Prometheus. Returns how many were taken."""
    taken = []
    with ledger.writing() as transaction:
        for read, usage in hours:
            if transaction.closing(read.hour):
                continue
            held, settled = transaction.hour(read.hour), read.complete and not read.partial
            if replaces(held, read):
                taken.append(Metered(replace(read, settled=settled), usage))
            elif held and settled:
                transaction.put_coverage(replace(held, settled=True))
        transaction.put(*taken)
    return len(taken)


def record_part(ledger: Ledger, part: Metered) -> None:
    """A few minutes of current readings."""
    with ledger.writing() as transaction:
        if not transaction.closing(part.coverage.hour):
            held = transaction.hour(part.coverage.hour)
            if whole := extended(transaction.metered(held), part) if held else part:
                transaction.put(whole)
