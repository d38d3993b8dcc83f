"""How wide a margin the forecast gets, and whether it is used at all: a rolling backtest against plain HPA."""

from typing import NamedTuple

import numpy as np

from kubesnug.core.arrays import Floats, Ints, Mask
from kubesnug.core.reasons import Why
from kubesnug.core.units import DAY, HOUR, MINUTE
from kubesnug.features.replicas.decisions.cycles.detection import Cycle
from kubesnug.features.replicas.decisions.cycles.slots import forecast_load, slot_peaks, steps_per_slot
from kubesnug.features.replicas.decisions.hpa import SLACK, replay_hpa, replay_plain
from kubesnug.features.replicas.model import TOLERANCE, Load, ReplicaReason, Scaling

# In forecast errors. The negative ones suit spikes that no affordable count would cover: without them, the recorded
# series were overloaded 17% more. Fewer are quicker to replay, and put less of the budget to use.
MARGINS = np.array([-1, -0.5, 0, 0.5, 1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 11, 14, 18, 24])
# None narrower is chosen while this one is within the budget: the narrowest that was enough last week misses rushes.
USUAL_MARGIN = 11
WINDOW = 7 * DAY
LEAST_HISTORY = 2 * DAY
UNJUDGED = 36 * HOUR  # until then the forecast has not learned its own error, and counting it adds overload
STALE_AFTER = 15 * MINUTE
# Of plain HPA's replica-hours. At 1, the recorded series were overloaded 11% less for 1% more replica-hours,
# but the next week will not cost just what the last did.
BUDGET = 0.97
# One overloaded minute weighs as much as running the whole workload for this many minutes. It decides when a margin
# above the usual one is worth its replica-hours. With none such, about 19 of 929 virtual machines did worse than
# plain HPA, and not 13. With the widest that the budget allows, a steady daily rush cost 15% more.
OVERLOAD_WEIGHT = 120
# The forecast must save this share of the overload. A load that plain HPA serves well is left to it.
LEAST_GAIN = 0.1


class Prediction(NamedTuple):
    """The arrays have an entry for each step of the load, and one for the step after the last."""

    floors: Ints  # zero where the forecast is not used
    targets: Floats  # for the HPA
    soon: int  # the floor expected in a quarter of an hour
    why: Why  # as it stands at the end


def relaxed_target(scaling: Scaling) -> float:
    """The highest target at which the HPA, with its tolerance, still acts before replicas are overloaded."""
    if not scaling.may_relax or scaling.behaviour.slow_to_rise:
        return scaling.target
    return max(scaling.target, scaling.capacity * (1 - max(scaling.behaviour.up_tolerance, TOLERANCE)))


def predict(load: Load, scaling: Scaling) -> Prediction:
    per_slot, steps = steps_per_slot(load.step), len(load.values) + 1
    slot = per_slot * load.step
    forecast = forecast_load(load, scaling.startup, scaling.schedule.zone)
    levels = (forecast.peak + MARGINS[:, None] * forecast.error) * ((1 - SLACK) / scaling.capacity)
    floors = np.ceil(levels.clip(scaling.minimum, scaling.maximum)).astype(np.int64)  # [margin, slot]

    sampled = np.append(False, ~np.isnan(slot_peaks(load)))  # the slot before each
    seen = np.cumsum(sampled) * slot
    hours, short = _backtest(load, scaling, floors, sampled & (seen > UNJUDGED))
    relaxed = relaxed_target(scaling)
    chosen, better = _choose(hours, short, BUDGET if relaxed > scaling.target else 1 + scaling.extra_cost)
    obstacles = {
        ReplicaReason.SHORT_HISTORY: seen < LEAST_HISTORY,
        ReplicaReason.STALE_HISTORY: _rolling(sampled, -(-STALE_AFTER // slot)) == 0,
        ReplicaReason.NO_CYCLE: forecast.cycles == 0,
        ReplicaReason.NO_BETTER_THAN_HPA: ~better,
    }
    used = ~np.any(list(obstacles.values()), axis=0)
    floor = np.where(used, floors[chosen, np.arange(len(chosen))], 0)
    soon = np.ceil(min(levels[chosen[-1], -1] + forecast.rise[-1] / scaling.capacity, scaling.maximum))

    reason = next((reason for reason, holds in obstacles.items() if holds[-1]), ReplicaReason.BEATS_HPA)
    rows = [chosen[-1] + 1, 0]
    return Prediction(
        np.repeat(floor, per_slot)[:steps],
        np.repeat(np.where(used, relaxed, scaling.target), per_slot)[:steps],
        int(soon) if used[-1] else 0,
        _explain(reason, Cycle(int(forecast.cycles[-1])), seen[-1], hours[rows, -1], short[rows, -1]),
    )


def _backtest(load: Load, scaling: Scaling, floors: Ints, counted: Mask) -> tuple[Floats, Floats]:
    """[plain HPA and then each margin, slot]: replica-hours and overloaded minutes in the window before the slot."""
    per_slot = steps_per_slot(load.step)
    whole = load._replace(values=load.values[: (len(counted) - 1) * per_slot])
    targets = np.full(len(whole.values), relaxed_target(scaling))
    totals = np.zeros((2, len(floors) + 1, len(counted)), np.int64)
    for row in range(len(floors) + 1):
        floor = np.repeat(floors[row - 1, :-1], per_slot)
        run = replay_hpa(whole, scaling, floor, targets) if row else replay_plain(whole, scaling)
        for total, each in zip(totals, run, strict=True):
            for offset in range(per_slot):
                total[row, 1:] += np.asarray(each[offset::per_slot], np.int64)
    asked, short = _rolling(totals * counted, WINDOW // (per_slot * load.step))
    return asked * (load.step / HOUR), short * (load.step / MINUTE)


def _choose(hours: Floats, short: Floats, budget: float) -> tuple[Ints, Mask]:
    """For each slot, the best margin within the budget, and whether it beats plain HPA."""
    slots = np.arange(hours.shape[1])
    affordable = hours[1:] <= budget * hours[0]
    weight = OVERLOAD_WEIGHT * MINUTE / WINDOW * hours[0]
    best = np.where(affordable, hours[1:] + weight * short[1:], np.inf).argmin(axis=0)
    rows = np.arange(len(MARGINS))[:, None]
    chosen = (rows * (affordable & (rows <= np.maximum(best, np.searchsorted(MARGINS, USUAL_MARGIN))))).max(axis=0)
    return chosen, affordable[chosen, slots] & (short[chosen + 1, slots] < (1 - LEAST_GAIN) * short[0])


def _rolling(values: Ints | Mask, count: int) -> Ints:
    """The sum of the last `count` entries along the last axis."""
    sums = np.cumsum(values, axis=-1, dtype=np.int64)
    sums[..., count:] = sums[..., count:] - sums[..., :-count]
    return sums


def _explain(reason: ReplicaReason, cycles: Cycle, seen: float, hours: Floats, short: Floats) -> Why:
    if reason is ReplicaReason.SHORT_HISTORY:
        return Why(reason, "a forecast needs 2 days of load", {"days": round(float(seen) / DAY, 1)})
    if reason is ReplicaReason.STALE_HISTORY:
        return Why(reason, "the load has not been measured for 15 minutes")
    if reason is ReplicaReason.NO_CYCLE:
        return Why(reason, "the last week shows no hourly, daily or weekly cycle")
    numbers = {"overloaded_minutes": short[0], "with_plain_hpa": short[1]}
    numbers |= {"replica_hours": hours[0], "hours_with_plain_hpa": hours[1]}
    found = " and ".join(str(cycle.name).lower() for cycle in cycles)
    return Why(
        reason, f"{found} cycle, replayed over the last week", {key: round(value) for key, value in numbers.items()}
    )
