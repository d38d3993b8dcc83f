"""The sentences that the terminal and the page share."""

from datetime import UTC, datetime

from kubesnug.core.notation import format_duration
from kubesnug.features.replicas.model import ReplicaBacktest
from kubesnug.features.replicas.settings import MOST_REPLICAS

COLUMNS = ("Replica-hours", "Overloaded minutes", "Scaling events")


def scored(result: ReplicaBacktest) -> tuple[datetime, datetime]:
    load = result.load
    start = load.start + result.first_scored * load.step
    return datetime.fromtimestamp(start, UTC), datetime.fromtimestamp(load.end, UTC)


def scope(result: ReplicaBacktest) -> str:
    (start, end), scaling = scored(result), result.scaling
    fewest = 0 if scaling.sleeps_when_idle else scaling.minimum
    most = "or more" if scaling.maximum == MOST_REPLICAS else f"to {scaling.maximum}"
    return (
        f"Scored from {start:%Y-%m-%d %H:%M} to {end:%Y-%m-%d %H:%M} UTC, with a sample every "
        f"{format_duration(result.interval)}. {fewest} {most} replicas, each serving "
        f"{scaling.capacity:g} and Ready after {format_duration(scaling.startup)}."
    )


def names(result: ReplicaBacktest) -> dict[str, str]:
    target = result.scaling.target / result.scaling.capacity
    return {"kubesnug": "kubesnug", "hpa": f"HPA at {target:.0%}", "fixed": f"fixed {result.runs['fixed'].asked[0]}"}


def rows(result: ReplicaBacktest) -> list[tuple[str, ...]]:
    figures = {name: result.runs[key].figures for key, name in names(result).items()}
    return [
        (name, f"{each.replica_hours:,.1f}", f"{each.overloaded_minutes:,.0f}", f"{each.scaling_events:,}")
        for name, each in figures.items()
    ]


def headline(result: ReplicaBacktest) -> str:
    own, plain = result.runs["kubesnug"].figures, result.runs["hpa"].figures
    return (
        f"kubesnug is overloaded for {own.overloaded_minutes:,.0f} minutes against plain HPA's "
        f"{plain.overloaded_minutes:,.0f}, at {own.replica_hours / plain.replica_hours:.0%} of its replica-hours."
    )


def caveat(result: ReplicaBacktest) -> str:
    between = " It draws a straight line from each to the next, so a sudden rise looks gentler than it was."
    return (
        "A replica-hour is one replica for one hour. Overloaded means more load than the Ready replicas can serve. "
        "The replay takes the load to spread evenly and not to depend on the replica count, and sees no burst "
        f"between samples.{between * (result.interval > result.load.step)}"
    )


def forecast(result: ReplicaBacktest) -> str:
    return f"The forecast was used {result.forecast_used:.0%} of the time. At the end: {result.forecast.message}."
