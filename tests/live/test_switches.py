"""Features that are switched off after they have acted. tests/chart has the same through Helm."""

import json

from kubesnug.core.units import GIB
from tests.support import manifests
from tests.support.control_plane import needs_resize
from tests.support.controller import kubesnug
from tests.support.processes import wait_for

OFF = {"enabled": False}


def tidy(control_plane, folder, **settings):
    (file := folder / "off.yaml").write_text(json.dumps(settings))
    done = kubesnug(control_plane.kubeconfig, "tidy", "--settings", file, "--home", "kube-system")
    assert done.returncode == 0, done.stderr


def waiting_job(api, namespace):
    job = manifests.job("waiting", metadata={"annotations": {"kubesnug.io/queue-state": "waiting"}})
    job["spec"]["suspend"] = True
    return api.create(job, namespace)


@needs_resize
def test_each_feature_is_undone_only_when_it_is_itself_off(
    api, control_plane, run, kubelet, metrics_api, shop, tmp_path
):
    api.node("a")
    metrics_api.set_node("a", 0.1, GIB)
    job = waiting_job(api, shop)
    controller = run(settings={"queues": OFF, "overcommit": OFF, "colocation": {"interval": "0.1s"}})
    wait_for(lambda: not api.get(job)["spec"]["suspend"], "a leader that has the right to resume the Job itself")
    colocated = api.pod(shop, "guest", cpu="1", gated=True, labels={"kubesnug.io/class": "offline"})

    def resources():
        return api.get(colocated)["spec"]["containers"][0]["resources"]

    wait_for(lambda: resources().get("limits"), "the offline pod to be capped")
    controller.kill()
    api.delete(job)
    job, capped = waiting_job(api, shop), resources()
    marks = {"kubesnug.io/kept": "v1 karpenter.sh/do-not-disrupt", "karpenter.sh/do-not-disrupt": "true"}
    node = api.patch(api.node("b"), {"metadata": {"annotations": marks}})

    def left():
        return resources() == capped, api.get(job)["spec"]["suspend"], "karpenter" in str(api.get(node)["metadata"])

    tidy(control_plane, tmp_path, overcommit=OFF, fleet=OFF)
    assert left() == (True, True, True)
    tidy(control_plane, tmp_path, colocation=OFF, queues=OFF, fleet={"keepBusy": False})
    assert left() == (False, False, False)
    assert resources()["requests"]["cpu"] == "1"


def test_the_doctor_fails_a_cluster_that_tells_of_no_use(control_plane, api):
    done = kubesnug(control_plane.kubeconfig, "doctor", "-o", "json")
    found = {each["check"]: each["status"] for each in json.loads(done.stdout)["checks"]}
    assert (done.returncode, found["prometheus"], found["metrics-api"]) == (1, "warning", "failure")
