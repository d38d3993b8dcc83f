"""How long the dashboard's pages take in a large cluster, and how long they hold up the controller's loop."""

import asyncio
import time

import aiohttp
import numpy as np

from kubesnug.app.dashboard.listener import listening, url_of
from kubesnug.app.dashboard.server import Dashboard, serving
from kubesnug.app.dashboard.tables import ClusterTables, NodeTable, past_of
from kubesnug.app.dashboard.totals import ClusterTotals
from kubesnug.app.settings import AllSettings
from kubesnug.core.prices import NO_CATALOG
from kubesnug.core.units import GIB
from tests.support.builders import NOW, make_cluster, make_node, make_pod
from tests.support.planning import Planner

NODES, WORKLOADS, PODS = 5_000, 30_000, 90_000
PAGES = ("", "nodes", "workloads", "workloads?q=team-7+w-1", "workload?namespace=team-1&kind=Deployment&name=w-1")


class Source:
    """Gathers as `run` does, without its calls to the API server and the ledger."""

    def __init__(self):
        nodes = [make_node(f"n-{at}") for at in range(NODES)]
        self.cluster = cluster = make_cluster(nodes, map(_pod, range(PODS)))
        cluster.usage.record_pods(NOW, np.flatnonzero(cluster.pods.live), np.tile([0.05, GIB / 8], (PODS, 1)))
        cluster.usage.record_nodes(NOW, np.flatnonzero(cluster.nodes.live), np.tile([1.0, 3 * GIB], (NODES, 1)))
        self.planner, self.totals, self.latest = Planner(cluster, AllSettings()), ClusterTotals(AllSettings()), None
        self.planner.observe(NOW)
        self.totals.note(cluster, NOW)

    async def overview(self):
        if not self.latest:
            tables = ClusterTables(self.planner, self.totals, NOW)
            self.latest = await asyncio.to_thread(tables.overview, "", "", lambda node: NO_CATALOG.price_of(node, {}))
        return self.latest

    def past(self, workload):
        return past_of(self.cluster, workload)

    async def figures_for_metrics(self):
        tables = NodeTable(self.planner, NOW)
        await asyncio.to_thread(lambda: tables.nodes)


def _pod(at):
    workload = at % WORKLOADS
    names = {"workload": f"w-{workload}", "namespace": f"team-{workload % 500}", "node": f"n-{at % NODES}"}
    return make_pod(f"p-{at}", pinned="it has no owner" * (workload % 20 == 0), **names)


async def timed(name, work):
    task, began, stall = asyncio.ensure_future(work), time.perf_counter(), 0.0
    while not task.done():
        before = time.perf_counter()
        await asyncio.sleep(0.001)
        stall = max(stall, time.perf_counter() - before)
    task.result()
    print(f"{name:55} {1000 * (time.perf_counter() - began):5.0f} ms, loop held at most {1000 * stall:3.0f} ms")


async def main():
    source, listener = Source(), listening("127.0.0.1:0", 0, "the address")
    async with serving(listener, Dashboard(source).application()), aiohttp.ClientSession() as session:

        async def get(page):
            async with session.get(f"{url_of(listener)}/{page}", raise_for_status=True) as response:
                await response.read()

        for page in PAGES:  # loads the kernels and the templates
            await get(page)
        source.latest = None
        await timed("the nodes' figures for /metrics", source.figures_for_metrics())
        await timed("/ with a new survey", get(""))
        for page in PAGES:
            await timed(f"/{page}", get(page))


if __name__ == "__main__":
    asyncio.run(main())
