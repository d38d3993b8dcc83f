"""Pods that ask for more than any node has, under default settings."""

import time

from kubesnug.core.units import GIB
from tests.support import manifests
from tests.support.control_plane import needs_resize
from tests.support.processes import wait_for
from tests.support.sizes import size

pytestmark = needs_resize
SMALL = {"cpu": "940m", "memory": "2867Mi"}
GIANT = {"cpu": "1500m", "memory": "3Gi"}
TYPE = {"node.kubernetes.io/instance-type": "small"}


def answer(api, pod, source, reason):
    """As a node autoscaler does."""
    meta = pod["metadata"]
    subject = {"kind": "Pod", **{key: meta[key] for key in ("namespace", "name", "uid")}}
    event = {"metadata": {"generateName": "answer-"}, "involvedObject": subject, "source": {"component": source}}
    api.create({"kind": "Event", "reason": reason, **event}, meta["namespace"])


def test_five_replicas_that_use_little_run_within_a_minute(api, run, twins, elsewhere):
    twins.nodes(5, **SMALL)
    twins.use["tenant"] = 0.03, 1.1 * GIB
    for number, (cpu, memory) in enumerate([("100m", "1200Mi")] + [("600m", "2Gi")] * 4):
        api.pod(
            elsewhere, f"tenant-{number}", labels={"app": "tenant"}, cpu=cpu, memory=memory, nodeName=f"snug-{number}"
        )
    twins.turns(2)
    run("--metrics-interval", "15s")

    began = time.monotonic()
    twins.deploy("giant", 5, **GIANT)
    wait_for(lambda: len(twins.bound(twins.snug, "giant")) == 5, "five replicas", timeout=60)
    print(f"five replicas ran after {time.monotonic() - began:.0f} s")
    assert not twins.bound(twins.plain, "giant")


def test_a_pod_is_tried_on_a_small_node_only_once_no_larger_one_will_come(api, run, twins):
    twins.nodes(2, **SMALL, labels=TYPE)
    run()
    answers = {"coming": "TriggeredScaleUp", "refused": "NotTriggerScaleUp", "unanswered": None}
    for app, reason in answers.items():
        twins.deploy(app, **GIANT)
        (pod,) = wait_for(lambda app=app: [*filter(manifests.unschedulable, twins.pods(twins.snug, app))], app)
        assert size(pod) == (1.5, 3 * GIB)
        if reason:
            answer(api, pod, "cluster-autoscaler", reason)

    wait_for(lambda: twins.bound(twins.snug, "refused") and twins.bound(twins.snug, "unanswered"), "two trials")
    (coming,) = twins.pods(twins.snug, "coming")
    assert (size(coming), manifests.unschedulable(coming)) == ((1.5, 3 * GIB), True)
    twins.nodes(1, sides=[twins.snug])
    assert api.node_of(coming) == "snug-2"
