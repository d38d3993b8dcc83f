"""One test's part of a Prometheus that many share, and short ways to read it."""

import time
from contextlib import asynccontextmanager

from kubesnug.cluster.metrics.access import PrometheusAccess
from kubesnug.cluster.metrics.owners import Live
from kubesnug.cluster.metrics.reader import Prometheus
from kubesnug.core.objects import Workload
from kubesnug.core.units import DAY, HOUR
from tests.support.series import relabelled, scrapes

NOW = (time.time() // DAY - 1) * DAY + 9 * HOUR  # recent, for servers that keep only so much
START = NOW - 2 * HOUR
TIMES = scrapes(START - HOUR, NOW)
API = Workload("shop", "Deployment", "api")
NOTHING_LIVE = Live()


class Store:
    """A label keeps the test's series apart, as it would a cluster's."""

    def __init__(self, server, name):
        self.server, self.url, self._name = server, server.url, name

    def add(self, *groups):
        self.server.write(relabelled([series for group in groups for series in group], test=self._name))

    def access(self, cluster=(), **options):
        return PrometheusAccess(**{"url": self.url, **options}, cluster=[f"test={self._name}", *cluster])

    @asynccontextmanager
    async def reader(self, **options):
        async with Prometheus(self.access(**options).endpoint()) as prometheus:
            yield prometheus

    async def evidence(self, live=NOTHING_LIVE, window=NOW - START, namespaces=(), **options):
        async with self.reader(**options) as prometheus:
            return await prometheus.evidence(live, NOW, window, namespaces)

    async def api(self, **options):
        """The evidence of the container app of the Deployment api."""
        return (await self.evidence(**options)).containers[API, "app"]

    async def current(self, nodes=(), **options):
        async with self.reader(**options) as prometheus:
            return await prometheus.current(nodes, NOW)
