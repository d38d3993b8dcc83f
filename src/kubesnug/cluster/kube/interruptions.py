"""How a node shows that the cloud is about to take it back, or that its autoscaler is draining it."""

from kubesnug.cluster.kube.schema import KubeNode
from kubesnug.core.objects import CLUSTER_AUTOSCALER_DRAINS

TAINTS = (
    "aws-node-termination-handler/spot-itn",
    "aws-node-termination-handler/asg-lifecycle-termination",
    "cloud.google.com/impending-node-termination",
    "cloudprovider.azure.microsoft.com/draining",
    "remediator.kubernetes.azure.com/unschedulable",
)
# Of AKS' node problem detector. Its VMEventScheduled also stands for pauses of a few seconds.
CONDITIONS = ("PreemptionScheduled", "PreemptScheduled", "TerminateScheduled")
# It sets the first for mere advice too, which only the message tells apart.
ADVICE = "SpotRebalanceRecommendation"
DRAIN_TAINTS = ("karpenter.sh/disrupted", CLUSTER_AUTOSCALER_DRAINS)


def is_being_drained(node: KubeNode) -> bool:
    return any(taint.key in DRAIN_TAINTS for taint in node.spec.taints)


def evictions_have_begun(node: KubeNode) -> bool:
    """Of one that is being drained. Karpenter first waits for any replacement, and then deletes the node."""
    deleted = node.metadata.deletion_timestamp is not None
    return deleted or any(taint.key == CLUSTER_AUTOSCALER_DRAINS for taint in node.spec.taints)


def has_notice(node: KubeNode) -> bool:
    tainted = any(taint.key in TAINTS for taint in node.spec.taints)
    events = (each for each in node.status.conditions if each.type in CONDITIONS and each.status == "True")
    return tainted or any(not each.message.startswith(ADVICE) for each in events)
