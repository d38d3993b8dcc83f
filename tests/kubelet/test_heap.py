"""A real JVM, which is the machine's own, mounted into the container."""

import shutil
import subprocess
import time
from pathlib import Path

import pytest
import yaml

from kubesnug.core.units import DAY, MIB, MINUTE
from tests.kubelet.real_node import NAME, pod_spec
from tests.support import manifests, series
from tests.support.controller import kubesnug
from tests.support.missing import not_tested
from tests.support.prometheus import running_prometheus
from tests.support.sizes import pods_of, running, size

HEAP, LIMIT = 384, 640


@pytest.fixture
def jvm(api, shop, tmp_path):
    """Call it for the manifest of a Deployment, whose heap is set in a ConfigMap."""
    if not (javac := shutil.which("javac")):
        not_tested("there is no JDK: apt-get install default-jdk-headless")
    subprocess.run([javac, "-d", tmp_path, Path(__file__).with_name("Grow.java")], check=True)
    options = {"JAVA_TOOL_OPTIONS": f"-Xmx{HEAP}m -XX:+UseSerialGC -XX:-UsePerfData"}
    api.create({"kind": "ConfigMap", "metadata": {"name": "heap"}, "data": options}, shop)
    folders = [each for each in ("/usr", "/lib", "/lib64", "/etc/alternatives") if Path(each).exists()]
    folders += [*map(str, Path("/etc").glob("java*")), str(tmp_path)]

    def manifest(name, memory):
        java = Path(javac).resolve().with_name("java")
        spec = pod_spec(f"exec {java} -cp {tmp_path} Grow {tmp_path} {name}", cpu="300m", memory=memory)
        mounts = [
            {"name": f"v{at}", "mountPath": path, "readOnly": path != str(tmp_path)} for at, path in enumerate(folders)
        ]
        spec["containers"][0] |= {"envFrom": [{"configMapRef": {"name": "heap"}}], "volumeMounts": mounts}
        spec["containers"][0]["resources"]["limits"] = {"memory": memory}
        spec["volumes"] = [{"name": f"v{at}", "hostPath": {"path": path}} for at, path in enumerate(folders)]
        return manifests.deployment(name, **spec)

    return manifest


def test_a_heap_grows_to_its_budget_after_the_default_patch_and_live_sizing(
    api, control_plane, run, node, shop, jvm, tmp_path
):
    deployment = api.create(jvm("orders", f"{LIMIT}Mi"), shop)
    running(api, shop, "orders", 1)
    with running_prometheus(tmp_path / "prometheus") as prometheus:
        times = series.scrapes(time.time() - 8 * DAY, time.time(), every=2 * MINUTE)
        prometheus.write(series.deployment("orders", times, 0.01, 40 * MIB, namespace=shop, node=NAME))
        plan = "plan", "--sizes-only", "--prometheus", prometheus.url, "--patches", tmp_path / "sizes"
        assert kubesnug(control_plane.kubeconfig, *plan).returncode == 0
    patch = yaml.safe_load((tmp_path / "sizes" / shop / "Deployment_orders.yaml").read_text())
    patched = size(api.patch(deployment, {"spec": patch["spec"]})["spec"]["template"])
    assert patched[1] < HEAP * MIB / 2
    running(api, shop, "orders", 1, lambda pod: size(pod) == patched)

    # The patch left live sizing nothing to cut, so the request is put back.
    again = {"name": "app", "resources": {"requests": {"memory": f"{LIMIT - 1}Mi"}}}
    api.patch(deployment, {"spec": {"template": {"spec": {"containers": [again]}}}})
    (pod,) = running(api, shop, "orders", 1, lambda pod: size(pod)[1] > HEAP * MIB)
    controller = run(settings={"probation": "5s"})
    controller.wait_for(lambda: size(api.get(pod))[1] < HEAP * MIB / 2, "the live cut")
    api.create(jvm("limited-to-its-request", f"{size(api.get(pod))[1] // MIB + 64:.0f}Mi"), shop)
    (control,) = running(api, shop, "limited-to-its-request", 1)

    (tmp_path / "grow").touch()
    controller.wait_for((tmp_path / "orders").exists, "the heap to be full")
    controller.wait_for(lambda: "OOMKilled" in str(api.get(control)), "the control to be killed")
    assert node.cgroup_value(pod, "memory.usage_in_bytes") > 0.8 * HEAP * MIB
    assert node.cgroup_value(pod, "memory.limit_in_bytes") == LIMIT * MIB
    assert [each["status"]["containerStatuses"][0]["restartCount"] for each in pods_of(api, shop, "orders")] == [0]
