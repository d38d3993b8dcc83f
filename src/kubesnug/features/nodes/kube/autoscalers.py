"""The traces that Cluster Autoscaler and Karpenter leave in a cluster."""

from datetime import datetime

from kubesnug.cluster.kube.client import Kube
from kubesnug.cluster.kube.kinds import Kind
from kubesnug.cluster.kube.schema import Meta, Object, Part
from kubesnug.cluster.kube.watch import list_items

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
