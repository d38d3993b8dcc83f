"""Whose series a Prometheus holds. Its address alone would not tell: a forwarded port leads to any cluster."""

import numpy as np

from kubesnug.cluster.metrics.batches import Batches
from kubesnug.cluster.metrics.client import Client
from kubesnug.cluster.metrics.endpoint import PrometheusEndpoint, public
from kubesnug.cluster.metrics.grid import Grid
from kubesnug.cluster.metrics.layout import STATE
from kubesnug.cluster.metrics.promql import Selection, equal
from kubesnug.cluster.metrics.sources import require_one_cluster
from kubesnug.core.errors import ServiceError
from kubesnug.core.units import HOUR
from kubesnug.features.billing.model.metering import SYSTEM_NAMESPACE, ClusterIdentity
from kubesnug.features.billing.model.periods import Span, iso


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
