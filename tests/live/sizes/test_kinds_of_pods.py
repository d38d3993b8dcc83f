"""The real API server is sent only the resizes that it takes, and each pod that is left says why."""

import json

from kubesnug.core.units import GIB, MIB
from tests.support import manifests
from tests.support.control_plane import needs_resize
from tests.support.controller import kubesnug
from tests.support.placements import told
from tests.support.processes import wait_for
from tests.support.sizes import SHORT_PROBATION, pods_of, running, size

ASKED = {"cpu": "1", "memory": "1Gi"}
LIMITS = {"cpu": "2", "memory": "2Gi"}
WILLING = {"annotations": {"kubesnug.io/allow-qos-change": "true"}}
RESTARTS = [{"resourceName": "memory", "restartPolicy": "RestartContainer"}]
SPECS = {
    "migrating": {"initContainers": [manifests.container("first", **ASKED)], **ASKED},
    "meshed": {"initContainers": [manifests.container("proxy", restartPolicy="Always", **ASKED)], **ASKED},
    "restarting": {"containers": [manifests.container(limits=LIMITS, resizePolicy=RESTARTS, **ASKED)]},
    "pinned": {"limits": ASKED, "metadata": WILLING, **ASKED},
    "windows": {"os": {"name": "windows"}, **ASKED},
    "bare": {"cpu": None, "memory": None},
    "willing": {"cpu": None, "memory": None, "metadata": WILLING},
    "whole": {"resources": {"requests": {"cpu": "2"}}, **ASKED},
}
LEFT = {
    "migrating": ("NotResizableInPlace", "first is an init container, so its successor gets the new size"),
    "restarting": ("NotResizableInPlace", "a change of memory would restart app"),
    "pinned": ("NotResizableInPlace", "whole cores"),
    "windows": ("NotResizableInPlace", "Windows"),
    "bare": ("QoSKept", "allow-qos-change"),
    "willing": ("NotResizableInPlace", "its QoS class would change"),
    "whole": ("PodLevelResources", "spec.resources"),
}


def is_small(pod, *containers):
    return all(size(pod, name)[0] < 0.2 and size(pod, name)[1] < 200 * MIB for name in containers or ["app"])


@needs_resize
def test_each_kind_of_pod_is_resized_in_place_or_at_its_next_creation_or_says_why_not(
    api, control_plane, run, world, shop
):
    world.node("big", cpu="32", memory="64Gi")
    world.use = dict.fromkeys(SPECS, (0.1, 100 * MIB))
    for name, spec in SPECS.items():
        api.create(manifests.deployment(name, **spec), shop)
    before = {name: running(api, shop, name, 1)[0] for name in SPECS}
    controller = run(settings=SHORT_PROBATION)

    for name, (reason, cause) in LEFT.items():
        if name != "whole" or "resources" in before[name]["spec"]:  # Kubernetes drops that field before 1.34
            assert cause in told(api, before[name], reason)["message"]
    running(api, shop, "meshed", 1, lambda pod: is_small(pod, "app", "proxy"))
    (restarting,) = running(api, shop, "restarting", 1, lambda pod: size(pod)[0] < 0.2)
    assert (size(restarting)[1], size(restarting, side="limits")) == (GIB, (2, 2 * GIB))
    assert all(api.get(before[name])["spec"] == before[name]["spec"] for name in ("pinned", "windows", "willing"))

    for name, containers in {"migrating": ["app", "first"], "pinned": ["app"], "willing": ["app"]}.items():
        api.delete(before[name])
        (successor,) = wait_for(lambda name=name: pods_of(api, shop, name))
        assert (is_small(successor, *containers), successor["status"]["qosClass"]) == (True, "Burstable")
    told(api, running(api, shop, "migrating", 1)[0], "Nominated")
    assert "ResizeRefused" not in controller.output()

    controller.kill()
    left = json.loads(kubesnug(control_plane.kubeconfig, "restore", "--pace", "1ms", "-o", "json").stdout)["left"]
    assert sorted(name.split("/")[2].split("-")[0] for name in left) == ["pinned", "willing"]
    assert size(pods_of(api, shop, "migrating")[0]) == (1, GIB)
