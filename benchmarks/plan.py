"""Times `kubesnug plan --sizes-only` beside a client that asks as KRR does, on a real API server and Prometheus.

Usage, from the checkout: python -m benchmarks.plan [--containers 300 3000] [--runs N] [--cost]
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from benchmarks.reading import generate, server_cpu
from kubesnug.core.units import MINUTE, STEP
from tests.support import manifests
from tests.support.control_plane import ControlPlane
from tests.support.prometheus import running_prometheus, store_in_blocks
from tests.support.series import pod_name, replica_set_name

NAMESPACES = 20
PODS_ON_A_NODE = 15
MOST_BY_THE_MINUTE = 3000  # to store 10,000 that finely, Prometheus needs over 20 GiB
REQUESTS = {"cpu": "500m", "memory": "1Gi"}
ANSWERED = re.compile(rb'prometheus_http_requests_total\{[^}]*handler="/api/v1/(?:query|query_range|series)"\} (\S+)')


@contextmanager
def cluster(folder, containers):
    """Deployments of one container and one pod, with 14 days of samples.

    They end half an hour ago: a series with a gap, as real ones have, takes more memory than one without.
    """
    options = SimpleNamespace(containers=containers, namespaces=NAMESPACES, releases=0, limits=False)
    every = MINUTE if containers <= MOST_BY_THE_MINUTE else STEP
    store_in_blocks(folder / "prometheus", generate(options, time.time() - 30 * MINUTE, every))
    with ControlPlane(folder, controllers=False, scheduler=False) as plane:
        for number in range(NAMESPACES):
            plane.api.create({"kind": "Namespace", "metadata": {"name": f"team-{number}"}})
        for number in range(containers):
            name, namespace, node = f"service-{number}", f"team-{number % NAMESPACES}", number // PODS_ON_A_NODE
            if not number % PODS_ON_A_NODE:
                plane.api.node(f"node-{node}", cpu="8", memory="32Gi")
            owner = plane.api.create(manifests.deployment(name, **REQUESTS), namespace)
            between = manifests.controller("ReplicaSet", replica_set_name(name), metadata=manifests.owned_by(owner))
            owned = manifests.owned_by(plane.api.create(between, namespace))
            plane.api.pod(namespace, pod_name(name), metadata=owned, nodeName=f"node-{node}", **REQUESTS)
        with running_prometheus(folder / "prometheus") as server:
            yield plane, server


def measure(command, server, containers):
    """Seconds, its CPU seconds, Prometheus' CPU seconds, queries as Prometheus counts them, and peak MiB."""

    def answered():
        return sum(map(float, ANSWERED.findall(server.get("/metrics"))))

    queries, theirs, began = answered(), server_cpu(server), time.perf_counter()
    with subprocess.Popen([sys.executable, "-m", *command], stdout=subprocess.PIPE) as child:
        output = child.stdout.read()
        _, status, used = os.wait4(child.pid, 0)
    seconds = time.perf_counter() - began
    if status or sum(bool(each["recommended"]) for each in json.loads(output)["containers"]) != containers:
        sys.exit(f"{command[0]} did not size all {containers} containers")
    return (
        seconds,
        used.ru_utime + used.ru_stime,
        server_cpu(server) - theirs,
        answered() - queries,
        used.ru_maxrss >> 10,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--containers", type=int, nargs="+", default=[300, 3000])
    parser.add_argument("--runs", type=int, default=3, help="the median is shown, after one run to warm up")
    parser.add_argument("--cost", action="store_true", help="also time the whole plan, with its replay")
    options = parser.parse_args()
    print("| Containers | Client | Seconds | Its CPU | Prometheus' CPU | Queries | Peak MiB |")
    print("|--:|---|--:|--:|--:|--:|--:|")
    for containers in options.containers:
        with tempfile.TemporaryDirectory() as folder, cluster(Path(folder), containers) as (plane, server):
            plan = ["kubesnug", "plan", "-o", "json", "--kubeconfig", plane.kubeconfig, "--prometheus", server.url]
            clients = {
                "`plan --sizes-only`": [*plan, "--sizes-only"],
                "per container": ["benchmarks.per_container", plane.kubeconfig, server.url],
            } | ({"`plan`": plan} if options.cost else {})
            for name, command in clients.items():
                runs = [measure(command, server, containers) for _ in range(options.runs + 1)][1:]
                *times, queries, memory = map(statistics.median, zip(*runs, strict=True))
                cells = [
                    f"{containers:,}",
                    name,
                    *(f"{each:.2f}" for each in times),
                    f"{queries:,.0f}",
                    f"{memory:.0f}",
                ]
                print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
