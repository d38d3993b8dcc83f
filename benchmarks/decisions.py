"""Time and peak memory of a full decision pass on a large generated cluster, and on a tenth of it.

The pass is the dearest kind: it reads the whole history again, every request is still as padded as its owner wrote
it, some nodes are over their line and some pods wait.

Usage: python -m benchmarks.decisions [--nodes 5000]
"""

import argparse
import resource
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np

from kubesnug.app.replay.generate import generate
from kubesnug.app.settings import AllSettings
from kubesnug.core.cluster import Cluster
from kubesnug.core.objects import Container, Node, Pod, Workload
from kubesnug.core.units import DAY, GIB, RESOURCES, STEP
from tests.support.planning import Planner

PODS_PER_NODE = 30
REPLICAS = 5
WAITING_SHARE = 0.002


def build(node_count):
    rng = np.random.default_rng(1)
    scenario = generate(seed=9, services=600, days=1, history_days=7)
    always = np.flatnonzero(np.isfinite(scenario.usage).all(axis=(0, 2)))
    series, now = scenario.usage[:, always].transpose(1, 2, 0), scenario.time_of(len(scenario.usage))
    shapes = [shape for shape in scenario.catalog if shape.allocatable.cpu > 7 and shape.allocatable.memory > 20 * GIB]
    cluster = Cluster()
    for number in range(node_count):
        cluster.put_node(Node.of_shape(f"node-{number}", shapes[number % len(shapes)], now - 9 * DAY))
    for number in range(node_count * PODS_PER_NODE // REPLICAS):
        workload, like = Workload(f"team-{number % 200}", "Deployment", f"app-{number}"), rng.integers(len(always))
        history = np.roll(series[like], rng.integers(-30, 30), axis=1) * rng.uniform(0.5, 1.5)
        cluster.usage.workloads.record_series(
            scenario.start, np.array([cluster.usage.workloads.row(workload)]), history[None]
        )
        requests = dict(zip(RESOURCES, (1.5 * history.mean(axis=1)).tolist(), strict=True))
        containers = (Container("app", workload.name, requests=requests),)
        for replica in range(REPLICAS):
            name, labels = f"{workload.name}-{replica}", {"app": workload.name}
            node = None if rng.random() < WAITING_SHARE else f"node-{rng.integers(node_count)}"
            pod = Pod(
                uid=name,
                name=name,
                workload=workload,
                containers=containers,
                labels=labels,
                node=node,
                started=now - DAY,
            )
            cluster.put_pod(pod, now)
    sample(cluster, now - 1)
    return cluster, scenario.catalog, now


def sample(cluster, time):
    pods, nodes = cluster.pods, np.flatnonzero(cluster.nodes.live)
    rows = np.flatnonzero(pods.node >= 0)
    usage = cluster.usage.workloads.last(1)[pods.workload[rows], :, 0].astype(float)
    cluster.usage.record_pods(time, rows, usage)
    sums = [np.bincount(pods.node[rows], column, len(cluster.nodes.live))[nodes] for column in usage.T]
    cluster.usage.record_nodes(time, nodes, np.stack(sums, axis=1))


def passes(node_count):
    cluster, catalog, now = build(node_count)
    began, rows = time.process_time(), []
    planner = Planner(cluster, AllSettings(), catalog)
    for step in range(2):
        planner.observe(now + step * 3 * STEP)
        actions = Counter(type(action).__name__ for action in planner.decide(now + step * 3 * STEP))
        rows.append((time.process_time() - began, dict(actions)))
        sample(cluster, now + 3 * STEP - 1)
        began = time.process_time()
    return len(cluster.pods), rows


def measure(node_count):
    passes(40)  # loads the kernels
    return *passes(node_count), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    largest = parser.parse_args().nodes
    print("| Nodes | Pods | First pass | Its actions | Next pass | Peak memory |\n|--:|--:|--:|---|--:|--:|")
    for count in (largest // 10, largest):
        with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
            pods, ((first, actions), (second, _)), peak = fresh.submit(measure, count).result()
        listed = ", ".join(f"{number:,} {name}" for name, number in actions.items())
        print(f"| {count:,} | {pods:,} | {first:.2f} s | {listed} | {second:.2f} s | {peak:.2f} GiB |")


if __name__ == "__main__":
    main()
