"""A schedule's cost, overload and churn, worked out from the schedule alone and not from the policy's own books."""

import math
from collections import defaultdict

import numpy as np

from kubesnug.app.replay.floor import floor_prices
from kubesnug.app.replay.outcome import Figures, Outcome, ReplaySeries
from kubesnug.app.replay.scenario import Scenario, Schedule
from kubesnug.app.replay.timeline import NONE, InvalidScheduleError, Timeline, lay_out
from kubesnug.core.arrays import Floats, Ints, Mask
from kubesnug.core.forecast.contention import chance_above, second_variance
from kubesnug.core.kernel import lean_kernel
from kubesnug.core.units import CPU, MEMORY, STEPS_PER_DAY, STEPS_PER_HOUR

SLOTS = 2
# Requests pass through single precision, so they are compared with this much room.
ROUNDING = 1 + 1e-5
# What is summed over pods at each step, for each resource. A fixed pod needs its request, and is not among the sized.
USED, NEEDED, REQUESTED, OVERLOADED, UNSERVED, SIZED, SIZED_USED, SIZED_REQUESTED, ABOVE_REQUEST = SUMS = range(9)


def measure(scenario: Scenario, schedule: Schedule) -> Outcome:
    """Raises InvalidScheduleError for a schedule that no cluster could follow."""
    line, (_, fixed, cpu_burst) = lay_out(scenario, schedule), scenario.traits
    steps, workloads = line.stay_at.shape
    node_load = np.full((steps, line.lease_lane.max() + 1, 2), np.nan, np.float32)
    prices = np.array([lease.shape.price for lease in schedule.leases])
    fleet = np.zeros((steps, 4))  # cores, bytes, price, nodes
    for (start, end), lane, room, price in zip(line.lease_span, line.lease_lane, line.lease_room, prices, strict=True):
        node_load[start:end, lane] = 0
        fleet[start:end] += room[CPU], room[MEMORY], price, 1

    sums, suffered = np.zeros((len(SUMS), steps, 2)), np.zeros(workloads)
    seconds = np.zeros((*node_load.shape[:2], 2), np.float32)  # pods, and their variance over allocatable squared
    stay_room, stay_lane = line.lease_room[line.stay_lease], line.lease_lane[line.stay_lease]
    stays = line.stay_at, line.stay_requests, stay_room, stay_lane
    for step, sample in enumerate(scenario.usage[scenario.first_scored :]):
        by_lane = np.zeros((node_load.shape[1], 3)), np.zeros((node_load.shape[1], 2))
        out = sums, suffered, node_load, seconds, *by_lane
        if not _add_step(step, sample.astype(np.float64), fixed, cpu_burst, stays, out):
            raise InvalidScheduleError(f"a node has more requests or pods than it allows at scored step {step}")

    running = line.stay_at != NONE
    pods = running.sum(axis=1)
    moves, resizes = _changes(line)
    series = ReplaySeries(
        nodes=fleet[:, 3].astype(np.int64),
        pods=pods,
        moves=moves,
        price=fleet[:, 2],
        floor_price=floor_prices(scenario.catalog, np.column_stack([sums[NEEDED], pods])),
        allocatable=fleet[:, :2],
        requested=sums[REQUESTED],
        used=sums[USED],
        overloaded_pods=sums[OVERLOADED].astype(np.int64),
        node_load=node_load,
    )
    # Booting and draining are charged a step each, except at the edges of the replay.
    start, end = line.lease_span.T
    hours = (end - start + (start > 0) + (end < steps)) / STEPS_PER_HOUR
    node_hours: defaultdict[str, float] = defaultdict(float)
    for lease, charged in zip(schedule.leases, hours.tolist(), strict=True):
        node_hours[lease.shape.name] += charged
    # One bad step would dominate the share of a workload that ran for minutes.
    overload_pct = 100 * suffered / running.sum(axis=0).clip(STEPS_PER_DAY)
    # Where nothing varies within a step, a node is short of CPU for all of it or none.
    varying = seconds[:, :, 1] > 0
    load, (exposed, variance) = node_load[varying, CPU].astype(float), seconds[varying].T.astype(float)
    contended = sums[OVERLOADED, :, CPU].sum() + exposed @ (chance_above(1.0, load, variance) - (load > 1))
    cost, worst = float(hours @ prices), float(overload_pct.max())
    figures = _figures(series, sums.sum(axis=1), cost, resizes, worst, float(contended))
    return Outcome(figures, series, overload_pct, dict(node_hours))


def _figures(
    series: ReplaySeries, totals: Floats, cost: float, resizes: int, worst_pct: float, contended: float
) -> Figures:
    pod_steps = int(series.pods.sum())
    floor = float(series.floor_price.sum()) / STEPS_PER_HOUR
    by_resource: dict[str, float] = {}
    for resource, name in ((CPU, "cpu"), (MEMORY, "memory")):
        used, _, _, overloaded, unserved, sized, sized_used, requested, above = totals[:, resource].tolist()
        by_resource |= {
            f"{name}_overload_pct": 100 * overloaded / pod_steps,
            f"{name}_unserved_pct": 100 * unserved / used if used else 0.0,
            f"{name}_requested_over_used": requested / sized_used if sized_used else math.inf,
            f"{name}_above_request_pct": 100 * above / sized if sized else 0.0,
            f"{name}_utilisation_pct": 100 * used / float(series.allocatable[:, resource].sum()),
        }
    return Figures(
        cost=cost,
        floor=floor,
        waste=cost - floor,
        cost_over_floor=cost / floor,
        cpu_contended_pct=100 * contended / pod_steps,
        worst_workload_overload_pct=worst_pct,
        moves_per_workload_day=int(series.moves.sum()) * STEPS_PER_DAY / pod_steps,
        resizes_per_workload_day=resizes * STEPS_PER_DAY / pod_steps,
        **by_resource,
    )


def _changes(line: Timeline) -> tuple[Ints, int]:
    """Moves at each step, and resizes in all. Starting again after a stop is neither."""
    before, after = line.stay_at[:-1], line.stay_at[1:]
    changed = np.nonzero((before != after) & (before != NONE) & (after != NONE))
    old, new = before[changed], after[changed]
    moved = line.stay_lease[old] != line.stay_lease[new]
    resized = ~moved & (line.stay_requests[old] != line.stay_requests[new]).any(axis=1)
    return np.bincount(changed[0][moved] + 1, minlength=len(line.stay_at)), int(resized.sum())


@lean_kernel
def _add_step(
    step: int,
    usage: Floats,
    fixed: Mask,
    cpu_burst: Floats,
    stays: tuple[Ints, Floats, Floats, Ints],
    out: tuple[Floats, Floats, Floats, Floats, Floats, Floats],
) -> bool:
    """Returns false if a node is overbooked."""
    (stay_at, requests, room, lanes), (sums, suffered, heat, seconds, load, booked) = stays, out
    for workload, stay in enumerate(stay_at[step]):
        if stay == NONE:
            continue
        load[lanes[stay], SLOTS] += 1
        variance = second_variance(cpu_burst[workload], usage[workload, CPU])
        seconds[step, lanes[stay], 0] += 1
        seconds[step, lanes[stay], 1] += variance / room[stay, CPU] ** 2
        for resource in range(2):
            used, asked = usage[workload, resource], requests[stay, resource]
            load[lanes[stay], resource] += used
            booked[lanes[stay], resource] += asked
            sums[USED, step, resource] += used
            sums[REQUESTED, step, resource] += asked
            sums[NEEDED, step, resource] += max(used, asked) if fixed[workload] else used
            if not fixed[workload]:
                sums[SIZED, step, resource] += 1
                sums[SIZED_USED, step, resource] += used
                sums[SIZED_REQUESTED, step, resource] += asked
                sums[ABOVE_REQUEST, step, resource] += used > asked * ROUNDING
    for workload, stay in enumerate(stay_at[step]):
        if stay == NONE:
            continue
        lane, overloaded = lanes[stay], False
        for resource in range(2):
            allocatable = room[stay, resource]
            if booked[lane, resource] > allocatable * ROUNDING or load[lane, SLOTS] > room[stay, SLOTS]:
                return False
            heat[step, lane, resource] = load[lane, resource] / allocatable
            if load[lane, resource] > allocatable:
                overloaded = True
                sums[OVERLOADED, step, resource] += 1
                sums[UNSERVED, step, resource] += (load[lane, resource] - allocatable) / load[lane, SLOTS]
        suffered[workload] += overloaded
    return True
