"""What a choice of commitments costs."""

import numpy as np

from kubesnug.core.arrays import Floats, Ints
from kubesnug.features.commitments.decisions.timeline import summed
from kubesnug.features.commitments.model import CommitmentPurchase, CommitmentRates, DemandCalendar


def layers(timeline: DemandCalendar, rates: CommitmentRates, yearly: Ints, monthly: Ints) -> dict[str, Floats]:
    """The nodes paid for in each span. Commitments serve first, then spot as far as it may, then on demand."""
    committed = {
        "owned": timeline.owned,
        "yearly": 1.0 * yearly[timeline.month],
        "monthly": 1.0 * monthly[timeline.month],
    }
    uncovered = np.maximum(timeline.nodes - sum(committed.values()), 0)
    spot = np.minimum(uncovered, rates.usable_spot_share * timeline.nodes)
    return {**committed, "spot": spot, "on_demand": uncovered - spot}


def priced(timeline: DemandCalendar, rates: CommitmentRates, yearly: Ints, monthly: Ints) -> CommitmentPurchase:
    nodes = layers(timeline, rates, yearly, monthly)
    prices = {"yearly": rates.yearly, "monthly": rates.monthly, "spot": rates.spot, "on_demand": rates.on_demand}
    costs = {layer: (price or 0.0) * summed(timeline, nodes[layer]) for layer, price in prices.items()}
    unused = np.maximum(nodes["owned"] + nodes["yearly"] + nodes["monthly"] - timeline.nodes, 0) @ timeline.hours
    return CommitmentPurchase(
        timeline.months, yearly, monthly, {"owned": summed(timeline, timeline.owned_price), **costs}, float(unused)
    )


def uncommitted(timeline: DemandCalendar, rates: CommitmentRates) -> CommitmentPurchase:
    nothing = np.zeros(len(timeline.months), np.int64)
    return priced(timeline, rates, nothing, nothing)


def saved_by_next(timeline: DemandCalendar, rates: CommitmentRates, committed: Ints) -> Floats:
    """For each month, how much less goes to spot and on demand with one node more than `committed`."""
    uncovered = timeline.nodes - timeline.owned - committed[timeline.month]
    replaced = np.clip(uncovered, 0, 1)
    on_demand = np.clip(uncovered - rates.usable_spot_share * timeline.nodes, 0, 1)
    return summed(timeline, rates.on_demand * on_demand + (rates.spot or 0.0) * (replaced - on_demand))
