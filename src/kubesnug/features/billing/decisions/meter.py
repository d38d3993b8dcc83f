"""From what a source measured to one hour's rows, and what they become as more is learned. No second counts twice."""

from collections import Counter
from collections.abc import Iterable, Sequence

import polars as pl
from msgspec.structs import replace

from kubesnug.core.units import GIB, HOUR, RESOURCES, Amount
from kubesnug.features.billing.model.metering import (
    AMOUNTS,
    CONSUMER,
    IDLE,
    MICRO,
    MOST_FLAGS,
    QUANTITIES,
    SUBJECT,
    USAGE,
    Coverage,
    Measured,
    Metered,
    Source,
    as_key,
)
from kubesnug.features.billing.model.periods import Span, total_seconds, united

_PER_UNIT = {"cpu": MICRO, "memory": MICRO / GIB, "volume": MICRO / GIB, "sent": 1, "received": 1}
_SHARES = [f"{name}_share" for name in RESOURCES]
_NODES = {
    "node": pl.String,
    "machine": pl.String,
    "present": pl.Int64,
    "cpu_size": pl.Float64,
    "memory_size": pl.Float64,
}


def meter(parts: Sequence[Measured], source: Source, minimum: Amount, partial: Iterable[str] = ()) -> Metered:
    """The parts lie in one hour and do not overlap."""
    consumers = pl.concat(part.consumers for part in parts).group_by(CONSUMER).agg(pl.col(AMOUNTS).sum())
    nodes = _nodes(parts)
    labels = {name: as_key(each) for part in parts for name, each in part.namespaces.items()}
    taken = consumers.join(nodes, on="node", how="left").select(
        "node",
        *SUBJECT[:3],
        pl.col("namespace").replace_strict(labels, default="{}", return_dtype=pl.String).alias("labels"),
        pl.col("machine").fill_null(""),
        *(_whole(pl.col(name), name) for name in _PER_UNIT),
        *(column for name, least in zip(RESOURCES, minimum, strict=True) for column in _derived(name, least)),
    )
    coverage = Coverage(
        hour=Span.containing(parts[0].span.start, HOUR).start,
        spans=united(part.span for part in parts),
        source=source,
        minimum=minimum,
        partial=few(partial),
        flaws=few(flaw for part in parts for flaw in part.flaws),
    )
    return Metered(coverage, summed([taken.select(USAGE.names()), _idle(nodes, taken)]))


def summed(frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
    rows = pl.concat(frames).group_by(SUBJECT).agg(pl.col(QUANTITIES).sum())
    return rows.filter(pl.any_horizontal(pl.col(QUANTITIES) > 0))


def few(flags: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(flags))[:MOST_FLAGS])


def _nodes(parts: Sequence[Measured]) -> pl.DataFrame:
    present: Counter[str] = Counter()
    machines = {}
    for part in parts:
        for name, (machine, seconds) in part.nodes.items():
            present[name] += seconds
            machines[name] = machine
    rows = [(name, as_key(each), present[name] * MICRO, each.cores, each.bytes) for name, each in machines.items()]
    return pl.DataFrame(rows, _NODES, orient="row")


def _derived(resource: str, minimum: float) -> list[pl.Expr]:
    reserved, present = pl.col(f"{resource}_reserved"), pl.col("present")
    claimed = pl.max_horizontal(resource, reserved)
    # On an overcommitted node the claims exceed its size, and then they divide it among them.
    whole = pl.max_horizontal(claimed.sum().over("node"), pl.col(f"{resource}_size") * present / MICRO)
    return [
        _whole(reserved, resource),
        _whole(pl.max_horizontal(claimed, minimum * pl.col("seconds")), resource).alias(f"{resource}_serverless"),
        # Rounded down, so that what is left for idle is never negative.
        (claimed / whole * present).fill_nan(0).fill_null(0).floor().cast(pl.Int64).alias(f"{resource}_share"),
    ]


def _whole(amount: pl.Expr, unit_of: str) -> pl.Expr:
    return (amount * _PER_UNIT[unit_of]).round().cast(pl.Int64)


def _idle(nodes: pl.DataFrame, taken: pl.DataFrame) -> pl.DataFrame:
    left = nodes.join(taken.group_by("node").agg(pl.col(_SHARES).sum()), on="node", how="left")
    return left.with_columns(
        *(pl.lit(0, pl.Int64).alias(name) for name in QUANTITIES if name not in _SHARES),
        *((pl.col("present") - pl.col(name).fill_null(0)).alias(name) for name in _SHARES),
        namespace=pl.lit(IDLE),
        kind=pl.lit(""),
        workload=pl.lit(""),
        labels=pl.lit("{}"),
    ).select(USAGE.names())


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
