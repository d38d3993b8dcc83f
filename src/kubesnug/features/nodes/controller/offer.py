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
from kubesnug.core.objects import InstanceType
from kubesnug.core.prices import NO_CATALOG, REGION_LABEL, SPOT_LABELS, TYPE_LABELS, PriceList, is_spot
from kubesnug.core.units import Amount
from kubesnug.features.nodes.decisions.needs import identity
from kubesnug.features.nodes.decisions.pools import Machine, shapes_to_buy
from kubesnug.features.nodes.kube.requests import ClusterConventions

TYPE = TYPE_LABELS[0]
ALWAYS_NAMED = (TYPE, "kubernetes.io/arch", "kubernetes.io/os", *SPOT_LABELS)
# How to ask for spot, by the label that says how a pool's nodes are bought. One cluster may have both.
SPOT_BY_LABEL = {"karpenter.sh/capacity-type": "spot", "eks.amazonaws.com/capacityType": "SPOT"}
# GKE labels only its spot nodes that way.
GKE_POOL, GKE_SPOT = "cloud.google.com/gke-nodepool", {"cloud.google.com/gke-spot": "true"}


class Purchasable(NamedTuple):
    shapes: Sequence[InstanceType]
    prices: Mapping[str, float]  # by node
    habits: ClusterConventions


def offer(cluster: Cluster, sources: Mapping[str, KubeNode], prices: PriceList, *, spot: bool) -> Purchasable:
    machines = list(_machines(cluster, sources, prices))
    workers = [each for each in machines if each.node.ready and not each.fixed]
    regions = Counter(each.node.labels.get(REGION_LABEL, "").lower() for each in workers)
    region = max(regions, key=regions.__getitem__, default="")
    usable = prices if workers and (not prices.regions or region in prices.regions) else NO_CATALOG
    pods = list({pod.constraints: pod for _, pod in cluster.pods if pod.managed and not pod.daemon}.values())
    listed = {each.name for each in usable.offers}
    shapes = [
        replace(shape, labels={TYPE: shape.name, **shape.labels}) if shape.name in listed else shape
        for shape in shapes_to_buy(workers, pods, usable, region, ALWAYS_NAMED)
    ]
    if spot:
        own = shapes_to_buy([each for each in workers if is_spot(each.node)], pods, NO_CATALOG, region, ALWAYS_NAMED)
        shapes += [*own, *_as_spot([each for each in shapes if not is_spot(each)], workers, usable, region)]
    keys = sorted({key for each in machines if is_spot(each.node) for key in SPOT_LABELS if key in each.node.labels})
    habits = ClusterConventions(keys, {pod.namespace for _, pod in cluster.pods if pod.daemon})
    distinct = {identity(shape): shape for shape in reversed(shapes)}
    return Purchasable(list(distinct.values()), {each.node.name: each.price.hourly for each in machines}, habits)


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
            price = prices.listed(shape.name, region, rate="spot") or prices.guess_spot(shape.price)
            yield replace(shape, name=f"{shape.name}-spot", labels={**shape.labels, **labels}, price=price.hourly)
