"""Times pods through a real `kubesnug run`, beside the same control plane without it.

Single pods are timed from the request that creates them to the lifting of their gate, and the webhook is timed on its
own. A burst is timed from its first creation to its last binding, with kube-scheduler's rate limit on and lifted.

Usage, from the checkout: python -m benchmarks.gate [--nodes N] [--burst N] [--limit default|lifted]
"""

import argparse
import asyncio
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path

import aiohttp
import numpy as np

from benchmarks.placement import create_all
from kubesnug.cluster.kube.access import Access
from kubesnug.cluster.kube.client import Kube
from kubesnug.cluster.kube.kinds import PODS
from kubesnug.cluster.kube.watch import Watch
from kubesnug.core.units import GIB
from tests.support import manifests
from tests.support.control_plane import ControlPlane
from tests.support.controller import Controller
from tests.support.metrics_api import MetricsApi

SINGLES = 200
WORKLOADS = 100
LIMITS = {"default": {"qps": 50, "burst": 100}, "lifted": {"qps": 5000, "burst": 5000}}


def pod(name, number):
    app = f"app-{number % WORKLOADS}"
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": app, "uid": app}}
    return manifests.pod(f"{name}-{number}", labels={"app": app}, metadata=manifests.owned_by(owner))


@asynccontextmanager
async def watching(plane, is_through):
    """Yields a client, and a future for each pod's name that is set once the pod is through."""
    through = defaultdict(asyncio.Future)

    def note(pod):
        if is_through(pod) and not through[pod.metadata.name].done():
            through[pod.metadata.name].set_result(pod)

    async with Kube(Access(kubeconfig=plane.kubeconfig)) as kube:
        following = asyncio.create_task(Watch(kube, PODS, note, note).follow())
        yield kube, through
        following.cancel()


async def time_singles(plane, path):
    waits = []
    async with watching(plane, lambda pod: not pod.spec.scheduling_gates) as (kube, through):
        for number in range(SINGLES):
            await asyncio.sleep(0.05)
            began = time.perf_counter()
            await kube.send("POST", path, pod("single", number))
            if not (await through[f"single-{number}"]).status.nominated_node_name:
                raise SystemExit("a pod was not nominated")
            waits.append(time.perf_counter() - began)
    return waits


async def time_webhook(url, namespace):
    waits = []
    async with aiohttp.ClientSession() as session:
        for number in range(5 * SINGLES):
            await asyncio.sleep(0.005)
            review = {"request": {"uid": "1", "namespace": namespace, "object": pod("asked", number)}}
            began = time.perf_counter()
            async with session.post(f"{url}/mutate", json=review, ssl=False) as answer:
                if "patch" not in (await answer.json())["response"]:
                    raise SystemExit("the webhook did not gate a pod")
            waits.append(time.perf_counter() - began)
    return waits


async def time_burst(plane, path, count):
    async with watching(plane, lambda pod: pod.spec.node_name) as (_, bound):
        began = time.perf_counter()
        await create_all(plane, path, (pod("burst", number) for number in range(count)))
        await asyncio.gather(*(bound[f"burst-{number}"] for number in range(count)))
        return time.perf_counter() - began


def measure(options, limit, with_kubesnug):
    """On a control plane of its own, so that no run inherits another's pods."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        plane = stack.enter_context(ControlPlane(folder, controllers=False, scheduler=False))
        plane.start_scheduler(clientConnection={"kubeconfig": str(plane.kubeconfig), **LIMITS[limit]})
        names = [f"n{number}" for number in range(options.nodes)]
        asyncio.run(create_all(plane, "/api/v1/nodes", (manifests.node(name, "16", "64Gi") for name in names)))
        namespace = plane.api.namespace(enrolled=True)
        path = f"/api/v1/namespaces/{namespace}/pods"
        if with_kubesnug:
            metrics = stack.enter_context(MetricsApi(plane.api))
            for name, cores in zip(names, np.random.default_rng(0).uniform(1, 10, len(names)).tolist(), strict=True):
                metrics.set_node(name, cores, 2 * cores * GIB)
            controller = stack.enter_context(Controller(plane.kubeconfig, folder, "--metrics-interval", "15s"))
            controller.wait_until_ready(plane.api)
        seconds = asyncio.run(time_burst(plane, path, options.burst))
        if with_kubesnug and limit == "lifted":
            time.sleep(15)  # lets the burst's Events drain
            for name, waits in {
                "gate": time_singles(plane, path),
                "webhook": time_webhook(controller.url, namespace),
            }.items():
                median, high = 1000 * np.percentile(asyncio.run(waits), [50, 99])
                print(f"{name}: median {median:.1f} ms, 99th percentile {high:.1f} ms", flush=True)
        return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--burst", type=int, default=5000)
    parser.add_argument("--limit", choices=LIMITS, nargs="+", default=list(LIMITS))
    options = parser.parse_args()
    for limit in options.limit:
        without, with_it = (measure(options, limit, each) for each in (False, True))
        print(
            f"burst, {limit} rate limit: {with_it:.1f} s, against {without:.1f} s without: {with_it / without:.2f}x",
            flush=True,
        )


if __name__ == "__main__":
    main()
