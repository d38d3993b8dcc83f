"""The tables that make up a cluster's state."""

import numpy as np
from msgspec import Struct

from kubesnug.core.arrays import Floats, Ints, Mask
from kubesnug.core.constraints import Constraints
from kubesnug.core.objects import Node, Pod
from kubesnug.core.table import Table

NOWHERE = -1
# In cores, from a sixteenth to 45.
JUMP_SIZES_PER_DOUBLING = 2
JUMP_SIZES = 2 ** (np.arange(20) / JUMP_SIZES_PER_DOUBLING) / 16


class Profile(Struct, frozen=True, cache_hash=True):
    """What other pods' constraints can see of a pod. Replicas share one, so a selector is matched once for all."""

    namespace: str
    labels: tuple[tuple[str, str], ...]
    constraints: Constraints
    terminating: bool

    @classmethod
    def of(cls, pod: Pod) -> "Profile":
        return cls(pod.namespace, tuple(sorted(pod.labels.items())), pod.constraints, pod.terminating)


class Profiles(Table[Profile, Profile]):
    pod_count: Ints

    def __init__(self) -> None:
        super().__init__()
        self._add_column("pod_count", 0, np.int64)

    def acquire(self, profile: Profile) -> int:
        row = self.rows.get(profile)
        if row is None:
            row = self.put(profile, profile)
        self.pod_count[row] += 1
        return row

    def release(self, row: int) -> None:
        self.pod_count[row] -= 1
        if not self.pod_count[row]:
            self.drop(self[row])


class Pods(Table[str, Pod]):
    """Pods by uid."""

    node: Ints  # where the pod runs or is booked; NOWHERE while it waits
    workload: Ints  # row in the cluster's history
    profile: Ints
    image: Ints  # equal for pods that run the same images; zero when they are not known
    managed: Mask  # placed, sized and moved by the load line, which an offline pod is not
    movable: Mask
    never_moves: Mask
    anchor: Ints  # an Anchor
    daemon: Mask  # is no reason to keep its node, and goes when the node goes; so does an offline pod
    offline: Mask
    colocated: Mask  # left out of its node's sums, so that decisions about online pods do not see it
    held: Mask  # has been refused by every node
    waits_for_node: Mask  # its owner would rather have it wait than start over the load line
    awaits_resize: Mask  # the node that it should go to is filled by raised requests
    over_line_at: Floats  # when it was started on a node over its line, for want of a better one
    ends_at: Floats
    asked: Floats  # the requests that its owner wrote
    declared: Floats
    requests: Floats  # [pod, resource]; follows resizes, while the Pod keeps what it was put with
    limits: Floats  # infinite where there is none
    usage: Floats  # the latest sample; NaN before the first
    measured_at: Floats
    predecessor_memory: Floats  # the last sample of the StatefulSet's pod that had its name; NaN without one
    # The latest run of samples in which memory has only risen.
    rises: Ints
    rising_since: Floats
    rising_from: Floats
    risen_at: Floats
    placed_at: Floats
    resized_at: Floats
    # Of offline pods.
    squeezable: Mask
    yields: Mask  # may be evicted now
    may_buy: Mask  # its queue may cause the purchase of nodes
    ousted: Mask  # an online pod waits for its room
    # Written by the forecast.
    forecast: Mask  # has futures
    futures: Floats  # [pod, resource, future]: possible levels of use in the coming hours
    surprise: Floats  # [pod, resource]: the variance of bursts beyond those futures
    variance: Floats  # of its CPU use from second to second
    jumps: Floats  # [pod, size]: the chance that its use rises by more than each of JUMP_SIZES; CPU's, then memory's
    stake: Floats  # what its overload counts for: 1, and more once it has had more than its share

    def __init__(self, futures: int) -> None:
        super().__init__()
        for name in ("node", "workload", "profile"):
            self._add_column(name, NOWHERE, np.int32)
        self._add_column("ends_at", np.inf, np.float64)
        for name in ("image", "rises", "anchor"):
            self._add_column(name, 0, np.int64)
        self._add_column("stake", 1, np.float64)
        for name in ("rising_since", "rising_from", "risen_at", "variance"):
            self._add_column(name, 0, np.float64)
        for name in ("managed", "movable", "daemon", "offline", "held", "waits_for_node", "awaits_resize", "forecast"):
            self._add_column(name, False, np.bool_)
        for name in ("colocated", "squeezable", "yields", "may_buy", "ousted", "never_moves"):
            self._add_column(name, False, np.bool_)
        for name in ("asked", "declared", "requests", "limits", "surprise"):
            self._add_column(name, 0, np.float64, 2)
        self._add_column("usage", np.nan, np.float64, 2)
        self._add_column("predecessor_memory", np.nan, np.float64)
        for name in ("measured_at", "placed_at", "resized_at", "over_line_at"):
            self._add_column(name, -np.inf, np.float64)
        self._add_column("futures", 0, np.float32, 2, futures)
        self._add_column("jumps", 0, np.float32, 2 * len(JUMP_SIZES))

    @property
    def terminating(self) -> Mask:
        return self.derived("terminating", lambda pod: pod.terminating, np.bool_)

    @property
    def priority(self) -> Ints:
        return self.derived("priority", lambda pod: pod.priority, np.int64)


class Nodes(Table[str, Node]):
    """Nodes by name."""

    allocatable: Floats  # [node, resource]
    advertised: Floats  # requests fit against this, and load against allocatable
    reserved: Floats
    slots: Ints
    price: Floats
    created: Floats
    open: Mask  # ready and not cordoned
    permanent: Mask  # the node autoscaler will not remove it
    anchor: Ints  # the firmest of its pods'
    surplus: Ints  # zero for a node that will stay; the higher, the sooner it should go
    usage: Floats  # the latest sample of the whole machine; NaN before the first
    measured_at: Floats
    offline_usage: Floats  # the part of that which is its offline pods'
    offline_usage_at: Floats
    departed_memory: Floats  # what the pods that have just left were using; its sample may still hold that
    departed_at: Floats
    cpu_pressure: Floats  # PSI: the share of time in which a task waits for a CPU; NaN where it is not reported
    pressure: Floats  # use of file descriptors, inodes or PIDs, over its threshold; from 1 the node takes no pod
    history: Ints  # row in the cluster's two node histories
    # Sums over the node's pods other than offline pods, kept current as they come and go.
    pod_count: Ints
    requested: Floats
    declared: Floats
    futures: Floats  # also holds load that no pod explains
    surprise: Floats
    variance: Floats
    jumps: Floats
    stake: Floats
    # Written by the forecast.
    stale: Mask  # has no recent sample, so it is judged by requests
    risk: Floats  # of overload; NaN from any change until it is next needed

    def __init__(self, futures: int) -> None:
        super().__init__()
        for name in ("allocatable", "advertised", "reserved", "requested", "declared", "surprise", "offline_usage"):
            self._add_column(name, 0, np.float64, 2)
        for name in ("slots", "pod_count", "history", "anchor", "surplus"):
            self._add_column(name, 0, np.int64)
        for name in ("price", "created", "stake", "pressure", "offline_usage_at", "departed_memory", "departed_at"):
            self._add_column(name, 0, np.float64)
        for name in ("open", "permanent", "stale"):
            self._add_column(name, False, np.bool_)
        self._add_column("usage", np.nan, np.float64, 2)
        self._add_column("measured_at", -np.inf, np.float64)
        self._add_column("variance", 0, np.float64)
        for name in ("risk", "cpu_pressure"):
            self._add_column(name, np.nan, np.float64)
        self._add_column("futures", 0, np.float32, 2, futures)
        self._add_column("jumps", 0, np.float32, 2 * len(JUMP_SIZES))
