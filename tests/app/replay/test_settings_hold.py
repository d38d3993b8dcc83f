"""A replay obeys the switches and the timings in the settings."""

from functools import cache

import msgspec
import numpy as np
import pytest

from kubesnug.app.replay.figures import measure
from kubesnug.app.replay.generate import generate
from kubesnug.app.replay.product import Product
from kubesnug.app.replay.simulate import drive, simulate
from kubesnug.app.settings import AllSettings
from kubesnug.cluster.simulated.cluster import POD_START
from kubesnug.cluster.simulated.disruption import DisruptionBudget, ReplacementStrategy
from kubesnug.core.actions import AddNode, Move, Place, RemoveNode, Resize
from kubesnug.core.constraints import Requirement
from kubesnug.core.objects import Workload
from kubesnug.core.units import DAY, GIB, HOUR, MINUTE, STEP
from kubesnug.features.moves.decisions.rebalancer import Rebalancer
from tests.support.builders import NOW, make_pod
from tests.support.planning import CATALOG
from tests.support.simulated import Simulation

SMALL, MEDIUM, LARGE = CATALOG[:3]
WEB = Workload("shop", "Deployment", "web")


def settings(**given):
    return msgspec.convert(given, AllSettings)


@cache
def services():
    return generate(seed=2, services=150, days=1, history_days=2)


def replayed(**given):
    scenario, actions = services(), []
    product = Product(scenario.workloads, scenario.declared, scenario.catalog, settings(**given))
    product.simulated.on_action = actions.append
    schedule = drive(scenario, product, lambda: None)
    return (
        measure(scenario, schedule).figures,
        schedule,
        {each.why.reason for each in actions if isinstance(each, Move)},
    )


def test_by_default_pods_are_moved_and_resized():
    figures, _, reasons = replayed()
    assert min(figures.moves_per_workload_day, figures.resizes_per_workload_day) > 0
    assert {"Relief", "Consolidation"} <= reasons


def test_with_moves_and_sizing_off_nothing_moves_and_every_request_is_the_owners():
    figures, schedule, _ = replayed(moves={"enabled": False}, overcommit={"enabled": False})
    assert (figures.moves_per_workload_day, figures.resizes_per_workload_day) == (0, 0)
    assert all(stay[-2:] == tuple(services().declared[stay.workload]) for stay in schedule.stays)


@pytest.mark.parametrize(("switch", "reason"), [("relief", "Relief"), ("repack", "Consolidation")])
def test_each_purpose_of_moves_has_its_switch(switch, reason):
    assert reason not in replayed(moves={switch: False})[2]


def test_only_the_workloads_in_the_rollout_are_sized():
    stays = replayed(overcommit={"rollout": 30})[1].stays
    sized = {stay.workload for stay in stays if stay[-2:] != tuple(services().declared[stay.workload])}
    assert 0.2 < len(sized) / len(services().workloads) < 0.4


def test_the_looks_that_a_replay_skips_would_have_changed_nothing(monkeypatch):
    quick = simulate(services(), "pooled", AllSettings())
    monkeypatch.setattr(Rebalancer, "comes_to_rest", lambda *_: False)
    assert simulate(services(), "pooled", AllSettings()) == quick


def sparse(count=1, owners=None, workload=None, **given):
    """Node `b` is worth emptying."""
    pods = [make_pod(f"p{at}", 0.1, node="b", workload=workload, labels={"app": "web"}) for at in range(count)]
    pods.append(make_pod("anchor", 0.1, node="a", pinned="it keeps data"))
    return Simulation({"a": LARGE, "b": LARGE}, pods, (0.1, GIB / 8), settings(**given), **(owners or {}))


def overloaded(nodes=("a", "b"), **given):
    pods = [make_pod("busy", 1, node="a", pinned="it keeps data"), make_pod("quiet", 1, node="a")]
    given["moves"] = {"repack": False, **given.get("moves", {})}
    simulation = Simulation(dict.fromkeys(nodes, MEDIUM), pods, (1.0, GIB), settings(**given))
    simulation.use[0, 0] = 3.2
    return simulation


@pytest.mark.parametrize("every", [15 * MINUTE, 7 * MINUTE, 2 * HOUR])
def test_repacking_waits_for_its_turn_and_the_emptied_node_for_its_removal(every, monkeypatch):
    monkeypatch.setattr("kubesnug.features.moves.decisions.rebalancer.wastes_much", lambda _: False)
    simulation = sparse(moves={"repackEvery": every}, fleet={"removal": 1000}).run(3 * HOUR)
    [moved], [removed] = simulation.times_of(Move), simulation.times_of(RemoveNode)
    assert every <= moved <= every + MINUTE
    assert removed == moved + POD_START + 1000


def test_while_a_whole_node_is_wasted_repacking_waits_only_for_requests_to_settle():
    [moved] = sparse(moves={"repackEvery": 2 * HOUR}).run(3 * HOUR).times_of(Move)
    assert moved <= STEP + MINUTE


@pytest.mark.parametrize("given", [{"moveCooldown": DAY + HOUR}, {"moves": {"leastNodeAge": DAY + HOUR}}])
def test_young_pods_and_nodes_are_not_repacked(given):
    [moved] = sparse(**given).run(2 * HOUR).times_of(Move)
    assert HOUR <= moved <= HOUR + 16 * MINUTE


def test_a_small_saving_moves_nothing():
    assert not sparse(moves={"leastSaving": 1}).run(HOUR).times_of(Move)


@pytest.mark.parametrize(("at_once", "rounds"), [(10, 1), (2, 3)])
def test_only_so_many_pods_move_at_a_time(at_once, rounds):
    times = sparse(6, moves={"atOnce": at_once}).run(HOUR).times_of(Move)
    assert (len(times), np.ptp(times)) == (6, (rounds - 1) * POD_START)


def test_one_pod_of_a_workload_moves_at_a_time():
    assert np.diff(sparse(3, workload="web").run(HOUR).times_of(Move)).tolist() == [POD_START] * 2


def test_a_move_that_takes_too_long_is_undone_and_tried_again_later():
    simulation = sparse(moves={"timeout": POD_START / 2, "retryAfter": 40 * MINUTE}).run(80 * MINUTE)
    [pause] = np.diff(simulation.times_of(Move))
    assert 40 * MINUTE <= pause <= 56 * MINUTE
    assert (len(simulation.cluster.nodes), len(simulation.cluster.pods)) == (2, 2)


@pytest.mark.parametrize(("least", "moves"), [(1, 2), ("100%", 0), (2, 0), ("50%", 2)])
def test_a_disruption_budget_refuses(least, moves):
    budget = DisruptionBudget("shop", "web", (Requirement("app", "In", ("web",)),), min_available=least)
    assert len(sparse(2, {"budgets": [budget]}, "web").run(HOUR).times_of(Move)) == moves


@pytest.mark.parametrize(
    ("strategy", "moves"),
    [(ReplacementStrategy(), 1), (ReplacementStrategy(False), 0), (ReplacementStrategy(False, True), 1)],
)
def test_a_lone_replica_moves_only_if_its_replacement_comes_first_or_it_may_stop(strategy, moves):
    assert len(sparse(1, {"strategies": {WEB: strategy}}, "web").run(HOUR).times_of(Move)) == moves


@pytest.mark.parametrize("sustained", [0, 45, 200, 20 * MINUTE])
def test_relief_waits_until_the_overload_is_sustained(sustained):
    simulation = overloaded(moves={"sustained": sustained}, fleet={"removal": HOUR})
    assert simulation.run(HOUR).times_of(Move) == [sustained]


def test_a_pod_that_has_moved_stays_for_its_cool_down():
    simulation = overloaded(moves={"cooldown": 30 * MINUTE}, fleet={"removal": HOUR})
    simulation.simulated.moved_at[1] = NOW
    [moved] = simulation.run(HOUR).times_of(Move)
    assert 30 * MINUTE <= moved <= 31 * MINUTE


@pytest.mark.parametrize("arrival", [30, 100])
def test_relief_waits_for_the_node_that_it_asks_for(arrival):
    simulation = overloaded("a", fleet={"arrival": arrival}).run(HOUR)
    assert simulation.times_of(AddNode) == simulation.times_of(Move) == [45 + arrival]


def test_with_the_fleet_off_no_node_is_asked_for():
    assert not overloaded("a", fleet={"enabled": False}).run(HOUR).times_of(AddNode)


def test_a_node_that_is_slow_to_come_buys_no_second():
    assert len(overloaded("a", fleet={"arrival": 600, "giveUpAfter": 150}).run(HOUR).times_of(AddNode)) == 1


@pytest.mark.parametrize("probation", [2 * HOUR, 4 * HOUR])
def test_a_new_workload_is_compressed_and_its_memory_is_cut_after_its_probation(probation):
    given = settings(probation=probation, overcommit={"compression": [25, 50]})
    simulation = Simulation({"a": LARGE}, [make_pod("new", 2, 8 * GIB)], (0.1, GIB), given, history=0)
    simulation.simulated.start(0)
    assert simulation.run(STEP).requests().tolist() == [[0.5, 4 * GIB]]
    assert simulation.run(probation - STEP).requests()[0, 1] == 4 * GIB
    assert simulation.run(HOUR).requests()[0, 1] < 1.5 * GIB
    assert simulation.times_of(Resize)


def test_a_pod_that_waits_for_a_node_is_released_at_its_deadline():
    pods = [make_pod("busy", 0.1, node="a", managed=False), make_pod("patient", 0.1)]
    given = settings(releaseAfter=90, fleet={"enabled": False})
    simulation = Simulation({"a": SMALL}, pods, (1.2, GIB / 8), given)
    simulation.cluster.pods.waits_for_node[simulation.simulated.start(1)] = True
    assert simulation.run(STEP).times_of(Place) == [90]
