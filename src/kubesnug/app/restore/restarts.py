"""Replaces pods that cannot get their original size back in place, as gently as a release or a drain would."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from kubesnug.cluster.changes import Changes
from kubesnug.cluster.evictor import evict
from kubesnug.cluster.kube.client import STRATEGIC_MERGE, Kube
from kubesnug.cluster.kube.convert import asks_to_stay
from kubesnug.cluster.kube.schema import KubePod
from kubesnug.cluster.kube.writes import timestamp
from kubesnug.core.objects import Workload
from kubesnug.features.sizing.controller.pod import SizedPod

AT_ONCE = 10


class Restart(NamedTuple):
    pod: KubePod
    ready: int  # how many of its workload's pods were, itself included
    bound: int


def why_it_stays(pod: KubePod) -> str:
    if (owner := pod.metadata.controller) is None:
        return "nothing would replace it, so make it again yourself"
    if owner.kind == "Job":
        return "it keeps its size until its Job ends"
    return "it is marked as not to be disrupted, so replace it yourself" if asks_to_stay(pod) else ""


class Restarts:
    """One pod of a workload at a time, and the next once its successor is Ready."""

    def __init__(self, kube: Kube) -> None:
        self.under_way: dict[Workload, Restart] = {}
        self._kube, self._changes = kube, Changes.direct(kube)
        self._pods: Mapping[Workload, Sequence[KubePod]] = {}

    def follow(self, pods: Mapping[Workload, Sequence[KubePod]]) -> list[KubePod]:
        """Returns the pods that have been replaced since the last call."""
        self._pods, done = pods, []
        for workload, restart in list(self.under_way.items()):
            others = self._others(workload, restart.pod)
            if len(others) == len(pods.get(workload, ())) and sum(each.ready for each in others) >= restart.ready:
                done.append(self.under_way.pop(workload).pod)
        return done

    def unplaced(self) -> Iterator[KubePod]:
        """The successors that have no node yet. The old pod stands for one that has not been made."""
        for workload, restart in self.under_way.items():
            if _bound(others := self._others(workload, restart.pod)) < restart.bound:
                yield next((each for each in others if not each.spec.node_name), restart.pod)

    def may_begin(self, replica: SizedPod) -> bool:
        return replica.workload not in self.under_way and len(self.under_way) < AT_ONCE

    async def begin(self, replica: SizedPod) -> None:
        """An eviction honours disruption budgets. A Deployment's only Ready pod is rolled, so that it is never down."""
        pod, workload = replica.source, replica.workload
        if workload.kind == "Deployment" and not any(each.ready for each in self._others(workload, pod)):
            annotations = {"kubectl.kubernetes.io/restartedAt": timestamp(self._kube.clock.now())}
            path = f"/apis/apps/v1/namespaces/{workload.namespace}/deployments/{workload.name}"
            body = {"spec": {"template": {"metadata": {"annotations": annotations}}}}
            await self._kube.send("PATCH", path, body, content_type=STRATEGIC_MERGE)
        else:
            await evict(self._changes, pod.metadata)
        before = self._pods[workload]
        self.under_way[workload] = Restart(pod, sum(each.ready for each in before), _bound(before))

    def _others(self, workload: Workload, pod: KubePod) -> list[KubePod]:
        return [each for each in self._pods.get(workload, ()) if each.metadata.uid != pod.metadata.uid]


def _bound(pods: Sequence[KubePod]) -> int:
    return sum(bool(each.spec.node_name) and not each.metadata.deletion_timestamp for each in pods)
