import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from kubesnug.app.plan.history import PodHistory
from kubesnug.app.plan.model import Filter
from kubesnug.app.plan.planning import plan_sizes
from kubesnug.app.plan.room import with_node_sizes
from kubesnug.app.plan.usual_size import usual_share
from kubesnug.app.settings import AllSettings
from kubesnug.cluster.simulated.disruption import DisruptionBudget, ReplacementStrategy
from kubesnug.core.constraints import Constraints, PodTerm, Requirement, Taint, Toleration
from kubesnug.core.prices import ListedType, Price, PriceList
from kubesnug.core.reasons import Reason, Why
from kubesnug.core.units import GIB, NOTHING, STEP, Amount
from kubesnug.features.nodes.decisions.pools import Machine
from kubesnug.features.sizing.model.records import ResourcePolicy
from kubesnug.features.sizing.model.workloads import Quota
from tests.support.plans import STEPS, make_nodes, make_plan, make_reading, make_service
from tests.support.sizing import make_container

NODES = make_nodes(6)
TAINT = Taint("gpu", "NoSchedule")
ON_GPU = Constraints(node_selector=(Requirement("pool", "In", ("gpu",)),), tolerations=(Toleration("gpu", "Exists"),))


def padded(nodes=NODES, **options):
    return [make_service(f"web-{at}", nodes, **options) for at in range(3)]


def blockers(cost):
    return {each.reason: each for each in cost.blockers}


def waste(cost):
    return {each.kind: each for each in cost.waste}


def test_padded_requests_free_nodes_and_the_waste_adds_up_to_the_bill():
    nodes = make_nodes(6, reserved=Amount(0.2, GIB))
    agent = make_service("agent", nodes, (0.1, 200), kind="DaemonSet", daemon=True)
    cost = make_plan(nodes, [*padded(nodes), agent], spare=1).cost
    # Two keep the replicas apart, and one is spare.
    assert (cost.today.hourly, cost.proposal.hourly, cost.proposal.by_type) == (6, 3, {"node": 3})
    assert cost.first_moves == 12
    assert (cost.figures.cpu_overload_pct, cost.figures.moves_per_workload_day, cost.blockers) == (0, 0, ())
    cores = {kind: each.amount.cpu for kind, each in waste(cost).items()}
    assert cores == pytest.approx(
        {"used": 0.9, "padding": 17.1, "fragments": 5.4, "stranded_memory": 0, "reserve": 1.2, "daemons": 0.6}
    )
    assert sum(each.hourly for each in cost.waste) == pytest.approx(6)


def test_requests_that_are_used_save_nothing():
    cost = make_plan(NODES, padded(cpu=1, memory=1000)).cost
    assert cost.proposal.nodes == 6
    assert waste(cost)["used"].amount.cpu == 18


def test_an_empty_node_is_spare_and_a_control_plane_stays():
    master = make_nodes(1, "master", labels={"node-role.kubernetes.io/control-plane": ""})
    cost = make_plan([*NODES[:2], *master], padded(NODES[:1])).cost
    assert cost.proposal.by_type == {"master": 1, "node": 1}
    assert waste(cost)["fixed"].hourly == 1
    assert waste(cost)["spare"].hourly >= 1


def test_pinned_pods_keep_their_nodes_though_requests_are_freed():
    database = make_service("db", NODES[:4], (0.1, 128), kind="StatefulSet", pinned="it keeps data on its node")
    plan = make_plan(NODES, [*padded(), database])
    held = blockers(plan.cost)["PinnedPods"]
    # Two of its four nodes would stay anyway, to keep replicas apart.
    assert (plan.cost.proposal.nodes, held.nodes, held.hourly, held.workloads[0].name) == (4, 2, 2, "db")
    assert plan.entries[0].sizing.pooled.freed.cpu > 5


@pytest.mark.parametrize("cause", ["disruption budget", "would be down"])
def test_nodes_stay_where_run_could_not_move_their_pods(cause):
    lone = [make_service(f"lone-{at}", [node], (0.1, 128)) for at, node in enumerate(NODES[:4])]
    selectors = ((Requirement("app", "In", (f"lone-{at}",)),) for at in range(4))
    budgets = tuple(DisruptionBudget("shop", f"b{at}", each, max_unavailable=0) for at, each in enumerate(selectors))
    strategies = {each.live.spec.workload: ReplacementStrategy(surges=False) for each in lone}
    owners = {"budgets": budgets} if cause == "disruption budget" else {"strategies": strategies}
    cost = make_plan(NODES, [*padded(), *lone], **owners).cost
    assert (make_plan(NODES, [*padded(), *lone]).cost.proposal.nodes, cost.proposal.nodes) == (2, 4)
    held = blockers(cost)["PinnedPods"]
    assert (cause in held.detail, held.nodes, held.hourly) == (True, 2, 2)


def test_pods_outside_the_filter_stay_where_they_are():
    other = make_service("other", NODES[:3], (0.5, 128), namespace="bank")
    plan = make_plan(NODES, [*padded(), other], chosen=Filter(namespaces=("shop",)))
    assert (len(plan.entries), plan.cost.proposal.nodes) == (3, 3)
    assert "outside the filters" in blockers(plan.cost)["PinnedPods"].detail


def test_pod_slots_less_those_of_daemons_set_the_node_count():
    nodes = make_nodes(8, slots=12)
    daemons = [make_service(f"agent-{at}", nodes, (0.01, 10), kind="DaemonSet", daemon=True) for at in range(2)]
    tiny = [make_service(f"tiny-{at}", nodes, (0.01, 32), cpu=0.002, memory=20) for at in range(5)]
    cost = make_plan(nodes, [*daemons, *tiny]).cost
    assert cost.proposal.nodes == 4
    assert "PodSlots" in blockers(cost)
    assert cost.waste[1].kind == "slots"


def test_anti_affinity_and_taints_hold_in_the_replay():
    apart = Constraints(
        anti_affinity=(PodTerm("kubernetes.io/hostname", (Requirement("app", "In", ("lb",)),), ("shop",)),)
    )
    gpus = make_nodes(2, "gpu", labels={"pool": "gpu"}, taints=(TAINT,))
    services = [make_service("lb", NODES[:4], constraints=apart), make_service("model", gpus, constraints=ON_GPU)]
    cost = make_plan([*NODES, *gpus], [*padded(), *services]).cost
    assert cost.proposal.by_type == {"node": 4, "gpu": 2}
    assert blockers(cost)["KeptApart"].workloads[0].name == "lb"


def test_replica_counts_over_time_buy_and_release_nodes_of_their_pool():
    gpus = make_nodes(1, "gpu", labels={"pool": "gpu"}, taints=(TAINT,))
    replicas = np.where((np.arange(STEPS) // 24) == 9, 4, 1)
    model = make_service("model", gpus, (3, 1024), cpu=3, replicas=replicas, constraints=ON_GPU)
    cost = make_plan([*NODES[:1], *gpus], [*padded(NODES[:1]), model]).cost
    assert (cost.most_nodes, cost.proposal.by_type["node"], cost.blockers) == (5, 1, ())
    assert 1.5 < cost.proposal.by_type["gpu"] < 2


def test_a_pod_that_fits_nowhere_is_named_and_its_room_is_charged():
    nightly = make_service(
        "train", [], (2, 1024), kind="CronJob", replicas=np.arange(STEPS) % 4 < 2, constraints=ON_GPU
    )
    cost, without = make_plan(NODES, [*padded(), nightly]).cost, make_plan(NODES, padded()).cost
    assert blockers(cost)["NoPlace"].workloads[0].name == "train"
    assert cost.proposal.hourly - without.proposal.hourly == pytest.approx(0.25, abs=0.01)  # half a node, half the time


def test_todays_cost_is_the_mean_over_the_proposals_time_whatever_the_hour():
    cost = make_plan(NODES, padded(), cores=[8, 24] * (STEPS // 2)).cost  # it is asked at a peak, of 6 nodes
    assert (cost.today.nodes, cost.today.hourly) == (pytest.approx(4), pytest.approx(4))
    assert sum(each.hourly for each in cost.waste) == pytest.approx(4)
    assert any("times 0.67" in each for each in cost.caveats)


@pytest.mark.parametrize(
    ("cores", "share"),
    [
        ([40, 24] * 50, 4 / 3),
        ([25, 24] * 50, 1),
        ([8, 12] * 50, 1),
        ([np.nan] * 90 + [8, 24] * 5, 1),
        ([], 1),
        ([48] * 500 + [24] * 300, 1),
    ],
    ids=["at a trough", "steady", "nodes that are not scraped", "a short history", "no series", "shrunk for good"],
)
def test_todays_nodes_count_as_they_are_unless_the_series_clearly_say_otherwise(cores, share):
    machines = [Machine(node, Price(1, False, ""), NOTHING, 0, ()) for node in NODES]
    end = STEP * max(len(cores), 1)
    assert usual_share(machines, cores, end, 0, end) == pytest.approx(share)


def test_missing_samples_and_guaranteed_pods_are_not_taken_for_room():
    unseen = make_service("unseen", NODES[:2], (3, 1024), replicas=0)
    guaranteed = make_service("fixed", NODES[2:4], (3, 1024), (3, 1024))
    outage = make_service("busy", NODES[4:], (3, 1024), cpu=3, replicas=2 * (np.arange(STEPS) % 200 < 100))
    cost = make_plan(NODES, [unseen, guaranteed, outage, make_service("small", NODES[:1], (0.1, 100))]).cost
    assert cost.proposal.nodes == 6
    assert [blockers(cost)[reason].workloads[0].name for reason in ("NoHistory", "RequestsKept")] == ["unseen", "fixed"]


@pytest.mark.parametrize("reason", [Reason.QOS_KEPT, "OptedOut", Reason.DOWNWARD_API])
def test_a_request_that_is_kept_takes_its_room_but_is_not_taken_for_use(reason):
    def kept(name, hosts):
        size = (1.3, 5400)  # three fill a node
        service = make_service(name, hosts, size, size if reason == Reason.QOS_KEPT else ())
        heap = {("app", "memory"): Why(reason)} if reason == Reason.DOWNWARD_API else {}
        spec, policy = replace(service.live.spec, kept_requests=heap), ResourcePolicy(resize=reason != "OptedOut")
        return service._replace(live=service.live._replace(spec=spec, resource_policy=policy))

    plan = make_plan(NODES, [kept(f"app-{at}", NODES[2 * at : 2 * at + 2]) for at in range(3)])
    assert (plan.cost.proposal.nodes, plan.cost.figures.cpu_overload_pct) == (2, 0)
    assert [each.reason for each in plan.entries[0].sizing.pooled.kept.blockers] == [reason]


def test_nothing_is_lent_under_a_quota_in_the_replay_either():
    def bounds(*quotas):
        service = make_service("web", NODES[:1])
        service = service._replace(live=service.live._replace(spec=replace(service.live.spec, quotas=quotas)))
        return plan_sizes(make_reading(NODES, [service]), Filter(), AllSettings()).entries[0].sizing.pooled.bounds()

    limited = bounds(Quota("cpu", {"requests.cpu": 100}, {"requests.cpu": 1}))
    assert limited.least.cpu < 0.1 < limited.most.cpu == 1 < bounds().most.cpu
    assert limited.most.memory > 16 * GIB


def test_only_an_opt_out_or_an_init_container_that_asks_for_more_counts_in_full():
    def with_init(name, cores):
        service = make_service(name, NODES[:1])
        template = make_container((cores, 1024), name="first", role="init"), *service.live.spec.template
        spec, example = (
            replace(service.live.spec, template=template),
            replace(service.live.example, containers=template),
        )
        return service._replace(live=service.live._replace(spec=spec, example=example))

    unwilling = make_service("unwilling", NODES[1:2])
    unwilling = unwilling._replace(live=unwilling.live._replace(resource_policy=ResourcePolicy(resize=False)))
    cost = make_plan(NODES[:2], [with_init("copied", 1), with_init("large", 2), unwilling]).cost
    assert sorted(workload.name for each in cost.blockers for workload in each.workloads) == ["large", "unwilling"]


def test_a_catalog_offers_cheaper_types_and_unknown_prices_are_marked():
    sizes = {"node": (4, 1.0), "small": (2, 0.3)}
    offers = [
        ListedType(
            name=name, capacity=Amount(cpu, 4 * cpu * GIB), allocatable=Amount(cpu, 4 * cpu * GIB), on_demand=price
        )
        for name, (cpu, price) in sizes.items()
    ]
    listed = make_plan(NODES[:2], padded(NODES[:2]), prices=PriceList(offers, "EUR"), priced=False).cost
    assert (listed.proposal.by_type, listed.guessed_prices, listed.currency) == ({"small": 2}, 0, "EUR")
    guessed = make_plan(NODES[:2], padded(NODES[:2]), priced=False).cost
    assert guessed.guessed_prices == 2
    assert "guessed" in guessed.caveats[0]


@pytest.mark.parametrize(
    ("nodes", "options", "partial", "cause"),
    [([], {}, (), "no pod runs"), (NODES, {"steps": 24}, (), "4 hours"), (NODES, {}, ("store down",), "is missing")],
)
def test_without_grounds_for_a_cost_there_are_sizes_and_a_note(nodes, options, partial, cause):
    plan = make_plan(nodes, padded(**options), partial=partial)
    assert (plan.cost, len(plan.entries)) == (None, 3)
    assert cause in plan.notes[0]


def test_a_workload_is_sized_for_the_nodes_that_it_may_use_less_their_daemons():
    gpus = make_nodes(1, "gpu", cpu=16, labels={"pool": "gpu"}, taints=(TAINT,))
    agent = make_service("agent", NODES, (0.5, 1024), kind="DaemonSet", daemon=True)
    reading = make_reading([*NODES, *gpus], [padded()[0], make_service("model", [], constraints=ON_GPU), agent])
    sizes = [spec.node_sizes for spec in with_node_sizes(reading.inventory)]
    assert sizes == [(Amount(3.5, 15 * GIB),), (Amount(16, 64 * GIB),), (Amount(4, 16 * GIB),)]


@given(st.integers(0, 10**6))
def test_replicas_add_up_to_their_workload(seed):
    random = np.random.default_rng(seed)
    pods, mean = random.integers(0, 5, 20), random.random(20)
    top = np.column_stack([mean * random.uniform(1, 6, 20), random.random(20)])
    usage = PodHistory(pods, mean, top).by_pod(Amount(1, 1))
    assert (np.count_nonzero(usage[:, :, 0] >= 0, axis=1) == pods).all()
    assert np.nansum(usage[:, :, 0], axis=1) == pytest.approx(pods * mean, rel=1e-5)


def test_a_release_does_not_double_the_replicas_and_a_gap_is_not_idle():
    counts = np.array([0, 2, 2, 2, 4, 2, 2, 0, 0, 2, 2, 5, 5, 5, 2, 2, 0])
    history = PodHistory.unknown(len(counts))._replace(pods=counts)
    assert history.steady(2, throughout=False).pods.tolist() == [0, *[2] * 10, 5, 5, 5, 2, 2, 0]
    assert history.steady(2, throughout=True).pods.tolist() == [*[2] * 11, 5, 5, 5, 2, 2, 2]


def test_headroom_counts_in_full_in_the_saving():
    def cost(kept):
        room = make_service("room", NODES[:3], (3, 1024), cpu=0.001, memory=1)
        spec = replace(room.live.spec, kept_requests=kept)
        return make_plan(NODES[:3], [room._replace(live=room.live._replace(spec=spec))]).cost

    held = cost({("app", resource): Why(Reason.HEADROOM) for resource in ("cpu", "memory")})
    assert (cost({}).saving > 0, held.saving <= 0) == (True, True)
    assert [each.name for each in blockers(held)["RequestsKept"].workloads] == ["room"]
