"""Reads apps' requests from ingress controllers and meshes, and their network, CPU and sockets from cAdvisor."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from kubesnug.cluster.metrics.answers import Labels
from kubesnug.cluster.metrics.batches import Batches
from kubesnug.cluster.metrics.client import Client
from kubesnug.cluster.metrics.endpoint import PrometheusEndpoint
from kubesnug.cluster.metrics.grid import Grid, Trace
from kubesnug.cluster.metrics.layout import DISPLACED, PLAIN, Layout
from kubesnug.cluster.metrics.pod_names import PodNames
from kubesnug.cluster.metrics.promql import CPU_SECONDS, Selection, literal, one_of
from kubesnug.cluster.metrics.sources import CLUSTER_LABELS, PAUSE, require_one_cluster
from kubesnug.cluster.tasks import all_of
from kubesnug.core.arrays import Floats, Mask
from kubesnug.core.units import MINUTE
from kubesnug.features.sleep.decisions.activity import CORES, RECEIVED, SIGNALS, SOCKETS, Activity, MeasuredActivity
from kubesnug.features.sleep.model import App

QUERY, CADVISOR = "sleep.requestsQuery", "cAdvisor"
CELLS_AT_ONCE = 2_000_000  # minutes times apps


class RequestCounter(NamedTuple):
    source: str
    metric: str
    labels: tuple[str, ...]  # that together name a Service
    spellings: tuple[str, ...] = ("{0}/{1}",)  # of their values, joined by a slash: namespace, Service and port
    only: tuple[str, ...] = ()


_ISTIO = "destination_service_namespace", "destination_service_name"
COUNTERS = (
    RequestCounter("ingress-nginx", "nginx_ingress_controller_requests", ("namespace", "service")),
    RequestCounter(
        "Traefik", "traefik_service_requests_total", ("service",), ("{}-{}-{}@kubernetes", "{}-{}-{}@kubernetescrd")
    ),
    RequestCounter("HAProxy", "haproxy_backend_http_requests_total", ("proxy",), ("{}_{}_{}", "{}_svc_{}_{}")),
    RequestCounter("Kong", "kong_http_requests_total", ("service",), ("{}.{}.{}",)),
    RequestCounter("Contour", "envoy_cluster_upstream_rq_total", ("envoy_cluster_name",), ("{}_{}_{}",)),
    RequestCounter("Istio", "istio_requests_total", _ISTIO),
    RequestCounter("Istio", "istio_tcp_connections_opened_total", _ISTIO),
    # Probes and scrapes are inbound only.
    RequestCounter("Linkerd", "request_total", ("dst_namespace", "dst_service"), only=('direction="outbound"',)),
)
# A pod's first minutes are left out, as starting is no use.
_SETTLED = "({0}) and ({1} offset 4m)"
_OF_PODS = {
    RECEIVED: ("container_network_receive_bytes_total", "rate({}[2m])"),
    CORES: (CPU_SECONDS, "rate({}[2m])"),
    SOCKETS: ("container_sockets", "min_over_time({}[2m])"),  # a probe's is gone by the next sample
}


class Use(NamedTuple):
    start: float
    requests: Floats  # [minute, app]: above 0 where it was used, and NaN where that is not known
    sources: list[str]  # empty for an app without any
    own_work: Mask
    open_connections: Mask  # at the end


class UseReader:
    def __init__(self, client: Client, apps: Sequence[App], query: str) -> None:
        self.sources = [""] * len(apps)
        self._batches, self._apps, self._query = Batches(client), apps, query
        self._places = {app.workload: at for at, app in enumerate(apps)}
        self._pods = PodNames(self._places)
        given = client.endpoint.label_names
        self._layout = {role: (*filter(None, [given.get(role)]), *DISPLACED[role], *PLAIN[role]) for role in PLAIN}

    async def pieces(self, start: float, end: float) -> AsyncIterator[MeasuredActivity]:
        """The whole minutes between these times."""
        first = int(start // MINUTE)
        whole, length = Grid(first * MINUTE, int(end // MINUTE) - first, MINUTE), CELLS_AT_ONCE // len(self._apps) or 1
        for at in range(0, whole.slots, length):
            yield await self._read(whole.part(at, at + length))

    async def _read(self, grid: Grid) -> MeasuredActivity:
        shape = grid.slots, len(self._apps)
        requests, signals = np.full(shape, np.nan, np.float32), np.full((*shape, len(SIGNALS)), np.nan, np.float32)
        await all_of(self._read_pods(signal, grid, signals[..., signal]) for signal in SIGNALS)
        for counter in COUNTERS:
            await self._read_counter(counter, grid, requests)
        if self._query:
            await self._read_query(grid, requests)
        return MeasuredActivity(grid.start, requests, signals)

    async def _read_counter(self, counter: RequestCounter, grid: Grid, into: Floats) -> None:
        def query(part: Selection) -> str:
            # A series comes with its first request, which `increase` would miss. One that has stopped says nothing.
            series = part.of(counter.metric, *counter.only)
            return f"sum by ({by}) ((abs({series} - {series} offset 1m) or {series}) and count_over_time({series}[2m]))"

        # The Prometheus Operator's own labels displace an exporter's.
        by = _by(*counter.labels, *(f"exported_{each}" for each in counter.labels))
        if not (traces := await self._traces(query, self._batches.cluster, grid)):
            return
        named = defaultdict(set)
        for at, app in enumerate(self._apps):
            for route in app.services:
                for port in (way for each in route.ports for way in (each.number, each.name, each.target)):
                    for spelling in counter.spellings:
                        named[spelling.format(app.workload.namespace, route.service, port)].add(at)

        def apps_of(labels: Labels) -> Iterable[int]:
            return named.get("/".join(labels.get(f"exported_{e}") or labels.get(e, "") for e in counter.labels), ())

        self._lay_out(traces, apps_of, into, counter.source)

    async def _read_query(self, grid: Grid, into: Floats) -> None:
        named = defaultdict(set)
        for at, app in enumerate(self._apps):
            named[app.workload.namespace, "workload", app.workload.name].add(at)
            for route in app.services:
                named[app.workload.namespace, "service", route.service].add(at)

        def apps_of(labels: Labels) -> Iterable[int]:
            keys = ((labels.get("namespace", ""), each, labels.get(each, "")) for each in ("workload", "service"))
            return {at for key in keys for at in named.get(key, ())}

        self._lay_out(await self._traces(lambda _: self._query, Selection(), grid), apps_of, into, QUERY)

    async def _read_pods(self, signal: int, grid: Grid, into: Floats) -> None:
        metric, function = _OF_PODS[signal]
        names, by = self._layout, _by(*self._layout["namespace"], *self._layout["pod"], *self._layout["container"])
        namespaces = {literal(app.workload.namespace) for app in self._apps}

        def query(part: Selection) -> str:
            # Whichever label names the namespace. A filter that is too long is left out, and then one query does.
            each_way = {part.of(metric, *one_of(label, namespaces)) for label in names["namespace"]}
            return f"max by ({by}) ({' or '.join(_SETTLED.format(function.format(e), e) for e in sorted(each_way))})"

        pods: defaultdict[tuple[str, str], list[Trace]] = defaultdict(list)
        for trace in await self._traces(query, self._batches.cluster.divisible_by("pod"), grid):
            place = Layout.of(trace.labels, names).place(trace.labels)
            # A pod's network belongs to its pause container. Its own CPU would count twice.
            if signal == RECEIVED or place.container not in ("", PAUSE):
                pods[place[:2]].append(trace)
        for pod, traces in pods.items():
            if (workload := self._pods.of_pod(*pod)) is not None:
                total = np.full(grid.slots, np.nan, np.float32)
                for trace in traces:
                    _add(total[trace.span], trace.values)
                at = self._places[workload]
                np.fmax(into[:, at], total, out=into[:, at])
                self.sources[at] = self.sources[at] or CADVISOR * (signal == RECEIVED)

    async def _traces(self, query: Callable[[Selection], str], selection: Selection, grid: Grid) -> list[Trace]:
        traces = await self._batches.traces(query, selection, grid, series=len(self._apps), dtype=np.float32)
        require_one_cluster(self._batches, [each.labels for each in traces])
        return traces

    def _lay_out(
        self, traces: list[Trace], apps_of: Callable[[Labels], Iterable[int]], into: Floats, source: str
    ) -> None:
        for trace in traces:
            for at in apps_of(trace.labels):
                _add(into[trace.span, at], trace.values)
                self.sources[at] = source


async def read_use(endpoint: PrometheusEndpoint, apps: Sequence[App], start: float, end: float, query: str = "") -> Use:
    """Once and without a controller. There must be an app, and a whole minute."""
    client, activity = Client(endpoint), Activity(len(apps))
    try:
        reader = UseReader(client, apps, query)
        used = [await asyncio.to_thread(activity.used, each) async for each in reader.pieces(start, end)]
    finally:
        await client.close()
    own_work, connected = activity.own_work(end), activity.open_connections
    return Use(start // MINUTE * MINUTE, np.concatenate(used), reader.sources, own_work, connected)


def _add(total: Floats, values: Floats) -> None:
    total[:] = np.where(np.isnan(total), values, total + np.nan_to_num(values))


def _by(*labels: str) -> str:
    return ",".join(dict.fromkeys((*labels, *CLUSTER_LABELS)))
