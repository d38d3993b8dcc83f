"""The room that is kept for wake-ups. Sleepers rarely wake together, so they share it."""

import math
from statistics import NormalDist

import numpy as np

from kubesnug.core.actions import Room
from kubesnug.core.arrays import Floats, Mask
from kubesnug.core.units import MINUTE, Amount
from kubesnug.features.sleep.decisions.forecaster import SleepForecaster

SERVED = 1 - 0.01 / 3  # one wake-up in a hundred may find too little of one of the three resources
PODS = 2


def wake_room(forecaster: SleepForecaster, now: float, asleep: Mask, sizes: Floats, arrival: float) -> Room:
    """For one wake-up, and for the others that may take room before a new node comes.

    `sizes` is [app, CPU or memory or pods], of all that a wake-up starts. `arrival` is how long a node takes.
    """
    asleep = asleep & (sizes[:, PODS] > 0)
    if not asleep.any():
        return Room()
    within = arrival + MINUTE  # room that was taken is missed only at the next decision
    # Without room for these, the generated hosting platform cost 9% more, and some wake-ups waited for a node.
    planned = forecaster.up(now, ~asleep, within)
    chances, sizes = np.where(planned, 1.0, forecaster.chance(now, within))[asleep].clip(1e-9), sizes[asleep]
    deviation = np.sqrt((chances * (1 - chances)) @ sizes**2)
    others = chances @ sizes + NormalDist().inv_cdf(SERVED) * deviation
    cpu, memory, pods = np.minimum(_large(sizes, chances) + others, sizes.sum(axis=0)).tolist()
    return Room(
        Amount(cpu, memory), math.ceil(pods), Amount(*_large(sizes[:, :PODS] / sizes[:, PODS:], chances).tolist())
    )


def _large(sizes: Floats, chances: Floats) -> Floats:
    """In each column, the size that few wake-ups exceed."""
    return np.array([np.quantile(column, SERVED, weights=chances, method="inverted_cdf") for column in sizes.T])
