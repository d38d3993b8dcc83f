"""A node's risk of overload, and its load line.

Risk is measured in the unit of capacity, so that it can be weighed against buying more. A node is at its line when
its risk equals its own size: it then spends its whole share of the budgets.
"""

from operator import attrgetter
from typing import NamedTuple, cast

import numpy as np

from kubesnug.core.arrays import Floats, Ints, Mask
from kubesnug.core.cluster import Cluster
from kubesnug.core.forecast.contention import quick_chance_above
from kubesnug.core.forecast.jumps import chance_of_jump, chance_of_memory_jump
from kubesnug.core.kernel import kernel_part, lean_kernel
from kubesnug.core.units import CPU, GIB, MEMORY

# Unserved CPU and the unluckiest workload's overload are allowed these multiples of the CPU risk.
UNSERVED_PER_RISK = 0.4
WORST_WORKLOAD_PER_RISK = 5

# Capacity is counted in cores. Clouds charge about as much for this much memory as for a core.
BYTES_PER_CORE = 7.5 * GIB
# The futures already show part of how pods vary. This share of the variance comes on top of them.
# More keeps more room free, at a higher cost.
SURPRISE_BEYOND_FUTURES = 0.6
# Even a steady node varies by this share of its size, between samples. With the margin, about 5% of memory stays free.
LEAST_DEVIATION = (0.01, 0.003)
MARGIN = (0.0, 0.03)
# Any row serves where the sign is zero. A plain 0 would have the kernel compiled once more.
NO_POD = cast(int, np.int64(0))


class RiskModel(NamedTuple):
    chances: Floats  # [resource, future]
    overload_price: Floats  # [resource]: the risk of one pod's certain overload
    contention_price: float  # the same for CPU, counted in seconds
    unserved_price: float  # the risk of one core of demand that is certain to go unserved
    size_per_pod: float  # the capacity that the average pod needs
    crowd: float  # so many pods on a node that one step of its overload spends weeks of the memory budget


class NodeLoads(NamedTuple):
    """The columns that kernels read, for real nodes or for ones that might be bought."""

    allocatable: Floats
    advertised: Floats
    slots: Ints
    stale: Mask
    pod_count: Ints
    requested: Floats
    futures: Floats
    surprise: Floats
    variance: Floats
    jumps: Floats
    stake: Floats
    risk: Floats

    def copy(self) -> "NodeLoads":
        return NodeLoads._make(column.copy() for column in self)


class PodLoads(NamedTuple):
    requests: Floats
    futures: Floats
    surprise: Floats
    variance: Floats
    jumps: Floats
    stake: Floats


_NODE_COLUMNS, _POD_COLUMNS = attrgetter(*NodeLoads._fields), attrgetter(*PodLoads._fields)


def node_loads(cluster: Cluster) -> NodeLoads:
    return NodeLoads._make(_NODE_COLUMNS(cluster.nodes))


def pod_loads(cluster: Cluster) -> PodLoads:
    return PodLoads._make(_POD_COLUMNS(cluster.pods))


@lean_kernel
def size_of(amount: Floats) -> float:
    return float(amount[CPU] + amount[MEMORY] / BYTES_PER_CORE)


def sizes_of(amounts: Floats) -> Floats:
    """`size_of` for each row."""
    return amounts[:, CPU] + amounts[:, MEMORY] / BYTES_PER_CORE


@kernel_part
def resource_risk(
    model: RiskModel, nodes: NodeLoads, node: int, pods: PodLoads, pod: int, sign: float, resource: int, room: float
) -> float:
    """The node's risk from one resource, were `room` its allocatable, with the pod added (1), gone (-1) or neither."""
    variance = max(nodes.surprise[node, resource] + sign * pods.surprise[pod, resource], 0.0)
    least = LEAST_DEVIATION[resource] * nodes.allocatable[node, resource]
    scale = np.float32(1 / np.sqrt(SURPRISE_BEYOND_FUTURES * variance + least * least + 1e-12))
    limit = np.float32(room - MARGIN[resource] * nodes.allocatable[node, resource])
    times, one, zero = np.float32(sign), np.float32(1), np.float32(0)
    chance = excess = zero
    for future in range(nodes.futures.shape[2]):
        over = nodes.futures[node, resource, future] + times * pods.futures[pod, resource, future] - limit
        # Bursts beyond the futures are heavy-tailed: their chance falls with the fourth power of the gap.
        gap = max(one - over * scale, zero)
        chance += model.chances[resource, future] / (one + (gap * gap) * (gap * gap))
        excess += model.chances[resource, future] * max(over, zero)
    # A node counts as holding some pods, or one that held few could overload them beyond what any workload should bear.
    fewest = size_of(nodes.allocatable[node]) / (WORST_WORKLOAD_PER_RISK * model.size_per_pod)
    price = model.overload_price[resource] * max(nodes.stake[node] + sign * pods.stake[pod], fewest)
    free = room - nodes.futures[node, resource, 0] - sign * pods.futures[pod, resource, 0]
    if resource != CPU:
        # The budget is a mean, and one jump on a crowded node would break it for weeks. So crowding counts twice.
        jump = chance_of_memory_jump(nodes.jumps[node], pods.jumps[pod], sign, free)
        return float(price * (chance + jump * (nodes.pod_count[node] + sign) / model.crowd))
    jump = chance_of_jump(nodes.jumps[node], pods.jumps[pod], sign, free)
    contended = _chance_contended(model, nodes, node, pods, pod, sign, room, SURPRISE_BEYOND_FUTURES * variance)
    return float(
        price * (chance + jump)
        + model.unserved_price * excess
        + model.contention_price * max(nodes.pod_count[node] + sign, fewest) * contended
    )


@kernel_part
def _chance_contended(
    model: RiskModel, nodes: NodeLoads, node: int, pods: PodLoads, pod: int, sign: float, room: float, surprise: float
) -> float:
    within_step = nodes.variance[node] + sign * pods.variance[pod]
    if within_step < 1e-9:
        return 0.0
    scale, limit = np.float32(1 / np.sqrt(within_step + surprise)), np.float32(room)
    times, chance = np.float32(sign), np.float32(0)
    for future in range(nodes.futures.shape[2]):
        gap = limit - nodes.futures[node, CPU, future] - times * pods.futures[pod, CPU, future]
        chance += model.chances[CPU, future] * quick_chance_above(gap * scale)
    return float(chance)


@lean_kernel
def risk_with(model: RiskModel, nodes: NodeLoads, node: int, pods: PodLoads, pod: int, sign: float) -> float:
    """The node's whole risk. A stale node is judged by requests, and has none."""
    if nodes.stale[node]:
        return 0.0
    cpu = resource_risk(model, nodes, node, pods, pod, sign, CPU, nodes.allocatable[node, CPU])
    return cpu + resource_risk(model, nodes, node, pods, pod, sign, MEMORY, nodes.allocatable[node, MEMORY])


@lean_kernel
def risk_now(model: RiskModel, nodes: NodeLoads, node: int, pods: PodLoads) -> float:
    if np.isnan(nodes.risk[node]):
        nodes.risk[node] = risk_with(model, nodes, node, pods, NO_POD, 0.0)
    return float(nodes.risk[node])


def strains(model: RiskModel, nodes: NodeLoads, pods: PodLoads) -> Floats:
    """Each node's risk over its size: 1 at its line."""
    _fill_strains(model, nodes, pods, result := np.zeros(len(nodes.risk)))
    return result


@lean_kernel
def _fill_strains(model: RiskModel, nodes: NodeLoads, pods: PodLoads, result: Floats) -> None:
    for node in range(len(result)):
        if nodes.pod_count[node]:
            result[node] = risk_now(model, nodes, node, pods) / size_of(nodes.allocatable[node])
        else:
            nodes.risk[node] = 0.0


def loads_and_lines(
    model: RiskModel, nodes: NodeLoads, pods: PodLoads, among: Mask, pod: int | None = None, strain: float = 1.0
) -> tuple[Floats, Floats]:
    """Each node's expected load, and the level that it may reach before one resource alone takes it to `strain`.

    That is with the pod added, if there is one. Both are zero for the other nodes.
    """
    loads, lines = np.zeros((2, len(among), 2))
    _fill_lines(model, nodes, among, pods, int(pod or 0), float(pod is not None), strain, (loads, lines))
    return loads, lines


@lean_kernel
def _fill_lines(
    model: RiskModel,
    nodes: NodeLoads,
    among: Mask,
    pods: PodLoads,
    pod: int,
    sign: float,
    strain: float,
    out: tuple[Floats, Floats],
) -> None:
    loads, lines = out
    for node in range(len(among)):
        for resource in range(2 if among[node] else 0):
            line = lines[node, resource] = nodes.allocatable[node, resource]
            if nodes.stale[node]:
                loads[node, resource] = nodes.requested[node, resource] + sign * pods.requests[pod, resource]
                continue
            load = peak = 0.0
            for future in range(nodes.futures.shape[2]):
                level = nodes.futures[node, resource, future] + sign * pods.futures[pod, resource, future]
                load += model.chances[resource, future] * level
                peak = max(peak, level)
            low = loads[node, resource] = load / model.chances[resource].sum()
            high, most = peak + 2 * line, strain * size_of(nodes.allocatable[node])
            for _ in range(14):
                room = (low + high) / 2
                if resource_risk(model, nodes, node, pods, pod, sign, resource, room) > most:
                    low = room
                else:
                    high = room
            lines[node, resource] = max(line - (high - loads[node, resource]), 0.0)
