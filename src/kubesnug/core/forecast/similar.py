"""What a new service is likely to use, going by the measured services that ask for about as much."""

from functools import lru_cache
from hashlib import blake2b
from typing import NamedTuple, Self

import numpy as np

from kubesnug.core.arrays import Floats, Ints
from kubesnug.core.objects import Workload
from kubesnug.core.units import GIB, MEMORY, NOTHING, Amount

# A StatefulSet grows into its memory, and a Job uses what it is given, so only these say anything of each other.
SERVICES = ("Deployment", "Rollout")
NO_SERVICE = -1
# Requests are alike when they round to the same power of two. In the middle class are a core and a gibibyte.
CLASSES, MIDDLE = 32, 16
# Above their mean. Too little CPU only slows a pod.
DEVIATIONS = np.repeat([1.0, 2.0], CLASSES)
# To other namespaces, a namespace counts as no more than this many workloads.
MOST_WEIGHT = 5.0


def tenant_of(workload: Workload) -> int:
    """A number for its namespace."""
    return _number_for(workload.namespace) if workload.kind in SERVICES else NO_SERVICE


@lru_cache(maxsize=4096)
def _number_for(namespace: str) -> int:
    return int.from_bytes(blake2b(namespace.encode(), digest_size=6).digest())


class SimilarWorkloads(NamedTuple):
    """Shares of what a pod is assumed to use without evidence: its requests, and at least `least`."""

    least: Amount = NOTHING
    by_class: Floats = np.ones(2 * CLASSES)  # CPU's classes, then memory's
    groups: Ints = np.array([np.iinfo(np.int64).max])  # of one tenant and class each, in order; the last is no group
    by_group: Floats = np.ones(1)
    edition: tuple[int, ...] = ()  # stands for the evidence that it was learned from

    @classmethod
    def learn(cls, tenants: Ints, asked: Floats, use: Floats, weights: Floats, least: Amount) -> Self:
        """From one row for each measured service. A weight goes from 0 to 1, as far as the readings are trusted."""
        counts = weights > 0
        if not counts.any():
            return cls(least)
        groups, group = np.unique(_groups(tenants, asked)[counts], return_inverse=True)
        shares, weights = np.minimum(use / np.maximum(asked, least).clip(1e-9), 1)[counts], weights[counts]
        classes = groups % (2 * CLASSES)
        own = np.array([np.bincount(group, weights * shares**power) for power in range(3)], float)
        capped = own * np.minimum(MOST_WEIGHT / own[0], 1)
        everywhere = np.array([np.bincount(classes, each, 2 * CLASSES) for each in capped], float)
        by_class = _trusted(_high_share(everywhere, DEVIATIONS), everywhere[0], np.ones(2 * CLASSES))
        by_class[MEMORY * CLASSES + MIDDLE + 1 :] = 1  # being wrong about a large pod's memory would fill a node
        high = _high_share(own, DEVIATIONS[classes])
        by_group = np.maximum(high, _trusted(high, own[0], by_class[classes]))
        return cls(least, by_class, np.append(groups, cls().groups), np.append(by_group, 1))

    def expected(self, tenants: Ints, asked: Floats) -> Floats:
        """[pod, resource]. Infinite where nothing shows that it will use less than is assumed."""
        groups = _groups(tenants, asked)
        at = np.searchsorted(self.groups, groups)
        shares = np.where(self.groups[at] == groups, self.by_group[at], self.by_class[groups % (2 * CLASSES)])
        lower = (shares < 1) & (tenants != NO_SERVICE)[:, None]
        return np.where(lower, shares * np.maximum(asked, self.least), np.inf)

    def expected_of(self, workload: Workload, asked: Amount) -> Amount:
        return Amount(*self.expected(np.array([tenant_of(workload)]), np.array([asked]))[0].tolist())


def _groups(tenants: Ints, asked: Floats) -> Ints:
    classes = np.rint(np.log2((asked / (1, GIB)).clip(2.0**-MIDDLE, 2.0 ** (CLASSES - MIDDLE - 1)))).astype(np.int64)
    return np.asarray(tenants[:, None] * (2 * CLASSES) + classes + (MIDDLE, CLASSES + MIDDLE))


def _trusted(shares: Floats, weights: Floats, otherwise: Floats) -> Floats:
    """One workload proves nothing, two go half of the way, and ten nine tenths."""
    return np.asarray(shares + (otherwise - shares) / weights.clip(1))


def _high_share(sums: Floats, deviations: Floats) -> Floats:
    """`sums` are those of the weights, the weighted shares and their squares."""
    mean, squares = sums[1:] / sums[0].clip(1e-9)
    return np.asarray(np.minimum(mean + deviations * np.sqrt((squares - mean**2).clip(0)), 1))
