"""`kubesnug explain`: judges one pod on a fresh, read-only copy of the cluster."""

from typing import NamedTuple

from kubesnug.cluster.informers import InformerCache
from kubesnug.cluster.kube.access import Access
from kubesnug.cluster.kube.client import Kube
from kubesnug.cluster.kube.enrolment import gates
from kubesnug.cluster.metrics.endpoint import PrometheusEndpoint
from kubesnug.cluster.observer import Observer
from kubesnug.core.actions import Verdict
from kubesnug.core.errors import InputError
from kubesnug.core.notation import quote
from kubesnug.core.objects import Pod
from kubesnug.core.offline_settings import ColocationSettings
from kubesnug.core.settings import Settings
from kubesnug.features.nodes.controller.autoscaler import Autoscaler
from kubesnug.features.nodes.settings import FleetSettings
from kubesnug.features.placement.decisions.placer import Placer


class Explanation(NamedTuple):
    pod: Pod
    gates: list[str]
    time: float
    usage_from: str | None
    verdicts: list[Verdict]  # the best node first
    has_prometheus: bool


async def explain_pod(
    access: Access, settings: Settings, prometheus: PrometheusEndpoint | None, namespace: str | None, name: str
) -> Explanation:
    async with Kube(access) as kube:
        cache = InformerCache(kube, settings.of(ColocationSettings))
        await cache.load()
        row = _find(cache, namespace or kube.credentials.namespace, name)
        async with Observer(kube, cache, settings, prometheus) as observer:
            await observer.try_history()
            await observer.poll()
    pod, now = cache.cluster.pods[row], cache.clock.now()
    Autoscaler(cache, settings.of(FleetSettings)).observe(now)
    verdicts = Placer(observer.snapshot(), now).explain(row)
    return Explanation(pod, gates(cache.pods[pod.uid]), now, observer.source, verdicts, prometheus is not None)


def _find(cache: InformerCache, namespace: str, name: str) -> int:
    namesakes = {pod.namespace: row for row, pod in cache.cluster.pods if pod.name == name}
    if namespace not in namesakes:
        hint = f"; there is one in {', '.join(sorted(namesakes))} (choose with -n)" if namesakes else ""
        raise InputError(quote(name), f"no such pod waits or runs in namespace {quote(namespace)}{hint}")
    return namesakes[namespace]
