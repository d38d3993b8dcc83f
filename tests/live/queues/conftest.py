from pathlib import Path

import pytest
from ruamel.yaml import YAML

from tests.support import manifests
from tests.support.processes import wait_for

DEFINITION = Path(__file__).parents[3] / "charts/kubesnug/crds/queues.yaml"
DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
PATH = "/apis/kubesnug.io/v1alpha1/queues"


class Queues:
    def __init__(self, api):
        self._api = api

    def make(self, name, **spec):
        body = {"apiVersion": "kubesnug.io/v1alpha1", "kind": "Queue", "metadata": {"name": name}, "spec": spec}
        return self._api.call("POST", PATH, body)

    def for_team(self, name, **spec):
        """A queue with an enrolled namespace of its own, whose name is returned."""
        namespace = self._api.namespace(enrolled=True)
        self.make(name, namespaces=[namespace], **spec)
        return namespace

    def status(self, name):
        return self._api.call("GET", f"{PATH}/{name}").get("status", {})

    def clear(self):
        self._api.call("DELETE", PATH, missing_ok=True)

    def define(self):
        self._api.call("POST", DEFINITIONS, YAML(typ="safe").load(DEFINITION))
        wait_for(lambda: self._api.call("GET", PATH, missing_ok=True), "the Queue resource")

    def undefine(self):
        path = f"{DEFINITIONS}/queues.kubesnug.io"
        self._api.call("DELETE", path)
        wait_for(lambda: not self._api.call("GET", path, missing_ok=True), "the Queue resource to go")

    def job(self, namespace, name, pods=1, *, marks=None, cpu="1", **spec):
        job = manifests.job(name, metadata={"annotations": marks or {}}, cpu=cpu, **spec)
        job["spec"]["parallelism"] = pods
        return self._api.create(job, namespace)

    def pod_group(self, namespace, name, size):
        """Of scheduler-plugins, with a definition that has no more than is read."""
        group, names = "scheduling.x-k8s.io", {"kind": "PodGroup", "plural": "podgroups"}
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        versions = [{"name": "v1alpha1", "served": True, "storage": True, "schema": schema}]
        spec = {"group": group, "scope": "Namespaced", "names": names, "versions": versions}
        self._api.call("POST", DEFINITIONS, {"metadata": {"name": f"podgroups.{group}"}, "spec": spec})
        path = f"/apis/{group}/v1alpha1/namespaces/{namespace}/podgroups"
        wait_for(lambda: self._api.call("GET", path, missing_ok=True), "the PodGroup resource")
        body = {"apiVersion": f"{group}/v1alpha1", "kind": "PodGroup", "metadata": {"name": name}}
        self._api.call("POST", path, body | {"spec": {"minMember": size}})

    def running(self, namespace):
        """The uids of the pods that have a node and are not on their way out."""
        pods = self._api.list("Pod", namespace, fieldSelector="spec.nodeName!=")
        return {pod["metadata"]["uid"] for pod in pods if "deletionTimestamp" not in pod["metadata"]}

    def wait_for_pods(self, counts):
        wait_for(lambda: {each: len(self.running(each)) for each in counts} == counts, f"pods: {counts}", every=0.2)

    def wait_for_figures(self, name, **cores):
        def shown():
            status = self.status(name)
            return {figure: status.get(figure, {}).get("cpu") for figure in cores}

        wait_for(lambda: shown() == cores, f"queue {name} to show {cores}", every=0.2)

    def wait_for_event(self, thing, reason):
        found = wait_for(lambda: [each for each in self._api.events(thing) if each["reason"] == reason], reason)
        return found[0]["message"]


@pytest.fixture
def queues(api):
    made = Queues(api)
    if not api.call("GET", f"{DEFINITIONS}/queues.kubesnug.io", missing_ok=True):
        made.define()
    yield made
    made.clear()


@pytest.fixture
def run_queues(run, queues):
    """Starts the controller with short intervals, and returns it once it has judged this queue."""

    def start(queue, *arguments, **settings):
        controller = run(*arguments, settings={"queues": {"interval": "100ms", "grace": "200ms", **settings}})
        controller.wait_for(lambda: controller.dry_run or queues.status(queue), "the first round")
        return controller

    return start
