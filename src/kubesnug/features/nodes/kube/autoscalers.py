"""How Cluster Autoscaler and Karpenter see a pod, and what they answer."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from http import HTTPStatus

from kubesnug.cluster.kube.client import STRATEGIC_MERGE, ApiError, Kube
from kubesnug.cluster.kube.kinds import Kind, pod_path
from kubesnug.cluster.kube.schema import KubePod, Meta, Object, Part
from kubesnug.cluster.kube.watch import list_items
from kubesnug.cluster.kube.writes import Write

# Whether a node is coming, by the source and the reason of an Event on the pod.
ANSWERS = {
    ("cluster-autoscaler", "TriggeredScaleUp"): True,
    ("cluster-autoscaler", "NotTriggerScaleUp"): False,
    ("karpenter", "Nominated"): True,
    ("karpenter", "FailedScheduling"): False,
}


class _EventSource(Part, frozen=True):
    component: str = ""


class _PodEvent(Object, frozen=True, rename="camel"):
    reason: str = ""
    source: _EventSource = _EventSource()
    last_timestamp: datetime | None = None


async def is_adding_node_for(kube: Kube, pod: Meta) -> bool | None:
    """By the node autoscaler's latest Event on the pod; None if there is none."""
    of_pod = Kind(f"/api/v1/namespaces/{pod.namespace}/events", _PodEvent, f"involvedObject.uid={pod.uid}")
    events, _ = await list_items(kube, of_pod)
    answers = [
        (each.last_timestamp.timestamp() if each.last_timestamp else each.metadata.created, answer)
        for each in events
        if (answer := ANSWERS.get((each.source.component, each.reason))) is not None
    ]
    return max(answers)[1] if answers else None


def awaits_autoscaler(pod: KubePod) -> bool:
    return not pod.spec.node_name and any(each.reason == "Unschedulable" for each in pod.status.conditions)


def withdraw_nomination(pod: Meta) -> Write:
    """It fails if the pod has changed since it was read."""
    body = {"metadata": {"resourceVersion": pod.resource_version}, "status": {"nominatedNodeName": None}}
    return Write("PATCH", f"{pod_path(pod)}/status", body, STRATEGIC_MERGE)


@contextmanager
def ignoring_races() -> Iterator[None]:
    """For a write to an object that may have changed or gone, which the next reconcile will show."""
    try:
        yield
    except ApiError as error:
        if error.status not in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
            raise
