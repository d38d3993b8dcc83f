"""Charts of use over time, beside the sizes that it is held to."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from kubesnug.app.dashboard.overview import Past
from kubesnug.app.dashboard.sizes import mean_pods
from kubesnug.core.text import counted
from kubesnug.core.units import CPU, GIB, MEMORY, MIB, MINUTE, RESOURCES, STEP
from kubesnug.formats.pages.charts import INK, MOST_POINTS, USE_LINES, Chart, Line, Style, Times, over_time

LINES: dict[str, tuple[str, Style]] = {**USE_LINES, "declared": (INK, "dash")}


class UseChart(NamedTuple):
    title: str
    unit: str
    points: str  # what one of them is, in words
    chart: Chart


def use_charts(past: Past) -> Iterator[UseChart]:
    """A point of use is the highest of its samples, so that no peak is lost. A size is the last, as it is now."""
    for resource, title in ((CPU, "CPU"), (MEMORY, "Memory")):
        series = {name: values[resource] for name, values in past.series.items()}
        small = all(np.nanmax(values, initial=0) < GIB for values in series.values())
        name, unit = ("Cores", 1) if resource == CPU else ("MiB", MIB) if small else ("GiB", GIB)
        lines = [
            Line(name, values / unit, *LINES[name], summary="peak" if name == "used" else "last")
            for name, values in series.items()
        ]
        minutes = math.ceil(len(series["used"]) / MOST_POINTS) * STEP // MINUTE
        points = f"Each point of use is the highest of {counted(minutes, 'minute')}."
        yield UseChart(title, name, points, over_time(Times(past.start, STEP), lines))


def with_sizes(past: Past | None, changes: pl.DataFrame | None, workload: pl.DataFrame, now: float) -> Past:
    """Up to now. `changes` are from a SizeHistory, and `workload` is one row of an Overview's."""
    present = mean_pods(workload)
    if changes is not None and len(changes):
        present = pl.concat([changes, present.with_columns(time=pl.lit(now, pl.Float64))])
    start = past.start if past else now // STEP * STEP
    known = past.series["used"] if past else np.zeros((2, 0))
    used = np.full((2, max(int((now - start) // STEP) + 1, known.shape[1])), np.nan)
    used[:, : known.shape[1]] = known
    # Each step has the sizes that stood at its end.
    at = np.searchsorted(present["time"].to_numpy(), start + STEP * np.arange(1, used.shape[1] + 1)) - 1
    sizes = {
        stage: np.where(at < 0, np.nan, present.select(f"{stage}_{each}" for each in RESOURCES).to_numpy()[at].T)
        for stage in ("requested", "declared")
    }
    return Past(start, {"used": used, **sizes})
