"""What a user can set about moving running pods."""

from enum import StrEnum
from typing import Annotated

from msgspec import Struct

from kubesnug.core.fields import Count, Duration, Factor, Percent, about
from kubesnug.core.settings import PlaceholderSettings
from kubesnug.core.units import MINUTE, Scarce

# Without a target of its own, a rule relieves a node down to this share of its threshold.
TARGET_SHARE = 0.9


class WorkloadClass(StrEnum):
    ANY = "any"
    ONLINE = "online"
    OFFLINE = "offline"


class PressureRule(Struct, frozen=True, kw_only=True, rename="camel"):
    resource: Annotated[Scarce, about("What is measured, as a share of the whole machine's.")]
    threshold: Annotated[Percent, about("From here the node takes no pod, and pods are moved off it.")]
    target: Annotated[Percent | None, about("Moving stops here. Nine tenths of the threshold if left out.")] = None
    weight: Annotated[Factor, about("What easing it counts for when pods are chosen. 0 turns it off.")] = 1.0
    node_labels: Annotated[dict[str, str], about("The node pool that the rule is for. All nodes if left out.")] = {}
    workload_class: Annotated[WorkloadClass, about("The pods that leave at this threshold.")] = WorkloadClass.ANY

    def __post_init__(self) -> None:
        if self.threshold <= 1:
            raise ValueError("threshold is in percent, and one of 1 or less would close every node")
        if not 0 < self.relieved_to < self.threshold:
            raise ValueError("target must be above 0 and below threshold, or a moved pod would have to move again")

    @property
    def relieved_to(self) -> float:
        return TARGET_SHARE * self.threshold if self.target is None else self.target


# CPU and memory are kept by the load line, so theirs lie above where it usually is.
BUILT_IN_RULES = (
    PressureRule(resource=Scarce.CPU, threshold=98),
    PressureRule(resource=Scarce.MEMORY, threshold=95, weight=4),
    PressureRule(resource=Scarce.FILE_DESCRIPTORS, threshold=85),
    PressureRule(resource=Scarce.INODES, threshold=85),
    PressureRule(resource=Scarce.PIDS, threshold=85),
)


class MoveSettings(PlaceholderSettings, frozen=True, kw_only=True, rename="camel"):
    enabled: Annotated[bool, about("Whether `run` moves pods at all, also off interrupted nodes.")] = True
    relief: Annotated[bool, about("Move pods off nodes that are about to cross their line or a threshold.")] = True
    defragment: Annotated[bool, about("Move pods to make room for one that fits on no node.")] = True
    repack: Annotated[bool, about("Empty nodes where the saving pays for the moves.")] = True
    scratch_volumes: Annotated[bool, about("Move pods whose emptyDir volumes are scratch.")] = True
    budgeted_lone_replicas: Annotated[
        bool, about("Move a lone replica under `minAvailable: 1`, its replacement first.")
    ] = True
    stateful_sets: Annotated[
        bool, about("To free a node, move pods of replicated StatefulSets that have a budget.")
    ] = True
    allow_downtime: Annotated[bool, about("To free a node, move lone pods that must stop before they start again.")] = (
        False
    )
    kube_system: Annotated[bool, about("To free a node, move the pods of Deployments in kube-system.")] = False
    pressure: Annotated[tuple[PressureRule, ...], about("Thresholds. A later rule replaces an earlier one.")] = ()
    kubelet_summary: Annotated[bool, about("Read inodes and PIDs from kubelets, which needs nodes/proxy.")] = False
    interval: Annotated[Duration, about("The shortest time between two reconciles of moves.")] = 2.0
    sustained: Annotated[Duration, about("How long readings must show overload. A third of it for memory.")] = 45.0
    settle: Annotated[Duration, about("How long a new pod runs before its readings count for moves.")] = 1.0 * MINUTE
    at_once: Annotated[Count, about("The most pods that are being replaced at a time, for each purpose.")] = 10
    timeout: Annotated[Duration, about("How long a replacement may take to be Ready.")] = 5.0 * MINUTE
    cooldown: Annotated[Duration, about("How long a pod that has been moved stays, even on a busy node.")] = (
        10.0 * MINUTE
    )
    retry_after: Annotated[Duration, about("How long a pod stays after its move was given up.")] = 1.0 * MINUTE
    repack_every: Annotated[
        Duration, about("The time between two searches for nodes to empty, once little is wasted.")
    ] = 15.0 * MINUTE
    least_node_age: Annotated[Duration, about("A younger node is not emptied.")] = 30.0 * MINUTE
    least_saving: Annotated[Factor, about("A node is not emptied to save less than this an hour.")] = 0.005
    keep_empty: Annotated[Duration, about("How long an emptied node takes only what fits nowhere else.")] = (
        20.0 * MINUTE
    )

    def __post_init__(self) -> None:
        if not (self.interval and self.timeout):
            raise ValueError("interval and timeout must be above 0")
