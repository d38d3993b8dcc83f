"""What it costs to add a pod to a node, by pooled risk."""

from typing import NamedTuple

import numpy as np

from kubesnug.core.arrays import Floats, Ints, Mask
from kubesnug.core.columns import NOWHERE
from kubesnug.core.forecast.risk import NodeLoads, PodLoads, RiskModel, risk_now, risk_with, size_of, sizes_of
from kubesnug.core.kernel import kernel_part, lean_kernel
from kubesnug.core.units import CPU, MEMORY

# Sums of requests carry rounding errors; this is well under a millicore on any node.
ROUNDING = 1 + 1e-9
# A node of this size counts as half small.
SMALL_NODE = 10.0


class Packing(NamedTuple):
    # Pods are placed only up to this share of the risk at which a node is relieved, or they would come straight back.
    most_risk: float = 0.8
    # What risk costs beside capacity. More spreads pods over more nodes, and less makes relief move them more often.
    risk_weight: float = 0.35
    # Room on a full node is worth less than room on an empty one, which might be given back.
    fullness_weight: float = 0.05
    # A small node is soon emptied, so a pod that goes there will move again. This is in average pods' capacity.
    smallness_weight: float = 0.7


PACKING = Packing()


@kernel_part
def requests_fit(nodes: NodeLoads, node: int, pods: PodLoads, pod: int, resource: int) -> bool:
    request = pods.requests[pod, resource]
    # Overselling rests on measured load, so it does not count while that is unknown.
    room = nodes.allocatable if nodes.stale[node] else nodes.advertised
    return bool(request == 0 or nodes.requested[node, resource] + request <= room[node, resource] * ROUNDING)


def have_room(nodes: NodeLoads, pods: PodLoads, pod: int, resource: int) -> Mask:
    _fill_fits(nodes, pods, int(pod), resource, fits := np.empty(len(nodes.risk), np.bool_))
    return fits


@lean_kernel
def _fill_fits(nodes: NodeLoads, pods: PodLoads, pod: int, resource: int, fits: Mask) -> None:
    for node in range(len(fits)):
        fits[node] = requests_fit(nodes, node, pods, pod, resource)


@lean_kernel
def footprint(pods: PodLoads, pod: int) -> float:
    """The pod's present size. Even an idle one takes a little."""
    return size_of(pods.futures[pod, :, 0]) + 0.05


@kernel_part
def cost_of_adding(model: RiskModel, packing: Packing, nodes: NodeLoads, node: int, pods: PodLoads, pod: int) -> float:
    """In units of capacity, for a node that has `risk` now. Infinite where the pod does not fit or is not safe."""
    if nodes.pod_count[node] >= nodes.slots[node]:
        return np.inf
    if not (requests_fit(nodes, node, pods, pod, CPU) and requests_fit(nodes, node, pods, pod, MEMORY)):
        return np.inf
    room = nodes.allocatable[node]
    size = size_of(room)
    own = footprint(pods, pod)
    if nodes.stale[node]:
        # Dearer than any node whose load is known. With nothing known, spreading is the safe way.
        booked = max(nodes.requested[node, CPU] / room[CPU], nodes.requested[node, MEMORY] / room[MEMORY])
        return float(1e4 * (1 + booked + nodes.pod_count[node] / nodes.slots[node]))
    after = risk_with(model, nodes, node, pods, pod, 1.0)
    if after > packing.most_risk * size:
        return np.inf
    fullness = size_of(nodes.futures[node, :, 0]) / size
    return float(
        packing.risk_weight * (after - risk_now(model, nodes, node, pods))
        + packing.fullness_weight * own * (1 - fullness)
        + packing.smallness_weight * model.size_per_pod / (1 + size / SMALL_NODE)
    )


def costs_of_adding(
    model: RiskModel, packing: Packing, nodes: NodeLoads, among: Mask, pods: PodLoads, pod: int
) -> Floats:
    _fill_costs(model, packing, nodes, among, pods, int(pod), costs := np.empty(len(among)))
    return costs


@lean_kernel
def _fill_costs(
    model: RiskModel, packing: Packing, nodes: NodeLoads, among: Mask, pods: PodLoads, pod: int, costs: Floats
) -> None:
    for node in range(len(among)):
        costs[node] = cost_of_adding(model, packing, nodes, node, pods, pod) if among[node] else np.inf


@kernel_part
def book(nodes: NodeLoads, node: int, pods: PodLoads, pod: int) -> None:
    nodes.pod_count[node] += 1
    nodes.risk[node] = np.nan
    nodes.stake[node] += pods.stake[pod]
    nodes.variance[node] += pods.variance[pod]
    for size in range(nodes.jumps.shape[1]):
        nodes.jumps[node, size] += pods.jumps[pod, size]
    for resource in range(2):
        nodes.requested[node, resource] += pods.requests[pod, resource]
        nodes.surprise[node, resource] += pods.surprise[pod, resource]
        for future in range(nodes.futures.shape[2]):
            nodes.futures[node, resource, future] += pods.futures[pod, resource, future]


def pack(model: RiskModel, packing: Packing, nodes: NodeLoads, among: Mask, pods: PodLoads, rows: Ints) -> Ints:
    """Book these pods in turn, each on its cheapest node, updating `nodes`. NOWHERE where none is safe."""
    _fill_targets(model, packing, nodes, among, pods, rows, targets := np.full(len(rows), NOWHERE))
    return targets


@lean_kernel
def _fill_targets(
    model: RiskModel, packing: Packing, nodes: NodeLoads, among: Mask, pods: PodLoads, rows: Ints, targets: Ints
) -> None:
    for index, pod in enumerate(rows):
        least = np.inf
        for node in range(len(among)):
            cost = cost_of_adding(model, packing, nodes, node, pods, pod) if among[node] else np.inf
            if cost < least:
                least, targets[index] = cost, node
        if least < np.inf:
            book(nodes, targets[index], pods, pod)


def largest_first(pods: PodLoads, rows: Ints) -> Ints:
    peaks = pods.futures[rows].max(axis=2) + pods.requests[rows]
    return rows[np.argsort(-sizes_of(peaks), kind="stable")]
