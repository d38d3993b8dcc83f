"""Weeks of the whole loop with releases, surges, lost nodes and restarts, held to the rules of the design."""

from collections import Counter

import numpy as np
import pytest

from kubesnug.app.replay.figures import measure
from kubesnug.app.replay.generate import generate
from kubesnug.app.replay.simulate import simulate
from kubesnug.app.settings import AllSettings
from kubesnug.cluster.simulated.disruption import DisruptionBudget, ReplacementStrategy
from kubesnug.core.actions import Move, Resize
from kubesnug.core.columns import NOWHERE
from kubesnug.core.constraints import Requirement
from kubesnug.core.objects import Workload
from kubesnug.core.units import DAY, GIB, HOUR, MIB, MINUTE, STEP, STEPS_PER_DAY, Amount
from tests.support.builders import make_pod
from tests.support.planning import CATALOG
from tests.support.simulated import Simulation
from tests.support.variants import one_then_more

SERVICES, MOST_REPLICAS = 12, 4
# The autoscaler's scan, a node's arrival and the wait for a first reading, with a second round for what is left over.
LONGEST_WAIT = 4 * MINUTE


class Shop(Simulation):
    """Services with a daily cycle. Some have a budget, some cannot have two copies, one is pinned, one not enrolled."""

    def __init__(self, seed):
        self.random = random = np.random.default_rng(seed)
        self.service = np.repeat(np.arange(SERVICES), MOST_REPLICAS)
        self.usual = random.integers(1, 3, SERVICES)
        self.level = random.lognormal((-1.2, -0.7), 0.6, (SERVICES, 2)) * (1, GIB)
        asked = (self.level * random.uniform(0.7, 4, (SERVICES, 2))).clip(max=(6, 24 * GIB)).round(3).tolist()
        fields = {0: {"pinned": "it keeps data"}, 1: {"managed": False}}
        pods = [
            make_pod(f"s{at}-{number}", *asked[at], workload=f"s{at}", labels={"app": f"s{at}"}, **fields.get(at, {}))
            for number, at in enumerate(self.service.tolist())
        ]
        budgets = [DisruptionBudget("shop", f"s{at}", (Requirement("app", "In", (f"s{at}",)),), 1) for at in (2, 3, 4)]
        strategies = {Workload("shop", "Deployment", f"s{at}"): ReplacementStrategy(surges=False) for at in (4, 5, 6)}
        super().__init__({}, pods, self.level[self.service], budgets=budgets, strategies=strategies)
        self.counts, self.events, self.pod_days = self.usual.copy(), Counter(), 0.0
        self.simulated.on_action = self.check_action

    def step(self, number):
        simulated, random = self.simulated, self.random
        cycle = 1 + 0.5 * np.sin(2 * np.pi * number / STEPS_PER_DAY)
        self.use = self.level[self.service] * np.column_stack(
            [cycle * random.gamma(40, 1 / 40, len(self.service)), np.ones(len(self.service))]
        )
        self.run(random.integers(1, 2 * MINUTE))
        event, service = (
            random.choice(
                ["release", "surge", "calm", "lost node", "restart", ""], p=[0.02, 0.01, 0.01, 0.004, 0.006, 0.95]
            ),
            random.integers(SERVICES),
        )
        self.events[event] += 1
        if event == "release":
            for replica in np.flatnonzero((self.service == service) & (simulated.current != NOWHERE)).tolist():
                simulated.roll_out(replica)
        elif event in ("surge", "calm"):
            self.counts[service] = MOST_REPLICAS if event == "surge" else self.usual[service]
        elif event == "lost node" and len(self.cluster.nodes):
            simulated.lose_node(random.choice(list(self.cluster.nodes.rows)))
        elif event == "restart":
            self.restart()
        wanted = np.arange(len(self.service)) % MOST_REPLICAS < self.counts[self.service]
        for replica in np.flatnonzero(wanted != (simulated.current != NOWHERE)).tolist():
            (simulated.start if wanted[replica] else simulated.stop)(replica)
        if simulated.gated:
            self.run(5)
            self.check_that_no_pod_waits_for_room_that_is_there()
        self.run(STEP - simulated.now % STEP)
        self.pod_days += wanted.sum() / STEPS_PER_DAY
        self.check_state()

    def check_action(self, action):
        simulated, pods = self.simulated, self.cluster.pods
        self.events[type(action).__name__] += 1
        if not isinstance(action, Move | Resize):
            return
        row = pods.rows[action.pod]
        replica = simulated.states[row].replica
        assert pods[row].managed
        if isinstance(action, Move):
            others = sum(simulated.ready[each] for each in simulated.siblings[replica] if each != replica)
            assert not pods[row].pinned
            assert others or simulated.strategies[replica].surges
            assert simulated.now - simulated.moved_at[replica] >= self.settings.moves.cooldown
            assert self.cluster.nodes[pods.node[simulated.successors[replica]]].name == action.node

    def check_that_no_pod_waits_for_room_that_is_there(self):
        """Without kubesnug every pod would have its owner's requests."""
        pods, nodes, placed = self.cluster.pods, self.cluster.nodes, self.cluster.pods.node != NOWHERE
        taken = np.zeros_like(nodes.allocatable)
        np.add.at(taken, pods.node[placed], np.fmax(pods.asked, pods.usage * (0, 1))[placed])
        for row in (*self.simulated.gated, *self.simulated.unschedulable):
            needs = np.maximum(pods.asked[row], self.use[self.simulated.states[row].replica] * (0, 1))
            assert not (nodes.open & (taken + needs <= nodes.allocatable).all(axis=1)).any()

    def check_state(self):
        simulated, pods, nodes = self.simulated, self.cluster.pods, self.cluster.nodes
        assert (nodes.requested <= nodes.allocatable * (1 + 1e-6) + 1e-3).all()
        assert (nodes.usage[nodes.live, 1] <= nodes.allocatable[nodes.live, 1]).all() or np.isnan(
            nodes.usage[nodes.live]
        ).any()
        assert all(
            simulated.now - pods[row].created < LONGEST_WAIT for row in (*simulated.gated, *simulated.unschedulable)
        )
        assert len(pods) == np.count_nonzero(simulated.current != NOWHERE) + len(simulated.successors)


@pytest.mark.parametrize("seed", one_then_more(2, 1, 0))
def test_the_rules_hold_through_two_weeks_of_releases_surges_lost_nodes_and_restarts(seed):
    shop, days = Shop(seed), 14
    for number in range(days * STEPS_PER_DAY):
        shop.step(number)
    assert min(shop.events[each] for each in ("release", "surge", "lost node", "restart", "Move", "Resize")) > 5
    # Relief is not held to the budget for moves, and this load is made to need much of it.
    assert shop.events["Move"] / shop.pod_days < 1.75 * shop.settings.moves_a_day


def test_nodes_that_nothing_removes_are_used_and_at_most_one_is_emptied_to_find_out():
    pods = [make_pod(f"p{at}", 0.5, GIB, node="abcd"[at % 4]) for at in range(8)]
    new = [make_pod(f"new{at}", 0.5, GIB) for at in range(8)]
    simulation = Simulation(
        dict.fromkeys("abcd", CATALOG[2]), pods + new, (0.1, GIB / 4), catalog=CATALOG[2:3], removal=np.inf
    )
    assert len({each.source for _, each in simulation.run(12 * HOUR).actions if isinstance(each, Move)}) == 1
    for replica in range(8, 16):
        simulation.simulated.start(replica)
    assert simulation.run(STEP).cluster.nodes.pod_count[:4].tolist() == [4] * 4


def test_a_raise_is_given_back_at_once_for_a_pod_that_fits_by_the_owners_requests():
    pods = [make_pod("raised", 1, node="a"), make_pod("new", 2.5)]
    simulation = Simulation({"a": CATALOG[1]}, pods, [(2.0, GIB / 8), (2.4, GIB / 8)], catalog=()).run(HOUR)
    assert simulation.requests()[0, 0] >= 2
    simulation.simulated.start(1)
    assert simulation.run(5).simulated.hosts().tolist() == [0, 0]
    assert simulation.run(20 * MINUTE).requests()[0, 0] == 1


def test_a_restart_undoes_the_moves_that_were_under_way():
    pods = [make_pod("anchor", node="a", pinned="it keeps data"), make_pod("stray", node="b")]
    simulation = Simulation(dict.fromkeys("ab", CATALOG[2]), pods, (0.1, GIB / 8)).run(STEP + 50)
    assert len(simulation.cluster.pods) == 3
    simulation.restart()
    assert (len(simulation.cluster.pods), simulation.simulated.hosts().tolist()) == (2, [0, 1])
    assert len(simulation.run(DAY).cluster.nodes) == 1


@pytest.mark.parametrize(
    ("cluster", "most"),
    [
        ({"services": 400, "days": 3}, 0.88),
        ({"services": 1000, "days": 1, "typical": Amount(0.002, 40 * MIB), "java_share": 0.1}, 0.5),
    ],
    ids=["small services", "tiny services"],
)
def test_kubesnug_wastes_clearly_less_than_the_cheaper_of_vpa_and_krr_within_its_budgets(cluster, most):
    """It wastes 0.78 and 0.42 times as much. Any small change to the packing moves those by a few hundredths."""
    scenario, settings = generate(seed=0, **cluster), AllSettings()
    ours, *peers = (measure(scenario, simulate(scenario, each, settings)).figures for each in ("pooled", "vpa", "krr"))
    assert ours.waste < most * min(each.waste for each in peers)
    assert (ours.over_budget(settings), ours.honest_requests) == ([], True)
    assert ours.moves_per_workload_day <= 1.1 * settings.moves_a_day
