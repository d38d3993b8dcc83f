"""The floor and the target to give the HPA: at every step of a replay, or now."""

import math
from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d

from kubesnug.core.arrays import Floats, Ints, Mask
from kubesnug.core.reasons import Why
from kubesnug.core.units import MINUTE
from kubesnug.features.replicas.decisions.hpa import SLACK, replay_hpa
from kubesnug.features.replicas.decisions.prediction import Prediction, predict
from kubesnug.features.replicas.decisions.schedule import highest_span, scheduled_floors
from kubesnug.features.replicas.model import Load, ReplicaReason, Scaling

# How much earlier than the HPA the fleet hears of a window, so that nodes can boot.
NOTICE = 15 * MINUTE


class ReplicaForecast(NamedTuple):
    """What the load's history says about the present. It changes at most once a step."""

    forecast: int  # a floor; zero when the forecast is not used
    tier: int
    soon: int
    target: float
    why: Why


class Floor(NamedTuple):
    replicas: int
    why: Why
    soon: int  # the highest floor expected in the next quarter of an hour


def replay_steered(load: Load, scaling: Scaling) -> tuple[Ints, Mask, Prediction]:
    """As `replay_hpa`, with kubesnug setting the floor and the target."""
    prediction, floors = _from_load(load, scaling)
    scheduled = scheduled_floors(scaling.schedule, load.start, load.step, len(floors), scaling.startup)
    floors = np.maximum(floors, _within_range(scheduled, scaling))
    return *replay_hpa(load, scaling, floors, prediction.targets), prediction


def forecast_after(load: Load, scaling: Scaling) -> ReplicaForecast:
    prediction, floors = _from_load(load, scaling)
    forecast, target = int(prediction.floors[-1]), float(prediction.targets[-1])
    return ReplicaForecast(forecast, int(floors[-1]), prediction.soon, target, prediction.why)


def floor_at(now: float, scaling: Scaling, predicted: ReplicaForecast) -> Floor:
    """The highest wins, within the maximum."""
    claims = [(scaling.minimum, Why(ReplicaReason.MINIMUM))]
    if span := highest_span(scaling.schedule, now, scaling.startup):
        claims.append((span.replicas, Why(ReplicaReason.SCHEDULE, span.name)))
    claims += [(predicted.forecast, Why(ReplicaReason.FORECAST)), (predicted.tier, Why(ReplicaReason.TIER))]
    replicas, why = max(claims, key=lambda claim: claim[0])
    coming = highest_span(scaling.schedule, now, scaling.startup + NOTICE)
    counts = _within_range(
        np.array([replicas, max(replicas, predicted.soon, coming.replicas if coming else 0)]), scaling
    )
    return Floor(int(counts[0]), why, int(counts[1]))


def _from_load(load: Load, scaling: Scaling) -> tuple[Prediction, Ints]:
    if not scaling.predict:
        prediction = _unused(load, scaling, Why(ReplicaReason.PREDICTION_OFF))
    elif math.isnan(scaling.target):
        detail = "the HPA has no CPU target for whole pods, or a container lacks the request that it is a share of"
        prediction = _unused(load, scaling, Why(ReplicaReason.NO_CPU_TARGET, detail))
    else:
        prediction = predict(load, scaling)
    if scaling.tiers.counts:
        return prediction, stepped_floors(load, scaling, prediction.floors, prediction.targets)
    return prediction, prediction.floors


def _unused(load: Load, scaling: Scaling, why: Why) -> Prediction:
    steps = len(load.values) + 1
    return Prediction(np.zeros(steps, np.int64), np.full(steps, scaling.target), 0, why)


def _within_range(counts: Ints, scaling: Scaling) -> Ints:
    return tier_of(counts, scaling) if scaling.tiers.counts else counts.clip(scaling.minimum, scaling.maximum)


def tier_of(counts: Ints, scaling: Scaling) -> Ints:
    """The lowest tier that holds each count. The minimum and the maximum are tiers too."""
    inside = (count for count in scaling.tiers.counts if scaling.minimum < count < scaling.maximum)
    tiers = np.array([scaling.minimum, *inside, scaling.maximum])
    return tiers[np.searchsorted(tiers[:-1], counts)]


def stepped_floors(load: Load, scaling: Scaling, floors: Ints, targets: Floats) -> Ints:
    """A tier is left as soon as the load passes it, which is before the HPA's tolerance runs out."""
    needed = np.fmax(np.ceil(np.append(np.nan, load.values) / targets * (1 - SLACK)), floors)
    hold = max(math.ceil(scaling.tiers.hold / load.step), 1)
    held = maximum_filter1d(needed, hold, mode="nearest", origin=(hold - 1) // 2)
    return tier_of(held.clip(max=scaling.maximum).astype(np.int64), scaling)
