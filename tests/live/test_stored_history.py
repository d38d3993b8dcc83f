"""Without Prometheus, `run` keeps what it has measured."""

from kubesnug.core.units import GIB
from tests.support import manifests
from tests.support.processes import wait_for
from tests.support.sizes import wait_for_polls


def test_a_new_replica_counts_at_the_use_that_was_seen_before_a_restart(api, run, metrics_api, shop):
    api.node("a")
    metrics_api.set_node("a", 2.6, 2 * GIB)
    deployment = api.create(manifests.deployment("web", nodeName="a"), shop)
    wait_for(lambda: api.get(deployment)["status"].get("replicas"), "its pod to be counted")
    metrics_api.set_pod(api.bound_pods(shop, 1)[0], 2.5, GIB)
    first = run()
    wait_for_polls(metrics_api, 2)
    assert first.stop() == 0

    api.patch(deployment, {"spec": {"replicas": 0}})
    wait_for(lambda: not api.get(deployment)["status"].get("replicas"), "its ReplicaSet to want no pod")
    for pod in api.list("Pod", shop):
        api.delete(pod)
    metrics_api.set_node("a", 2.0, GIB)
    second = run()
    api.patch(deployment, {"spec": {"replicas": 1, "template": {"spec": {"nodeName": None}}}})
    # Unknown, it would be taken to use 250m, and would fit under the line.
    second.wait_for_log("none is under its line")
