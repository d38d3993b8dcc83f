"""Why kubesnug acted or refused. Events, logs and reports all show this one record."""

import re
from collections.abc import Mapping
from enum import StrEnum
from typing import Self

from msgspec import Struct

from kubesnug.core.sentences import in_words


class ReasonCode(StrEnum):
    """A member is its stable code, what it means, and any clauses of its own for numbers (see sentences.py).

    A detail takes the place of what the meaning has in braces, follows one that ends in a colon, and else replaces it.
    """

    words: str
    clauses: tuple[str, ...]

    def __new__(cls, code: str, words: str = "", *clauses: str) -> Self:
        member = str.__new__(cls, code)
        member._value_, member.words, member.clauses = code, words, clauses
        return member

    def meaning(self, detail: str = "") -> str:
        if "{" in self.words:
            return re.sub(r"\{(.*)\}", lambda default: detail or default[1], self.words)
        if detail and self.words.endswith(":"):
            return f"{self.words} {detail}"
        return detail or self.words.removesuffix(":")


class Reason(ReasonCode):
    """Users' alerts and scripts match these values, so they never change."""

    # Why a node is refused.
    NODE_NOT_READY = "NodeNotReady", "the node is not ready:"
    NODE_CORDONED = "NodeCordoned", "the node is cordoned"
    UNTOLERATED_TAINT = "UntoleratedTaint", "the node has a taint that the pod does not tolerate:"
    NODE_AFFINITY = "NodeAffinityMismatch", "the node lacks the labels that the pod requires:"
    VOLUME_AFFINITY = "VolumeAffinityMismatch", "the node cannot reach the pod's volume"
    HOST_PORT_TAKEN = "HostPortTaken", "its host port is taken on the node:"
    POD_AFFINITY = "PodAffinityMismatch", "the pods that it must be near are elsewhere:"
    POD_ANTI_AFFINITY = "PodAntiAffinity", "anti-affinity keeps it from the pods there:"
    TOPOLOGY_SPREAD = (
        "TopologySpread",
        "the node would break its topology spread:",
        "the skew would be {skew}, of at most {max_skew}",
    )
    # passes once other nominated pods are bound; a new node would not help
    AWAITING_BINDING = "AwaitingBinding", "it waits for a moment:"
    NO_POD_SLOT = "NoPodSlot", "the node has no free pod slot", "it has {slots:slot}"
    REQUESTS_DO_NOT_FIT = (
        "RequestsDoNotFit",
        "its requests do not fit the node:",
        "it needs {needed}, and {free} is free",
    )
    OVER_LOAD_LINE = "OverLoadLine", "it would take the node over its load line"
    OVER_THRESHOLD = "OverThreshold", "the node's use is over a threshold:", "that is {percent}%, against {threshold}%"
    UNDER_PRESSURE = (
        "UnderPressure",
        "the node is short of PIDs, inodes or file descriptors",
        "it is at {of_threshold:share} of its threshold",
    )
    # What happened to a waiting pod.
    NOMINATED = "Nominated", "{a node} was chosen for it"
    NO_SAFE_NODE = "NoSafeNode", "no node is safe for it yet"
    CANNOT_JUDGE = "CannotJudge", "it is left to kube-scheduler, as kubesnug cannot judge it:"
    DEADLINE_PASSED = "DeadlinePassed", "it has waited for as long as it may, and is left to kube-scheduler:"
    NOMINATION_REFUSED = "NominationRefused", "the API server refused the chosen node, so kube-scheduler chooses:"
    # Why sizes, pods and nodes change.
    FOLLOWS_USE = "FollowsUse", "its requests follow its use:"
    RELIEF = "Relief", "its node is too full:", "the node is expected to use {percent_expected}% of that"
    CONSOLIDATION = (
        "Consolidation",
        "its node can be emptied:",
        "that takes {moves:move}, and saves {hourly_saving:money} an hour",
        "the node autoscaler must first evict {pods_left:pod} that kubesnug may not move",
    )
    NODE_NEEDED = "NodeNeeded", "a new {worker} node is needed", "it is for {pods:pod}"
    NODE_EMPTY = "NodeEmpty", "the node is empty, and is removed:", "that saves {price:money} an hour"
    # Why a container's size is kept, bounded or blocked.
    RIGHT_SIZED = "RightSized", "its size already suits its use"
    NO_DATA = "NoData", "its use has not been measured"
    NOT_ENOUGH_DATA = "NotEnoughData", "too little of its use has been measured"
    SHORT_HISTORY = "ShortHistory", "its history is too short for a cut"
    PARTIAL_DATA = "PartialData", "part of its history is missing, so nothing is cut"
    AT_FLOOR = "AtFloor", "its request is at the floor, the least that the settings allow"
    OOM_KILLED = (
        "OOMKilled",
        "it was killed for lack of memory, so it gets more",
        "its limit was {killed_at_memory} then",
    )
    OOM_CEILING = (
        "OOMCeiling",
        "it is still killed for lack of memory, and raises stop here",
        "the ceiling is {ceiling_memory}",
    )
    THROTTLED = "Throttled", "its CPU limit slows it down", "it is throttled in {throttled_share:share} of its periods"
    START_UP = (
        "StartUp",
        "it keeps enough CPU to start in time",
        "a start takes {core_seconds:core-second}, within {seconds:duration}",
    )
    JVM_HEAP = (
        "JVMHeap",
        "its memory is sized for its JVM's heap",
        "the heap may reach {heap_memory}",
        "the heap peaks at {heap_peak_memory}",
    )
    MEMORY_BUDGET = (
        "MemoryBudget",
        "it keeps the memory that it is set up to use",
        "that is {budget_memory}",
        "that takes {least_memory}",
    )
    UNSEEN_SETTINGS = "UnseenSettings", "a ConfigMap or a Secret may let it use more memory"
    GROWING = "Growing", "its memory grows steadily, and the size allows for that", "that adds {more_memory}"
    NEAR_LIMIT = "NearLimit", "its memory limit leaves little room", "it needs {needed_memory}"
    DOWNWARD_API = "DownwardAPI", "the program reads its own size, so that is kept"
    HEADROOM = "Headroom", "the pod does no work, and its requests hold room for others"
    WHOLE_CORES = "WholeCores", "it may have whole cores to itself, so they are kept"
    SIZES_MACHINE = "SizesMachine", "its requests set the size of its machine, so they are limits too"
    SYSTEM_NAMESPACE = "SystemNamespace", "the cluster depends on it, so its size is kept"
    SHARED_TEMPLATE = "SharedTemplate", "it shares its template with other workloads"
    HPA_CONVERTED = (
        "HPAConverted",
        "its HPA gets an absolute target, and scales at the same use",
        "the * target is {target_*} for each pod",
    )
    HPA_READS_IT = "HPAReadsIt", "an HPA reads the request, so it is kept"
    HPA_DEAD = "HPADead", "its HPA cannot scale, as a container lacks a request"
    INJECTED = "Injected", "the container is injected, so its size is set elsewhere"
    INIT_DOMINATES = "InitDominates", "an init container asks for more than the others together"
    POD_LEVEL_RESOURCES = "PodLevelResources", "the pod is sized as a whole, in spec.resources"
    NEXT_RUN = "NextRun", "running Jobs keep their sizes, and the next run gets the new ones"
    ROLLOUT_IN_PROGRESS = "RolloutInProgress", "a release is under way"
    LIMIT_RANGE_MIN = "LimitRangeMin", "a LimitRange's minimum bounds its size", "the minimum is {*}"
    LIMIT_RANGE_MAX = "LimitRangeMax", "a LimitRange's maximum bounds its size", "the maximum is {*}"
    LIMIT_RANGE_RATIO = (
        "LimitRangeRatio",
        "a LimitRange ties its request to its limit",
        "the limit may be {ratio} times the request",
    )
    QOS_KEPT = "QoSKept", "its size is held so that its QoS class stays"
    QOS_CHANGED = "QoSChanged", "its QoS class changes:"
    QUOTA_EXCEEDED = (
        "QuotaExceeded",
        "a rollout would exceed a quota:",
        "it needs {needed_*} of {allowed_*}, with {surge:extra pod}",
    )
    FITS_NO_NODE = "FitsNoNode", "it fits no node:"
    CLUSTER_FULL = (
        "ClusterFull",
        "the new requests no longer fit the nodes",
        "they grow by {net_growth_*}, and the nodes have {unrequested_*} left",
    )


class Why(Struct, frozen=True):
    reason: ReasonCode  # a Reason, or one of a feature's own
    detail: str = ""  # names the subject, such as a taint or a resource
    # Keys that end in "cpu" hold cores, and those that end in "memory" hold bytes.
    numbers: Mapping[str, float] = {}

    def __str__(self) -> str:
        return ": ".join(filter(None, [self.reason, self.message]))

    @property
    def message(self) -> str:
        """For where the reason is shown beside it."""
        return self.worded("")

    def sentence(self, currency: str = "") -> str:
        text = self.worded(currency) or self.reason
        starts_with_name = text.startswith("kubesnug") or (self.detail and self.reason.words.startswith("{"))
        return f"{text if starts_with_name else text[0].upper() + text[1:]}."

    def worded(self, currency: str) -> str:
        numbers = in_words(self.numbers, self.reason.clauses, currency)
        return "; ".join(filter(None, [self.reason.meaning(self.detail), *numbers]))


class FleetReason(ReasonCode):
    """Users' alerts and scripts match these values, so they never change."""

    # Why a node is asked for.
    FORECAST = (
        "ForecastReplicas",
        "a new {worker} node is needed for replicas that are expected soon",
        "it is for {pods:pod}",
    )
    HEADROOM = (
        "Headroom",
        "a spare {worker} node is asked for, so that new pods need not wait",
        "the others are {packing:percent} full",
    )
    WAKE_ROOM = (
        "WakeRoom",
        "a spare {worker} node is asked for, so that sleeping apps can wake",
        "it is for {pods:pod}, with {cpu} of CPU and {memory} of memory",
    )
    # How that ends.
    ARRIVED = "NodeArrived", "the node that was asked for has come:", "that took {seconds:duration}"
    NOT_COMING = "NodeNotComing", "the node that was asked for is not coming:"
    NOT_NEEDED = "NodeNotNeeded", "the node that was asked for is no longer needed"
    # What the node autoscaler is told.
    KEPT = "NodeKept", "the node autoscaler is told to keep the node:"
    RELEASED = "NodeReleased", "the node autoscaler may remove the node again"
    # Why a node is refused.
    SPOT_NOT_TOLERATED = "SpotNotTolerated", "it is a spot node, which the pod may not use"
    SPOT_SHARE = "SpotShare", "enough of its workload is on spot nodes", "at most {most:percent} may be"
    OVERFLOW_ONLY = "OverflowOnly", "the node is only for pods that find no other"
    # Why a pod goes where it goes.
    OVERFLOW = (
        "Overflow",
        "no other node has room, so it goes to {an overflow node}",
        "that costs {hourly_price:money} an hour",
    )
    BACK_FROM_OVERFLOW = "BackFromOverflow", "there is room for it on an ordinary node again:"
    INTERRUPTED = "Interrupted", "the cloud is about to take its node back:"
    DRAINED = "NodeDrained", "the node autoscaler is draining its node, and no other replica would serve:"
