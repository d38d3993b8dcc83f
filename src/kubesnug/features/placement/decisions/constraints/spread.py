"""Topology spread constraints, required and preferred."""

import math
from collections.abc import Iterator
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from kubesnug.core.arrays import Floats, Ints, Mask
from kubesnug.core.cluster import Cluster
from kubesnug.core.columns import Profile
from kubesnug.core.constraints import PodTerm, Selector, Spread, selects
from kubesnug.core.objects import Pod
from kubesnug.core.reasons import Reason, Why
from kubesnug.features.placement.decisions.constraints import taints, terms
from kubesnug.features.placement.decisions.constraints.census import Census, count_nominated, take_census
from kubesnug.features.placement.decisions.constraints.labels import Topology
from kubesnug.features.placement.decisions.constraints.node_rules import matches_affinity
from kubesnug.features.placement.decisions.memo import memo
from kubesnug.features.placement.decisions.refusal import Refusal

HOSTNAME = "kubernetes.io/hostname"


class _Counted(NamedTuple):
    spread: Spread
    topology: Topology
    eligible: Mask  # the nodes whose pods and domains count
    peers: Census

    def skew(self, own: int, here: Ints, elsewhere: Ints) -> Ints:
        """For each node, its domain's pods by one count, less the emptiest domain's by another."""
        counts = self.topology.sums(here * self.eligible)
        if self.topology.domains_among(self.eligible) < self.spread.min_domains:
            return counts + own
        lowest = counts if elsewhere is here else self.topology.sums(elsewhere * self.eligible)
        return counts + (own - int(lowest[self.eligible].min()))


def spread_refusals(cluster: Cluster, pod: Pod) -> Iterator[Refusal]:
    for counted in _count(cluster, pod, required=True):
        spread, topology, _, peers = counted
        own, booked = int(selects(spread.selector, pod.labels)), peers.booked
        skew = counted.skew(own, booked, booked)
        refused = ~topology.labelled | (skew > spread.max_skew)
        yield Refusal(refused, partial(_why, Reason.TOPOLOGY_SPREAD, counted, skew))
        if peers.nominated.any():
            # At worst, the nominated pods in this domain are counted before any in the others.
            skew = counted.skew(own, booked, peers.bound)
            yield Refusal(~refused & (skew > spread.max_skew), partial(_why, Reason.AWAITING_BINDING, counted, skew))


def spread_terms(profile: Profile) -> tuple[PodTerm, ...]:
    return tuple(_term(each, profile.namespace) for each in profile.constraints.spread if each.required)


def crowding_refusals(cluster: Cluster, pod: Pod) -> Iterator[Refusal]:
    """Keep out of the domain of a nominated pod that spreads by other rules and would count this one."""
    for profile, rows in terms.watchers(cluster, pod, spread_terms):
        keys = [term.topology_key for term in spread_terms(profile) if terms.term_selects(cluster, term, pod)]
        if keys and profile.constraints != pod.constraints:
            waiting = count_nominated(cluster, rows)
            crowded = reduce(np.logical_or, [Topology.of(cluster.nodes, key).sums(waiting) > 0 for key in keys])
            yield Refusal(crowded, lambda _: Why(Reason.AWAITING_BINDING, "another pod's topology spread"))


def crowding(cluster: Cluster, pod: Pod, candidates: Mask) -> tuple[Floats, Mask]:
    """How crowded each node's domains are by the ScheduleAnyway constraints, and the candidates that have them all."""
    counts = _count(cluster, pod, required=False)
    scored = reduce(np.logical_and, [each.topology.labelled for each in counts], candidates)
    total = np.zeros(len(candidates))
    for spread, topology, eligible, peers in counts:
        if spread.topology_key == HOSTNAME:
            pods, domains = peers.booked, int(np.count_nonzero(scored))
        else:
            pods, domains = topology.sums(peers.booked * eligible), topology.domains_among(scored)
        total += pods * math.log(domains + 2) + (spread.max_skew - 1)
    return np.floor(total + 0.5), scored


def _count(cluster: Cluster, pod: Pod, *, required: bool) -> list[_Counted]:
    nodes, constraints = cluster.nodes, pod.constraints
    spreads = [each for each in constraints.spread if each.required == required]
    topologies = [Topology.of(nodes, each.topology_key) for each in spreads]
    labelled = reduce(np.logical_and, [topology.labelled for topology in topologies], nodes.live)
    peers: dict[Selector | None, Census] = {}
    counted = []
    for spread, topology in zip(spreads, topologies, strict=True):
        eligible = labelled & memo(matches_affinity, nodes, constraints) if spread.honor_node_affinity else labelled
        untolerated = memo(taints.count_untolerated, nodes, constraints.tolerations, taints.REFUSING)
        if spread.honor_taints and untolerated is not None:
            eligible = eligible & (untolerated == 0)
        if spread.selector not in peers:
            peers[spread.selector] = _peers(cluster, spread, pod.namespace)
        counted.append(_Counted(spread, topology, eligible, peers[spread.selector]))
    return counted


def _peers(cluster: Cluster, spread: Spread, namespace: str) -> Census:
    terminating = cluster.profiles.derived("terminating", lambda profile: profile.terminating, np.bool_)
    census = take_census(cluster, terms.selected_profiles(cluster, _term(spread, namespace)) & ~terminating)
    # With an empty selector kube-scheduler counts no bound pod, but its filter still counts nominated ones.
    return census if spread.selector else Census(census.bound * 0, census.nominated * spread.required)


def _term(spread: Spread, namespace: str) -> PodTerm:
    return PodTerm(spread.topology_key, spread.selector, (namespace,))


def _why(reason: Reason, counted: _Counted, skew: Ints, row: int) -> Why:
    key = counted.spread.topology_key
    if not counted.topology.labelled[row]:
        return Why(reason, f"no label {key}")
    return Why(reason, key, {"skew": int(skew[row]), "max_skew": counted.spread.max_skew})
