"""Two equal node pools on one control plane: one namespace is enrolled, and its twin is left to plain Kubernetes."""

import time
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from kubesnug.cluster.stored_history import save_hour
from kubesnug.core.notation import parse_quantity
from kubesnug.core.objects import Workload
from kubesnug.core.readings import Backfill
from kubesnug.core.units import HOUR, MIB, STEPS_PER_HOUR
from tests.support import manifests
from tests.support.kubelet import Kubelet
from tests.support.processes import wait_for

POOL, ZONE, RELEASE = "example.com/pool", "topology.kubernetes.io/zone", "release"
MOST_LAG = 5.0
IDLE = 0.002, 8 * MIB


class Side(NamedTuple):
    name: str
    namespace: str


def store_history(api, state_dir, use, hours=4):
    """As though `kubesnug run` had seen each workload use this much for hours."""
    cluster = api.get({"kind": "Namespace", "metadata": {"name": "kube-system"}})["metadata"]["uid"]
    usage = np.tile(np.array(list(use.values()), np.float32)[:, :, None], STEPS_PER_HOUR)
    for ago in range(hours + 1):
        start = (time.time() // HOUR - ago) * HOUR
        past = usage.copy()
        past[:, :, start + np.arange(STEPS_PER_HOUR) * HOUR / STEPS_PER_HOUR > time.time()] = np.nan
        save_hour(state_dir / "history" / cluster, Backfill(list(use), start, past))


class Twins(Kubelet):
    """Whatever a test does is done on both sides. It plays the kubelets and their meters in a `with` block."""

    def __init__(self, api, metrics_api, state_dir):
        super().__init__(api)
        self.plain, self.snug = Side("plain", api.namespace()), Side("snug", api.namespace(enrolled=True))
        self.sides = self.plain, self.snug
        self.use = defaultdict(lambda: IDLE)  # of one pod, by app
        self.traffic = {}  # by app, the cores that its replicas share
        self.reads_zero = set()  # the apps whose pods' meters are broken
        self.frozen_at = None  # the time that all readings carry, once it is set
        self.peak = defaultdict(lambda: np.zeros(2))  # by node, demand over allocatable
        self.lags = []
        self._metrics, self._state_dir = metrics_api, state_dir
        self._rooms, self._kinds, self._pods = {}, {}, []

    def nodes(self, count, cpu="4", memory="16Gi", *, zones=1, labels=None, sides=None, pods=110):
        for side in sides or self.sides:
            first = sum(name.startswith(side.name) for name in self._rooms)
            for number in range(first, first + count):
                name, own = f"{side.name}-{number}", {POOL: side.name, ZONE: f"zone-{number % zones}"}
                self._rooms = self._rooms | {name: np.array([parse_quantity(cpu), parse_quantity(memory)])}
                self._api.node(name, cpu=cpu, memory=memory, pods=pods, labels=own | (labels or {}))

    def deploy(self, app, replicas=1, use=IDLE, *, kind="Deployment", fields=None, each=None, **spec):
        """`each` gives the fields of the pod's spec that differ by side."""
        self.use[app], self._kinds[app] = use, kind
        for side in self.sides:
            own = {"nodeSelector": {POOL: side.name}, **spec, **(each(side) if each else {})}
            own.setdefault("containers", [_container(app, own)])
            labels, more = {RELEASE: "0"}, {"replicas": replicas, **(fields or {})}
            self._api.create(manifests.controller(kind, app, labels=labels, fields=more, **own), side.namespace)

    def remember(self, **use):
        """Before kubesnug starts: these apps, or else all, have hours of history."""
        use = use or {app: self.use[app] for app in self._kinds}
        keys = (Workload(self.snug.namespace, self._kinds.get(app, "Deployment"), app) for app in use)
        store_history(self._api, self._state_dir, dict(zip(keys, use.values(), strict=True)))

    def scale(self, app, replicas):
        self._patch(app, {"replicas": replicas})

    def roll_out(self, app, release):
        self._patch(app, {"template": {"metadata": {"labels": {RELEASE: release}}}})

    def lose_zone(self, zone):
        """As the node controller leaves it: the nodes are not Ready, and their pods are gone."""
        lost = self._api.list("Node", labelSelector=f"{ZONE}={zone}")
        for node in lost:
            self._api.patch(
                node, {"spec": {"taints": [{"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}]}}
            )
            self._api.patch(node, {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}, "status")
        for node in lost:
            for pod in self._api.list("Pod", fieldSelector=f"spec.nodeName={node['metadata']['name']}"):
                self._api.delete(pod)

    def pods(self, side, app=None, **labels):
        """As of the kubelets' last turn, without those that are on their way out."""
        labels |= {"app": app} if app else {}
        return [
            pod
            for pod in self._pods
            if pod["metadata"]["namespace"] == side.namespace
            and labels.items() <= pod["metadata"].get("labels", {}).items()
            and "deletionTimestamp" not in pod["metadata"]
        ]

    def bound(self, side, app=None, **labels):
        return [pod for pod in self.pods(side, app, **labels) if "nodeName" in pod["spec"]]

    def start_alike(self, count, app=None, *, allowed=MOST_LAG, **labels):
        """Wait until this many pods are bound on each side, and check that the enrolled side was hardly later."""
        self.turns(2)
        return self.alike(lambda side: len(self.bound(side, app, **labels)) >= count, f"{count} bound pods", allowed)

    def alike(self, condition, what, allowed=MOST_LAG):
        met = {}

        def on_both():
            met.update({side: time.monotonic() for side in self.sides if side not in met and condition(side)})
            return len(met) == len(self.sides)

        try:
            wait_for(on_both, what, timeout=60 + allowed, every=0.05)
        except AssertionError as error:
            raise AssertionError(f"{error}; reached by {[side.name for side in met]}") from None
        self.lags.append(lag := met[self.snug] - met[self.plain])
        assert lag <= allowed, f"{what} took {lag:.1f} s longer with kubesnug"
        return lag

    def highest(self, side):
        """The highest CPU and memory demand that any of its nodes has had, over its allocatable."""
        return np.max([peak for name, peak in list(self.peak.items()) if name.startswith(side.name)], axis=0)

    def turns(self, count):
        for _ in range(count):
            before = self._pods
            wait_for(lambda before=before: self._pods is not before, "the kubelets' next turn")

    def readings(self, count):
        goal = self._metrics.node_lists + count
        wait_for(lambda: self._metrics.node_lists >= goal, "more readings", timeout=60)

    def sync(self):
        pods = self._api.watched_pods()
        bound = [pod for pod in pods if "nodeName" in pod["spec"]]
        self._measure([pod for pod in bound if pod["status"]["phase"] != "Failed"])
        self._pods = pods
        for pod in bound:
            self.keep_up_with(pod)

    def _measure(self, pods):
        copies = Counter((pod["metadata"]["namespace"], _app(pod)) for pod in pods)
        age = time.time() - self.frozen_at if self.frozen_at else 0.0
        totals = {name: np.array([0.02, 64.0 * MIB]) for name in self._rooms}
        for pod in (each for each in pods if each["spec"]["nodeName"] in totals):
            app = _app(pod)
            cpu, memory = self.use[app]
            cpu = self.traffic[app] / copies[pod["metadata"]["namespace"], app] if app in self.traffic else cpu
            totals[pod["spec"]["nodeName"]] += cpu, memory
            self._metrics.set_pod(pod, *((0, 0) if app in self.reads_zero else (cpu, memory)), age=age)
        for name, total in totals.items():
            self.peak[name] = np.maximum(self.peak[name], total / self._rooms[name])
            self._metrics.set_node(name, *np.minimum(total, self._rooms[name]), age=age)

    def _patch(self, app, spec):
        for side in self.sides:
            workload = {
                "kind": self._kinds.get(app, "Deployment"),
                "metadata": {"namespace": side.namespace, "name": app},
            }
            self._api.patch(workload, {"spec": spec})


def _container(app, spec):
    """Each app has an image of its own, or spreading by image would hide a pile-up."""
    sizes = {key: spec.pop(key) for key in ("cpu", "memory", "limits") if key in spec}
    return manifests.container(image=f"shop/{app}:1", **sizes)


def _app(pod):
    return pod["metadata"].get("labels", {}).get("app")
