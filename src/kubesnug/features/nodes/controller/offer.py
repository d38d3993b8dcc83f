"""The shapes that a live cluster can ask for, and what its nodes cost."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from kubesnug.cluster.kube.interruptions import TAINTS as NOTICES
from kubesnug.cluster.kube.schema import KubeNode
from kubesnug.core.cluster import Cluster
from kubesnug.core.columns import NOWHERE
from kubesnug.core.objects import InstanceType, Pod
from kubesnug.core.prices import NO_CATALOG, REGION_LABEL, SPOT_LABELS, PriceList, is_spot
from kubesnug.core.units import Amount
from kubesnug.features.nodes.decisions.needs import identity
from kubesnug.features.nodes.decisions.node_pools import (
    ARCH,
    CAPACITY_TYPE,
    OS,
    TYPE,
    NodePool,
    NodePoolShapes,
    is_karpenters,
    pools_of_nodes,
)
from kubesnug.features.nodes.decisions.pools import Machine, labels_read, shapes_to_buy
from kubesnug.features.nodes.decisions.removable import has_cluster_autoscaler
from kubesnug.features.nodes.kube.requests import ClusterConventions

ALWAYS_NAMED = (TYPE, ARCH, OS, *SPOT_LABELS)
# How to ask for spot, by the label that says how a pool's nodes are bought. One cluster may have both.
SPOT_BY_LABEL = {CAPACITY_TYPE: "spot", "eks.amazonaws.com/capacityType": "SPOT"}
# GKE labels only its spot nodes that way.
GKE_POOL, GKE_SPOT = "cloud.google.com/gke-nodepool", {"cloud.google.com/gke-spot": "true"}


class Purchasable(NamedTuple):
    shapes: Sequence[InstanceType]
    prices: Mapping[str, float]  # by node
    conventions: ClusterConventions
    to_save_money: Sequence[InstanceType]  # those of the shapes that may replace a node only to cost less
    launched: Sequence[Machine]  # one of each type that Karpenter has been seen to launch


def offer(
    cluster: Cluster,
    sources: Mapping[str, KubeNode],
    prices: PriceList,
    *,
    spot: bool,
    node_pools: Sequence[NodePool] = (),
    launched: Sequence[Machine] = (),
) -> Purchasable:
    # In dollars, as the default costs of waiting and of virtual nodes are.
    prices = prices.for_fleet((node for _, node in cluster.nodes), "USD")
    machines = list(_machines(cluster, sources, prices))
    workers = [each for each in machines if each.node.ready and not each.fixed]
    regions = Counter(each.node.labels.get(REGION_LABEL, "").lower() for each in workers)
    region = max(regions, key=regions.__getitem__, default="")
    usable = prices if workers and (not prices.regions or region in prices.regions) else prices.without_offers()
    pods = list({pod.constraints: pod for _, pod in cluster.pods if pod.managed and not pod.daemon}.values())
    karpenters, read = [each for each in workers if is_karpenters(each.node)], labels_read(pods)
    read.update(OS for each in workers if OS in each.node.labels)  # or a Windows pool might answer
    launched = list({each.type: each for each in (*launched, *karpenters) if each.node.shape}.values())
    node_pools = node_pools or pools_of_nodes((each.node for each in karpenters), read)
    shapes = list(NodePoolShapes(workers, launched, read, usable, region).of(node_pools, any_spot=spot))
    # Beside Karpenter, node groups grow only if Cluster Autoscaler runs too.
    grouped = [each for each in workers if not is_karpenters(each.node)]
    grouped *= not node_pools or has_cluster_autoscaler(cluster)
    shapes += _of_node_groups(grouped, pods, usable, region, spot=spot) if grouped else ()
    # The autoscaler grows these like any other group, but moves no work there from on-demand nodes.
    own_spot = shapes_to_buy([each for each in grouped if is_spot(each.node)], pods, NO_CATALOG, region, ALWAYS_NAMED)
    keys = {key for each in machines if is_spot(each.node) for key in SPOT_LABELS if key in each.node.labels}
    keys.update([CAPACITY_TYPE] if node_pools else [])
    return Purchasable(
        every := _distinct([*own_spot, *shapes]),
        {each.node.name: each.price.hourly for each in machines},
        ClusterConventions(sorted(keys), {pod.namespace for _, pod in cluster.pods if pod.daemon}),
        every if spot else _distinct(shapes),
        launched,
    )


def _of_node_groups(
    workers: list[Machine], pods: list[Pod], prices: PriceList, region: str, *, spot: bool
) -> list[InstanceType]:
    listed = {each.name for each in prices.offers}
    shapes = [
        replace(shape, labels={TYPE: shape.name, **shape.labels}) if shape.name in listed else shape
        for shape in shapes_to_buy(workers, pods, prices, region, ALWAYS_NAMED)
    ]
    on_demand = [each for each in shapes if not is_spot(each)]
    return [*shapes, *_as_spot(on_demand, workers, prices, region)] if spot else shapes


def _distinct(shapes: list[InstanceType]) -> list[InstanceType]:
    """Of equal ones, the first counts."""
    return list({identity(shape): shape for shape in reversed(shapes)}.values())


def _machines(cluster: Cluster, sources: Mapping[str, KubeNode], prices: PriceList) -> Iterator[Machine]:
    pods, nodes = cluster.pods, cluster.nodes
    daemons = np.flatnonzero(pods.daemon & (pods.node != NOWHERE))
    taken, counts = np.zeros_like(nodes.requested), np.bincount(pods.node[daemons], minlength=len(nodes.live))
    np.add.at(taken, pods.node[daemons], pods.requests[daemons])
    for row, node in nodes:
        source = sources.get(node.name, KubeNode())
        price = prices.price_of(node, source.metadata.annotations)
        lasting = replace(node, taints=tuple(each for each in node.taints if each.key not in NOTICES))
        yield Machine(lasting, price, Amount(*taken[row].tolist()), int(counts[row]), ())


def _as_spot(
    shapes: list[InstanceType], workers: list[Machine], prices: PriceList, region: str
) -> Iterator[InstanceType]:
    """The same types as spot nodes, where the provider can be asked for those by a label."""
    otherwise = GKE_SPOT if any(GKE_POOL in each.node.labels for each in workers) else {}
    for shape in shapes:
        if labels := {key: value for key, value in SPOT_BY_LABEL.items() if key in shape.labels} or otherwise:
            price = prices.of_type(shape.name, region, rate="spot") if prices.offers else None
            price = price or prices.guess_spot(shape.price, shape.name, region)
            yield replace(shape, name=f"{shape.name}-spot", labels={**shape.labels, **labels}, price=price.hourly)
