"""Several policies over one scenario."""

import gc
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from kubesnug.app.replay.colocation.backlog import OfflineLog
from kubesnug.app.replay.colocation.colocated import Colocated
from kubesnug.app.replay.figures import measure
from kubesnug.app.replay.files.schedule import write_schedule
from kubesnug.app.replay.fleet import fleet_figures, with_spot
from kubesnug.app.replay.outcome import Comparison
from kubesnug.app.replay.policies import make_policy
from kubesnug.app.replay.product import Product
from kubesnug.app.replay.scenario import Scenario
from kubesnug.app.replay.simulate import drive
from kubesnug.app.settings import AllSettings
from kubesnug.features.nodes.settings import FleetSettings


def compare(
    scenario: Scenario,
    settings: AllSettings,
    policies: Sequence[str],
    on_step: Callable[[str], None],
    decisions: Path | None = None,
    batch: OfflineLog | None = None,
) -> Comparison:
    """Each policy's decisions are written as soon as it ends, so an interrupted run keeps them."""
    scenario, settings = with_spot(scenario, settings)
    outcomes = {}
    for policy in policies:
        decider = make_policy(policy, scenario, settings)
        # The baselines have no forecast, and so no room to offer.
        shared = Colocated(decider, batch, scenario, settings) if batch and isinstance(decider, Product) else None
        schedule = drive(scenario, shared or decider, partial(on_step, policy))
        if decisions:
            write_schedule(decisions_folders(decisions, policies)[policy], scenario, schedule)
        fleet = fleet_figures(scenario, schedule, settings.of(FleetSettings))
        outcomes[policy] = replace(
            measure(scenario, schedule), fleet=fleet, offline=shared.figures() if shared else None
        )
        del decider, shared
        gc.collect()  # a simulation's parts refer to each other, and its history is large
    return Comparison(scenario, settings, outcomes)


def decisions_folders(decisions: Path, policies: Sequence[str]) -> dict[str, Path]:
    return {policy: decisions if len(policies) == 1 else decisions / policy for policy in policies}
