"""Required pod affinity and anti-affinity."""

from collections.abc import Iterator
from functools import reduce

import numpy as np

from kubesnug.core.arrays import Ints, Mask
from kubesnug.core.cluster import Cluster
from kubesnug.core.columns import Profile
from kubesnug.core.constraints import PodTerm
from kubesnug.core.objects import Pod
from kubesnug.core.reasons import Reason, Why
from kubesnug.features.placement.decisions.constraints import terms
from kubesnug.features.placement.decisions.constraints.census import Census, count_nominated, take_census
from kubesnug.features.placement.decisions.constraints.labels import Topology
from kubesnug.features.placement.decisions.refusal import Refusal


def refusal(nodes: Mask, reason: Reason, detail: str) -> Refusal:
    return Refusal(nodes, lambda _: Why(reason, detail))


def anti_affinity_terms(profile: Profile) -> tuple[PodTerm, ...]:
    return profile.constraints.anti_affinity


def anti_affinity_refusals(cluster: Cluster, pod: Pod) -> Iterator[Refusal]:
    """The pod's own terms, and the terms of others that select it."""
    weights = terms.weights_by_key(cluster, pod, pod.constraints.anti_affinity, anti_affinity_terms, lambda _: 1)
    for key, by_profile in weights.items():
        nearby = Topology.of(cluster.nodes, key).sums(take_census(cluster, by_profile).booked)
        yield refusal(nearby > 0, Reason.POD_ANTI_AFFINITY, key)


def affinity_refusals(cluster: Cluster, pod: Pod) -> Iterator[Refusal]:
    affinity = pod.constraints.affinity
    topologies, partners = _partners(cluster, affinity)
    may_be_first = all(terms.term_selects(cluster, term, pod) for term in affinity)

    def accepted(counts: Ints) -> Mask:
        if may_be_first and not counts.any():
            return _all([topology.labelled for topology in topologies])
        return _all([topology.sums(counts) > 0 for topology in topologies])

    keys = ", ".join(term.topology_key for term in affinity)
    in_the_end = accepted(partners.booked)
    yield refusal(~in_the_end, Reason.POD_AFFINITY, keys)
    if nominated := partners.nominated.sum():
        meanwhile = [accepted(partners.bound)]
        if not partners.bound.any():
            # Whichever partner is bound first fixes the domain.
            meanwhile += [topology.sums(partners.nominated) == nominated for topology in topologies]
        yield refusal(in_the_end & ~_all(meanwhile), Reason.AWAITING_BINDING, f"pod affinity, {keys}")


def affinity_terms(profile: Profile) -> tuple[PodTerm, ...]:
    return profile.constraints.affinity


def series_refusals(cluster: Cluster, pod: Pod) -> Iterator[Refusal]:
    """A nominated first pod of a series would lose its node if a partner were bound elsewhere before it."""
    for profile, rows in terms.watchers(cluster, pod, affinity_terms):
        affinity = profile.constraints.affinity
        if affinity == pod.constraints.affinity or not all(terms.term_selects(cluster, each, pod) for each in affinity):
            continue
        waiting = count_nominated(cluster, rows)
        if waiting.any():
            topologies, partners = _partners(cluster, affinity)
            if not partners.bound.any():
                beside = _all([topology.sums(waiting) == waiting.sum() for topology in topologies])
                yield refusal(~beside, Reason.AWAITING_BINDING, "another pod's affinity")


def _partners(cluster: Cluster, affinity: tuple[PodTerm, ...]) -> tuple[list[Topology], Census]:
    """A partner matches every term, and counts only on a node that has one of the terms' labels."""
    topologies = [Topology.of(cluster.nodes, term.topology_key) for term in affinity]
    census = take_census(cluster, _all([terms.selected_profiles(cluster, term) for term in affinity]))
    labelled = reduce(np.logical_or, [topology.labelled for topology in topologies])
    return topologies, Census(census.bound * labelled, census.nominated * labelled)


def _all(masks: list[Mask]) -> Mask:
    return reduce(np.logical_and, masks)
