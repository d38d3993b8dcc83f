"""Steps as the times that files hold."""

import polars as pl

from kubesnug.app.replay.scenario import Scenario
from kubesnug.core.arrays import Ints
from kubesnug.core.units import STEP


def step_times(scenario: Scenario, steps: Ints | pl.Series) -> pl.Series:
    return ((pl.Series(steps).cast(pl.Int64) * STEP + scenario.start) * 1000).cast(pl.Datetime("ms", "UTC"))
