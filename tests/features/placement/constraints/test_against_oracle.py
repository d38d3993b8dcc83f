from collections import Counter

import numpy as np
from msgspec.structs import replace

from kubesnug.core.reasons import Reason
from kubesnug.features.placement.decisions.constraints.preferred import preferences
from kubesnug.features.placement.decisions.constraints.required import refusals
from tests.features.placement.constraints import oracle
from tests.features.placement.constraints.random_cluster import NAMESPACES, Draw
from tests.support.builders import NOW, make_cluster

SEEDS = range(250)


def start(seed):
    draw = Draw(seed)
    cluster = make_cluster(draw.node(f"n{number}") for number in range(draw.randint(2, 8)))
    cluster.namespaces.update(NAMESPACES)
    return draw, cluster, [draw.template() for _ in range(4)]


def world_of(cluster):
    nodes = [node for _, node in cluster.nodes]
    return oracle.World(nodes, [pod for _, pod in cluster.pods if pod.node in cluster.nodes.rows], NAMESPACES)


def reasons_by_node(cluster, row):
    found = list(refusals(cluster, row))
    return {node.name: {each.why(n).reason for each in found if each.nodes[n]} for n, node in cluster.nodes}


def arrivals(seed):
    """Waiting pods, while the cluster changes under every cache."""
    draw, cluster, templates = start(seed)
    for number in range(12):
        pod = draw.pod(f"p{number}", templates)
        row = cluster.put_pod(pod, NOW)
        yield draw, cluster, pod, row
        node, started = draw.choice(list(cluster.nodes.rows)), draw.choice([NOW, NOW, None])
        cluster.put_pod(replace(pod, node=node, started=started, terminating=draw.random() < 0.1), NOW)
        if draw.random() < 0.15:
            cluster.drop_pod(draw.choice(list(cluster.pods.rows)))
        if draw.random() < 0.2:
            cluster.put_node(draw.node(f"n{draw.randrange(12)}"))
        if draw.random() < 0.1 and len(cluster.nodes) > 1:
            cluster.drop_node(draw.choice(list(cluster.nodes.rows)))


def test_every_node_is_refused_for_the_same_reasons_as_by_the_plain_rules():
    seen = set()
    for seed in SEEDS:
        for _, cluster, pod, row in arrivals(seed):
            world, found = world_of(cluster), reasons_by_node(cluster, row)
            for node in world.nodes:
                assert found[node.name] - {Reason.AWAITING_BINDING} == oracle.reasons(world, pod, node), (
                    seed,
                    pod.name,
                )
                seen |= found[node.name]
            if all(other.started for other in world.pods):
                assert not any(Reason.AWAITING_BINDING in each for each in found.values())
    assert len(seen) == 11


def test_preferences_score_as_the_plain_rules_do():
    seen = set()
    for seed in SEEDS:
        for draw, cluster, pod, row in arrivals(seed):
            rows = draw.sample(list(cluster.nodes.rows.values()), draw.randint(1, len(cluster.nodes)))
            candidates = np.isin(np.arange(len(cluster.nodes.live)), rows)
            found = {name: (weight, list(each[rows])) for name, weight, each in preferences(cluster, row, candidates)}
            assert found == oracle.scores(world_of(cluster), pod, [cluster.nodes[n] for n in rows]), (seed, pod.name)
            seen |= set(found)
    assert len(seen) == 5


def test_nominations_hold_in_whatever_order_they_are_bound():
    totals = Counter()
    for seed in SEEDS:
        draw, cluster, templates = start(seed)
        for number in range(draw.randrange(4)):
            cluster.put_pod(draw.pod(f"old{number}", templates, node=draw.choice(list(cluster.nodes.rows))), NOW)
        for number in range(12):
            pod = draw.pod(f"new{number}", templates)
            found = reasons_by_node(cluster, cluster.put_pod(pod, NOW))
            totals["put off"] += {Reason.AWAITING_BINDING} in found.values()
            if allowed := [name for name, reasons in found.items() if not reasons]:
                cluster.put_pod(replace(pod, node=draw.choice(allowed)), NOW)
        world = world_of(cluster)
        for _ in range(3):
            bound, waiting = [pod for pod in world.pods if pod.started], [pod for pod in world.pods if not pod.started]
            draw.shuffle(waiting)
            while waiting:
                pod = waiting.pop()
                node = cluster.nodes[cluster.nodes.rows[pod.node]]
                for nominated in ([other for other in waiting if other.node == pod.node], []):
                    assert not oracle.reasons(world._replace(pods=bound + nominated), pod, node), (seed, pod.name)
                bound.append(replace(pod, started=NOW))
                totals["bound"] += 1
    assert totals["bound"] > 3000
    assert totals["put off"] > 50
