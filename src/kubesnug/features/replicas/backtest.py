"""A fixed count, plain HPA and kubesnug on the same load, and a generated load to try that on."""

import numpy as np

from kubesnug.core.arrays import Ints
from kubesnug.core.units import DAY, MINUTE
from kubesnug.features.replicas.decisions.hpa import figures_of, overloaded, replay_plain
from kubesnug.features.replicas.decisions.steering import replay_steered
from kubesnug.features.replicas.model import Load, ReplicaBacktest, Scaling, ScalingRun, replicas_for

MONDAY = 1_767_571_200  # 2026-01-05, UTC
RUSH, DAYTIME, NIGHT = 18, 8, 2


def backtest(load: Load, scaling: Scaling, unscored: float, fixed: int | None = None) -> ReplicaBacktest:
    """Without `fixed`, the fixed count is the least that would never have been overloaded, within the range."""
    first = int(unscored // load.step)
    enough = replicas_for(float(np.fmax.reduce(load.values[first:], initial=0)), scaling.capacity)
    counts = np.full(len(load.values), fixed or min(max(enough, scaling.minimum), scaling.maximum))
    asked, short, prediction = replay_steered(load, scaling)
    runs = {
        "kubesnug": (asked, short),
        "hpa": replay_plain(load, scaling),
        "fixed": (counts, overloaded(load, scaling, counts)),
    }
    return ReplicaBacktest(
        load=load,
        scaling=scaling,
        first_scored=first,
        runs={
            name: ScalingRun(run[0], figures_of(load.step, run[0][first:], run[1][first:]))
            for name, run in runs.items()
        },
        forecast_used=float(np.mean(prediction.floors[first:-1] > 0)),
        forecast=prediction.why,
    )


def generated_load(days: int, seed: int = 0, noise: float = 0.04) -> tuple[Load, Ints]:
    """A load with a rush each morning and on Friday afternoons, in replicas at their trigger, and the replicas needed.

    The last replica is half used, before noise.
    """
    day, minute = np.divmod(np.arange(days * DAY // MINUTE), DAY // MINUTE)
    hour = minute / 60
    rush = ((hour >= 8) & (hour < 10)) | ((day % 7 == 4) & (hour >= 15) & (hour < 15.5))
    needed = np.select([rush, (hour >= 10) & (hour < 20)], [RUSH, DAYTIME], NIGHT)
    values = (needed - 0.5) * np.random.default_rng(seed).normal(1, noise, len(needed))
    return Load(MONDAY, MINUTE, values.astype(np.float32)), needed
