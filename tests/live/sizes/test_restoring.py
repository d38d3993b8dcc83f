"""Pods that were packed at their cut sizes get their original ones back, on more nodes."""

import json
import shlex
import subprocess

import pytest

from kubesnug.core.units import GIB, MIB
from kubesnug.features.nodes.kube import requests
from tests.support import manifests
from tests.support.autoscaler import TYPE, Autoscaler
from tests.support.control_plane import needs_resize
from tests.support.controller import COMMAND, environment, kubesnug
from tests.support.processes import wait_for
from tests.support.shared_fake_cluster import SharedFakeCluster
from tests.support.sizes import SHORT_PROBATION, running, size

POOL = {"cpu": "4", "memory": "16Gi", "labels": {TYPE: "m-4"}}
ASKED = {"db": (2, 8 * GIB), "busy": (1, GIB), "idle": (1, GIB), "lone": (1, GIB)}
REPLICAS = {"db": 1, "busy": 1, "idle": 2, "lone": 1}

pytestmark = needs_resize


@pytest.fixture
def fake_cluster(api, metrics_api, run, shop):
    """Six cores were asked for, and all is on one node of four."""
    with SharedFakeCluster(api, metrics_api, shop) as fake_cluster:
        fake_cluster.node("first", **POOL)
        fake_cluster.controller = run(
            settings=SHORT_PROBATION | {"moves": {"enabled": False}, "fleet": {"keepBusy": False}}
        )
        # The names' order is not that of importance, and each fits only once those before it are cut.
        for app in ("lone", "idle", "busy", "db"):
            cpu, memory = ASKED[app]
            kind = "StatefulSet" if app == "db" else "Deployment"
            fields = {"replicas": REPLICAS[app]}
            api.create(manifests.controller(kind, app, fields=fields, cpu=str(cpu), memory=str(memory)), shop)
            running(api, shop, app, REPLICAS[app], lambda pod: size(pod)[0] < 0.1, timeout=90)
            fake_cluster.await_ready(app, REPLICAS[app])
        fake_cluster.budget("idle", maxUnavailable=1)
        fake_cluster.budget("lone", minAvailable=1)
        yield fake_cluster
    api.call("DELETE", "/api/v1/namespaces/kube-system/pods", labelSelector=requests.ORDER)
    api.call("DELETE", f"{requests.PRIORITY_CLASSES}/{requests.PRIORITY_CLASS}", missing_ok=True)


def orders(api):
    return api.list("Pod", labelSelector=requests.ORDER)


def finish(api, fake_cluster, command):
    """The command as it was printed, beside a node autoscaler."""
    program, *arguments = shlex.split(command)
    (database,) = fake_cluster.pods("db")
    with Autoscaler(api, fake_cluster, "cluster-autoscaler", [POOL]) as autoscaler:
        done = subprocess.run([*COMMAND, *arguments, "--timeout=1m"], env=environment(), capture_output=True, text=True)
    assert (program, done.returncode) == ("kubesnug", 0), done.stderr
    assert {app: [size(pod) for pod in fake_cluster.pods(app)] for app in ASKED} == {
        app: [ASKED[app]] * count for app, count in REPLICAS.items()
    }
    assert fake_cluster.pods("db")[0]["metadata"]["uid"] == database["metadata"]["uid"]
    assert (len(autoscaler.added), min(fake_cluster.fewest_ready.values())) == (1, 1)
    wait_for(lambda: not orders(api), "the request for a node to be withdrawn")


def test_the_most_important_come_first_and_one_command_finishes_the_rest(api, control_plane, fake_cluster):
    assert kubesnug(control_plane.kubeconfig, "pause").returncode == 0
    fake_cluster.controller.wait_for_log("paused:")
    fake_cluster.use["busy"] = 0.3, 200 * MIB
    fake_cluster.await_readings(3)
    before = {pod["metadata"]["uid"] for app in ASKED for pod in fake_cluster.pods(app)}

    preview = json.loads(kubesnug(control_plane.kubeconfig, "restore", "--dry-run", "-o", "json").stdout)
    assert (preview["nodes_needed"], orders(api)) == (["m-4"], [])
    for _ in range(2):  # the second asks for no second node
        result = kubesnug(control_plane.kubeconfig, "restore", "--pace", "1ms", "-o", "json")
        document = json.loads(result.stdout)
        assert (result.returncode, document["nodes_needed"], len(orders(api))) == (1, ["m-4"], 1), result.stderr
    assert [size(fake_cluster.pods(app)[0]) for app in ("db", "busy")] == [ASKED["db"], ASKED["busy"]]
    assert {name.split("/")[2].split("-")[0] for name in document["left"]} == {"idle", "lone"}
    assert {pod["metadata"]["uid"] for app in ASKED for pod in fake_cluster.pods(app)} == before
    assert result.stderr.splitlines()[-1].strip() == document["finish"]
    finish(api, fake_cluster, document["finish"])


def test_uninstall_asks_for_nodes_and_ends_with_the_command_that_finishes(api, control_plane, fake_cluster):
    result = kubesnug(control_plane.kubeconfig, "uninstall", "--restore")
    assert (result.returncode, len(orders(api)), size(fake_cluster.pods("db")[0])) == (0, 1, ASKED["db"]), result.stderr
    finish(api, fake_cluster, result.stdout.splitlines()[-1])
