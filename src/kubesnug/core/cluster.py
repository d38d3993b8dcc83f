"""The snapshot that decisions work on. It is updated event by event and never rebuilt."""

import copy
from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from hashlib import blake2b

import numpy as np

from kubesnug.core.actions import NodeDemand, Release, Room
from kubesnug.core.arrays import Floats, Ints, Mask
from kubesnug.core.columns import NOWHERE, Nodes, Pods, Profile, Profiles
from kubesnug.core.forecast.similar import SimilarWorkloads
from kubesnug.core.objects import InstanceType, Node, Pod, Workload
from kubesnug.core.sizes import KeptRequests
from kubesnug.core.units import MEMORY, MINUTE, Amount
from kubesnug.core.usage import Usage

FUTURES = 128
# How long after a pod's last sample its node's samples may still hold it.
DEPARTURE_LAG = MINUTE
MOST_PREDECESSORS = 10_000


class Cluster:
    def __init__(self, futures: int = FUTURES) -> None:
        self.nodes = Nodes(futures)
        self.pods = Pods(futures)
        self.profiles = Profiles()
        self.namespaces: dict[str, Mapping[str, str]] = {}  # labels by name; replace a value, never edit it
        self.usage = Usage(self.pods, self.nodes)
        self.similar = SimilarWorkloads()  # written by the forecast
        self.expected_replicas: dict[Workload, int] = {}  # pods that a forecast or a schedule will soon add
        # What one feature has decided and others go by. Replace a value and never edit it, as forks share it.
        self.scales_down = True  # a node autoscaler removes empty nodes
        self.catalog: Sequence[InstanceType] = ()  # the nodes that can be asked for
        self.prices: Mapping[str, float] = {}  # an hour, by node
        self.node_demand = NodeDemand()
        self.queued_pods: Sequence[Sequence[Pod]] = ()  # by job: not made yet, as their queue lacks nodes for them
        self.wake_room = Room()  # kept for apps that sleep
        self.making_room_for: Set[Workload] = frozenset()  # moves under way free room for a waiting pod of each
        self.next_requests: Mapping[Workload, Amount] = {}  # after admission; not of DaemonSets
        self.kept_requests: Mapping[Workload, KeptRequests] = {}
        # By uid: the pods that leave the gate once their requests are raised, and for each that sizing has seen to,
        # why they fall short, if they do. None while sizing does not run.
        self.raises_wanted: Mapping[str, Release] = {}
        self.raises_done: Mapping[str, tuple[Release, str]] | None = None
        self.ranked_at: object = None  # what the nodes' `anchor` and `surplus` were worked out from
        self._predecessors: dict[tuple[Workload, str], float] = {}  # their memory, by name
        # Watches are not ordered against each other, so a pod can be seen before its node.
        self._ahead_of_node: defaultdict[str, set[str]] = defaultdict(set)

    def put_node(self, node: Node) -> int:
        nodes = self.nodes
        row = nodes.put(node.name, node)
        nodes.allocatable[row], nodes.reserved[row], nodes.slots[row] = node.allocatable, node.reserved, node.slots
        nodes.price[row], nodes.created[row] = node.price, node.created
        nodes.advertised[row], nodes.risk[row] = node.advertised or node.allocatable, np.nan
        nodes.open[row] = node.ready and not node.cordoned
        nodes.history[row] = self.usage.node_minutes.row(node.name)
        self.usage.node_day.row(node.name)
        for uid in self._ahead_of_node.pop(node.name, ()):
            self.assign(self.pods.rows[uid], row)
        return row

    def drop_node(self, name: str) -> None:
        for pod in self.pods_on(self.nodes.rows[name]):
            self.unassign(pod)
            self._ahead_of_node[name].add(self.pods[pod].uid)
        for table in (self.nodes, self.usage.node_minutes, self.usage.node_day):
            table.drop(name)

    def put_pod(self, pod: Pod, now: float) -> int:
        """Add or update a pod, on the node that it names. An update keeps its samples and its forecast."""
        pods = self.pods
        was_on, anchor = NOWHERE, None
        if (known := pods.rows.get(pod.uid)) is not None:
            was_on, anchor = pods.node[known], pods[known].anchor
            self._lift(known)
        profile = self.profiles.acquire(Profile.of(pod))
        if known is not None:
            self.profiles.release(pods.profile[known])
        row = pods.put(pod.uid, pod)
        pods.profile[row], pods.workload[row] = profile, self.usage.workloads.row(pod.workload)
        pods.requests[row], pods.limits[row], pods.image[row] = pod.requests, pod.limits, _image_code(pod)
        pods.managed[row], pods.daemon[row] = pod.managed and not pod.colocated, pod.daemon or pod.colocated
        pods.offline[row], pods.colocated[row], pods.ends_at[row] = pod.offline, pod.colocated, pod.ends_at
        pods.yields[row] &= pod.colocated
        pods.asked[row], pods.declared[row] = pod.asked or pods.requests[row], pod.declared or pods.requests[row]
        pods.movable[row] = pod.managed and not (pod.pinned or pod.daemon or pod.colocated or pod.terminating)
        pods.never_moves[row] = pod.never_moves
        if pod.anchor is not anchor:  # otherwise it keeps what moves have found
            pods.anchor[row] = pod.anchor
        if known is None:
            pods.predecessor_memory[row] = self._predecessors.get((pod.workload, pod.name), np.nan)
        if pod.node is not None:
            node = self.nodes.rows.get(pod.node)
            if node != was_on:
                pods.placed_at[row] = now if pod.started is None else pod.started
                first = self.usage.workloads.first_placed_at
                first[pods.workload[row]] = min(first[pods.workload[row]], pods.placed_at[row])
            if node is None:
                self._ahead_of_node[pod.node].add(pod.uid)
            else:
                self.assign(row, node)
        return row

    def drop_pod(self, uid: str) -> None:
        row = self.pods.rows[uid]
        self._note_departure(row)
        self._lift(row)
        self.profiles.release(self.pods.profile[row])
        self.pods.drop(uid)

    def assign(self, pod: int, node: int) -> None:
        """Count a pod on this node, and no longer on any other."""
        self.unassign(pod)
        self.pods.node[pod] = node
        self._tally(pod, node, 1)

    def unassign(self, pod: int) -> None:
        node = self.pods.node[pod]
        if node != NOWHERE:
            self._tally(pod, node, -1)
            self.pods.node[pod] = NOWHERE

    def resize(self, pod: int, requests: Floats, now: float) -> None:
        node = self.pods.node[pod]
        if node != NOWHERE and not self.pods.colocated[pod]:
            self.nodes.requested[node] += requests - self.pods.requests[pod]
        self.pods.requests[pod] = requests
        self.pods.resized_at[pod] = now

    def pods_on(self, node: int) -> Ints:
        return np.flatnonzero(self.pods.node == node)

    @property
    def online_count(self) -> int:
        return len(self.pods) - int(np.count_nonzero(self.pods.colocated))

    @property
    def staying_nodes(self) -> Mask:
        """The nodes that are paid for whether or not they hold a pod."""
        return self.nodes.permanent if self.scales_down else self.nodes.live

    def placed_offline_pods(self) -> Ints:
        return np.flatnonzero(self.pods.colocated & (self.pods.node != NOWHERE))

    def fork(self) -> "Cluster":
        """A copy to try decisions on, which another thread may use. Record no samples through it."""
        twin = copy.copy(self)
        twin.nodes, twin.pods, twin.profiles = self.nodes.fork(), self.pods.fork(), self.profiles.fork()
        twin.usage = self.usage.fork(twin.pods, twin.nodes)
        twin._predecessors = dict(self._predecessors)
        twin._ahead_of_node = defaultdict(set, {name: set(uids) for name, uids in self._ahead_of_node.items()})
        return twin

    def _note_departure(self, pod: int) -> None:
        nodes, node, seen_at = self.nodes, self.pods.node[pod], self.pods.measured_at[pod]
        if (item := self.pods[pod]).started is not None:
            self.usage.workloads.first_placed_at[self.pods.workload[pod]] = -np.inf
        if node != NOWHERE and np.isfinite(seen_at):
            if item.workload.kind == "StatefulSet":
                self._predecessors[item.workload, item.name] = float(self.pods.usage[pod, MEMORY])
                if len(self._predecessors) > MOST_PREDECESSORS:
                    del self._predecessors[next(iter(self._predecessors))]
            nodes.departed_memory[node] *= seen_at - nodes.departed_at[node] < DEPARTURE_LAG
            nodes.departed_memory[node] += self.pods.usage[pod, MEMORY]
            nodes.departed_at[node] = max(nodes.departed_at[node], seen_at)

    def _lift(self, pod: int) -> None:
        self.unassign(pod)
        for name, waiting in list(self._ahead_of_node.items()):
            waiting.discard(self.pods[pod].uid)
            if not waiting:
                del self._ahead_of_node[name]

    def _tally(self, pod: int, node: int, sign: int) -> None:
        pods, nodes = self.pods, self.nodes
        if pods.colocated[pod]:
            return
        nodes.pod_count[node] += sign
        nodes.requested[node] += sign * pods.requests[pod]
        nodes.declared[node] += sign * pods.declared[pod]
        nodes.futures[node] += sign * pods.futures[pod]
        nodes.surprise[node] += sign * pods.surprise[pod]
        nodes.variance[node] += sign * pods.variance[pod]
        nodes.jumps[node] += sign * pods.jumps[pod]
        nodes.stake[node] += sign * pods.stake[pod]
        nodes.risk[node] = np.nan


def _image_code(pod: Pod) -> int:
    images = " ".join(sorted(each.image for each in pod.containers if each.role == "app" and each.image))
    return int.from_bytes(blake2b(images.encode(), digest_size=7).digest()) if images else 0
