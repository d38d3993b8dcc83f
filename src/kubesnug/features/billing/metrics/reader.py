"""Reads a period day by day: what changes slowly once for the day, and then its hours."""

import asyncio
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from kubesnug.cluster.metrics.batches import Batches
from kubesnug.cluster.metrics.client import Client
from kubesnug.cluster.metrics.endpoint import PrometheusEndpoint, public
from kubesnug.cluster.metrics.grid import Grid
from kubesnug.cluster.metrics.layout import STATE
from kubesnug.cluster.metrics.owners import Live, Owners, read_owners
from kubesnug.cluster.metrics.promql import CPU_SECONDS, Selection, equal
from kubesnug.cluster.metrics.resolution import measure
from kubesnug.cluster.metrics.sources import Source, find_sources, no_containers, require_one_cluster
from kubesnug.cluster.tasks import all_of, together
from kubesnug.core.errors import ServiceError
from kubesnug.core.units import HOUR, STEP
from kubesnug.features.billing.metrics.consumers import consumers_of, flaws_in
from kubesnug.features.billing.metrics.inventory import read_claims, read_namespaces, read_nodes
from kubesnug.features.billing.metrics.reservations import PodInfo, read_pod_info, read_reservations
from kubesnug.features.billing.metrics.use import read_covered, read_use
from kubesnug.features.billing.metrics.window import Intervals, QueryWindow
from kubesnug.features.billing.model.metering import SYSTEM_NAMESPACE, ClusterIdentity, Measured, MeteredNode
from kubesnug.features.billing.model.periods import Span, iso


class Known(NamedTuple):
    """What Kubernetes knows now. It fills in for what Prometheus has not recorded."""

    live: Live = Live()
    namespaces: Mapping[str, Mapping[str, str]] = {}
    machines: Mapping[str, MeteredNode] = {}


class Day(NamedTuple):
    client: Client
    known: Known
    sources: list[Source]
    intervals: Intervals
    pod_info: PodInfo
    owners: Owners
    warnings: set[str]

    def batches(self) -> Batches:
        """For one hour, whose warnings are its own and the day's."""
        batches = Batches(self.client)
        batches.warnings |= self.warnings
        return batches

    async def covered(self, batches: Batches, hour: Span) -> tuple[Span, ...]:
        return await read_covered(batches, self.sources, hour, self.intervals)

    async def measure(self, batches: Batches, span: Span) -> Measured:
        window = QueryWindow(batches, span, self.intervals)
        async with together() as group:
            use = group.create_task(read_use(window, self.sources))
            held = group.create_task(read_reservations(window, self.pod_info))
            claims = group.create_task(read_claims(window))
            nodes = group.create_task(read_nodes(window, self.known.machines))
            namespaces = group.create_task(read_namespaces(window, self.known.namespaces))
        found = use.result(), held.result()
        return Measured(
            span=span,
            consumers=await asyncio.to_thread(consumers_of, *found, claims.result(), self.pod_info, self.owners),
            nodes=nodes.result(),
            namespaces=namespaces.result(),
            flaws=tuple(flaws_in(span, *found, nodes.result())),
        )


async def read_day(client: Client, span: Span, known: Known) -> Day | None:
    """None when no container has samples in it."""
    batches, grid = Batches(client), Grid(span.start, span.seconds // STEP)
    if not (found := await find_sources(batches, grid)).sources:
        return None
    resolutions = await all_of(
        measure(batches, lambda part: part.of(CPU_SECONDS), source.selection, grid, len(source.places))
        for source in found.sources
    )
    intervals = Intervals.of(max(resolution.interval for resolution in resolutions))
    pod_info, owners = await read_pod_info(batches, grid), await read_owners(batches, grid, known.live)
    return Day(client, known, found.sources, intervals, pod_info, owners, batches.warnings)


async def why_no_data(client: Client, period: Span) -> str:
    batches, grid = Batches(client), Grid(period.start, period.seconds // STEP)
    cause = no_containers(batches, await find_sources(batches, grid), grid)
    return str(cause).replace("in the last", f"from {iso(period.start)} for")


async def read_identity(client: Client, period: Span) -> ClusterIdentity:
    def created(part: Selection) -> str:
        selectors = (part.of("kube_namespace_created", *equal({name: SYSTEM_NAMESPACE})) for name in STATE["namespace"])
        return " or ".join(f"max_over_time({selector}[1h])" for selector in selectors)

    batches = Batches(client)
    traces = await batches.traces(created, batches.cluster, Grid(period.start, period.seconds // HOUR, HOUR))
    require_one_cluster(batches, [trace.labels for trace in traces])
    times = sorted({int(value) for trace in traces for value in np.unique(trace.values[trace.values > 0])})
    if len(times) > 1:
        raise ServiceError(
            f"{client.endpoint} holds clusters made at {iso(times[-2])} and at {iso(times[-1])}; "
            "choose one with --prometheus-cluster LABEL=VALUE, or a period that has only one"
        )
    return endpoint_identity(client.endpoint, max(times, default=0))


def endpoint_identity(endpoint: PrometheusEndpoint, born: int, uid: str = "") -> ClusterIdentity:
    tenants = [f"tenant {value}" for name, value in endpoint.headers.items() if name.lower() == "x-scope-orgid"]
    selector = ",".join(sorted((*tenants, *equal(endpoint.cluster))))
    return ClusterIdentity(uid=uid, born=born, selector=selector, address=public(endpoint.url))
