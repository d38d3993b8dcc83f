import json
import time

import pytest

from kubesnug.core.notation import parse_quantity
from kubesnug.core.units import GIB, MIB
from tests.support import manifests
from tests.support.controller import kubesnug
from tests.support.processes import wait_for
from tests.support.shared_fake_cluster import SharedFakeCluster

KEEP_SIZE = {"annotations": {"kubesnug.io/resize": "false"}}
PROFILES = {"profiles": [{"qosClass": "BE", "podLabels": {"app": "batch"}}]}


@pytest.fixture
def fake_cluster(api, metrics_api, shop):
    with SharedFakeCluster(api, metrics_api, shop) as playing:
        playing.node("a", cpu="8", memory="16Gi")
        playing.deploy("web", "a", (0.1, 128 * MIB), metadata=KEEP_SIZE)
        yield playing


def batch(api, shop, pods, **size):
    job = manifests.job("batch", **size)
    job["spec"] |= {"parallelism": pods, "backoffLimit": 1, "activeDeadlineSeconds": 7200}
    job["spec"]["template"]["metadata"] = {"labels": {"app": "batch"}}
    return api.create(job, shop)


def start(run, **settings):
    colocation = {"interval": "0.1s", "evictAfter": "1s", **PROFILES}
    moves = {"interval": "0.2s", "sustained": "0.5s", "settle": "1s"}
    return run(settings={"colocation": colocation, "moves": moves, **settings})


def await_events(api, pod, *reasons):
    wait_for(lambda: set(reasons) <= {event["reason"] for event in api.events(pod)}, f"Events: {reasons}")


def limits(fake_cluster):
    """Of the offline pods that have a node."""
    pods = (
        pod for pod in fake_cluster.pods("batch") if "nodeName" in pod["spec"] and pod["status"]["phase"] != "Failed"
    )
    return [parse_quantity(pod["spec"]["containers"][0]["resources"].get("limits", {}).get("cpu", "0")) for pod in pods]


def test_offline_pods_fill_the_trough_and_are_squeezed_and_then_evicted_while_no_online_pod_is_touched(
    api, fake_cluster, run, shop, control_plane, tmp_path
):
    fake_cluster.node("spare", cpu="8", memory="16Gi")
    [web] = fake_cluster.pods("web")
    start(run, releaseAfter="2s")
    job = batch(api, shop, 5, cpu="2", memory="256Mi")
    assert job["metadata"]["annotations"]["kubesnug.io/run-time"] == "7200s"
    wait_for(lambda: limits(fake_cluster) == [2] * 3, "three offline pods, held to what they asked for")
    pods = wait_for(lambda: len(found := fake_cluster.pods("batch")) == 5 and found, "all its pods")
    first, all_there_at = [pod for pod in pods if "nodeName" in pod["spec"]], time.time()

    fake_cluster.base["a"] = 3, 0
    wait_for(lambda: len(now := limits(fake_cluster)) == 3 and max(now) < 1.5, "a squeeze")
    fake_cluster.base["a"] = 0, 0
    wait_for(lambda: limits(fake_cluster) == [2] * 3, "their CPU to come back")
    assert all(map(api.get, first))

    fake_cluster.use["web"] = 7, 128 * MIB
    wait_for(lambda: not limits(fake_cluster), "evictions")
    for pod in first:
        await_events(api, pod, "Squeezed", "Unsqueezed", "EvictedForCPU")
    wait_for(lambda: not any(map(api.get, first)), "the Job to count them")
    assert not api.get(job)["status"].keys() & {"failed", "conditions"}

    # The first two to wait are overdue by this deadline, and the controller's last sign of life is far younger.
    overdue = {"releaseAfter": f"{time.time() - all_there_at:.3f}s", "colocation": PROFILES}
    (file := tmp_path / "sweep.yaml").write_text(json.dumps(overdue))
    assert kubesnug(control_plane.kubeconfig, "sweep", "--settings", file).returncode == 0
    assert all(manifests.gates(pod) == [manifests.GATE["name"]] for pod in fake_cluster.pods("batch"))
    assert [pod["metadata"]["resourceVersion"] for pod in fake_cluster.pods("web")] == [
        web["metadata"]["resourceVersion"]
    ]


def test_an_online_pod_gets_the_memory_that_offline_pods_had_requested(api, fake_cluster, run, shop, elsewhere):
    start(run)
    batch(api, shop, 2, cpu="100m", memory="3584Mi")
    wait_for(lambda: limits(fake_cluster) == [0.1] * 2, "two offline pods")
    fake_cluster.use["cache"] = 0.1, GIB
    cache = api.pod(shop, "cache", memory="9Gi", labels={"app": "cache"}, metadata=KEEP_SIZE)
    assert api.node_of(cache) == "a"
    await_events(api, cache, "AwaitingOffline")
    assert "FailedScheduling" not in [event["reason"] for event in api.events(cache, "default-scheduler")]
    assert len(limits(fake_cluster)) == 1

    # So does one that kube-scheduler places alone.
    assert api.node_of(api.pod(elsewhere, "stranger", memory="3584Mi")) == "a"


def test_a_move_begins_only_when_offline_pods_have_left_its_destination(api, fake_cluster, run, shop):
    fake_cluster.node("hot", cpu="8", memory="16Gi")
    fake_cluster.deploy("cache", "hot", (0.1, 1.5 * GIB), memory="9Gi", metadata=KEEP_SIZE)
    [cache] = fake_cluster.pods("cache")
    start(run)
    batch(api, shop, 2, cpu="100m", memory="3584Mi", nodeSelector={"kubernetes.io/hostname": "a"})
    wait_for(lambda: limits(fake_cluster) == [0.1] * 2, "two offline pods")

    fake_cluster.slow_to_stop = {"batch"}
    fake_cluster.base["hot"] = 0.1, 14.5 * GIB
    wait_for(lambda: any("deletionTimestamp" in pod["metadata"] for pod in fake_cluster.pods("batch")), "an eviction")
    fake_cluster.await_readings(3)
    assert [pod["metadata"]["labels"] for pod in fake_cluster.pods("cache")] == [cache["metadata"]["labels"]]

    fake_cluster.slow_to_stop = set()
    wait_for(lambda: fake_cluster.nodes_of("cache") == ["a"] and not fake_cluster.marked(), "the move")
    assert (fake_cluster.fewest_ready["cache"], len(limits(fake_cluster))) == (1, 1)
