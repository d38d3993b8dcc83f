"""Reads what a cluster runs, and then its history."""

import time
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import NamedTuple

from msgspec.structs import replace

from kubesnug.app.plan import gaps
from kubesnug.app.plan.inventory import read_inventory
from kubesnug.app.plan.model import Inventory
from kubesnug.app.plan.sleep import SleepInput, read_sleep
from kubesnug.app.settings import AllSettings
from kubesnug.cluster.kube.access import Access
from kubesnug.cluster.kube.client import ApiError, Kube
from kubesnug.cluster.metrics.access import PrometheusAccess
from kubesnug.cluster.metrics.endpoint import PrometheusEndpoint
from kubesnug.cluster.metrics.layout import ContainerKey
from kubesnug.cluster.metrics.owners import Live
from kubesnug.cluster.metrics.reader import Prometheus
from kubesnug.cluster.metrics.service_proxy import find_endpoint
from kubesnug.cluster.metrics.sources import NoDataError
from kubesnug.core.errors import KubesnugError
from kubesnug.core.evidence import Evidence
from kubesnug.core.objects import Workload
from kubesnug.core.prices import PriceList, PriceMetrics
from kubesnug.core.readings import Readings
from kubesnug.core.units import DAY
from kubesnug.features.nodes.decisions.node_pools import is_karpenters
from kubesnug.features.nodes.kube.node_pools import list_node_pools
from kubesnug.features.sizing.decisions.live.stateful import is_stateful


class Recent(NamedTuple):
    """What `run` reads beside the workloads' history."""

    time: float = 0.0
    readings: Readings = Readings()
    with_cache: Mapping[Workload, float] = {}  # StatefulSets' memory with their page cache


class PlanInput(NamedTuple):
    inventory: Inventory
    evidence: Evidence
    recent: Recent = Recent()
    price_metrics: PriceMetrics = PriceMetrics()
    sleep: SleepInput = SleepInput()
    cores: Sequence[float] = ()  # of all nodes, in each step up to the evidence's end

    def prices(self, given: PriceList) -> PriceList:
        return given.with_metrics(self.price_metrics).for_fleet(self.inventory.nodes)


async def read_cluster(
    access: Access,
    prometheus: PrometheusAccess,
    window: float,
    namespaces: tuple[str, ...],
    *,
    whole_cluster: bool,
    sleep_under: AllSettings | None = None,
) -> PlanInput:
    """With `sleep_under`, it also reads what tells which apps could sleep under those settings."""
    async with Kube(access) as kube:
        inventory, now = await read_inventory(kube, namespaces, whole_cluster=whole_cluster), time.time()
        if not (inventory.workloads or inventory.problems):
            raise KubesnugError(f"there is no workload in {', '.join(inventory.scope) or 'the cluster'}")
        inventory = await _with_node_pools(kube, inventory)
        endpoint = await find_endpoint(prometheus, kube, now)
        evidence = await read_evidence(endpoint, inventory, window, now)
        async with Prometheus(endpoint) as server:
            price_metrics = await server.prices(inventory.nodes, now)
            cores = (await server.total_cores(now, 7 * DAY)).tolist() if whole_cluster else ()
        sleep = await read_sleep(kube, endpoint, sleep_under, namespaces, now) if sleep_under else SleepInput()
        return PlanInput(inventory, evidence, await _read_recent(endpoint, inventory, now), price_metrics, sleep, cores)


async def _with_node_pools(kube: Kube, inventory: Inventory) -> Inventory:
    try:
        return replace(inventory, node_pools=tuple(await list_node_pools(kube)))
    except ApiError as error:
        if error.status != HTTPStatus.FORBIDDEN:
            raise
    # Permission is checked first, so they are also forbidden where there is no Karpenter.
    lost = {gaps.NODE_POOLS} if any(map(is_karpenters, inventory.nodes)) else set()
    return replace(inventory, forbidden=inventory.forbidden | lost)


async def _read_recent(endpoint: PrometheusEndpoint, inventory: Inventory, now: float) -> Recent:
    async with Prometheus(endpoint) as prometheus:
        try:
            readings = await prometheus.current(inventory.nodes, now)
        except NoDataError:  # the history has ended, which a note says
            return Recent(now)
        readings = replace(readings, containers=await prometheus.current_by_container(now))
        stateful = {
            ContainerKey(pod.namespace, pod.name, each.name): pod.workload
            for pod in inventory.pods
            if is_stateful(pod.workload)
            for each in pod.containers
        }
        return Recent(now, readings, await prometheus.memory_with_cache(stateful, now))


async def read_evidence(endpoint: PrometheusEndpoint, inventory: Inventory, window: float, now: float) -> Evidence:
    """As far back as the longest window that any workload asks for."""
    specs = [each.spec for each in inventory.workloads]
    live = Live(inventory.pods, {spec.workload for spec in specs}, inventory.parents)
    longest = max([window, *(spec.window for spec in specs if spec.window)])
    async with Prometheus(endpoint) as prometheus:
        evidence = await prometheus.evidence(live, now, longest, inventory.scope)
    if specs and not any(workload in live.workloads for workload, _ in evidence.containers):
        raise NoDataError(
            f"{endpoint} has containers' series, but none of this cluster's {len(specs):,} workloads; "
            "check that it is this cluster's, and the tenant and --prometheus-cluster"
        )
    return evidence
