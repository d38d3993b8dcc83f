"""A node autoscaler that follows the source of Cluster Autoscaler 1.34 or Karpenter 1.14, and reads only requests.

It leaves out pod slots, volumes, topology spread and Karpenter's consolidation of several nodes at once.
"""

import itertools
import time
from datetime import UTC, datetime

from kubernetes.utils import parse_quantity

from tests.support import manifests
from tests.support.background import Background

TYPE, HOSTNAME = "node.kubernetes.io/instance-type", "kubernetes.io/hostname"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
KEEPS = {
    "cluster-autoscaler": "cluster-autoscaler.kubernetes.io/scale-down-disabled",
    "karpenter": "karpenter.sh/do-not-disrupt",
}
NODE_POOL = "karpenter.sh/nodepool"
TAINTS = {"cluster-autoscaler": "ToBeDeletedByClusterAutoscaler", "karpenter": "karpenter.sh/disrupted"}
AFTER_TAINT = 1.0  # until the first eviction; Cluster Autoscaler's --node-delete-delay-after-taint is 5 s
# The reasons of their Events on a pod for which no node is coming, and one is.
ANSWERS = {
    "cluster-autoscaler": ("NotTriggerScaleUp", "TriggeredScaleUp"),
    "karpenter": ("FailedScheduling", "Nominated"),
}
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
# Cluster Autoscaler's providers put it on the template of a node group that has no node.
KUBE_PROXY = {"metadata": {"namespace": "kube-system"}, "spec": {"containers": []}}
# In seconds. Karpenter gathers pods for a second before it acts, and Cluster Autoscaler for longer.
GATHERING, ARRIVAL, REMOVAL = 1.0, 0.3, 1.0


def in_node_pool(pool, name="default", capacity_type="on-demand"):
    """With the labels of Karpenter's nodes. It removes no others."""
    return pool | {"labels": pool["labels"] | {NODE_POOL: name, "karpenter.sh/capacity-type": capacity_type}}


def with_failed_nomination(api, namespace, node):
    """A pod that never preempts, whose room on a node of 4 cores is taken between its nomination and its release."""
    polite = {"metadata": {"name": "polite"}, "value": 0, "preemptionPolicy": "Never"}
    api.call("POST", "/apis/scheduling.k8s.io/v1/priorityclasses", polite, conflict_ok=True)
    gates = [manifests.GATE, {"name": "example.test/hold"}]
    pod = api.pod(namespace, "polite", cpu="3", priorityClassName="polite", schedulingGates=gates)
    api.patch(pod, {"status": {"nominatedNodeName": node}}, "status")
    api.pod(namespace, "rival", cpu="3", nodeName=node)
    return api.patch(pod, {"spec": {"schedulingGates": None}})


class Autoscaler(Background):
    """`pools` are the fields of `FakeCluster.node`, the cheapest first. Use it in a `with` block."""

    def __init__(self, api, fake_cluster, kind, pools, arrival=ARRIVAL):
        self.added, self.removed = [], []  # names
        self.every = 0.3  # seconds between its looks
        self.removes = False  # whether it removes empty nodes
        self.drains = False  # whether it also removes nodes whose pods fit elsewhere; Karpenter also replaces them
        self._api, self._fake_cluster, self._kind, self._pools, self._arrival = api, fake_cluster, kind, pools, arrival
        self._coming, self._unneeded, self._unfit, self._numbers = {}, {}, {}, itertools.count(1)
        self._draining, self._answered = None, set()

    def _keep_up(self):
        while not self._stopped.wait(self.every):
            nodes, self._daemons = self._api.list("Node"), self._api.list("DaemonSet")
            pods = [pod for pod in self._api.watched_pods() if pod["status"]["phase"] not in ("Succeeded", "Failed")]
            rooms = {node["metadata"]["name"]: (node, []) for node in nodes}
            for pod in pods:
                rooms.get(pod["spec"].get("nodeName"), (None, []))[1].append(pod)
            if self._draining in rooms:
                self._drain(*rooms.pop(self._draining))
            elif self.removes:
                self._scale_down(rooms)
            self._scale_up([pod for pod in pods if self._heeds(pod) and not _is_daemon(pod)], rooms)

    def _heeds(self, pod):
        spec = pod["spec"]
        if "nodeName" in spec or pod["status"].get("nominatedNodeName") or not manifests.unschedulable(pod):
            return False
        if self._kind == "cluster-autoscaler":
            return spec.get("priority", 0) >= -10
        named = [each["key"] for term in _node_terms(pod) for each in term.get("matchExpressions", [])]
        by_field = any("matchFields" in term for term in _node_terms(pod))
        return not by_field and HOSTNAME not in [*named, *spec.get("nodeSelector", {})]

    def _scale_up(self, pending, rooms):
        rooms = [(node, list(pods)) for node, pods in rooms.values()]
        rooms += [self._new_room(name, pool) for name, (pool, _) in self._coming.items()]
        since, self._unfit = self._unfit, {}
        for pod in _unplaced(pending, rooms):
            began = self._unfit[pod["metadata"]["uid"]] = since.get(pod["metadata"]["uid"], time.monotonic())
            if time.monotonic() - began >= GATHERING:
                pool = self._cheapest([pod], self._pools)
                self._answer(pod, coming=bool(pool))
                rooms += [self._new_room(self._launch(pool), pool, pod)] if pool else []
        for name, (pool, due) in list(self._coming.items()):
            if due <= time.monotonic():
                self.added.append(name)
                self._fake_cluster.node(name, **pool)
                del self._coming[name]

    def _launch(self, pool):
        name = f"{pool['labels'][TYPE]}-{next(self._numbers)}"
        self._coming[name] = pool, time.monotonic() + self._arrival
        return name

    def _cheapest(self, pods, pools):
        return next((pool for pool in pools if not list(_unplaced(pods, [self._new_room("new", pool)]))), None)

    def _answer(self, pod, *, coming):
        meta, reason = pod["metadata"], ANSWERS[self._kind][coming]
        if (meta["uid"], reason) not in self._answered:
            self._answered.add((meta["uid"], reason))
            about = {"kind": "Pod", **{key: meta[key] for key in ("namespace", "name", "uid")}}
            event = {"kind": "Event", "metadata": {"generateName": "answer-"}, "involvedObject": about}
            event |= {"reason": reason, "source": {"component": self._kind}}
            self._api.create(event | {"lastTimestamp": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"}, meta["namespace"])

    def _new_room(self, name, pool, *pods):
        """A node that is yet to come, with DaemonSets' pods that have only their templates' labels."""
        for each in self._daemons:
            template, namespace = each["spec"]["template"], each["metadata"]["namespace"]
            pods += (template | {"metadata": template["metadata"] | {"namespace": namespace}},)
        return manifests.node(name, **pool), [*pods, *[KUBE_PROXY] * (self._kind == "cluster-autoscaler")]

    def _scale_down(self, rooms):
        """One node at a time, and only after it has been unneeded for a while."""
        since, self._unneeded = self._unneeded, {}
        for name, (node, pods) in rooms.items():
            others = [(each, list(hosted)) for each, hosted in rooms.values() if each is not node]
            if (replacements := self._in_place_of(node, pods, others)) is None:
                continue
            self._unneeded[name] = since.get(name, time.monotonic())
            if time.monotonic() - self._unneeded[name] >= REMOVAL:
                taints = [*node["spec"].get("taints", []), {"key": TAINTS[self._kind], "effect": "NoSchedule"}]
                if any(not _is_daemon(pod) for pod in pods):
                    self._api.patch(node, {"spec": {"taints": taints}})
                    self._stopped.wait(AFTER_TAINT)
                self._draining = name
                for pool in replacements:
                    self._launch(pool)
                self._drain(node, pods)
                return

    def _in_place_of(self, node, pods, others):
        """No pool or one, if the node may go."""
        meta, karpenter, leaving = node["metadata"], self._kind == "karpenter", [p for p in pods if not _is_daemon(p)]
        if meta.get("annotations", {}).get(KEEPS[self._kind]) == "true":
            return None
        if (NODE_POOL if karpenter else TYPE) not in meta["labels"]:
            return None
        light = karpenter or all(_asked(pods, name) < _has(node, name) / 2 for name in ("cpu", "memory"))
        if leaving and not (self.drains and light and all(map(self._may_evict, leaving))):
            return None
        if not (left := list(_unplaced(leaving, others))):
            return []
        cheaper = itertools.takewhile(lambda pool: pool["labels"][TYPE] != meta["labels"].get(TYPE), self._pools)
        return [pool] if karpenter and (pool := self._cheapest(left, cheaper)) else None

    def _may_evict(self, pod):
        meta, notes = pod["metadata"], pod["metadata"].get("annotations", {})
        budgets = [
            each["status"]["disruptionsAllowed"]
            for each in self._api.list("PodDisruptionBudget", meta["namespace"])
            if _selects(each["spec"]["selector"], meta.get("labels", {}))
        ]
        if self._kind == "karpenter":
            return all(budgets) and notes.get(KEEPS["karpenter"]) != "true"
        volumes = pod["spec"].get("volumes", [])
        local = any(
            "hostPath" in each or ("emptyDir" in each and not each["emptyDir"].get("medium")) for each in volumes
        )
        usual = "ownerReferences" in meta and not local and (meta["namespace"] != "kube-system" or bool(budgets))
        return all(budgets) and {"true": True, "false": False}.get(notes.get(SAFE_TO_EVICT), usual)

    def _drain(self, node, pods):
        """A replacement is Ready first. An eviction that a budget refuses is tried again."""
        leaving = [pod["metadata"] for pod in pods if not _is_daemon(pod)]
        for meta in () if self._coming else leaving:
            path = f"/api/v1/namespaces/{meta['namespace']}/pods/{meta['name']}/eviction"
            eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": meta["name"]}}
            self._api.session.post(self._api.url + path, json=eviction, timeout=60)
        if not leaving:
            self.removed.append(node["metadata"]["name"])
            for thing in (node, *pods):
                self._api.delete(thing)


def _unplaced(pods, rooms):
    """The others are added to the first room that fits. The caller may add rooms meanwhile."""
    for pod in sorted(pods, key=lambda pod: -_asked([pod], "cpu")):
        if room := next((each for each in rooms if _fits(pod, *each)), None):
            room[1].append(pod)
        else:
            yield pod


def _is_daemon(pod):
    return any(owner["kind"] == "DaemonSet" for owner in pod["metadata"].get("ownerReferences", []))


def _fits(pod, node, pods):
    spec, labels = pod["spec"], node["metadata"]["labels"]
    tolerated = {each.get("key") for each in spec.get("tolerations", [])}
    terms = _node_terms(pod)
    apart = spec.get("affinity", {}).get("podAntiAffinity", {}).get(REQUIRED, [])
    return (
        spec.get("nodeSelector", {}).items() <= labels.items()
        and all(
            each["key"] in tolerated or each["effect"] == "PreferNoSchedule" for each in node["spec"].get("taints", [])
        )
        and (not terms or any(_selects(term, labels) for term in terms))
        and not any(_shuns(term, other["metadata"]) for term in apart for other in pods)
        and all(_asked([pod, *pods], name) <= _has(node, name) for name in ("cpu", "memory"))
    )


def _node_terms(pod):
    return pod["spec"].get("affinity", {}).get("nodeAffinity", {}).get(REQUIRED, {}).get("nodeSelectorTerms", [])


def _shuns(term, meta):
    """From 1.36 at the latest, Cluster Autoscaler's scheduler also tries a namespace selector on no labels."""
    tried = {"kubernetes.io/metadata.name": meta["namespace"]}, {}
    selected = "namespaceSelector" in term and any(_selects(term["namespaceSelector"], each) for each in tried)
    in_scope = selected or meta["namespace"] in term.get("namespaces", [])
    return in_scope and _selects(term["labelSelector"], meta.get("labels", {}))


def _selects(selector, labels):
    def holds(key, operator, values=()):
        found = labels.get(key) in values if operator in ("In", "NotIn") else key in labels
        return found == (operator in ("In", "Exists"))

    matching = selector.get("matchLabels", {}).items() <= labels.items()
    return matching and all(holds(**each) for each in selector.get("matchExpressions", []))


def _asked(pods, name):
    containers = (each for pod in pods for each in pod["spec"]["containers"])
    return sum(parse_quantity(each["resources"].get("requests", {}).get(name, 0)) for each in containers)


def _has(node, name):
    return parse_quantity(node["status"]["allocatable"][name])
