"""The nodes that refuse a pod for the way in which they are bought."""

from collections.abc import Iterator

import numpy as np

from kubesnug.core.arrays import Mask
from kubesnug.core.cluster import Cluster
from kubesnug.core.objects import Pod
from kubesnug.core.reasons import FleetReason, Why
from kubesnug.core.settings import Settings
from kubesnug.features.placement.decisions.constraints import required
from kubesnug.features.placement.decisions.refusal import Refusal, passing
from kubesnug.features.placement.decisions.spot import spot_nodes, spot_places_left, tolerates_spot
from kubesnug.features.placement.settings import OverflowSettings, SpotSettings

VIRTUAL_KEY, VIRTUAL_VALUE = "type", "virtual-kubelet"


def capacity_refusals(cluster: Cluster, pod: int, settings: Settings) -> Iterator[Refusal]:
    item, spot = cluster.pods[pod], settings.of(SpotSettings)
    if spot.enabled and not tolerates_spot(item):
        yield Refusal(spot_nodes(cluster), lambda _: Why(FleetReason.SPOT_NOT_TOLERATED))
    # The placeholder of a move stands for a pod that was counted when the move was chosen.
    elif spot.enabled and item.managed and spot_places_left(cluster, pod, spot) < 1:
        yield Refusal(spot_nodes(cluster), lambda _: Why(FleetReason.SPOT_SHARE, "", {"most": spot.share}))
    if settings.of(OverflowSettings).enabled and not selects_virtual(item):
        yield Refusal(virtual_nodes(cluster), lambda _: Why(FleetReason.OVERFLOW_ONLY))


def may_overflow(cluster: Cluster, pod: int, settings: OverflowSettings) -> bool:
    """Whether the pod has a virtual node to go to, once it has waited for a real one."""
    return settings.enabled and bool(passing(virtual_nodes(cluster), required.refusals(cluster, pod)).any())


def virtual_nodes(cluster: Cluster) -> Mask:
    virtual = cluster.nodes.derived("virtual", lambda node: node.labels.get(VIRTUAL_KEY) == VIRTUAL_VALUE, np.bool_)
    return np.asarray(virtual & cluster.nodes.live)


def selects_virtual(pod: Pod) -> bool:
    return any(each.key == VIRTUAL_KEY and VIRTUAL_VALUE in each.values for each in pod.constraints.node_selector)
