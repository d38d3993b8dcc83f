"""`kubesnug explain`: judges one pod on a fresh, read-only copy of the cluster."""

import time
from typing import NamedTuple

from kubesnug.adapters.kube.access import Access
from kubesnug.adapters.kube.client import Kube
from kubesnug.adapters.kube.enrolment import gates
from kubesnug.adapters.metrics.endpoint import Endpoint
from kubesnug.decisions.placement.placer import Placer
from kubesnug.drivers.control.fleet.autoscaler import Autoscaler
from kubesnug.drivers.control.state.mirror import Mirror
from kubesnug.drivers.control.state.observer import Observer
from kubesnug.model.actions import Verdict
from kubesnug.model.errors import InputError
from kubesnug.model.notation import quote
from kubesnug.model.objects import Pod
from kubesnug.model.settings import Settings
from kubesnug.model.settings.colocation import ColocationSettings
from kubesnug.model.settings.fleet import FleetSettings


class Explanation(NamedTuple):
    pod: Pod
    gates: list[str]
    time: float
    usage_from: str | None
    verdicts: list[Verdict]  # the best node first
    has_prometheus: bool


async def explain_pod(
    access: Access, settings: Settings, prometheus: Endpoint | None, namespace: str | None, name: str
) -> Explanation:
    async with Kube(access) as kube:
        mirror = Mirror(kube, settings.of(ColocationSettings))
        await mirror.load()
        row = _find(mirror, namespace or kube.credentials.namespace, name)
        async with Observer(kube, mirror, settings, prometheus) as observer:
            await observer.try_history()
            await observer.poll()
    pod, now = mirror.cluster.pods[row], time.time()
    Autoscaler(mirror, settings.of(FleetSettings)).observe(now)
    verdicts = Placer(observer.snapshot(), now).explain(row)
    return Explanation(pod, gates(mirror.pods[pod.uid]), now, observer.source, verdicts, prometheus is not None)


def _find(mirror: Mirror, namespace: str, name: str) -> int:
    namesakes = {pod.namespace: row for row, pod in mirror.cluster.pods if pod.name == name}
    if namespace not in namesakes:
        hint = f"; there is one in {', '.join(sorted(namesakes))} (choose with -n)" if namesakes else ""
        raise InputError(quote(name), f"no such pod waits or runs in namespace {quote(namespace)}{hint}")
    return namesakes[namespace]
