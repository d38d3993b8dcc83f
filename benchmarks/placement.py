"""Times the choice of a node for one pod, by kubesnug and by the real kube-scheduler, on the same cluster.

Usage, from the checkout: python -m benchmarks.placement [--nodes N] [--running N] [--pods N] [--spread]
"""

import argparse
import asyncio
import re
import tempfile
import time
from pathlib import Path

import numpy as np

from kubesnug.app.controller.warm_up import warm_up
from kubesnug.app.settings import AllSettings
from kubesnug.cluster.informers import InformerCache
from kubesnug.cluster.kube.access import Access
from kubesnug.cluster.kube.client import Kube
from kubesnug.core.actions import Place
from kubesnug.core.units import DAY, STEP, STEPS_PER_DAY
from tests.support import manifests
from tests.support.control_plane import ControlPlane
from tests.support.kube_api import AT_ONCE
from tests.support.planning import Planner
from tests.support.processes import wait_for

WORKLOADS = 500
ZONE = "topology.kubernetes.io/zone"


def pod(number, prefix, spread=False, **spec):
    workload = number % WORKLOADS
    name, size = f"app-{workload}", 1 + workload % 10
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": name, "uid": name}}
    app = manifests.container("app", f"{100 * size}m", f"{256 * size}Mi", image=f"shop/{name}:1")
    if spread:
        rule = {"topologyKey": ZONE, "maxSkew": 5, "whenUnsatisfiable": "DoNotSchedule"}
        spec["topologySpreadConstraints"] = [rule | {"labelSelector": {"matchLabels": {"app": name, "set": prefix}}}]
    meta, labels = manifests.owned_by(owner), {"app": name, "set": prefix}
    return manifests.pod(f"{prefix}-{number}", labels=labels, metadata=meta, containers=[app], **spec)


async def create_all(plane, path, objects):
    async with Kube(Access(kubeconfig=plane.kubeconfig)) as kube:

        async def work():
            for each in objects:
                await kube.send("POST", path, each)

        await asyncio.gather(*(work() for _ in range(16)))


async def load(plane):
    async with Kube(Access(kubeconfig=plane.kubeconfig)) as kube:
        cache = InformerCache(kube)
        await cache.load()
    return cache.cluster


def give_history(cluster, now):
    """Two generated days for each workload, with a daily cycle and bursts, and a fresh sample of everything."""
    random, pods, history = np.random.default_rng(0), cluster.pods, cluster.usage.workloads
    running = np.flatnonzero(pods.live & (pods.node >= 0))
    workloads, one_of_each = np.unique(pods.workload[pods.live], return_index=True)
    shape = len(workloads), 2, 2 * STEPS_PER_DAY
    phase = np.arange(shape[2]) / STEPS_PER_DAY + random.random((len(workloads), 1, 1))
    share = (0.4 + 0.15 * np.sin(2 * np.pi * phase)) * random.lognormal(0, [[0.3], [0.03]], shape)
    history.record_series(now - 2 * DAY - STEP, workloads, share * pods.requests[pods.live][one_of_each, :, None])
    usage = pods.requests[running] * random.uniform(0.3, 0.5, (len(running), 2))
    cluster.usage.record_pods(now, running, usage)
    by_node = np.zeros_like(cluster.nodes.usage)
    np.add.at(by_node, pods.node[running], usage)
    nodes = np.flatnonzero(cluster.nodes.live)
    cluster.usage.record_nodes(now, nodes, by_node[nodes])


def time_kubesnug(cluster):
    """Each pod arrives alone and is forecast, judged on every node and booked. Returns the seconds for each."""
    now, settings = time.time(), AllSettings()
    give_history(cluster, now)
    waiting = [each for _, each in cluster.pods if each.node is None]
    for each in waiting:
        cluster.drop_pod(each.uid)
    warm_up(settings)
    planner = Planner(cluster, settings)
    planner.observe(now)
    began = time.perf_counter()
    planner.observe(now)
    print(f"kubesnug's forecast of all pods, once for each metrics poll: {time.perf_counter() - began:.3f} s")
    seconds = []
    for each in waiting:
        row = cluster.put_pod(each, now)
        began = time.perf_counter()
        (action,) = planner.admit([row], now)
        seconds.append(time.perf_counter() - began)
        if not isinstance(action, Place):
            raise SystemExit(f"the cluster is too small for the comparison: {action.why}")
    return np.array(seconds)


def time_scheduler(plane, count, percent):
    """The mean of its own measure of filtering and scoring, which leaves binding out."""

    def read(part):
        found = re.search(rf"^scheduler_scheduling_algorithm_duration_seconds_{part} (.+)", page[0], re.MULTILINE)
        return float(found[1]) if found else 0.0

    def done():
        page[:] = [plane.scheduler_metrics()]
        return read("count") >= count

    page = []
    plane.start_scheduler(percentageOfNodesToScore=percent)
    wait_for(done, "kube-scheduler to place every pod", timeout=1800, every=2)
    plane.kill("kube-scheduler")
    return read("sum") / read("count")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--running", type=int, default=5, help="pods on each node beforehand, on average")
    parser.add_argument("--pods", type=int, default=2000, help="pods to place")
    parser.add_argument("--spread", action="store_true", help="give them a topology spread constraint")
    options = parser.parse_args()

    with (
        tempfile.TemporaryDirectory() as folder,
        ControlPlane(Path(folder), controllers=False, scheduler=False) as plane,
    ):
        path = f"/api/v1/namespaces/{plane.api.namespace(enrolled=True)}/pods"
        nodes = (manifests.node(f"n{n}", "16", "64Gi", labels={ZONE: f"z{n % 3}"}) for n in range(options.nodes))
        asyncio.run(create_all(plane, "/api/v1/nodes", nodes))
        hosts = np.random.default_rng(0).integers(options.nodes, size=options.nodes * options.running)
        asyncio.run(create_all(plane, path, (pod(n, "old", nodeName=f"n{host}") for n, host in enumerate(hosts))))
        print(f"{options.nodes} nodes, {len(hosts)} running pods, {options.pods} to place")

        theirs = {}
        for name, percent in {"default sampling": 0, "all nodes": 100}.items():
            asyncio.run(create_all(plane, path, (pod(n, "new", options.spread) for n in range(options.pods))))
            if not theirs:
                ours = time_kubesnug(asyncio.run(load(plane)))
            theirs[name] = time_scheduler(plane, options.pods, percent)
            plane.api.call("DELETE", path, AT_ONCE, labelSelector="set=new")

    print(f"kubesnug, all nodes: mean {1000 * ours.mean():.3f} ms a pod, p99 {1000 * np.percentile(ours, 99):.3f} ms")
    for name, seconds in theirs.items():
        print(f"kube-scheduler, {name}: mean {1000 * seconds:.3f} ms; kubesnug takes {ours.mean() / seconds:.2f} of it")


if __name__ == "__main__":
    main()
