import json
from types import SimpleNamespace

import msgspec
import pytest

from kubesnug.cluster.kube.hpa import Hpa
from kubesnug.cluster.kube.schema import Object
from kubesnug.core.units import GIB, HOUR, MIB, Amount
from kubesnug.features.sizing.kube.hpa_targets import ORIGINALS
from tests.support import manifests
from tests.support.builders import measure
from tests.support.sizes import size
from tests.support.sizing_reconciles import Sizing, replica_of


@pytest.fixture
def sizing():
    sizing = Sizing()
    sizing.add(replica_of("web", "web-0"))
    sizing.measure()
    return sizing


def test_a_cut_needs_a_whole_history_and_a_node_that_is_measured(sizing):
    (change,) = sizing.reconcile().changes
    assert 100 * MIB <= change.sizes["app"].requests["memory"] < 120 * MIB
    assert not sizing.reconcile(partial=True).changes
    assert size(sizing.admit(replica_of("web"))) == size(sizing.admit(replica_of("new"))) == (1, GIB)

    stale = Sizing()
    stale.add(replica_of("web", "web-0"))
    stale.measure(age=HOUR)
    assert not stale.reconcile().changes
    assert size(stale.admit(replica_of("web"))) == (1, GIB)


def test_other_features_are_told_what_admission_will_give_a_workloads_next_pod(sizing):
    (requests,) = sizing.reconcile().next_requests.values()
    assert requests == size(sizing.admit(replica_of("web"))) < (1, GIB)


def test_a_pod_created_at_its_size_is_not_resized(sizing):
    sizing.reconcile()
    sizing.add(sizing.admit(replica_of("web", "web-1")))
    sizing.measure()
    assert [change.pod.source.metadata.name for change in sizing.reconcile().changes] == ["web-0"]


def test_an_owners_edit_wins_for_a_probation_and_a_new_image_does_not_count_as_one(sizing):
    sizing.reconcile()
    assert (
        size(sizing.admit(replica_of("web", containers=[manifests.container("app", "1", "1Gi", image="v2")])))[0] < 0.2
    )
    edited = sizing.admit(replica_of("web", "web-1", memory="3Gi"))
    assert size(edited) == (1, 3 * GIB)

    sizing.add(edited)
    sizing.measure()
    assert len(sizing.reconcile().changes) == 1
    assert size(sizing.admit(replica_of("web", memory="3Gi"))) == (1, 3 * GIB)
    sizing.now += 3 * HOUR
    sizing.measure()
    assert len(sizing.reconcile().changes) == 2


def test_a_second_call_changes_nothing_and_what_an_injector_has_set_stands(sizing):
    sizing.reconcile()
    once = sizing.admit(replica_of("web", "web-1", fieldFromTheFuture=1))
    assert size(once)[0] < 0.2
    once["spec"]["containers"].insert(0, manifests.container("proxy"))
    once["spec"]["containers"][1]["resources"]["requests"]["cpu"] = "4"
    assert sizing.admit(once) == once

    sizing.add(once)
    sizing.now += 4 * HOUR
    sizing.measure()
    done = sizing.reconcile()
    assert [change.pod.source.metadata.name for change in done.changes] == ["web-0"]
    assert [why.reason for _, why in done.states] == ["SizedByOthers"]


def test_a_resize_that_would_restart_a_container_is_left_out_and_the_rest_is_made():
    sizing, policy = Sizing(), [{"resourceName": "memory", "restartPolicy": "RestartContainer"}]
    pod = replica_of("web", "web-0", containers=[manifests.container("app", "1", "1Gi", resizePolicy=policy)])
    status = {"name": "app", "state": {"running": {}}, "resources": pod["spec"]["containers"][0]["resources"]}
    sizing.add({**pod, "status": {"containerStatuses": [status]}})
    sizing.measure()
    (change,) = sizing.reconcile().changes
    assert (change.sizes["app"].requests["cpu"] < 0.2, change.sizes["app"].requests["memory"]) == (True, GIB)


def test_an_annotation_that_cannot_be_read_stops_sizing_and_is_reported(sizing):
    pod = replica_of("web", "web-0")
    pod["metadata"]["annotations"] = {"kubesnug.io/min-memory": "1 GB"}
    sizing.add(pod)
    done = sizing.reconcile()
    assert not done.changes
    assert "kubesnug.io/min-memory: '1 GB' is not a quantity" in str(done.states[0][1])
    assert size(sizing.admit(pod)) == (1, GIB)


@pytest.mark.parametrize(("use", "resized"), [(90, False), (125, False), (600, True)])
def test_only_memory_far_above_a_fresh_request_is_followed_at_once(sizing, use, resized):
    sizing.reconcile()
    sizing.add(sizing.admit(replica_of("web", "web-0")))
    measure(sizing.cluster, pods={"web-0": (0.1, use * MIB)}, at=sizing.now)
    sizing.planner.observe(sizing.now)
    assert [change.sizes["app"].requests["memory"] >= use * MIB for change in sizing.reconcile().changes] == [
        True
    ] * resized


def test_a_held_pod_is_cut_but_not_one_that_has_just_got_its_full_size(sizing):
    held = replica_of("web", "web-1", gated=True)
    sizing.add(held, node="")
    assert len(sizing.reconcile().changes) == 2

    replica = sizing.state.pod(sizing.sources["web-1"])
    record = replica.record_of(replica.sizes, None, sizing.now)
    held["metadata"]["annotations"] = sizing.state.seal.annotations(replica.source.metadata, record)
    sizing.add(held, node="")
    assert [change.pod.source.metadata.name for change in sizing.reconcile().changes] == ["web-0"]


def add_hpa(sizing, target, applied, **marks):
    marks["kubesnug.io/replica-policy"] = json.dumps({"version": 1, "policy": "p", "original": {}, "applied": applied})
    spec = {
        "scaleTargetRef": {"kind": "ReplicaSet", "name": "web"},
        "metrics": [{"resource": {"name": "cpu", "target": target}}],
    }
    hpa = {"metadata": {"namespace": "shop", "name": "web", "uid": "hpa", "annotations": marks}, "spec": spec}
    sizing.state.informers.hpas.put(msgspec.convert(hpa, Hpa))


def test_a_percentage_that_a_replica_policy_sets_is_left_alone_and_so_is_the_request_that_it_reads(sizing):
    sizing.reconcile()
    sizing.add(sizing.admit(replica_of("web", "web-1")))  # cut before the policy came
    sizing.measure()
    add_hpa(sizing, {"averageUtilization": 70}, {"minReplicas": 2, "metrics": []})
    done = sizing.reconcile()
    assert not done.triggers.changes
    assert [change.sizes["app"].requests["cpu"] for change in done.changes] == [1, 1]
    cpu, memory = size(sizing.admit(replica_of("web")))
    assert (cpu, memory < GIB / 2) == (1, True)


def test_an_hpa_whose_policy_sets_only_its_range_is_converted(sizing):
    add_hpa(sizing, {"averageUtilization": 70}, {"minReplicas": 2})
    ((_, values),) = sizing.reconcile().triggers.changes
    assert list(values.values()) == [0.7]


def test_a_new_hpa_is_converted_as_soon_as_a_cut_is_under_way(sizing):
    done, conversions = sizing.reconcile(), sizing.state.hpas
    conversions.sized = done.replicas
    add_hpa(sizing, {"averageUtilization": 70}, {})
    [hpa] = sizing.state.informers.hpas.all()
    assert conversions.admit(hpa) == hpa
    conversions.expect(done.changes)
    assert conversions.admit(hpa).resource_metrics[0].target.average_value == "700m"


def test_an_opt_out_does_not_restore_a_target_that_a_replica_policy_has_taken_over(sizing):
    pod = replica_of("web", "web-0")
    pod["metadata"]["annotations"] = {"kubesnug.io/resize": "false"}
    sizing.add(pod)
    record = json.dumps({"version": 1, "targets": {"/cpu": {"utilization": 70, "value": 0.7}}})
    for applied, restored in (({"metrics": []}, 0), ({}, 1)):
        add_hpa(sizing, {"averageValue": "700m"}, applied, **{ORIGINALS: record})
        assert len(sizing.reconcile().triggers.changes) == restored


def test_a_pod_with_pod_level_resources_is_not_sized_or_restarted_and_its_hpa_stays(sizing):
    pod = replica_of("web", "web-0", resources={"requests": {"cpu": "4"}})
    pod["metadata"]["annotations"] = {"kubesnug.io/allow-restart": "true"}
    sizing.add(pod)
    sizing.measure()
    add_hpa(sizing, {"averageUtilization": 70}, {})
    done = sizing.reconcile()
    assert (done.changes, done.restarts, done.triggers.changes) == ([], [], [])
    assert [why.reason for _, why in done.states] == ["PodLevelResources"]
    assert sizing.admit(pod) == pod


def test_an_init_containers_use_takes_nothing_from_the_containers_that_last():
    sizing, first = Sizing(), [manifests.container("proxy", restartPolicy="Always"), manifests.container("migrate")]
    sizing.add(replica_of("web", "web-0", initContainers=first))
    sizing.measure()
    use = {"app": Amount(0.08, 80 * MIB), "proxy": Amount(0.02, 20 * MIB), "migrate": Amount(2, GIB)}
    sizing.context.observer = SimpleNamespace(containers={("shop", "web-0"): use})
    sizing.state.metrics.take_in([sizing.state.pod(sizing.sources["web-0"])], sizing.now)
    (change,) = sizing.reconcile().changes
    assert sum(change.sizes[name].requests["memory"] for name in ("app", "proxy")) >= 100 * MIB


def test_a_rollouts_annotations_are_read_from_its_replica_set(sizing):
    rollout = {"kind": "Rollout", "name": "cart", "uid": "1", "controller": True}
    meta = {"ownerReferences": [rollout], "annotations": {"kubesnug.io/resize": "false"}}
    pod = replica_of("cart-1")
    pod["metadata"]["ownerReferences"][0]["kind"] = "ReplicaSet"
    sizing.reconcile()
    assert size(sizing.admit(pod)) < (1, GIB)
    sizing.listers.replica_sets["shop/cart-1"] = msgspec.convert({"metadata": meta}, Object)
    assert size(sizing.admit(pod)) == (1, GIB)
