"""kube-scheduler's filters and scores, one node and one pod at a time, with no thought for speed."""

import math
from collections import Counter
from typing import NamedTuple

from kubesnug.core.constraints import Taint, selects
from kubesnug.core.reasons import Reason


class World(NamedTuple):
    nodes: list
    pods: list  # each on its node
    namespaces: dict

    def labels_under(self, pod):
        return next(node.labels for node in self.nodes if node.name == pod.node)

    def selects(self, term, pod):
        covered = pod.namespace in term.namespaces or selects(term.namespace_selector, self.namespaces[pod.namespace])
        return covered and selects(term.selector, pod.labels)

    def near(self, pod, node, key):
        return key in node.labels and self.labels_under(pod).get(key) == node.labels[key]


def tolerates(pod, taint):
    for each in pod.constraints.tolerations:
        if (each.effect and each.effect != taint.effect) or (each.key and each.key != taint.key):
            continue
        if each.operator == "Exists" or each.value == taint.value:
            return True
    return False


def repelled(pod, node):
    return any(taint.effect != "PreferNoSchedule" and not tolerates(pod, taint) for taint in node.taints)


def term_matches(term, node, *, fields=True):
    named = not fields or selects(term.fields, {"metadata.name": node.name})
    return bool(term.labels or term.fields) and selects(term.labels, node.labels) and named


def wanted(pod, node):
    terms = pod.constraints.node_affinity
    by_affinity = terms is None or any(term_matches(term, node) for term in terms)
    return by_affinity and selects(pod.constraints.node_selector, node.labels)


def ports_clash(one, other):
    addresses = {one.ip, other.ip}
    return (one.port, one.protocol) == (other.port, other.protocol) and (len(addresses) == 1 or "0.0.0.0" in addresses)


def affinity_holds(world, pod, node):
    terms = pod.constraints.affinity
    pairs = {
        (term.topology_key, world.labels_under(other)[term.topology_key])
        for other in world.pods
        if all(world.selects(term, other) for term in terms)
        for term in terms
        if term.topology_key in world.labels_under(other)
    }
    if any(term.topology_key not in node.labels for term in terms):
        return False
    if all((term.topology_key, node.labels[term.topology_key]) in pairs for term in terms):
        return True
    return not pairs and all(world.selects(term, pod) for term in terms)


def anti_affinity_broken(world, pod, node):
    return any(
        world.selects(term, target) and world.near(other, node, term.topology_key)
        for other in world.pods
        for owner, target in ((pod, other), (other, pod))
        for term in owner.constraints.anti_affinity
    )


def peers_on(world, pod, spread, node):
    return sum(
        (other.node, other.namespace, other.terminating) == (node.name, pod.namespace, False)
        and selects(spread.selector, other.labels)
        and (bool(spread.selector) or (spread.required and other.started is None))
        for other in world.pods
    )


def peers_by_domain(world, pod, spread, spreads):
    counts = Counter()
    for node in world.nodes:
        excluded = (spread.honor_node_affinity and not wanted(pod, node)) or (
            spread.honor_taints and repelled(pod, node)
        )
        if not excluded and all(each.topology_key in node.labels for each in spreads):
            counts[node.labels[spread.topology_key]] += peers_on(world, pod, spread, node)
    return counts


def spread_broken(world, pod, node):
    spreads = [each for each in pod.constraints.spread if each.required]
    for spread in spreads:
        if spread.topology_key not in node.labels:
            return True
        counts = peers_by_domain(world, pod, spread, spreads)
        lowest = min(counts.values()) if len(counts) >= spread.min_domains else 0
        if counts[node.labels[spread.topology_key]] + selects(spread.selector, pod.labels) - lowest > spread.max_skew:
            return True
    return False


def reasons(world, pod, node):
    constraints, neighbours = pod.constraints, [other for other in world.pods if other.node == node.name]
    cordon = Taint("node.kubernetes.io/unschedulable", "NoSchedule")
    taken = [port for other in neighbours for port in other.constraints.host_ports]
    verdicts = {
        Reason.NODE_NOT_READY: not node.ready,
        Reason.NODE_CORDONED: node.cordoned and not tolerates(pod, cordon),
        Reason.UNTOLERATED_TAINT: repelled(pod, node),
        Reason.NODE_AFFINITY: not wanted(pod, node),
        Reason.VOLUME_AFFINITY: not all(
            any(term_matches(term, node, fields=False) for term in terms) for terms in constraints.volume_affinity
        ),
        Reason.REQUESTS_DO_NOT_FIT: any(
            amount + sum(other.request(name) for other in neighbours) > node.extended.get(name, 0)
            for name, amount in pod.extended_requests.items()
        ),
        Reason.HOST_PORT_TAKEN: any(ports_clash(one, other) for one in constraints.host_ports for other in taken),
        Reason.POD_AFFINITY: not affinity_holds(world, pod, node),
        Reason.POD_ANTI_AFFINITY: anti_affinity_broken(world, pod, node),
        Reason.TOPOLOGY_SPREAD: spread_broken(world, pod, node),
    }
    return {reason for reason, refused in verdicts.items() if refused}


def pull(world, pod, node):
    total = 0
    for other in world.pods:
        terms = [(term, other, term.weight) for term in pod.constraints.preferred_pods]
        terms += [(term, pod, term.weight) for term in other.constraints.preferred_pods]
        terms += [(term, pod, 1) for term in other.constraints.affinity]
        for term, target, weight in terms:
            total += weight * (world.selects(term, target) and world.near(other, node, term.topology_key))
    return total


def crowding(world, pod, candidates):
    spreads = [each for each in pod.constraints.spread if not each.required]
    scored = [node for node in candidates if all(each.topology_key in node.labels for each in spreads)]
    totals = Counter()
    for node in scored:
        for spread in spreads:
            key = spread.topology_key
            if key == "kubernetes.io/hostname":
                pods, domains = peers_on(world, pod, spread, node), len(scored)
            else:
                pods = peers_by_domain(world, pod, spread, spreads)[node.labels[key]]
                domains = len({each.labels[key] for each in scored})
            totals[node.name] += pods * math.log(domains + 2) + spread.max_skew - 1
    return [math.floor(totals[node.name] + 0.5) if node in scored else None for node in candidates]


def emptiest_first(counts):
    known = [count for count in counts if count is not None] or [0]
    low, high = min(known), max(known)
    return [0 if count is None else 100 * (high + low - count) // high if high else 100 for count in counts]


def share_of_highest(values):
    return [100 * value // max(1, *values) for value in values]


def scores(world, pod, candidates):
    """Each preference's weight and scores, where they differ between the candidates."""
    soft = [[taint for taint in node.taints if taint.effect == "PreferNoSchedule"] for node in candidates]
    unwelcome = [sum(not tolerates(pod, taint) for taint in taints) for taints in soft]
    terms = pod.constraints.preferred_nodes
    liking = [sum(term.weight for term in terms if term_matches(term, node)) for node in candidates]
    pulls = [pull(world, pod, node) for node in candidates]
    image = pod.containers[0].image
    twins = [other.node for other in world.pods if image and other.containers[0].image == image]
    found = {
        "taints": (3, [100 - each for each in share_of_highest(unwelcome)]),
        "node-affinity": (2, share_of_highest(liking)),
        "pod-affinity": (2, share_of_highest([each - min(pulls) for each in pulls])),
        "topology-spread": (2, emptiest_first(crowding(world, pod, candidates))),
        "image-spread": (2, emptiest_first([twins.count(node.name) for node in candidates])),
    }
    return {name: each for name, each in found.items() if len(set(each[1])) > 1}
