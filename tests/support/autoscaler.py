"""A node autoscaler by the documented rules of Cluster Autoscaler or Karpenter. Like them, it reads only requests."""

import itertools
import time

from kubernetes.utils import parse_quantity

from tests.support import manifests
from tests.support.background import Background

TYPE, HOSTNAME = "node.kubernetes.io/instance-type", "kubernetes.io/hostname"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
KEEPS = {
    "cluster-autoscaler": "cluster-autoscaler.kubernetes.io/scale-down-disabled",
    "karpenter": "karpenter.sh/do-not-disrupt",
}
# In seconds. Karpenter gathers pods for a second before it acts, and Cluster Autoscaler for longer.
GATHERING, ARRIVAL, REMOVAL = 1.0, 0.3, 1.0


class Autoscaler(Background):
    """`pools` are the fields of `Town.node`, the cheapest first. Use it in a `with` block."""

    def __init__(self, api, fake_cluster, kind, pools):
        self.added, self.removed = [], []  # names
        self.removes = False  # whether it removes empty nodes
        self.drains = False  # whether it also removes nodes whose pods fit elsewhere
        self._api, self._fake_cluster, self._kind, self._pools = api, fake_cluster, kind, pools
        self._coming, self._unneeded, self._unfit, self._numbers = {}, {}, {}, itertools.count(1)

    def _keep_up(self):
        while not self._stopped.wait(0.3):
            nodes = self._api.list("Node")
            pods = [pod for pod in self._api.list("Pod") if not _is_daemon(pod)]
            hosted = {node["metadata"]["name"]: [] for node in nodes}
            for pod in pods:
                hosted.get(pod["spec"].get("nodeName"), []).append(pod)
            self._scale_down(nodes, hosted)
            self._scale_up([pod for pod in pods if self._heeds(pod)], nodes, hosted)

    def _heeds(self, pod):
        spec = pod["spec"]
        if "nodeName" in spec or pod["status"].get("nominatedNodeName") or not manifests.unschedulable(pod):
            return False
        if self._kind == "cluster-autoscaler":
            return spec.get("priority", 0) >= -10
        named = [each["key"] for term in _node_terms(pod) for each in term.get("matchExpressions", [])]
        by_field = any("matchFields" in term for term in _node_terms(pod))
        return not by_field and HOSTNAME not in [*named, *spec.get("nodeSelector", {})]

    def _scale_up(self, pending, nodes, hosted):
        rooms = [(node, list(hosted[node["metadata"]["name"]])) for node in nodes]
        rooms += [self._new_room(name, pool) for name, (pool, _) in self._coming.items()]
        since, self._unfit = self._unfit, {}
        for pod in pending:
            if room := next((each for each in rooms if _fits(pod, *each)), None):
                room[1].append(pod)
                continue
            began = self._unfit[pod["metadata"]["uid"]] = since.get(pod["metadata"]["uid"], time.monotonic())
            pool = next((pool for pool in self._pools if _fits(pod, *self._new_room("new", pool))), None)
            if pool and time.monotonic() - began >= GATHERING:
                name = f"{pool['labels'][TYPE]}-{next(self._numbers)}"
                self._coming[name] = pool, time.monotonic() + ARRIVAL
                rooms.append(self._new_room(name, pool, pod))
        for name, (pool, due) in list(self._coming.items()):
            if due <= time.monotonic():
                self.added.append(name)
                self._fake_cluster.node(name, **pool)
                del self._coming[name]

    def _new_room(self, name, pool, *pods):
        """A node that is yet to come, with DaemonSets' pods that have only their templates' labels."""
        for each in self._api.list("DaemonSet"):
            template, namespace = each["spec"]["template"], each["metadata"]["namespace"]
            pods += (template | {"metadata": template["metadata"] | {"namespace": namespace}},)
        return manifests.node(name, **pool), list(pods)

    def _scale_down(self, nodes, hosted):
        since, self._unneeded = self._unneeded, {}
        for node in nodes:
            name = node["metadata"]["name"]
            if self._may_go(node, nodes, hosted):
                self._unneeded[name] = since.get(name, time.monotonic())
                if time.monotonic() - self._unneeded[name] >= REMOVAL:
                    self.removed.append(name)
                    for thing in (node, *hosted[name]):
                        self._api.delete(thing)
                    return

    def _may_go(self, node, nodes, hosted):
        meta = node["metadata"]
        pods = hosted[meta["name"]]
        if meta.get("annotations", {}).get(KEEPS[self._kind]) == "true" or TYPE not in meta["labels"]:
            return False
        light = self._kind == "karpenter" or all(
            _asked(pods, name) < _has(node, name) / 2 for name in ("cpu", "memory")
        )
        others = [(each, hosted[each["metadata"]["name"]]) for each in nodes if each is not node]
        movable = all(
            "ownerReferences" in pod["metadata"] and any(_fits(pod, *each) for each in others) for pod in pods
        )
        return self.removes and (not pods or (self.drains and light and movable))


def _is_daemon(pod):
    return any(owner["kind"] == "DaemonSet" for owner in pod["metadata"].get("ownerReferences", []))


def _fits(pod, node, pods):
    spec, labels = pod["spec"], node["metadata"]["labels"]
    tolerated = {each.get("key") for each in spec.get("tolerations", [])}
    terms = _node_terms(pod)
    apart = spec.get("affinity", {}).get("podAntiAffinity", {}).get(REQUIRED, [])
    return (
        spec.get("nodeSelector", {}).items() <= labels.items()
        and all(taint["key"] in tolerated for taint in node["spec"].get("taints", []))
        and (not terms or any(_selects(term, labels) for term in terms))
        and not any(_shuns(term, other["metadata"]) for term in apart for other in pods)
        and all(_asked([pod, *pods], name) <= _has(node, name) for name in ("cpu", "memory"))
    )


def _node_terms(pod):
    return pod["spec"].get("affinity", {}).get("nodeAffinity", {}).get(REQUIRED, {}).get("nodeSelectorTerms", [])


def _shuns(term, meta):
    name = {"kubernetes.io/metadata.name": meta["namespace"]}
    selected = "namespaceSelector" in term and _selects(term["namespaceSelector"], name)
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
