"""Keeps HPAs from misreading small requests while no controller runs."""

from collections import defaultdict
from dataclasses import replace
from functools import partial

from kubesnug.cluster.changes import Changes
from kubesnug.cluster.hpa_writes import patch_hpa
from kubesnug.cluster.kube.client import Kube
from kubesnug.cluster.kube.hpa import HPAS, Hpa
from kubesnug.cluster.kube.kinds import PODS
from kubesnug.cluster.kube.listers import Listers
from kubesnug.cluster.kube.size_records import claimed_record
from kubesnug.cluster.kube.watch import list_items
from kubesnug.cluster.sweeper import Sweeper
from kubesnug.core.objects import Workload
from kubesnug.features.sizing.controller.pod import SizedPod, trigger_for
from kubesnug.features.sizing.kube.hpa_targets import conversion_patch, is_convertible, percentage_targets
from kubesnug.features.sizing.model.workloads import HpaTarget
from kubesnug.features.sizing.settings import SizingSettings


async def convert_reverted_hpas(sweeper: Sweeper, settings: SizingSettings) -> None:
    """An apply that the webhook missed has put a percentage back, which reads a cut pod as many times too busy."""
    reverted: defaultdict[str, list[Hpa]] = defaultdict(list)
    with sweeper.attempt("every HPA"):
        for hpa in (await list_items(sweeper.kube, HPAS))[0]:
            if _reverted(hpa, settings):
                reverted[hpa.metadata.namespace].append(hpa)
    for namespace, hpas in reverted.items():
        with sweeper.attempt(f"every HPA in {namespace}"):
            replicas = await _replicas(sweeper.kube, namespace)
            changes = {
                hpa.metadata.path: partial(_convert, sweeper.kube, hpa, values)
                for hpa in hpas
                if (values := _values(_reverted(hpa, settings), replicas[hpa.workload]))
            }
            await sweeper.make(changes, sweeper.swept.converted)


def _reverted(hpa: Hpa, settings: SizingSettings) -> list[HpaTarget]:
    targets = (each.original for each in percentage_targets(hpa) if each.reverted)
    return [each for each in targets if is_convertible(each, settings)]


async def _replicas(kube: Kube, namespace: str) -> defaultdict[Workload, list[SizedPod]]:
    """Oldest first. Their records need no seal, as a forged one changes only its author's own HPA."""
    found, _ = await list_items(kube, replace(PODS, path=f"/api/v1/namespaces/{namespace}/pods"))
    replicas, listers = defaultdict(list), Listers()
    for pod in sorted(found, key=lambda each: each.metadata.created):
        workload = listers.workload_of(pod.metadata)
        replicas[workload].append(SizedPod.of(pod, workload, claimed_record(pod.metadata)))
    return replicas


def _values(targets: list[HpaTarget], group: list[SizedPod]) -> dict[HpaTarget, float]:
    misread = (target for target in targets if any(pod.misleads(target, pod.sizes) for pod in group))
    return {target: trigger for target in misread if (trigger := trigger_for(group, target))}


async def _convert(kube: Kube, hpa: Hpa, values: dict[HpaTarget, float]) -> None:
    await patch_hpa(Changes.direct(kube), hpa, conversion_patch(hpa, values))
