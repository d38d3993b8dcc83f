"""Watches what becomes of a `TypicalCluster` after its enrolment, while it plays the kubelets and their meters."""

import time
from collections import Counter

from kubesnug.cluster.kube.moves import MOVED_AT
from tests.support.autoscaler import TYPE, Autoscaler
from tests.support.kubelet import Kubelet
from tests.support.typical_cluster import GPU, PRICES, ZONE

BOTH_SETTINGS = {"allowDowntime": True, "kubeSystem": True}


class ZonalAutoscaler(Autoscaler):
    """The stand-in reads no volumes, spread or devices. So this one spares the GPU's node and each zone's last."""

    def __init__(self, api, every=0.3):
        super().__init__(api, None, "cluster-autoscaler", [])
        self.removes, self.every = True, every

    def _in_place_of(self, node, pods, others):
        zones = {each["metadata"]["labels"][ZONE] for each, _ in others if GPU not in each["status"]["allocatable"]}
        spared = GPU in node["status"]["allocatable"] or node["metadata"]["labels"][ZONE] not in zones
        return None if spared else super()._in_place_of(node, pods, others)


class Witness(Kubelet):
    """Use it in a `with` block. A new pod is Ready `pod_start` seconds after its binding."""

    def __init__(self, api, metrics_api, cluster, pod_start, every=0.3):
        super().__init__(api)
        self.fewest_ready = {}  # by app
        self.moved, self.moved_again = set(), set()  # the uids of replacements
        self.changed_at = time.monotonic()  # when a pod or a node last came or went
        self.pods = []
        self._metrics, self._cluster, self._pod_start, self._every = metrics_api, cluster, pod_start, every
        self._bound_at, self._seen = {}, None

    def bill(self):
        return sum(PRICES[node["metadata"]["labels"][TYPE]] for node in self._api.list("Node"))

    def outages(self):
        """The apps that have had more than one replica missing, or none Ready."""
        return sorted(app.name for app, ready in self.fewest_ready.items() if ready < max(app.replicas - 1, 1))

    def on_one_node(self):
        """The apps with several replicas that have them all in one place."""
        places = {(self._cluster.app_of(pod), pod["spec"].get("nodeName")) for pod in self.pods}
        return sorted(app.name for app, nodes in Counter(app for app, _ in places).items() if nodes == 1 < app.replicas)

    def all_ready(self):
        ready = Counter(self._cluster.app_of(pod) for pod in self.pods if _is_ready(pod))
        return all(ready[app] == app.replicas for app in self._cluster.apps.values() if app.replicas)

    def sync(self):
        pods, now = list(filter(self._cluster.app_of, self._api.watched_pods())), time.monotonic()
        ready = Counter(self._cluster.app_of(pod) for pod in pods if _is_ready(pod))
        for app in (each for each in self._cluster.apps.values() if each.replicas):
            self.fewest_ready[app] = min(ready[app], self.fewest_ready.get(app, app.replicas))
        running = {pod["metadata"]["uid"]: pod for pod in pods if "deletionTimestamp" not in pod["metadata"]}
        self.moved |= {uid for uid, pod in running.items() if MOVED_AT in pod["metadata"].get("annotations", {})}
        self.moved_again = self.moved - running.keys()
        if running.keys() != self._seen:
            self.changed_at, self._seen = now, running.keys()
        self._cluster.measure(self._metrics, pods=pods)
        self.pods = pods
        for pod in (each for each in pods if "nodeName" in each["spec"]):
            starting = now < self._bound_at.setdefault(pod["metadata"]["uid"], now) + self._pod_start
            if not (starting and pod["status"]["phase"] == "Pending"):
                self.keep_up_with(pod)

    def _keep_up(self):
        while not self._stopped.wait(self._every):
            self.sync()


def _is_ready(pod):
    return pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"]
