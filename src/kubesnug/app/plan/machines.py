"""Today's nodes with their prices, their pods and what their DaemonSets take."""

from collections import defaultdict
from functools import cache

import numpy as np

from kubesnug.app.plan.history import Histories
from kubesnug.app.plan.model import Inventory
from kubesnug.core.objects import Pod, Workload
from kubesnug.core.prices import PriceList
from kubesnug.core.units import Amount
from kubesnug.features.nodes.decisions.pools import Machine

DAEMON_QUANTILE = 0.95


def machines(inventory: Inventory, histories: Histories, prices: PriceList) -> list[Machine]:
    hosted: defaultdict[str | None, list[Pod]] = defaultdict(list)
    for pod in inventory.pods:
        if pod.started is not None and not pod.terminating:
            hosted[pod.node].append(pod)

    @cache
    def taken(workload: Workload, requests: Amount) -> Amount:
        return Amount(*map(max, requests, histories.of(workload).level(requests, DAEMON_QUANTILE)))

    found = []
    for node in inventory.nodes:
        daemons = [taken(pod.workload, pod.requests) for pod in hosted[node.name] if pod.daemon]
        price = prices.price_of(node, inventory.node_annotations.get(node.name, {}))
        others = tuple(pod for pod in hosted[node.name] if not pod.daemon)
        found.append(Machine(node, price, Amount(*np.sum([(0, 0), *daemons], axis=0).tolist()), len(daemons), others))
    return found
