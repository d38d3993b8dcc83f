import json

import pytest

from kubesnug.core.units import GIB
from tests.support.controller import kubesnug
from tests.support.fake_cluster import FakeCluster
from tests.support.processes import wait_for

PATH = "/api/v1/namespaces/kube-system/configmaps/kubesnug-accounts"
ELECTED = {"leadership": {"leaseDuration": "4s"}}


@pytest.fixture
def fake_cluster(api, metrics_api, shop):
    with FakeCluster(api, metrics_api, shop) as playing:
        playing.node("only")
        playing.deploy("web", "only")
        yield playing


def record(api):
    return api.call("GET", PATH, missing_ok=True)


def accounts(api):
    found = record(api)
    return json.loads(found["data"]["accounts"]) if found else {"debts": {"memory": 0}}


def plant(api, **data):
    return api.call("POST", PATH.rpartition("/")[0], {"metadata": {"name": "kubesnug-accounts"}, "data": data})


def test_overload_is_remembered_after_a_crash_and_by_the_next_leader_until_uninstall(
    api, control_plane, shop, fake_cluster, run
):
    first = run("--leader-elect", settings=ELECTED)
    fake_cluster.base["only"] = 0, 17 * GIB
    wait_for(lambda: accounts(api)["debts"]["memory"] > 0.5, "the debt to be saved")
    first.kill()
    fake_cluster.base["only"] = 0, 0
    before, version = accounts(api), record(api)["metadata"]["resourceVersion"]

    second = run("--leader-elect", settings=ELECTED)
    wait_for(lambda: record(api)["metadata"]["resourceVersion"] != version, "the next leader's record")
    after = accounts(api)
    assert after["debts"]["memory"] == pytest.approx(before["debts"]["memory"], abs=0.01)
    (workload, ran, overloaded), (_, ran_before, overloaded_before) = *after["workloads"], *before["workloads"]
    assert workload == [shop, "Deployment", "web"]
    assert ran > ran_before
    assert overloaded == pytest.approx(overloaded_before, rel=0.01)

    assert kubesnug(control_plane.kubeconfig, "uninstall").returncode == 0
    assert second.stop(timeout=30) == 0
    assert record(api) is None


def test_a_damaged_record_is_replaced_but_not_in_a_dry_run(api, fake_cluster, run):
    planted = plant(api, version="1", accounts="{")
    dry = run("--dry-run")
    dry.wait_for_log("is damaged")
    assert dry.stop(timeout=30) == 0
    assert record(api) == planted

    assert run().stop(timeout=30) == 0
    assert accounts(api)["debts"]["memory"] <= 0


def test_a_newer_versions_record_is_left_alone(api, fake_cluster, run):
    planted = plant(api, version="2", accounts="of another shape")
    controller = run()
    controller.wait_for_log("is a newer kubesnug's")
    assert controller.stop(timeout=30) == 0
    assert record(api) == planted
