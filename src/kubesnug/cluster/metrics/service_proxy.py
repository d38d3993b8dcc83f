"""Finds Prometheus in the cluster, and reaches it through the API server's service proxy."""

from collections.abc import Mapping

from multidict import CIMultiDict
from yarl import URL

from kubesnug.cluster.kube.client import Kube
from kubesnug.cluster.kube.kinds import SERVICES
from kubesnug.cluster.kube.watch import list_items
from kubesnug.cluster.metrics.access import PrometheusAccess
from kubesnug.cluster.metrics.discovery import Candidate, CandidateService, likely_services
from kubesnug.cluster.metrics.endpoint import PrometheusEndpoint
from kubesnug.cluster.metrics.reader import Prometheus
from kubesnug.core.errors import InputError, ServiceError

MOST_TRIED = 6


async def find_endpoint(access: PrometheusAccess, kube: Kube, now: float) -> PrometheusEndpoint:
    """The URL that the user gave, or else the first likely Service that has containers' series."""
    if access.url:
        return access.endpoint()
    if access.signs_in:
        raise InputError("--prometheus", "give the URL; the API server's proxy does not pass credentials on")
    try:
        listed, _ = await list_items(kube, SERVICES)
    except ServiceError as error:
        raise ServiceError(f"cannot look for Prometheus, so give its URL with --prometheus: {error}") from None
    services = (
        CandidateService(meta.namespace, meta.name, [(port.name, port.port) for port in each.spec.ports], meta.labels)
        for each in listed
        if (meta := each.metadata)
    )
    failures = []
    for candidate in likely_services(services)[:MOST_TRIED]:
        endpoint = through_proxy(kube, candidate, access)
        try:
            async with Prometheus(endpoint) as prometheus:
                await prometheus.check(now)
        except ServiceError as error:
            failures.append(f"\n  {error}")
        else:
            return endpoint
    tried = "".join(failures) or "\n  no Service looks like Prometheus, Thanos, Mimir or VictoriaMetrics"
    raise ServiceError(f"found no usable Prometheus in the cluster, so give its URL with --prometheus{tried}")


def through_proxy(kube: Kube, service: Candidate, access: PrometheusAccess) -> PrometheusEndpoint:
    """It needs `get` on `services/proxy`, and `kube` open for as long as it is used."""

    async def sign_in(*_: object) -> Mapping[str, str]:
        if kube.credentials.due:
            await kube.send("GET", "/version")  # any request renews them
        return CIMultiDict(kube.credentials.headers)

    credentials = kube.credentials
    return PrometheusEndpoint(
        url=URL(credentials.server.rstrip("/") + service.proxy_path).with_user(None),
        headers=access.headers(),
        sign_in=sign_in,
        tls=credentials.tls,
        tls_server_name=credentials.server_name,
        proxy=credentials.proxy,
        get_only=True,
        cluster=access.cluster_labels(),
        label_names=access.label_names(),
    )
