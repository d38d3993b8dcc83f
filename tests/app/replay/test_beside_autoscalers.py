"""The whole loop beside a simulated Cluster Autoscaler or Karpenter, which drain nodes by requests alone."""

import math

import numpy as np
import pytest
from msgspec.structs import replace

from kubesnug.app.settings import AllSettings
from kubesnug.cluster.simulated.autoscaler import AutoscalerRules, Delays, SimulatedAutoscaler
from kubesnug.cluster.simulated.cluster import SimulatedCluster
from kubesnug.cluster.simulated.disruption import DisruptionBudget, ReplacementStrategy
from kubesnug.core.actions import AddNode, Move
from kubesnug.core.constraints import Requirement
from kubesnug.core.objects import KARPENTER_POOL, DrainedBy, InstanceType, Node, SoftPin
from kubesnug.core.units import DAY, GIB, HOUR, STEP, STEPS_PER_HOUR, Amount
from kubesnug.features.moves.settings import MoveSettings
from kubesnug.features.nodes.settings import FleetSettings
from kubesnug.features.placement.decisions.loans import schedulable_nodes
from tests.support.builders import NOW, make_pod
from tests.support.simulated import Simulation
from tests.support.variants import one_then_more

NODE_GROUPS = {
    f"{family}{cores}": InstanceType(
        f"{family}{cores}", Amount(cores - 0.2, (ratio * cores - 1) * GIB), 58, price * cores
    )
    for family, ratio, price in (("c", 2, 0.0425), ("m", 4, 0.048), ("r", 8, 0.063))
    for cores in (2, 4, 8, 16)
}
KARPENTER = {name: replace(shape, labels={KARPENTER_POOL: "default"}) for name, shape in NODE_GROUPS.items()}
CATALOGS = {"karpenter": tuple(KARPENTER.values()), "cluster-autoscaler": (NODE_GROUPS["m4"], NODE_GROUPS["m8"])}
# The least and the most that a service's mean CPU and memory are of its requests. With noise, the last reaches them.
USED = ((0.02, 0.1), (0.3, 0.6)), ((0.02, 0.1), (0.6, 0.8)), ((0.5, 0.7), (0.75, 0.98))
SETTLING = 4 * HOUR
LONE_DATABASE = {"pinned": SoftPin.STATEFUL_SET, "soft_pins": (SoftPin.STATEFUL_SET,)}


def service(name, cpu, memory=GIB, **fields):
    return make_pod(name, cpu, memory, drained_by=DrainedBy.ANY, **fields)


def alone(nodes, pods, catalog, rules=None):
    """Six hours without kubesnug."""
    autoscaler = SimulatedAutoscaler(
        catalog, schedulable_nodes, FleetSettings().arrival, FleetSettings().removal, rules
    )
    simulated = SimulatedCluster([replace(pod, managed=False) for pod in pods], autoscaler, NOW - DAY)
    for name, shape in nodes.items():
        simulated.cluster.put_node(Node.of_shape(name, shape, simulated.now))
    for replica, pod in enumerate(pods):
        simulated.adopt(replica, pod) if pod.node else simulated.start(replica)
    while simulated.now < (end := NOW - DAY + 6 * HOUR):
        simulated.autoscale()
        simulated.advance(min(simulated.due, end))
    return simulated


def types(cluster):
    return sorted(node.shape for _, node in cluster.nodes)


class Seeded(Simulation):
    """Enrolled once the autoscaler alone has come to rest. No pod uses more than its owner requests."""

    def __init__(self, seed, catalog, services=20, settings=None):
        self.random = random = np.random.default_rng(seed)
        pods, level, strategies = [], [], {}
        for at in range(services):
            asked = (
                random.choice([0.25, 0.5, 1, 2, 4], p=[0.2, 0.3, 0.25, 0.15, 0.1]),
                random.choice([0.5, 1, 2, 8]) * GIB,
            )
            fields = random.choice([{}, LONE_DATABASE, {"managed": False}], p=[0.75, 0.15, 0.1])
            replicas = 1 if fields is LONE_DATABASE else random.integers(1, 4)
            pods += [service(f"s{at}-{number}", *asked, workload=f"s{at}", **fields) for number in range(replicas)]
            level += [asked * random.uniform(*USED[seed % len(USED)])] * replicas
            strategies[pods[-1].workload] = ReplacementStrategy(surges=fields is not LONE_DATABASE)
        rested = alone({}, pods, catalog)
        hosts = [rested.cluster.nodes[row].name for row in rested.hosts()]
        nodes = {f"old-{name}": rested.autoscaler.shapes[name] for name in hosts}
        pods = [replace(pod, node=f"old-{host}", created=NOW - DAY) for pod, host in zip(pods, hosts, strict=True)]
        self.level, self.bills = np.array(level), []
        self.bill_alone = sum(node.price for _, node in rested.cluster.nodes)
        super().__init__(nodes, pods, self.level, settings, catalog=catalog, strategies=strategies)

    def run_steadily(self, seconds):
        for _ in range(int(seconds // STEP)):
            self.use = self.level * self.random.uniform((0.7, 0.99), (1.3, 1.01), self.level.shape)
            self.run(STEP)
            booting = (shape for shape, _ in self.simulated.autoscaler.booting.values())
            self.bills.append(sum(each.price for each in (*booting, *(node for _, node in self.cluster.nodes))))
        return self

    def nodes_added_in_vain(self):
        """When, in hours, once the cluster has settled: an hour later the bill was no lower than before."""
        steps = (int(at // STEP) for at in self.times_of(AddNode) if SETTLING < at < len(self.bills) * STEP - HOUR)
        return [step / STEPS_PER_HOUR for step in steps if self.bills[step + STEPS_PER_HOUR] >= self.bills[step - 2]]


@pytest.mark.parametrize("autoscaler", one_then_more(*CATALOGS))
def test_a_week_of_steady_load_causes_no_node_churn(autoscaler):
    """Noise may make repacking try once in vain. Every other new node takes the place of dearer ones."""
    cluster = Seeded(1, CATALOGS[autoscaler], services={"karpenter": 60}.get(autoscaler, 20)).run_steadily(
        7 * DAY + SETTLING
    )
    assert len(cluster.nodes_added_in_vain()) <= 1
    assert max(cluster.bills[int(SETTLING // STEP) :]) < cluster.bill_alone


@pytest.mark.parametrize("seed", range(2, 7))
@pytest.mark.parametrize("autoscaler", CATALOGS)
def test_the_bill_is_never_higher_than_with_the_autoscaler_alone(autoscaler, seed):
    cluster = Seeded(seed, CATALOGS[autoscaler], services=seed * 3).run_steadily(SETTLING)
    assert max(np.mean(cluster.bills), cluster.bills[-1]) <= cluster.bill_alone * (1 + 1e-9)


@pytest.mark.parametrize(
    ("shapes", "requests", "left"),
    [
        (NODE_GROUPS, (1, 1), ["m8"]),
        (NODE_GROUPS, (4, 3), ["m8"]),
        (NODE_GROUPS, (5, 4), ["m8", "m8"]),
        (KARPENTER, (1, 1), ["c4"]),
        (KARPENTER, (5, 4), ["c8", "c8"]),
    ],
)
def test_only_karpenter_replaces_a_node_by_a_cheaper_one(shapes, requests, left):
    pods = [service(name, cpu, node=name) for name, cpu in zip("ab", requests, strict=True)]
    assert types(alone(dict.fromkeys("ab", shapes["m8"]), pods, tuple(shapes.values())).cluster) == left


@pytest.mark.parametrize(("shapes", "left"), [(NODE_GROUPS, 3), (KARPENTER, 2)])
def test_only_karpenter_drains_a_node_that_is_over_half_requested(shapes, left):
    pods = [service(f"{name}{at}", 1.1, node=name) for name in "abc" for at in range(4)]
    assert len(alone(dict.fromkeys("abc", shapes["m8"]), pods, [shapes["m8"]]).cluster.nodes) == left


def test_karpenter_replaces_several_nodes_by_one_as_far_as_its_budget_allows():
    def left(count):
        pods = [service(f"p{at}", 5, node=f"n{at}") for at in range(count)]
        catalog = KARPENTER["m8"], replace(KARPENTER["m16"], price=0.7)
        return types(alone({pod.node: catalog[0] for pod in pods}, pods, catalog).cluster)

    assert ("m16" in left(10), "m16" in left(11)) == (False, True)


@pytest.mark.parametrize(
    ("rules", "left"),
    [
        (AutoscalerRules({"default": Delays(60, math.inf)}), ["m8"]),
        (AutoscalerRules({"default": Delays(math.inf, math.inf)}), ["m8", "m8"]),
        (AutoscalerRules(protected={"empty"}), ["m8"]),
        (AutoscalerRules(), ["c2"]),
    ],
)
def test_a_node_pools_rules_and_an_owners_mark_keep_nodes(rules, left):
    nodes = dict.fromkeys(("used", "empty"), KARPENTER["m8"])
    assert types(alone(nodes, [service("p", 1, node="used")], CATALOGS["karpenter"], rules).cluster) == left


@pytest.mark.parametrize(("marks", "swapped"), [(True, False), (False, True)])
def test_only_its_mark_keeps_karpenter_from_swapping_a_node_for_one_that_holds_just_the_requests(marks, swapped):
    settings, shapes = AllSettings(fleet=FleetSettings(keep_busy=marks)), (KARPENTER["c4"], KARPENTER["c8"])
    cluster = Simulation({"a": shapes[1]}, [service("big", 7, node="a")], (1.0, GIB / 2), settings, catalog=shapes)
    for step in range(5 * STEPS_PER_HOUR):
        cluster.use[0, 0] = 4.5 if step % 12 == 0 else 1.0
        cluster.run(STEP)
    assert bool(cluster.times_of(AddNode)) == swapped


def test_a_cluster_whose_requests_are_right_gets_no_node_for_relief():
    cluster = Seeded(14, CATALOGS["cluster-autoscaler"]).run_steadily(3 * HOUR)
    assert (bool(cluster.times_of(Move)), cluster.times_of(AddNode)) == (True, [])


def test_a_large_node_that_neither_could_empty_alone_is_replaced_by_a_small_one():
    """Only Karpenter evicts the database, and only kubesnug can move the pods whose budgets allow no disruption."""
    pods = [service(f"p{at}", 0.4, node="a", labels={"app": f"p{at}"}) for at in range(30)]
    budgets = [DisruptionBudget("shop", pod.name, (Requirement("app", "In", (pod.name,)),), 1) for pod in pods]
    pods.append(service("db", 1, node="a", **LONE_DATABASE))
    owners = {"budgets": budgets, "strategies": {pods[-1].workload: ReplacementStrategy(surges=False)}}
    cluster = Simulation({"a": KARPENTER["m16"]}, pods, (0.02, GIB / 8), catalog=CATALOGS["karpenter"], **owners)
    assert sum(node.price for _, node in cluster.run(HOUR).cluster.nodes) < KARPENTER["m16"].price / 3


@pytest.mark.parametrize("neighbours_cpu", [0.5, 3.7], ids=["to a safe node", "to the only node, over its line"])
@pytest.mark.parametrize("moves", [True, False])
def test_a_lone_replica_stays_up_during_a_drain_unless_moves_are_off(moves, neighbours_cpu):
    settings = AllSettings(
        moves=MoveSettings(enabled=moves, repack=False, relief=False), fleet=FleetSettings(enabled=False)
    )
    pods = [service("lone", 0.3, node="a"), make_pod("neighbour", 1, node="b", managed=False)]
    nodes, use = dict.fromkeys("ab", KARPENTER["c4"]), [(0.3, GIB / 2), (neighbours_cpu, GIB / 2)]
    cluster, was_up = Simulation(nodes, pods, use, settings, catalog=()), []
    for _ in range(STEP // 5):
        was_up.append(cluster.run(5).simulated.ready[0])
    assert list(cluster.cluster.nodes.rows) == ["b"]
    assert (all(was_up), was_up[-1]) == (moves, True)


def test_a_move_says_so_if_its_saving_needs_the_autoscaler_to_evict_a_pod():
    pods = [
        make_pod("stays", 1, GIB, node="a", pinned="marked"),
        service("db", 1, node="b", **LONE_DATABASE),
        service("web", 4, node="b"),
        make_pod("api", 4, GIB, node="c"),
    ]
    pods = [replace(pod, created=NOW - DAY) for pod in pods]
    cluster = Simulation(dict.fromkeys("abc", NODE_GROUPS["m8"]), pods, (0.1, GIB / 4), catalog=()).run(HOUR)
    told = {each.source: each.why.sentence() for _, each in cluster.actions if isinstance(each, Move)}
    assert {node: "must first evict 1 pod" in text for node, text in told.items()} == {"b": True, "c": False}
