"""A schedule laid out step by step, and checked on the way."""

import heapq
from dataclasses import dataclass

import numpy as np

from kubesnug.app.replay.scenario import Scenario, Schedule
from kubesnug.core.arrays import Floats, Ints
from kubesnug.core.errors import KubesnugError
from kubesnug.core.kernel import lean_kernel
from kubesnug.core.units import CPU

NONE = -1


class InvalidScheduleError(KubesnugError):
    """A policy decided something that no cluster could do."""


@dataclass(frozen=True)
class Timeline:
    """Steps count from the first scored one."""

    lease_span: Ints  # [lease, start and end]
    lease_room: Floats  # [lease, cores and bytes and pods]
    lease_lane: Ints  # leases that overlap in time never share a lane
    stay_lease: Ints
    stay_requests: Floats  # [stay, resource]
    stay_at: Ints  # [step, workload]; NONE while the workload does not run


def lay_out(scenario: Scenario, schedule: Schedule) -> Timeline:
    leases, stays = schedule.leases, schedule.stays
    usage = scenario.usage[scenario.first_scored :]
    index = {lease.node: at for at, lease in enumerate(leases)}
    if len(index) < len(leases) or not {lease.shape for lease in leases} <= set(scenario.catalog):
        raise InvalidScheduleError("every node needs a name of its own and an instance type from the catalog")
    if any(each.end < each.start for each in leases):
        raise InvalidScheduleError("a node ends before it starts")
    if unknown := {stay.node for stay in stays} - index.keys():
        raise InvalidScheduleError(f"a workload is on {min(unknown)!r}, which was never bought")
    requests = np.array([(stay.cpu_request, stay.memory_request) for stay in stays], float).reshape(-1, 2)
    if not (np.isfinite(requests) & (requests > 0)).all():
        raise InvalidScheduleError("every request must be a finite number above zero")

    lease_span = _scored(scenario, [(lease.start, lease.end) for lease in leases])
    stay_span = _scored(scenario, [(stay.start, stay.end) for stay in stays])
    stay_lease = np.array([index[stay.node] for stay in stays], np.int64)
    (start, end), (up, down) = stay_span.T, lease_span[stay_lease].T
    if (astray := np.flatnonzero((start < end) & ((start < up) | (end > down)))).size:
        stay = stays[astray[0]]
        raise InvalidScheduleError(f"{scenario.workloads[stay.workload]!r} is on {stay.node!r} while that is down")

    workloads = np.array([stay.workload for stay in stays], np.int64)
    if ((workloads < 0) | (workloads >= len(scenario.workloads))).any():
        raise InvalidScheduleError("a stay names a workload that the scenario does not have")
    stay_at = np.full(usage.shape[:2], NONE, np.int32)
    if (doubled := _fill(stay_at, workloads, stay_span)) != NONE:
        raise InvalidScheduleError(f"{scenario.workloads[doubled]!r} is in two places at once")
    stopped = np.isnan(usage[:, :, CPU])
    if (unschedulable := (stay_at == NONE) & ~stopped).any():
        step, workload = np.unravel_index(unschedulable.argmax(), unschedulable.shape)
        raise InvalidScheduleError(f"{scenario.workloads[workload]!r} runs without a node at scored step {step}")
    stay_at[stopped] = NONE
    pinned, fixed, _ = scenario.traits
    resized = fixed[workloads] & ~np.isclose(requests, scenario.declared[workloads]).all(axis=1)
    if resized.any():
        raise InvalidScheduleError(f"{scenario.workloads[workloads[resized][0]]!r} is fixed, and was resized")
    hosts = np.append(stay_lease, NONE)[stay_at[:, pinned]]
    moved = ((hosts[1:] != hosts[:-1]) & (np.minimum(hosts[1:], hosts[:-1]) != NONE)).any(axis=0)
    if moved.any() and not schedule.interruptions:
        raise InvalidScheduleError(f"{scenario.workloads[np.flatnonzero(pinned)[moved][0]]!r} is pinned, and was moved")
    room = np.array([(*lease.shape.allocatable, lease.shape.slots) for lease in leases], float)
    return Timeline(lease_span, room, _lanes(lease_span), stay_lease, requests, stay_at)


def _scored(scenario: Scenario, spans: list[tuple[int, int]]) -> Ints:
    steps: Ints = np.array(spans, np.int64).reshape(-1, 2) - scenario.first_scored
    return steps.clip(0, len(scenario.usage) - scenario.first_scored)


@lean_kernel
def _fill(stay_at: Ints, workloads: Ints, spans: Ints) -> int:
    """Returns a workload whose stays overlap, or NONE."""
    for stay in range(len(spans)):
        for step in range(spans[stay, 0], spans[stay, 1]):
            if stay_at[step, workloads[stay]] != NONE:
                return int(workloads[stay])
            stay_at[step, workloads[stay]] = stay
    return NONE


def _lanes(spans: Ints) -> Ints:
    lanes = np.zeros(len(spans), np.int64)
    free: list[int] = []
    taken: list[tuple[int, int]] = []  # a heap of (end, lane)
    for lease, (start, end) in sorted(enumerate(spans.tolist()), key=lambda each: (each[1][0], -each[1][1])):
        while taken and taken[0][0] <= start:
            heapq.heappush(free, heapq.heappop(taken)[1])
        lanes[lease] = lane = heapq.heappop(free) if free else len(taken)
        heapq.heappush(taken, (end, lane))
    return lanes
