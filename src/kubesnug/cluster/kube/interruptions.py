"""How the clouds' termination handlers show on a node that it is about to be taken back."""

from kubesnug.cluster.kube.schema import KubeNode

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


def has_notice(node: KubeNode) -> bool:
    tainted = any(taint.key in TAINTS for taint in node.spec.taints)
    events = (each for each in node.status.conditions if each.type in CONDITIONS and each.status == "True")
    return tainted or any(not each.message.startswith(ADVICE) for each in events)
