"""The second level: a Virtual Kubelet node, for pods that cannot wait for a real one."""

import numpy as np

from kubesnug.core.actions import Hold, Place, Release
from kubesnug.core.arrays import Floats, Mask
from kubesnug.core.cluster import Cluster
from kubesnug.core.columns import NOWHERE
from kubesnug.core.reasons import FleetReason, Reason, Why
from kubesnug.core.units import GIB
from kubesnug.features.placement.decisions.capacity_types import selects_virtual, virtual_nodes
from kubesnug.features.placement.decisions.placer import Placer
from kubesnug.features.placement.settings import OverflowSettings


def overflow(placer: Placer, action: Place | Hold | Release) -> Place | Hold | Release:
    """Book a held pod on a virtual node that its own rules allow, once it has waited. Other actions stay."""
    cluster, settings = placer.cluster, placer.settings.of(OverflowSettings)
    if not (settings.enabled and isinstance(action, Hold) and action.why.reason == Reason.NO_SAFE_NODE):
        return action
    pod = cluster.pods.rows[action.pod]
    if placer.now - cluster.pods[pod].created < settings.after:
        return action
    allowed = virtual_nodes(cluster)
    for refusal in placer.refusals(pod):
        refused = np.flatnonzero(allowed & refusal.nodes)
        # The provider gives each pod a machine of its own, so there is no load line.
        if len(refused) and refusal.why(refused[0]).reason not in (FleetReason.OVERFLOW_ONLY, Reason.OVER_LOAD_LINE):
            allowed[refused] = False
    if not allowed.any():
        return action
    placer.book(pod, node := int(allowed.argmax()))
    name, price = cluster.nodes[node].name, float(overflow_prices(cluster.pods.requests[pod], settings))
    return Place(action.pod, name, Why(FleetReason.OVERFLOW, name, {"hourly_price": price}))


def overflow_prices(requests: Floats, settings: OverflowSettings) -> Floats:
    """An hour of each pod."""
    return np.asarray(np.maximum(requests, settings.minimum) @ (settings.core_hour, settings.gib_hour / GIB))


def overflowed(cluster: Cluster, settings: OverflowSettings) -> Mask:
    """The pods that are on a virtual node without having asked for one."""
    pods = cluster.pods
    there: Mask = virtual_nodes(cluster)[pods.node] & (pods.node != NOWHERE) & settings.enabled
    there[[row for row in np.flatnonzero(there) if selects_virtual(pods[row])]] = False
    return there
