import json

import numpy as np
import pytest
from typer.testing import CliRunner

from kubesnug.app.cli.main import app
from kubesnug.app.replay.files.scenario import write_scenario
from kubesnug.app.replay.fleet import fleet_figures
from kubesnug.app.replay.scenario import Scenario
from kubesnug.app.replay.simulate import simulate
from kubesnug.app.settings import AllSettings
from kubesnug.core.units import GIB, MINUTE, STEPS_PER_DAY
from kubesnug.features.nodes.settings import FleetSettings, ReplaySettings
from tests.support.planning import CATALOG
from tests.support.scenarios import START, three_workloads

HISTORY, SCORED = 2 * STEPS_PER_DAY, 96


def steady_load():
    usage = np.tile([1.0, GIB], (HISTORY + SCORED, 24, 1))
    return Scenario("steady", tuple(f"w{at}" for at in range(24)), usage[0] * 2, usage, START, HISTORY, CATALOG)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    write_scenario(folder := tmp_path_factory.mktemp("scenarios") / "steady", steady_load())
    return folder


def replay(*arguments):
    return CliRunner().invoke(app, ["replay", *map(str, arguments)], env={"COLUMNS": "80"})


def figures(*arguments):
    return json.loads(replay(*arguments, "-o", "json").stdout)["policies"]


def test_a_steady_load_buys_and_releases_nothing_after_the_start():
    leases = simulate(steady_load(), "pooled", AllSettings()).leases
    assert {(lease.start, lease.end) for lease in leases} == {(HISTORY, HISTORY + SCORED)}


def test_nodes_go_when_load_falls():
    scenario = steady_load()
    scenario.usage[HISTORY + 6 :, 4:] = np.nan
    leases = simulate(scenario, "pooled", AllSettings()).leases
    assert 4 <= sum(lease.shape.allocatable.cpu for lease in leases if lease.end == HISTORY + SCORED) <= 8


def test_spot_is_cheaper_and_its_interruptions_follow_the_seed(folder):
    [plain], [calm] = figures(folder), figures(folder, "--spot", "50%")
    assert plain["fleet"]["spot_node_hours"] == 0 < calm["fleet"]["spot_node_hours"]
    assert calm["cost"] < plain["cost"]
    rough = [figures(folder, "--spot", 50, "--interruptions", 12, "--seed", seed)[0] for seed in (1, 1, 2)]
    assert rough[0] == rough[1] != rough[2]
    assert rough[0]["fleet"]["interruptions"] > 0
    assert rough[0]["moves_per_workload_day"] > calm["moves_per_workload_day"]
    assert "Spot prices are guessed" in " ".join(replay(folder, "--spot", 50, "--policy", "pooled,vpa").stdout.split())


@pytest.mark.parametrize(("share", "waiting", "overflowing"), [(0, 360, 0), (100, 10, 350)])
def test_a_slow_node_makes_a_new_pod_wait_or_overflow(share, waiting, overflowing):
    found = fleet_figures(*three_workloads(), FleetSettings(arrival=11 * MINUTE, replay=ReplaySettings(overflow=share)))
    hours = waiting / 3600, overflowing / 3600
    assert (found.waiting_pod_hours, found.overflow_pod_hours) == pytest.approx(hours, abs=1e-4)
    assert found.overflow_cost == pytest.approx(hours[1] * (0.25 * 0.04 + 0.0045), abs=1e-4)
    assert found.idle_cost == 1.2


@pytest.mark.parametrize("arguments", [("--spot", "150"), ("--node-arrival", "soon"), ("--interruptions", "1")])
def test_a_bad_option_is_named(folder, arguments):
    result = replay(folder, *arguments)
    assert result.exit_code
    assert str(result.exception).startswith(arguments[0])
