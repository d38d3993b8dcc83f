"""The cheapest new nodes for pods that have no room."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kubesnug.core.arrays import Floats, Ints, Mask
from kubesnug.core.cluster import Cluster
from kubesnug.core.columns import NOWHERE, Profile
from kubesnug.core.forecast.risk import (
    NodeLoads,
    PodLoads,
    RiskModel,
    pod_loads,
    risk_now,
    risk_with,
    size_of,
    sizes_of,
)
from kubesnug.core.kernel import lean_kernel
from kubesnug.core.objects import InstanceType
from kubesnug.core.units import CPU, MEMORY
from kubesnug.features.nodes.decisions.node_templates import NodeTemplates
from kubesnug.features.placement.decisions import pooled
from kubesnug.features.placement.decisions.pinned import peaks
from kubesnug.features.placement.decisions.pooled import Packing, book, cost_of_adding, requests_fit

# Pods that are left over will need a node too, so an instance type that leaves some is worth this much of its value.
# Without it, a fleet ends in small nodes that leave no room to spare.
LEFTOVER_DISCOUNT = 0.8
# Small nodes pool badly and have no room for the next pod, so the smallest shapes count as this much dearer.
SMALLNESS_PENALTY = 0.5
# Dollars an hour for a core, where there is no catalog.
TYPICAL_UNIT_PRICE = 0.022


class Purchase(NamedTuple):
    shape: InstanceType
    pods: Ints
    cost: float  # its price and its risk, in units of capacity


class Market:
    def __init__(self, catalog: Sequence[InstanceType]) -> None:
        self.catalog = catalog
        self._templates = NodeTemplates(catalog)
        self.rooms = self._templates.loads.allocatable - self._templates.loads.requested
        prices = np.array([shape.price for shape in catalog], np.float64)
        sizes = sizes_of(self._templates.loads.allocatable)
        # The best price for a unit of capacity, which lets money be weighed against risk.
        self.unit_price = float((prices / sizes).min()) if catalog else TYPICAL_UNIT_PRICE
        self._costs = prices / self.unit_price
        self._penalties = self._costs * SMALLNESS_PENALTY * (1 - self.rooms[:, CPU] / self.rooms[:, CPU].max(initial=1))

    def cheapest(self, cluster: Cluster, model: RiskModel, rows: Ints) -> list[Purchase]:
        """Nodes for these pods, which come largest first. A pod that no shape can hold is left out."""
        if not (len(rows) and self.catalog):
            return []
        purchases, pods = [], pod_loads(cluster)
        suits = np.array([self._templates.suitable(cluster.pods[row]) for row in rows.tolist()])
        if (pinned := cluster.pods.never_moves[rows]).any():
            holding = suits & (self.rooms[:, CPU] >= peaks(cluster, rows)[:, CPU, None])
            suits = np.where((pinned & holding.any(axis=1))[:, None], holding, suits)
        rivals = np.where(
            cluster.profiles.derived(_repels, _repels, np.bool_)[cluster.pods.profile[rows]],
            cluster.pods.workload[rows],
            NOWHERE,
        )
        while len(rows):
            by_shape = np.zeros((len(self.catalog) + 1, len(rows)), np.bool_)
            costs, queue = self._costs + self._penalties, (rows, suits, rivals)
            shape, cost = _best_node(model, pooled.PACKING, self._empty_nodes(), costs, pods, queue, by_shape)
            taken = by_shape[shape]
            if taken.any():
                purchases.append(Purchase(self.catalog[shape], rows[taken], cost - self._penalties[shape]))
            taken[0] = True
            rows, suits, rivals = rows[~taken], suits[~taken], rivals[~taken]
        return purchases

    def holds_safely(self, model: RiskModel, pods: PodLoads, pod: int) -> bool:
        """Whether some shape would be under its line with just this pod."""
        every = np.ones(len(self.catalog), np.bool_)
        return bool(
            (pooled.costs_of_adding(model, pooled.PACKING, self._empty_nodes(), every, pods, pod) < np.inf).any()
        )

    def _empty_nodes(self) -> NodeLoads:
        return self._templates.loads.copy()


def _repels(profile: Profile) -> bool:
    """Whether two such pods are unlikely to be allowed on one node."""
    return bool(profile.constraints.anti_affinity or profile.constraints.host_ports)


@lean_kernel
def _best_node(
    model: RiskModel,
    packing: Packing,
    shapes: NodeLoads,
    costs: Floats,
    pods: PodLoads,
    queue: tuple[Ints, Mask, Ints],
    taken: Mask,
) -> tuple[int, float]:
    """Fill a node of each shape, starting with the first pod, and take the one that gives the most for its cost.

    It marks in `taken` the pods of each. The last row stays empty, and stands for no shape at all.
    """
    (rows, suits, rivals), slot_size = queue, np.inf
    best, best_value, best_cost, least_strain = len(costs), 0.0, 0.0, np.inf
    for shape in range(len(costs)):
        slot_size = min(slot_size, costs[shape] / shapes.slots[shape])
    for shape in range(len(costs)):
        fits = requests_fit(shapes, shape, pods, rows[0], CPU) and requests_fit(shapes, shape, pods, rows[0], MEMORY)
        if not (fits and suits[0, shape] and shapes.pod_count[shape] < shapes.slots[shape]):
            continue
        # Where the first pod is too much for every shape, it runs alone on the one that it strains least.
        alone = risk_with(model, shapes, shape, pods, rows[0], 1.0) / size_of(shapes.allocatable[shape])
        strain = max(alone, packing.most_risk)
        value, index, misses, left = 0.0, 0, 0, len(rows)
        while index < len(rows) and shapes.pod_count[shape] < shapes.slots[shape]:
            pod = rows[index]
            welcome = suits[index, shape]
            for other in range(0 if rivals[index] == NOWHERE else index):
                welcome &= not (taken[shape, other] and rivals[other] == rivals[index])
            if index == 0 or (welcome and cost_of_adding(model, packing, shapes, shape, pods, pod) < np.inf):
                book(shapes, shape, pods, pod)
                taken[shape, index], left = True, left - 1
                value += size_of(pods.requests[pod]) + slot_size
            else:
                misses += 1
            # Skipping ever further after misses keeps a long queue from taking quadratic time.
            index += 1 if taken[shape, index] else 1 + misses // 64
        cost = costs[shape] + packing.risk_weight * risk_now(model, shapes, shape, pods)
        worth = LEFTOVER_DISCOUNT * value / cost if left else value / cost
        if strain < least_strain or (strain == least_strain and worth > best_value):
            best, best_value, best_cost, least_strain = shape, worth, cost, strain
    return best, best_cost
