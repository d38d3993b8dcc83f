"""The control plane, the kubelets and their meters. They keep a snapshot as the informers do for a real cluster."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from kubesnug.cluster.simulated.autoscaler import AUTOSCALER_SCAN, SimulatedAutoscaler, nodes_that_fit
from kubesnug.cluster.simulated.disruption import DisruptionBudget, ReplacementStrategy, usual_strategy
from kubesnug.cluster.simulated.drainer import Drainer
from kubesnug.core.actions import Action, AddNode, RemoveNode
from kubesnug.core.arrays import Floats, Ints
from kubesnug.core.cluster import Cluster
from kubesnug.core.columns import NOWHERE
from kubesnug.core.objects import Container, Pod, Workload
from kubesnug.core.reasons import Reason, Why
from kubesnug.core.sizes import SizeRecord
from kubesnug.core.units import CPU, MINUTE, RESOURCES, Amount

POD_START = 20.0  # from binding to Ready
NOTICE = 2 * MINUTE  # of an interruption, as on AWS
UNSIZED = SizeRecord(version=1, containers={}, at=0.0)


@dataclass(slots=True)
class PodState:
    """What the snapshot does not hold of a pod."""

    replica: int
    record: SizeRecord = UNSIZED


class SimulatedCluster:
    """A replica is a place for one pod, which successive pods fill. Replicas are numbers, and pods are rows.

    A pod has one container, stops at once, is resized at once, and is never preempted or killed.
    """

    def __init__(
        self,
        replicas: Sequence[Pod],
        autoscaler: SimulatedAutoscaler,
        now: float,
        budgets: Sequence[DisruptionBudget] = (),
        strategies: Mapping[Workload, ReplacementStrategy] | None = None,
    ) -> None:
        self.cluster, self.autoscaler, self.now = Cluster(), autoscaler, now
        self.on_action: Callable[[Action], None] = lambda _: None  # told while the pod is still there
        self.templates = list(map(_as_template, replicas))
        self.strategies = [(strategies or {}).get(pod.workload, usual_strategy(pod)) for pod in replicas]
        self.budgets: list[list[DisruptionBudget]] = [[] for _ in replicas]
        self.current = np.full(len(replicas), NOWHERE)  # each replica's pod
        self.ready = np.zeros(len(replicas), np.bool_)
        self.moved_at = np.full(len(replicas), -np.inf)
        self.successors: dict[int, int] = {}  # by replica, the pod that is to replace the current one
        self.states: dict[int, PodState] = {}
        self.created: list[int] = []  # the pods that admission has yet to size
        self.gated: dict[int, None] = {}
        self.unschedulable: dict[int, None] = {}
        self.interrupted: dict[str, float] = {}  # when each of these nodes is taken back
        self._ready_at: dict[int, float] = {}  # of the pods that are starting
        self._use = np.full((len(replicas), 2), np.nan)
        self.scan_at, self._numbers = math.inf, itertools.count(1)
        by_workload, by_namespace = defaultdict(list), defaultdict(list)
        for replica, pod in enumerate(self.templates):
            by_workload[pod.workload].append(replica)
            by_namespace[pod.namespace].append(replica)
        self.siblings = [by_workload[pod.workload] for pod in self.templates]  # with the replica itself
        self.drainer = Drainer(self)
        self._covered: dict[DisruptionBudget, Ints] = {}
        for budget in budgets:
            covered = [each for each in by_namespace[budget.namespace] if budget.covers(self.templates[each])]
            self._covered[budget] = np.array(covered, np.int64)
            for replica in covered:
                self.budgets[replica].append(budget)

    # Time and readings.

    @property
    def due(self) -> float:
        """When something next happens by itself."""
        times = self.scan_at, self.drainer.due, self.autoscaler.due
        return min(*times, *self._ready_at.values(), *self.interrupted.values())

    def advance(self, now: float) -> None:
        self.now, cluster = now, self.cluster
        for name in [name for name, at in self.interrupted.items() if at <= now]:
            self.lose_node(name)
        for node in self.autoscaler.arrivals(now):
            cluster.put_node(node)
            self.on_action(AddNode(node.name, self.autoscaler.shapes[node.name], Why(Reason.NODE_NEEDED, node.shape)))
        for row in [row for row, at in self._ready_at.items() if at <= now]:
            del self._ready_at[row]
            replica = self.states[row].replica
            if self.current[replica] != row:
                self._drop(int(self.current[replica]))
                self.current[replica] = self.successors.pop(replica)
            self.ready[replica] = True
        self.schedule()

    def measure(self, use: Floats) -> None:
        """Take a reading, given each replica's use. NaN stands for no reading."""
        self._use = np.array(use, np.float64)
        rows, of_pods, nodes, of_nodes = self._readings()
        self.cluster.usage.record_pods(self.now, rows, of_pods)
        self.cluster.usage.record_nodes(self.now, nodes, of_nodes)

    def measure_again(self) -> None:
        """With use unchanged, which adds nothing to the history."""
        (rows, of_pods, nodes, of_nodes), cluster = self._readings(), self.cluster
        cluster.pods.usage[rows], cluster.pods.measured_at[rows] = of_pods, self.now
        cluster.nodes.usage[nodes], cluster.nodes.measured_at[nodes] = of_nodes, self.now

    def _readings(self) -> tuple[Ints, Floats, Ints, Floats]:
        hosts, live = self.hosts(), self.cluster.nodes.live
        read = np.flatnonzero((hosts != NOWHERE) & ~np.isnan(self._use[:, CPU]))
        use, nodes = self._use.take(read, axis=0), np.flatnonzero(live)
        sums = np.array([np.bincount(hosts[read], column, len(live))[nodes] for column in use.T], np.float64)
        return self.current[read], use, nodes, sums.T

    def hosts(self) -> Ints:
        """Each replica's node."""
        return np.where(self.current == NOWHERE, NOWHERE, self.cluster.pods.node[self.current])

    # What owners and the cloud do.

    def start(self, replica: int) -> int:
        self.current[replica] = row = self._create(replica)
        return row

    def adopt(self, replica: int, pod: Pod) -> None:
        """A pod that runs already, at the size that it has."""
        fields = {"node": pod.node, "created": pod.created, "started": pod.started or pod.created}
        self.current[replica], self.ready[replica] = self._put(replica, pod.requests, **fields), True

    def stop(self, replica: int) -> None:
        self.drop_successor(replica)
        self._drop(int(self.current[replica]))
        self.current[replica], self.ready[replica], self.moved_at[replica] = NOWHERE, False, -np.inf

    def roll_out(self, replica: int) -> None:
        """Replace its pod as a release does. A move of it is undone."""
        if self.strategies[replica].surges and self.ready[replica]:
            self.drop_successor(replica)
            self.successors[replica] = self._create(replica)
        else:
            self.stop(replica)
            self.start(replica)

    def interrupt(self, name: str) -> None:
        nodes = self.cluster.nodes
        self.interrupted[name] = self.now + NOTICE
        self.cluster.put_node(replace(nodes[nodes.rows[name]], cordoned=True))

    def lose_node(self, name: str) -> None:
        for row in self.cluster.pods_on(self.cluster.nodes.rows[name]).tolist():
            if self.cluster.pods.node[row] != NOWHERE:  # or it has gone with the pod that it was to replace
                self.lose_pod(row)
        self._remove_node(name)

    def lose_pod(self, row: int) -> None:
        if self.current[replica := self.states[row].replica] == row:
            self.stop(replica)
            self.start(replica)
        else:
            self.drop_successor(replica)

    # What kubesnug does.

    def bind(self, row: int, node: int) -> None:
        pods = self.cluster.pods
        self.gated.pop(row, None)
        self.unschedulable.pop(row, None)
        self.cluster.unassign(row)
        self._update(row, node=self.cluster.nodes[node].name, started=self.now)
        pods.placed_at[row], self._ready_at[row] = self.now, self.now + POD_START

    def release(self, row: int) -> None:
        """Leave a pod to the scheduler."""
        self.gated.pop(row, None)
        self.unschedulable[row] = None
        self.scan_at = min(self.scan_at, self.now + AUTOSCALER_SCAN)

    def resize(self, row: int, requests: Amount, record: SizeRecord) -> None:
        pods, self.states[row].record = self.cluster.pods, record
        self.cluster.resize(row, np.array(requests), record.at if record.settled else -np.inf)
        declared = np.maximum(record.assumed or pods.asked[row], requests)
        if (node := pods.node[row]) != NOWHERE:
            self.cluster.nodes.declared[node] += declared - pods.declared[row]
        elif row in self.unschedulable:
            self.release(row)  # the autoscaler looks again
        pods.declared[row] = declared

    def reserve(self, replica: int, node: str, requests: Amount) -> int:
        """A placeholder that holds room for the replica's next pod."""
        self.successors[replica] = self._put(replica, requests, node=node, managed=False, moved=True)
        return self.successors[replica]

    def take_reserved_room(self, replica: int, requests: Amount, record: SizeRecord, *, evict_first: bool) -> bool:
        """Start the replica's next pod in its placeholder's place. False where the Eviction API refuses."""
        row, budgets, pods = self.successors[replica], self.budgets[replica], self.cluster.pods
        if evict_first and (len(budgets) > 1 or any(self.disruptions(each) < 1 for each in budgets)):
            return False
        self.resize(row, requests, record)
        self._update(row, managed=self.templates[replica].managed, created=self.now, started=self.now)
        pods.placed_at[row] = self.moved_at[replica] = self.now
        self._ready_at[row] = self.now + POD_START
        if evict_first:
            self._drop(int(self.current[replica]))
            self.current[replica], self.ready[replica] = self.successors.pop(replica), False
        return True

    def drop_successor(self, replica: int) -> None:
        if replica in self.successors:
            self._drop(self.successors.pop(replica))

    def disruptions(self, budget: DisruptionBudget) -> int:
        covered = self._covered[budget]
        return budget.disruptions(int((self.current[covered] != NOWHERE).sum()), int(self.ready[covered].sum()))

    # What kube-scheduler and the node autoscaler do.

    def schedule(self) -> None:
        """Bind each released pod that fits to the node that was added for it, or else to the least allocated."""
        cluster, nodes, expected = self.cluster, self.cluster.nodes, self.autoscaler.expected
        for row in sorted(self.unschedulable, key=lambda row: (-cluster.pods[row].priority, row not in expected)):
            if (fits := nodes_that_fit(cluster, row, self.autoscaler.allowed)).any():
                allocated = ((nodes.requested + cluster.pods.requests[row]) / nodes.advertised.clip(1e-9)).sum(axis=1)
                if (own := nodes.rows.get(expected.pop(row, ""))) is not None:
                    allocated[own] = -1
                self.bind(row, int(np.where(fits, allocated, np.inf).argmin()))

    def autoscale(self) -> None:
        if self.scan_at <= self.now:
            self.scan_at = self.now + MINUTE if self.unschedulable else math.inf
            self.autoscaler.scale_up(self.cluster, self.unschedulable, self.now)
        for name in self.autoscaler.removals(self.cluster, self.now):
            self.give_back_node(name)
        self.drainer.reconcile()

    def give_back_node(self, name: str, detail: str = "") -> None:
        price = float(self.cluster.nodes.price[self.cluster.nodes.rows[name]])
        self.on_action(RemoveNode(name, Why(Reason.NODE_EMPTY, detail, {"price": price})))
        self._remove_node(name)

    def _remove_node(self, name: str) -> None:
        self.interrupted.pop(name, None)
        self.autoscaler.remove_at.pop(name, None)
        self.cluster.drop_node(name)

    def _create(self, replica: int) -> int:
        template = self.templates[replica]
        row = self._put(replica, template.requests)
        if template.managed:
            self.created.append(row)
            self.gated[row] = None
        else:
            self.release(row)
        return row

    def _put(self, replica: int, requests: Amount, **fields: object) -> int:
        template = self.templates[replica]
        fields = {"uid": f"{template.uid}/{next(self._numbers)}", "created": self.now, **fields}
        declared = Amount(*map(max, requests, template.asked or requests))
        row = self.cluster.put_pod(_sized(template, requests, declared=declared, **fields), self.now)
        self.states[row] = PodState(replica)
        return row

    def _update(self, row: int, **fields: object) -> None:
        pods = self.cluster.pods
        requests, declared = Amount(*pods.requests[row].tolist()), Amount(*pods.declared[row].tolist())
        self.cluster.put_pod(_sized(pods[row], requests, declared=declared, **fields), self.now)

    def _drop(self, row: int) -> None:
        self.cluster.drop_pod(self.cluster.pods[row].uid)
        for by_row in (self.states, self.gated, self.unschedulable, self._ready_at, self.autoscaler.expected):
            by_row.pop(row, None)
        if row in self.created:
            self.created.remove(row)


def _as_template(pod: Pod) -> Pod:
    """At its owner's size, in one container."""
    asked, images = pod.asked or pod.requests, sorted(each.image for each in pod.containers if each.role == "app")
    limits = {name: limit for name, limit in zip(RESOURCES, pod.limits, strict=True) if limit < math.inf}
    whole = Container("app", " ".join(filter(None, images)), requests=pod.extended_requests, limits=limits)
    fields: dict[str, object] = {
        "overhead": {},
        "pod_requests": {},
        "pod_limits": {},
        "node": None,
        "started": None,
        "moved": False,
    }
    return _sized(replace(pod, containers=(whole,)), asked, asked=asked, declared=asked, **fields)


def _sized(pod: Pod, requests: Amount, **fields: object) -> Pod:
    [whole] = pod.containers
    sized = replace(whole, requests={**whole.requests, "cpu": requests.cpu, "memory": requests.memory})
    return replace(pod, containers=(sized,), **fields)
