"""Small scenarios, with schedules whose figures can be worked out on paper."""

import numpy as np

from kubesnug.app.replay.scenario import NodeLifetime, Scenario, Schedule, Stay
from kubesnug.core.objects import InstanceType
from kubesnug.core.units import GIB, Amount

START = 1_767_225_600  # 2026-01-01T00:00:00Z
BOX = InstanceType("box", Amount(2, 8 * GIB), 2, 12.0)  # costs 1 a step
STOPPED = np.nan


def three_workloads(names=("a", "b", "c"), shape=BOX, name="three"):
    """One step of history and four scored. In the second scored step, a and b want 3 cores of their node's 2."""
    cpu = np.array([[9, 9, 9], [1, 0.5, STOPPED], [1, 2, STOPPED], [1, 0.5, 0.5], [1, 0.5, 0]])
    usage = np.stack([cpu, np.where(np.isnan(cpu), np.nan, GIB)], axis=2)
    scenario = Scenario(name, tuple(names), np.array([[1.0, 2 * GIB]] * 3), usage, START, 1, (shape,))
    leases = [NodeLifetime("first", shape, 1, 5), NodeLifetime("second", shape, 3, 5)]
    stays = [
        Stay(0, "first", 1, 4, 1, GIB),
        Stay(0, "first", 4, 5, 2, GIB),
        Stay(1, "first", 1, 3, 1, 2 * GIB),
        Stay(1, "second", 3, 5, 1, 2 * GIB),
        Stay(2, "second", 3, 5, 0.25, GIB),
    ]
    return scenario, Schedule(leases, stays)
