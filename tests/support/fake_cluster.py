"""Plays kubelets and their meters together: pods use what a test says, on whichever node they run."""

import threading
from collections import Counter, defaultdict

from kubesnug.core.units import MIB
from tests.support import manifests
from tests.support.kubelet import Kubelet
from tests.support.processes import wait_for


class FakeCluster(Kubelet):
    """Pods are known by their `app` label. Use it in a `with` block. Only its own thread writes pods' status."""

    def __init__(self, api, metrics_api, namespace):
        super().__init__(api)
        self.use = defaultdict(lambda: (0.01, 10 * MIB))  # of one pod, by app
        self.base = {}  # what else each node uses
        self.reads = {}  # what these nodes' meters show, whatever runs there
        self.never_ready = set()  # the apps whose new pods start, but do not become Ready
        self.peak_memory = Counter()  # by node
        self.fewest_ready = {}  # by app, since it was deployed
        self.most_bound = Counter()  # by app, with the pods that are stopping
        self._metrics, self._namespace = metrics_api, namespace
        self._let_through = set()  # the uids of pods that become Ready although their app is in `never_ready`

    def node(self, name, base=(0.0, 0.0), **fields):
        self.base[name] = base
        return self._api.node(name, **fields)

    def deploy(self, app, node, use=None, *, replicas=1, fields=None, affinity=None, wait=True, **spec):
        """A Deployment that prefers this node."""
        near = {"weight": 100, "preference": manifests.node_terms("kubernetes.io/hostname", "In", node)}
        near["preference"] = near["preference"]["nodeSelectorTerms"][0]
        affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [near]}, **(affinity or {})}
        self.use[app] = use or self.use[app]
        fields = {"replicas": replicas, **(fields or {})}
        manifest = manifests.controller("Deployment", app, fields=fields, affinity=affinity, **spec)
        made = self._api.create(manifest, self._namespace)
        if wait:
            self.await_ready(app, replicas)
            assert node in self.nodes_of(app)
        return made

    def await_ready(self, app, replicas=1):
        wait_for(lambda: sum(map(is_ready, self.pods(app))) == replicas, f"{app} to be Ready")
        self.fewest_ready[app] = replicas

    def make_ready(self, app, node):
        self._let_through |= {pod["metadata"]["uid"] for pod in self.pods(app) if pod["spec"].get("nodeName") == node}

    def await_readings(self, count):
        goal = self._metrics.node_lists + count
        wait_for(lambda: self._metrics.node_lists >= goal, "more readings")

    def budget(self, app, **spec):
        spec["selector"] = {"matchLabels": {"app": app}}
        made = self._api.create(
            {"kind": "PodDisruptionBudget", "metadata": {"name": app}, "spec": spec}, self._namespace
        )
        wait_for(lambda: self._api.get(made)["status"]["expectedPods"], "the budget to be counted")

    def pods(self, app):
        return self._api.list("Pod", self._namespace, labelSelector=f"app={app}")

    def nodes_of(self, app):
        return sorted(pod["spec"].get("nodeName", "") for pod in self.pods(app))

    def marked(self):
        """The pods of any namespace that have a part in a move."""
        return self._api.list("Pod", labelSelector="kubesnug.io/move")

    def sync(self):
        counted = list(self.fewest_ready)
        pods = self._api.watched_pods(self._namespace, bound=True)
        ready = Counter(_app(pod) for pod in pods if is_ready(pod))
        for app in counted:
            self.fewest_ready[app] = min(self.fewest_ready[app], ready[app])
        self.most_bound |= Counter(map(_app, pods))
        totals = {name: list(base) for name, base in dict(self.base).items()}
        for pod in pods:
            node, let_through = pod["spec"]["nodeName"], pod["metadata"]["uid"] in self._let_through
            if "deletionTimestamp" in pod["metadata"]:
                self._stop(pod)
            elif pod["status"]["phase"] == "Pending" or (let_through and not is_ready(pod)):
                self.start(pod, ready=let_through or _app(pod) not in self.never_ready)
            else:
                self._metrics.set_pod(pod, *(use := self.use[_app(pod)]))
                totals[node] = [total + own for total, own in zip(totals[node], use, strict=True)]
        for name, (cpu, memory) in (totals | self.reads).items():
            self._metrics.set_node(name, cpu, memory)
            self.peak_memory[name] = max(self.peak_memory[name], memory)

    def _stop(self, pod):
        self._api.delete(pod)

    def _report(self, pod, status_of):
        assert threading.current_thread() is self._thread, "the fake cluster's next turn could overwrite this status"
        super()._report(pod, status_of)


def _app(pod):
    return pod["metadata"].get("labels", {}).get("app")


def is_ready(pod):
    ready = any(each["type"] == "Ready" and each["status"] == "True" for each in pod["status"].get("conditions", []))
    return ready and "deletionTimestamp" not in pod["metadata"]
