"""What happens when a new size does harm, or cannot be applied."""

import time

from kubesnug.core.units import GIB, MIB, MINUTE
from tests.support import manifests, series
from tests.support.control_plane import RESIZES, needs_resize
from tests.support.controller import would_be_gated
from tests.support.placements import told
from tests.support.processes import wait_for
from tests.support.sizes import SHORT_PROBATION, pods_of, running, size

ASKED = {"cpu": "1", "memory": "512Mi", "limits": {"cpu": "2", "memory": "1Gi"}}


def is_cut(pod):
    return size(pod) < (0.2, 0)


@needs_resize
def test_kills_and_throttling_undo_a_cut_as_far_as_the_node_allows(api, run, world, kubelet, prometheus, shop):
    world.node("big", cpu="32", memory="64Gi")
    names = "killed", "deferred", "infeasible", "throttled"
    for name in names:
        api.create(manifests.deployment(name, **ASKED), shop)
    now = time.time()
    prometheus.write(series.container("other", series.scrapes(now - 10 * MINUTE, now), namespace=shop))
    run("--prometheus", prometheus.url, settings=SHORT_PROBATION)
    killed, deferred, infeasible, throttled = (running(api, shop, name, 1, is_cut)[0] for name in names)
    for pod in (killed, deferred, infeasible, throttled):
        told(api, pod, "Resized")

    kubelet.oom_kill(killed)
    (raised,) = running(
        api,
        shop,
        "killed",
        1,
        lambda pod: pod["status"]["containerStatuses"][0]["resources"]["limits"]["memory"] == "1229Mi",
    )
    assert size(raised)[1] == 1229 * MIB
    assert "JVM" in told(api, killed, "OOMKilled")["message"]

    times = series.scrapes(time.time() - 4 * MINUTE, time.time(), every=15)
    prometheus.write(series.container(throttled["metadata"]["name"], times, namespace=shop, throttled=0.6))
    running(
        api, shop, "throttled", 1, lambda pod: pod["status"]["containerStatuses"][0]["allocatedResources"]["cpu"] == "1"
    )

    kubelet.resizes = "Infeasible"
    kubelet.oom_kill(infeasible)
    told(api, infeasible, "ResizeInfeasible")
    wait_for(lambda: size(api.get(infeasible)) == size(infeasible), "the resize to be taken back")

    kubelet.resizes = "Deferred"
    kubelet.oom_kill(deferred)
    told(api, deferred, "ResizeDeferred")
    assert sum(event["reason"] == "Resized" for event in api.events(deferred)) == 1
    kubelet.resizes = "apply"
    wait_for(lambda: sum(event["reason"] == "Resized" for event in api.events(deferred)) == 2)
    assert size(api.get(killed), side="limits")[1] == 1229 * MIB  # one kill, one raise
    assert all(api.get(pod) for pod in (deferred, infeasible))

    job = api.create(manifests.job("report", **ASKED), shop)
    (attempt,) = wait_for(
        lambda: api.list("Pod", shop, labelSelector="job-name=report", fieldSelector="status.phase=Running")
    )
    kubelet.oom_kill(attempt, restart=False)
    retry = manifests.pod("retry", metadata=manifests.owned_by(job), **ASKED)
    wait_for(lambda: size(api.create(retry, shop, dryRun="All"), side="limits")[1] == 1229 * MIB, "the lesson")
    lessons = f"/api/v1/namespaces/kube-system/configmaps/kubesnug-lessons.{shop}"
    wait_for(lambda: '"report"' in api.call("GET", lessons)["data"]["lessons"], "the lesson to be saved")


def test_without_resizing_in_place_pods_are_restarted_only_by_leave_and_while_that_works(
    api, run, world, kubelet, shop
):
    world.node("old", cpu="32", memory="64Gi")
    kubelet.supports_resize = False
    allowed = {"annotations": {"kubesnug.io/allow-restart": "true"}}
    api.create(manifests.deployment("unasked", replicas=2, **ASKED), shop)
    api.create(manifests.deployment("lone", metadata=allowed, **ASKED), shop)
    guarded = api.create(manifests.deployment("guarded", replicas=2, metadata=allowed, **ASKED), shop)
    budget = {"maxUnavailable": 0, "selector": {"matchLabels": {"app": "guarded"}}}
    api.create({"kind": "PodDisruptionBudget", "metadata": {"name": "guarded"}, "spec": budget}, shop)
    willing, late = (api.create(manifests.deployment(name, replicas=2, **ASKED), shop) for name in ("willing", "late"))
    untouched = [*running(api, shop, "unasked", 2), *running(api, shop, "guarded", 2), *running(api, shop, "lone", 1)]
    running(api, shop, "willing", 2)
    running(api, shop, "late", 2)
    controller = run(settings={**SHORT_PROBATION, "moveCooldown": "0", "overcommit": {"restartEvery": "0.5s"}})

    cause = "its node does not support resizing" if RESIZES else "the API server has no pods/resize"
    assert cause in told(api, untouched[0], "NotResizableInPlace")["message"]
    controller.wait_for_log("would violate the pod's disruption budget")
    api.patch(guarded, {"metadata": {"annotations": {"kubesnug.io/allow-restart": "false"}}})
    api.patch(willing, {"metadata": allowed})
    running(api, shop, "willing", 2, is_cut)
    assert controller.output().count("RestartedForSize") == 2

    # The controller would soon put a deleted registration back, but it does not own this field.
    deaf = {"name": "placement.kubesnug.io", "objectSelector": {"matchLabels": {"app": "none"}}}
    api.patch({"kind": "MutatingWebhookConfiguration", "metadata": {"name": "kubesnug"}}, {"webhooks": [deaf]})
    wait_for(lambda: not would_be_gated(api, shop))
    api.patch(late, {"metadata": allowed})
    controller.wait_for_log("RestartsStopped")
    assert controller.output().count("RestartedForSize") == 3
    assert len(pods_of(api, shop, "late")) == 2

    assert "only replica" in told(api, untouched[-1], "RestartWaits")["message"]
    assert [size(api.get(pod)) for pod in untouched] == [(1, GIB / 2)] * 5
    assert "ResizeRefused" not in controller.output()
