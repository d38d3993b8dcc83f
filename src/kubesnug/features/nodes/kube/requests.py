"""What a node autoscaler is told: a pod that only a new node can run, and marks on the nodes that it must keep."""

import math
from collections.abc import Collection
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct

from kubesnug.cluster.kube.client import STRATEGIC_MERGE
from kubesnug.cluster.kube.kinds import NODES, pod_path
from kubesnug.cluster.kube.moves import idle_container, pods_labelled
from kubesnug.cluster.kube.schema import KubePod, Meta
from kubesnug.cluster.kube.watch import list_items
from kubesnug.cluster.kube.writes import Write
from kubesnug.cluster.sweeper import Sweeper
from kubesnug.core.objects import InstanceType
from kubesnug.core.prices import SPOT_LABELS
from kubesnug.features.nodes.decisions.needs import SHARE_OF_NODE

# As a label it marks the pod, and as an annotation it holds the Record.
ORDER = "kubesnug.io/node-request"
FOR_RESTORE = "kubesnug-restore-"  # begins the names of the requests that `restore` makes, which have no Record
PRIORITY_CLASSES, PRIORITY_CLASS = "/apis/scheduling.k8s.io/v1/priorityclasses", "kubesnug-node-request"
REMOVE_PRIORITY_CLASS = Write("DELETE", f"{PRIORITY_CLASSES}/{PRIORITY_CLASS}")
LOWEST_HEEDED_PRIORITY = -10  # by Cluster Autoscaler and GKE
LONGEST_RUN = 60  # seconds; it then frees its node even if kubesnug has died
# Its value is a version and the marks that kubesnug set, so that nobody else's is ever removed.
KEPT, KEPT_VERSION = "kubesnug.io/kept", "v1"
MARKS = ("cluster-autoscaler.kubernetes.io/scale-down-disabled", "karpenter.sh/do-not-disrupt")
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
NAMESPACE_NAME = "kubernetes.io/metadata.name"
# The pods of Deployments, StatefulSets and Jobs each have one of these labels.
WORKLOAD_LABELS = ("pod-template-hash", "statefulset.kubernetes.io/pod-name", "batch.kubernetes.io/job-name")


class NodeRequestRecord(Struct, frozen=True):
    version: Literal[1]
    shape: InstanceType


class ClusterConventions(NamedTuple):
    """What a request must know of the cluster."""

    spot_keys: Collection[str] = ()  # the labels by which it marks spot nodes
    daemon_namespaces: Collection[str] = ()  # those with DaemonSets


def is_order(pod: KubePod, home: str) -> bool:
    return pod.metadata.namespace == home and ORDER in pod.metadata.labels


def shape_of(order: KubePod) -> InstanceType | None:
    """None where the record is missing, damaged or of another version."""
    try:
        return msgspec.json.decode(order.metadata.annotations.get(ORDER, ""), type=NodeRequestRecord).shape
    except (msgspec.DecodeError, RecursionError):
        return None


def add_priority_class() -> Write:
    body = {"metadata": {"name": PRIORITY_CLASS}, "value": LOWEST_HEEDED_PRIORITY, "preemptionPolicy": "Never"}
    return Write("POST", PRIORITY_CLASSES, body)


def order(meta: Meta, shape: InstanceType, conventions: ClusterConventions, image: str) -> Write:
    cpu, memory = (SHARE_OF_NODE * amount for amount in shape.allocatable)
    # GKE adds a node with GPUs only for a pod that asks for one.
    gpus = {name: "1" for name, amount in shape.extended.items() if name.endswith("/gpu") and amount >= 1}
    requests = {"cpu": f"{1000 * cpu:.0f}m", "memory": f"{memory:.0f}", **gpus}
    spec = {
        "containers": [idle_container(image, requests)],
        "nodeSelector": dict(shape.labels),
        "affinity": _affinity(shape, conventions),
        "tolerations": [{"key": each.key, "value": each.value, "effect": each.effect} for each in shape.taints],
        "priorityClassName": PRIORITY_CLASS,
        "activeDeadlineSeconds": LONGEST_RUN,
        "terminationGracePeriodSeconds": 0,
        "automountServiceAccountToken": False,
        "securityContext": {"runAsNonRoot": True, "runAsUser": 65535, "seccompProfile": {"type": "RuntimeDefault"}},
    }
    metadata = {
        "name": meta.name,
        "labels": {ORDER: "true", "app.kubernetes.io/managed-by": "kubesnug"},
        "annotations": {ORDER: msgspec.json.encode(NodeRequestRecord(1, shape)).decode()},
    }
    return Write("POST", f"/api/v1/namespaces/{meta.namespace}/pods", {"metadata": metadata, "spec": spec})


def _affinity(shape: InstanceType, conventions: ClusterConventions) -> dict[str, object]:
    not_spot = [
        {"key": key, "operator": "NotIn", "values": [SPOT_LABELS[key], SPOT_LABELS[key].upper()]}
        for key in conventions.spot_keys
        if key not in shape.labels
    ]
    on_demand = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": not_spot}]}}}
    return {"podAntiAffinity": {REQUIRED: _in_use(conventions)}, **(on_demand if not_spot else {})}


def _in_use(conventions: ClusterConventions) -> list[dict[str, object]]:
    """Terms for the pods that show a node to be in use. Karpenter ignores a pod that names nodes to avoid.

    No label tells a DaemonSet's pod: for an empty pool, Cluster Autoscaler tries pods with the template's labels alone.
    """
    shared = sorted(set(conventions.daemon_namespaces) - {"kube-system"})
    # The scheduler of Kubernetes 1.36 also tries the selector on no labels at all, which NotIn alone would match.
    others = [
        {"key": NAMESPACE_NAME, "operator": "NotIn", "values": ["kube-system", *shared]},
        {"key": NAMESPACE_NAME, "operator": "Exists"},
    ]
    terms: list[dict[str, object]] = [{"namespaceSelector": {"matchExpressions": others}, "labelSelector": {}}]
    for label in WORKLOAD_LABELS if shared else ():
        terms.append(
            {"namespaces": shared, "labelSelector": {"matchExpressions": [{"key": label, "operator": "Exists"}]}}
        )
    return [{"topologyKey": "kubernetes.io/hostname", **term} for term in terms]


def withdraw(order: Meta) -> Write:
    return Write("DELETE", pod_path(order))


def is_kept_by_others(node: Meta) -> bool:
    ours = node.annotations.get(KEPT, "").split()
    return any(node.annotations.get(mark) == "true" and mark not in ours for mark in MARKS)


def keep(node: Meta) -> Write:
    ours = [mark for mark in MARKS if mark not in node.annotations]
    return _annotate(node, {KEPT: " ".join([KEPT_VERSION, *ours]), **dict.fromkeys(ours, "true")})


def let_go(node: Meta) -> Write:
    ours = [mark for mark in MARKS if mark in node.annotations[KEPT].split() and node.annotations.get(mark) == "true"]
    return _annotate(node, dict.fromkeys([KEPT, *ours]))


def _annotate(node: Meta, annotations: dict[str, str | None]) -> Write:
    """It fails if the node has changed since it was read."""
    metadata = {"resourceVersion": node.resource_version, "annotations": annotations}
    return Write("PATCH", f"{NODES.path}/{node.name}", {"metadata": metadata}, STRATEGIC_MERGE)


async def withdraw_all(sweeper: Sweeper, made_before: float = math.inf) -> None:
    found = await pods_labelled(sweeper.kube, ORDER)
    ours = (pod.metadata for pod in found if shape_of(pod) or pod.metadata.name.startswith(FOR_RESTORE))
    await sweeper.send(
        {meta.path: withdraw(meta) for meta in ours if meta.created < made_before}, sweeper.swept.withdrawn
    )


async def remove_priority_class(sweeper: Sweeper) -> None:
    await sweeper.send({PRIORITY_CLASS: REMOVE_PRIORITY_CLASS}, [])


async def let_go_of_nodes(sweeper: Sweeper) -> None:
    nodes, _ = await list_items(sweeper.kube, NODES)
    kept = (node.metadata for node in nodes if KEPT in node.metadata.annotations)
    await sweeper.send({meta.name: let_go(meta) for meta in kept}, sweeper.swept.withdrawn)
