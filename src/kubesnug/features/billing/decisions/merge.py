"""What an hour becomes when more is learned about it. No second is ever counted twice."""

import polars as pl
from msgspec.structs import replace

from kubesnug.features.billing.decisions.meter import few, summed
from kubesnug.features.billing.model.metering import QUANTITIES, Coverage, Metered
from kubesnug.features.billing.model.periods import total_seconds, united


def extended(held: Metered, more: Metered) -> Metered | None:
    """Add the part of `more` that fills a gap, pro rata. None when there is no such part."""
    old, new = held.coverage, more.coverage
    fresh = total_seconds(gap for span in new.spans for gap in span.without(old.spans))
    if not fresh:
        return None
    part = more.usage.with_columns((pl.col(QUANTITIES).cast(pl.Int128) * fresh // new.seconds).cast(pl.Int64))
    coverage = replace(old, spans=united(old.spans + new.spans), flaws=few(old.flaws + new.flaws))
    return Metered(coverage, summed([held.usage, part]))


def worth_reading(held: Coverage | None, seconds: int) -> bool:
    """Whether a Prometheus that has this much of the hour could improve on what is held."""
    if held is None:
        return seconds > 0
    if held.source == "prometheus" and not held.partial:
        return seconds > held.seconds
    return seconds >= _trust(held)


def replaces(held: Coverage | None, read: Coverage) -> bool:
    """A reading of the whole hour never replaces a better one, as it would once retention has eaten into it."""
    return held is None or _trust(read) >= _trust(held)


def _trust(coverage: Coverage) -> float:
    return coverage.seconds / (4 if coverage.partial else 2 if coverage.flaws else 1)
