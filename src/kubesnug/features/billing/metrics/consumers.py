"""Puts use and reservations together, pod by pod, and finds what is missing from them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import polars as pl

from kubesnug.cluster.metrics.owners import Owners
from kubesnug.cluster.metrics.promql import CPU_SECONDS, WORKING_SET
from kubesnug.core.objects import Workload
from kubesnug.core.units import MINUTE
from kubesnug.features.billing.metrics.reservations import MeteredRequests, PodInfo
from kubesnug.features.billing.metrics.use import MeteredUse
from kubesnug.features.billing.metrics.window import Totals
from kubesnug.features.billing.model.metering import CONSUMERS, MeteredNode, claims_as_consumers, unmeasured_node
from kubesnug.features.billing.model.periods import Span

# Exporters notice a start or an end at different times.
TOLERANCE = 6 * MINUTE


def consumers_of(
    use: MeteredUse, held: MeteredRequests, claims: Totals, pod_info: PodInfo, owners: Owners
) -> pl.DataFrame:
    stays: defaultdict[tuple[str, ...], dict[str, float]] = defaultdict(dict)
    for (namespace, name, node), seconds in held.bound.items():
        stays[namespace, name][node] = seconds
    rows = []
    for pod in {*stays, *use.cpu, *use.memory}:
        namespace, name = pod
        if not (namespace and name):
            continue
        workload = owners.of(namespace, name) or Workload(namespace, "Pod", name)
        on_nodes = stays.get(pod) or {pod_info.nodes.get(pod, ""): use.seconds.get(pod, 0.0)}
        # On the host's network, a pod's counters are those of the whole node.
        traffic = [0.0 if pod in pod_info.on_host_network else each.get(pod, 0.0) for each in (use.sent, use.received)]
        for node, seconds in on_nodes.items():
            part = seconds / sum(on_nodes.values()) if len(on_nodes) > 1 else 1.0  # a StatefulSet's pod that moved
            used = (part * each.get(pod, 0.0) for each in (use.cpu, use.memory))
            reserved = (each.get((*pod, node), 0.0) for each in (held.cpu, held.memory))
            rows.append((*workload, name, node, seconds, *used, *reserved, 0, *(part * each for each in traffic)))
    return pl.concat([pl.DataFrame(rows, CONSUMERS, orient="row"), claims_as_consumers(claims.items())])


def flaws_in(
    span: Span, use: MeteredUse, held: MeteredRequests, nodes: Mapping[str, tuple[MeteredNode, int]]
) -> Iterator[str]:
    if max((seconds for _, seconds in nodes.values()), default=-TOLERANCE) <= span.seconds - TOLERANCE:
        yield "kube_node_status_capacity has no samples, so node cost is missing; check kube-state-metrics"
    if not held.bound:
        yield "kube_pod_info has no samples, so reservations and shares are missing; check kube-state-metrics"
    for pod in {pod for pod, seconds in use.seconds.items() if seconds > TOLERANCE} - use.cpu.keys():
        yield f"{CPU_SECONDS} has no samples of pods in {pod[0]} that have {WORKING_SET}"
    running: defaultdict[str, float] = defaultdict(float)
    measured: defaultdict[str, float] = defaultdict(float)
    for (namespace, name, node), seconds in held.running.items():
        running[node] = max(running[node], seconds)
        measured[node] = max(measured[node], use.seconds.get((namespace, name), 0.0))
    yield from (unmeasured_node(node) for node in running if running[node] > measured[node] + TOLERANCE)
