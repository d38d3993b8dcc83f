"""A fault in one part of the real `kubesnug run`, or over one object, leaves the others working, and then passes."""

import itertools
import re
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import requests

from kubesnug.app.controller.features import FEATURES
from kubesnug.core.errors import InputError
from kubesnug.core.units import GIB
from tests.support import controller, manifests
from tests.support.billing import bill_json, lasting_month
from tests.support.chart import CHART, chart_account
from tests.support.control_plane import needs_resize
from tests.support.kube_api import MERGE
from tests.support.processes import free_port, wait_for

OURS = "/apis/kubesnug.io/v1alpha1"
CONTROL = {"kind": "ConfigMap", "metadata": {"name": "kubesnug-control", "namespace": "kube-system"}}
QUICK = {"interval": "0.2s"}


class World:
    """Each method that is named after a part gives it new work, and returns the condition that the work is done."""

    def __init__(self, api, metrics_api, folder):
        self.api, self.metrics_api, self.folder = api, metrics_api, folder
        self.shop, self.batch = api.namespace(enrolled=True), api.namespace(enrolled=True)
        self.metrics_at, self.dashboard_at = f"127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}"
        self.serial, self.made = itertools.count(2), []
        self.host = self.node("host", cpu="32")
        metrics_api.set_pod(api.pod(self.shop, "resident", nodeName="host"), 0.1, GIB / 8)
        queue = {"apiVersion": "kubesnug.io/v1alpha1", "kind": "Queue", "metadata": {"name": "batch"}}
        api.call("POST", f"{OURS}/queues", queue | {"spec": {"namespaces": [self.batch]}})
        self.policy("web")

    def settings(self):
        oversell = {"enabled": True, "defaultRatio": {"cpu": 2, "memory": 1.25}, "interval": "0.5s"}
        return {
            **dict.fromkeys(("moves", "fleet", "replicas", "queues", "colocation"), QUICK),
            "overcommit": {"oversell": oversell},
            "billing": {"sampleInterval": "1s", "writeInterval": "1s"},
            "dashboard": {"listen": self.dashboard_at, "metricsListen": self.metrics_at, "refresh": "0.3s"},
        }

    def node(self, name, **fields):
        self.metrics_api.set_node(name, 0.1, GIB)
        return self.api.node(name, **fields)

    def pod(self, name, namespace=None, **fields):
        self.made.append(self.api.pod(namespace or self.shop, f"{name}-{next(self.serial)}", **fields))
        return self.made[-1]

    def policy(self, name):
        target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": name}
        body = {"apiVersion": "kubesnug.io/v1alpha1", "kind": "ReplicaPolicy", "metadata": {"name": name}}
        spec = {"scaleTargetRef": target, "minReplicas": 1, "maxReplicas": 5}
        self.api.call("POST", f"{OURS}/namespaces/{self.shop}/replicapolicies", body | {"spec": spec})

    def hpa(self, name):
        path = f"/apis/autoscaling/v2/namespaces/{self.shop}/horizontalpodautoscalers/{name}"
        return (self.api.call("GET", path, missing_ok=True) or {}).get("spec", {})

    def metric(self, name):
        with suppress(requests.ConnectionError):
            found = re.search(f"^kubesnug_{re.escape(name)} (.*)$", self.get(self.metrics_at, "metrics").text, re.M)
            return float(found[1]) if found else 0.0
        return 0.0

    def errors(self, part):
        return self.metric(f'feature_errors_total{{feature="{part}"}}')

    def get(self, address, page=""):
        with requests.Session() as session:
            session.trust_env = False
            return session.get(f"http://{address}/{page}", timeout=30)

    def placement(self):
        wait_for(lambda: controller.would_be_gated(self.api, self.shop), "the webhook to gate pods")
        pod = self.pod("web")
        placed = f"{self.shop}/{pod['metadata']['name']}: Nominated"
        return lambda: "nodeName" in self.api.get(pod)["spec"] and placed in self.run.output()

    def events(self):
        pod = self.pod("told", gated=True)
        return lambda: self.api.events(pod)

    def sizes(self):
        greedy = manifests.pod("greedy", cpu="2")
        return lambda: "kubesnug.io/sizes" in str(self.api.create(greedy, self.shop, dryRun="All")["metadata"])

    def oversell(self, name="sold"):
        self.made.append(node := self.node(f"{name}-{next(self.serial)}", taints=[TAINT]))
        return lambda: self.api.get(node)["status"]["allocatable"]["cpu"] == "8"

    def moves(self):
        gates = [{"name": "kubesnug.io/reservation"}]
        left = self.pod("left", "kube-system", labels={"kubesnug.io/move": "placeholder"}, schedulingGates=gates)
        return lambda: self.api.get(left) is None

    def fleet(self):
        self.made.append(node := self.node(f"marked-{next(self.serial)}", taints=[TAINT]))
        self.api.patch(node, {"metadata": {"annotations": {"kubesnug.io/kept": "v1"}}})
        return lambda: "kubesnug.io/kept" not in self.api.get(node)["metadata"].get("annotations", {})

    def replicas(self):
        most, path = next(self.serial), f"{OURS}/namespaces/{self.shop}/replicapolicies/web"
        self.api.call("PATCH", path, {"spec": {"maxReplicas": most}}, content_type=MERGE)
        return lambda: self.hpa("web").get("maxReplicas") == most

    def queues(self):
        job = manifests.job(
            f"job-{next(self.serial)}", metadata={"annotations": {"kubesnug.io/queue-state": "waiting"}}
        )
        job["spec"]["suspend"] = True
        self.made.append(job := self.api.create(job, self.batch))
        return lambda: self.api.get(job)["metadata"]["annotations"].get("kubesnug.io/queue-state") == "admitted"

    def colocation(self, name="guest"):
        colocated = self.pod(name, nodeName="host", labels={"kubesnug.io/class": "offline"})
        return lambda: self.api.get(colocated)["spec"]["containers"][0]["resources"].get("limits")

    def metering(self):
        def billed():
            with suppress(InputError):
                return bill_json("--state-dir", self.folder / "state")["total"]["cpu_core_seconds"]
            return 0

        before = billed()
        return lambda: billed() > before

    def readings(self):
        before = self.metrics_api.node_lists
        return lambda: self.metrics_api.node_lists > before

    def telemetry(self):
        before = self.metric("refreshed_timestamp_seconds")
        return lambda: self.metric("refreshed_timestamp_seconds") > before

    def dashboard(self):
        return lambda: self.metric("leading") and self.get(self.dashboard_at).ok

    def pause(self):
        for paused, line in (("true", "INFO paused"), ("false", "INFO resumed")):
            self.api.patch(CONTROL, {"data": {"paused": paused}})
            self.run.wait_for_log(line)

    def all_work(self, *, but=()):
        done = {name: getattr(self, name)() for name in PROBED if name not in but}
        for name, condition in done.items():
            self.run.wait_for(condition, f"{name} to work, with a fault in {but}")

    def clear(self):
        while self.made:
            self.api.delete(self.made.pop())

    @contextmanager
    def fault(self, name):
        (self.folder / name).touch()
        yield
        (self.folder / f"{name}.running").unlink(missing_ok=True)
        (self.folder / name).unlink()

    def has_logged(self, part, fault):
        line = f"ERROR {part}[ ,].*failed and will try again: OverflowError\\('injected into {fault}'\\)\nTraceback"
        self.run.wait_for(lambda: re.search(line, self.run.output()), f"the fault in {part} to be logged")


TAINT = {"key": "example.com/spare", "effect": "NoSchedule"}
NEEDED_BY = {"telemetry": "dashboard", "readings": "oversell"}  # a node that has no reading is not oversold
# Of the other parts, such as tidy, only the restart is seen.
PROBED = [
    "placement",
    *(name for name in FEATURES if hasattr(World, name)),
    "events",
    "readings",
    "telemetry",
    "dashboard",
]


@pytest.fixture
def world(control_plane, api, kubelet, metrics_api, tmp_path, monkeypatch):
    lasting_month()
    control_plane.kubectl("apply", "-f", CHART / "crds")
    for plural in ("queues", "replicapolicies"):
        wait_for(lambda plural=plural: api.call("GET", f"{OURS}/{plural}", missing_ok=True), "the custom resources")
    made = World(api, metrics_api, tmp_path)
    monkeypatch.setattr(controller, "COMMAND", [sys.executable, Path(__file__).with_name("faulty.py"), tmp_path])
    made.run = controller.Controller(chart_account(control_plane), tmp_path, settings=made.settings())
    try:
        made.run.wait_until_ready(api)
        yield made
        assert made.run.stop(timeout=30) == 0
    finally:
        made.run.kill()
        print(made.run.output())
        api.call("DELETE", f"{OURS}/queues")
        for policy in api.call("GET", f"{OURS}/replicapolicies")["items"]:
            path = "{}/namespaces/{namespace}/replicapolicies/{name}".format(OURS, **policy["metadata"])
            api.call("PATCH", path, {"metadata": {"finalizers": None}}, content_type=MERGE)
        control_plane.kubectl("delete", "-f", CHART / "crds" / "replicapolicies.yaml")


@needs_resize
def test_a_fault_in_each_part_in_turn_leaves_the_others_working_and_passes(world):
    """Each turn also shows that the part of the turn before works again."""
    for part in (*FEATURES, "events", "readings", "history", "pause", "telemetry"):
        with world.fault(part):
            world.has_logged(part, part)
            world.all_work(but=(part, NEEDED_BY.get(part)))
            world.clear()
        world.run.wait_for((world.folder / f"{part}.running").exists, f"{part} to start again")
        wait_for(lambda part=part: world.errors(part), f"the fault in {part} to be counted")
    world.pause()

    with world.fault("dashboard"):
        assert world.get(world.dashboard_at).status_code == 500
        world.has_logged("dashboard", "dashboard")
    with world.fault("webhook"):  # in the hook of the queues
        world.all_work()
        world.has_logged("webhook", "webhook")

    with world.fault("placement"):
        world.has_logged("placement", "placement")
        assert world.api.node_of(world.pod("caught", gated=True)) == world.api.node_of(world.pod("new")) == "host"
        world.all_work(but=("placement", "sizes", "events"))  # the last two are for pods that come to the gate
    with world.fault("watches"):
        assert world.api.node_of(world.pod("unwatched")) == "host"
        world.has_logged("watches", "watches")
    world.all_work()
    assert world.run.output().count("Traceback") < 50


@needs_resize
def test_a_fault_over_one_object_leaves_the_others_of_its_kind_and_passes(world):
    world.all_work()
    with world.fault("objects"):
        world.policy("poison")
        later = [world.oversell("poison"), world.colocation("poison"), lambda: world.hpa("poison")]
        unread = world.pod("poison-unread")
        running = world.colocation("poison-unread")
        for part in ("informers", "replicas", "colocation", "oversell", "metering"):
            world.has_logged(part, "objects")
        assert world.api.node_of(unread) == "host"
        world.all_work()
        assert not any(done() for done in (*later, running))
    for done in (*later, running):
        world.run.wait_for(done, "the object's turn")
