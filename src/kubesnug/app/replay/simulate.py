"""Run one policy over a scenario."""

from collections.abc import Callable

import numpy as np

from kubesnug.app.replay.policies import make_policy
from kubesnug.app.replay.scenario import Scenario, Schedule
from kubesnug.app.replay.world import Policy, World
from kubesnug.app.settings import AllSettings
from kubesnug.core.columns import NOWHERE


def simulate(
    scenario: Scenario, policy: str, settings: AllSettings, on_step: Callable[[], None] = lambda: None
) -> Schedule:
    decider = make_policy(policy, scenario.workloads, scenario.declared, scenario.catalog, settings, scenario.real)
    return drive(scenario, decider, on_step)


def drive(scenario: Scenario, decider: Policy, on_step: Callable[[], None]) -> Schedule:
    world = World(len(scenario.workloads))
    for step, usage in enumerate(scenario.usage):
        time = scenario.time_of(step)
        if step >= scenario.first_scored:
            running = ~np.isnan(usage[:, 0])
            world.host[~running] = NOWHERE
            decider.decide(time, running, world)
            on_step()
        world.end_step()
        decider.observe(time, usage)
    return world.finish()
