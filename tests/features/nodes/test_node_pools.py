import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubesnug.core.actions import NodeRequest
from kubesnug.core.constraints import Constraints, Requirement, Taint
from kubesnug.core.objects import KARPENTER_POOL
from kubesnug.core.prices import NO_CATALOG, ZONE_LABEL, ListedType, PriceList, is_spot
from kubesnug.core.reasons import FleetReason
from kubesnug.core.units import GIB, MINUTE, Amount
from kubesnug.features.nodes.controller.offer import offer
from kubesnug.features.nodes.decisions.node_pools import ARCH, CAPACITY_TYPE, TYPE
from kubesnug.features.nodes.decisions.reconciler import NodesReconciler
from kubesnug.features.nodes.decisions.removable import RemovableNodes
from kubesnug.features.nodes.kube.node_pools import KubeNodePool, to_node_pool
from kubesnug.features.nodes.settings import FleetSettings
from tests.support.builders import NOW, make_cluster, make_node, make_pod

EKS, AWS = "eks.amazonaws.com/capacityType", "karpenter.k8s.aws/instance-"
MANAGED = make_node("managed", labels={TYPE: "m5.xlarge", EKS: "ON_DEMAND", ZONE_LABEL: "a"}, shape="m5.xlarge")
CORES = {"t3.medium": 2, "m5.large": 2, "c6i.xlarge": 4, "m6g.xlarge": 4, "r7i.2xlarge": 8, "m7i-flex.4xlarge": 16}
CATALOG = PriceList(
    ListedType(name=name, capacity=(size := Amount(cores, 4 * cores * GIB)), allocatable=size, on_demand=cores / 20)
    for name, cores in CORES.items()
)
CLUSTER_AUTOSCALER = make_pod("ca", managed=False, image="example.test/autoscaling/cluster-autoscaler:v1")


def launched(name="own", capacity="spot", cpu=8, kind="c6i.2xlarge"):
    labels = {TYPE: kind, CAPACITY_TYPE: capacity, KARPENTER_POOL: "default", ZONE_LABEL: "b"}
    return make_node(name, cpu, 2 * cpu * GIB, labels, shape=kind, created=NOW)


def pool(*requirements, name="default", labels=None, taints=(), status=None, **spec):
    listed = [{"key": key, "operator": operator, "values": values} for key, operator, *values in requirements]
    template = {"metadata": {"labels": labels or {}}, "spec": {"requirements": listed, "taints": taints}}
    written = {"metadata": {"name": name}, "spec": {"template": template, **spec}, "status": status or {}}
    return to_node_pool(msgspec.convert(written, KubeNodePool))


def offered(nodes, *pools, pods=(), prices=NO_CATALOG, **more):
    return offer(make_cluster(nodes, pods), {}, prices, spot=False, node_pools=pools, **more)


@pytest.mark.parametrize("pools", [[pool((CAPACITY_TYPE, "In", "spot"))], []], ids=["read", "not readable"])
def test_beside_a_managed_node_only_what_karpenter_can_launch_is_asked_for(pools):
    shapes = offered([MANAGED, launched()], *pools).shapes
    assert {TYPE: "c6i.2xlarge", CAPACITY_TYPE: "spot"} in [each.labels for each in shapes]
    assert all(each.labels[CAPACITY_TYPE] == "spot" and EKS not in each.labels for each in shapes)


def test_a_node_group_is_offered_beside_karpenter_where_cluster_autoscaler_runs_too():
    shapes = offered([MANAGED], pool(), pods=[CLUSTER_AUTOSCALER]).shapes
    assert [each.name for each in shapes if EKS in each.labels] == ["m5.xlarge"]


def test_a_spot_group_takes_growth_but_no_work_is_moved_there_to_save_money():
    spot = make_node("spot", labels={TYPE: "m5.xlarge", EKS: "SPOT"}, shape="m5.xlarge")
    found = offered([MANAGED, spot])
    assert sorted(each.name for each in found.shapes) == ["m5.xlarge", "m5.xlarge-spot"]
    assert [each.name for each in found.to_save_money] == ["m5.xlarge"]


def test_a_pool_with_no_node_is_offered_with_its_labels_its_taints_and_its_zones():
    wants = (Requirement("team", "In", ("ml",)), Requirement(ZONE_LABEL, "In", ("c",)))
    taint = {"key": "team", "value": "ml", "effect": "NoSchedule"}
    empty = pool((ZONE_LABEL, "In", "b", "c"), (CAPACITY_TYPE, "NotIn", "spot"), labels={"team": "ml"}, taints=[taint])
    shapes = offered([MANAGED], empty, pods=[make_pod("p", constraints=Constraints(node_selector=wants))]).shapes
    assert {(*sorted(each.labels.items()), each.taints) for each in shapes} == {
        ((CAPACITY_TYPE, "on-demand"), ("team", "ml"), (ZONE_LABEL, zone), (Taint(**taint),)) for zone in "bc"
    }


@pytest.mark.parametrize(
    ("requirement", "types"),
    [
        ((TYPE, "In", "m5.large", "x9.large"), ["m5.large"]),
        ((f"{AWS}category", "In", "c", "r"), ["c6i.xlarge", "r7i.2xlarge"]),
        ((f"{AWS}family", "In", "m7i-flex"), ["m7i-flex.4xlarge"]),
        ((f"{AWS}generation", "Lt", "6"), ["m5.large", "t3.medium"]),
        ((f"{AWS}size", "NotIn", "medium", "large", "xlarge", "4xlarge"), ["r7i.2xlarge"]),
        (("eks.amazonaws.com/instance-cpu", "Gte", "8"), ["m7i-flex.4xlarge", "r7i.2xlarge"]),
        (("karpenter.azure.com/sku-cpu", "Lte", "2"), ["m5.large", "t3.medium"]),
        ((ARCH, "In", "arm64"), ["m6g.xlarge"]),
    ],
)
def test_of_a_catalog_only_the_types_that_the_pool_allows_are_offered(requirement, types):
    shapes = offered([MANAGED], pool(requirement), prices=CATALOG).shapes
    assert sorted({each.labels[TYPE] for each in shapes}) == types


@given(st.integers(0, 80), st.integers(0, 80))
def test_no_shape_would_take_a_pool_past_its_limits(limit, used):
    shapes = offered([MANAGED], pool(limits={"cpu": limit}, status={"resources": {"cpu": f"{used}000m"}})).shapes
    assert bool(shapes) == (limit - used >= 2)
    assert all(each.allocatable.cpu <= limit - used for each in shapes)


@pytest.mark.parametrize(
    "fields",
    [
        {"replicas": 3},
        {"status": {"conditions": [{"type": "Ready", "status": "False"}]}},
        {"limits": {"nodes": "1"}, "status": {"resources": {"nodes": "1"}}},
    ],
)
def test_a_pool_that_cannot_grow_offers_nothing(fields):
    assert not offered([MANAGED, launched()], pool(**fields)).shapes


@pytest.mark.parametrize(("weight", "spot"), [(0, True), (50, False)])
def test_spot_is_not_asked_for_where_karpenter_would_choose_an_on_demand_pool_first(weight, spot):
    pools = pool((CAPACITY_TYPE, "In", "on-demand"), name="first", weight=weight), pool(weight=10)
    assert any(map(is_spot, offered([MANAGED], *pools).shapes)) == spot


def test_a_request_leaves_karpenter_free_to_use_a_capacity_reservation():
    found = offered([MANAGED], pool((CAPACITY_TYPE, "In", "reserved", "on-demand")))
    assert all(CAPACITY_TYPE not in each.labels for each in found.shapes)
    assert CAPACITY_TYPE in found.conventions.spot_keys


def test_a_size_is_asked_for_once_and_the_type_that_came_is_remembered_after_its_node_has_gone():
    on_demand, cluster = pool((CAPACITY_TYPE, "In", "on-demand")), make_cluster([MANAGED])
    reconciler = NodesReconciler(cluster, FleetSettings())
    smallest = min(offered([MANAGED], on_demand).shapes, key=lambda each: each.price)
    cluster.put_node(came := launched(capacity="on-demand"))
    assert reconciler.outcome(NodeRequest(smallest, NOW), NOW).reason == FleetReason.ARRIVED
    later = offered([MANAGED], on_demand, launched=offered([MANAGED, came], on_demand).launched)
    names = {each.name for each in reconciler.available(later.shapes, NOW)}
    assert "c6i.2xlarge" in names
    assert not names & {smallest.name, "any-4cpu-16Gi"}
    assert "any-4cpu-32Gi" in names


@pytest.mark.parametrize(
    ("adding", "minutes", "ended"),
    [(None, 1, False), (None, 3, True), (True, 14, False), (True, 16, True), (False, 0, True)],
)
def test_a_request_is_given_up_when_the_autoscaler_says_so_and_not_while_it_adds_the_node(adding, minutes, ended):
    reconciler = NodesReconciler(make_cluster([MANAGED]), FleetSettings())
    request = NodeRequest(offered([MANAGED]).shapes[0], NOW)
    assert bool(reconciler.outcome(request, NOW + minutes * MINUTE, adding=adding)) == ended


@pytest.mark.parametrize(
    ("disruption", "stays", "drains"),
    [
        ({}, False, True),
        ({"consolidationPolicy": "WhenEmpty", "consolidateAfter": "1m"}, False, False),
        ({"consolidateAfter": "Never"}, True, False),
        ({"budgets": [{"nodes": "10%"}, {"nodes": "0"}]}, True, False),
        ({"budgets": [{"nodes": "0%", "reasons": ["Underutilized"]}]}, False, False),
        ({"budgets": [{"nodes": "0", "schedule": "0 9 * * mon-fri", "duration": "8h"}]}, False, True),
    ],
)
def test_only_the_nodes_of_a_pool_that_lets_empty_ones_go_are_removable(disruption, stays, drains):
    cluster, read = make_cluster([MANAGED, launched()]), pool(disruption=disruption)
    RemovableNodes(cluster, FleetSettings()).observe(NOW, set(), set(), [read])
    assert (cluster.nodes.permanent[:2].tolist(), read.drains) == ([True, stays], drains)


def test_karpenter_removing_its_last_node_makes_no_managed_node_removable():
    cluster = make_cluster([MANAGED, launched()])
    (removable := RemovableNodes(cluster, FleetSettings())).observe(NOW, set(), set())
    cluster.drop_node("own")
    removable.observe(NOW + MINUTE, set(), set())
    assert cluster.staying_nodes[cluster.nodes.rows["managed"]]
