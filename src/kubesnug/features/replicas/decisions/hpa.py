"""Kubernetes' HPA replayed over a load."""

import math
from typing import NamedTuple

import numpy as np

from kubesnug.core.arrays import Floats, Ints, Mask
from kubesnug.core.kernel import kernel
from kubesnug.core.units import HOUR, MINUTE
from kubesnug.features.replicas.model import Load, ReplicaFigures, Scaling

SYNC_PERIOD = 15
# Relative. Rounding error must not ask for a replica, or count as an overload.
SLACK = 1e-6


class HpaBehavior(NamedTuple):
    maximum: int
    up_tolerance: float
    down_tolerance: float
    window: int  # steps of stabilisation
    lag: int  # steps until a new replica is Ready
    syncs: int  # in a step


def replay_hpa(load: Load, scaling: Scaling, floors: Ints, targets: Floats) -> tuple[Ints, Mask]:
    """The count asked for in each step, from the sample before it, and whether the Ready ones were overloaded."""
    behaviour = scaling.behaviour
    rules = HpaBehavior(
        maximum=scaling.maximum,
        up_tolerance=float(behaviour.up_tolerance),
        down_tolerance=float(behaviour.down_tolerance),
        window=max(math.ceil(behaviour.stabilisation / load.step), 1),
        lag=math.ceil(scaling.startup / load.step),
        syncs=max(load.step // SYNC_PERIOD, 1),
    )
    asked, ready = _replay(load.values, floors, targets, rules)
    return asked, overloaded(load, scaling, ready)


def replay_plain(load: Load, scaling: Scaling) -> tuple[Ints, Mask]:
    steps = len(load.values)
    return replay_hpa(load, scaling, np.full(steps, scaling.minimum), np.full(steps, scaling.target))


def overloaded(load: Load, scaling: Scaling, ready: Ints) -> Mask:
    return load.values > ready * (scaling.capacity * (1 + SLACK))


def figures_of(step: int, asked: Ints, short: Mask) -> ReplicaFigures:
    return ReplicaFigures(
        int(asked.sum()) * step / HOUR, int(short.sum()) * step / MINUTE, int((np.diff(asked) != 0).sum())
    )


@kernel
def recommend(need: float, current: int, ready: int, up_tolerance: float, down_tolerance: float) -> int:
    """`need` is the load over the target. Pods that are not Ready count as idle when the others are busy."""
    if np.isnan(need):
        return current
    rising = need > ready
    if need <= current * (1 + up_tolerance) if rising else need >= ready * (1 - down_tolerance):
        return current
    return math.ceil(min(need * (1 - SLACK), 1e9))


@kernel
def _replay(load: Floats, floors: Ints, targets: Floats, rules: HpaBehavior) -> tuple[Ints, Ints]:
    maximum, up, down, window, lag, syncs = rules
    asked, ready, advised = np.empty(len(load), np.int64), np.empty(len(load), np.int64), np.zeros(len(load), np.int64)
    current = serving = min(floors[0], maximum) if len(load) else 0
    stable, stable_at, serving_at = 0, 0, 0
    for at in range(len(load)):
        advised[at] = recommend(load[at - 1] / targets[at], current, serving, up, down) if at else current
        # The highest advice of the window holds, and the lowest count since a start-up ago is Ready.
        if advised[at] >= stable:
            stable, stable_at = advised[at], at
        elif at - stable_at >= window:
            stable = -1
            for earlier in range(at - window + 1, at + 1):
                if advised[earlier] >= stable:
                    stable, stable_at = advised[earlier], earlier
        most = max(max(2 * current, 4) << min(syncs - 1, 20), floors[at])
        current = asked[at] = min(max(stable, floors[at]), most, maximum)
        if current <= serving:
            serving, serving_at = current, at
        elif at - serving_at > lag:
            serving = maximum
            for earlier in range(at - lag, at + 1):
                if asked[earlier] <= serving:
                    serving, serving_at = asked[earlier], earlier
        ready[at] = serving
    return asked, ready
