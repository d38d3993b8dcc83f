import json
import time
from datetime import datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from ruamel.yaml import YAML

from tests.support import manifests, series
from tests.support.processes import wait_for
from tests.support.prometheus import running_prometheus

EXAMPLES = sorted((Path(__file__).parents[3] / "examples" / "replicas").glob("*.yaml"))
QUICK = {"replicas": {"interval": "0.2s"}}
AT_70 = [{"type": "Resource", "resource": {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 70}}}]
ZONE = "Asia/Kolkata"


class Things:
    def __init__(self, api, namespace):
        self.api, self.namespace = api, namespace
        self.policies = f"/apis/kubesnug.io/v1alpha1/namespaces/{namespace}/replicapolicies"
        self.hpas = f"/apis/autoscaling/v2/namespaces/{namespace}/horizontalpodautoscalers"

    def policy(self, name, target="web", **spec):
        body = {"apiVersion": "kubesnug.io/v1alpha1", "kind": "ReplicaPolicy", "metadata": {"name": name}}
        self.api.call("POST", self.policies, body | {"spec": {"scaleTargetRef": reference(target), **spec}})

    def edit(self, name, **spec):
        self.api.call("PATCH", f"{self.policies}/{name}", {"spec": spec}, content_type="application/merge-patch+json")

    def delete(self, name):
        self.api.call("DELETE", f"{self.policies}/{name}")
        wait_for(lambda: not self.api.call("GET", f"{self.policies}/{name}", missing_ok=True), "the policy to go")

    def own_hpa(self, name, target="web", metadata=None):
        spec = {"scaleTargetRef": reference(target), "minReplicas": 2, "maxReplicas": 10, "metrics": AT_70}
        return self.api.call("POST", self.hpas, {"metadata": {"name": name, **(metadata or {})}, "spec": spec})

    def hpa(self, name):
        return self.api.call("GET", f"{self.hpas}/{name}", missing_ok=True)

    def floor_becomes(self, name, floor):
        wait_for(lambda: (hpa := self.hpa(name)) and hpa["spec"]["minReplicas"] == floor, f"a floor of {floor}")

    def status(self, name):
        return self.api.call("GET", f"{self.policies}/{name}").get("status", {})

    def message(self, name, kind, reason):
        """Wait until the condition has this reason."""

        def found():
            conditions = self.status(name).get("conditions", [])
            return [each["message"] for each in conditions if (each["type"], each["reason"]) == (kind, reason)]

        return wait_for(found, f"{name} to be {kind}: {reason}")[0]


def reference(name):
    return {"apiVersion": "apps/v1", "kind": "Deployment", "name": name}


def one_off(start, end, replicas):
    first, last = (datetime.fromtimestamp(at, ZoneInfo(ZONE)).replace(tzinfo=None).isoformat() for at in (start, end))
    return {"timeZone": ZONE, "dates": [{"name": "sale", "start": first, "end": last, "replicas": replicas}]}


@pytest.fixture
def things(control_plane, api, elsewhere):
    control_plane.define_policies()
    yield (made := Things(api, elsewhere))
    for policy in api.call("GET", made.policies)["items"]:
        path, patch = f"{made.policies}/{policy['metadata']['name']}", {"metadata": {"finalizers": None}}
        api.call("PATCH", path, patch, content_type="application/merge-patch+json")
    api.call("DELETE", made.policies)


def test_the_real_hpa_rises_before_a_window_and_falls_after_it_across_a_restart(
    control_plane, api, elsewhere, kubelet, metrics_api, run
):
    first = run(settings=QUICK)
    control_plane.define_policies()
    things = Things(api, elsewhere)
    api.node("one")
    web = api.create(manifests.deployment("web", 2), elsewhere)
    before = things.own_hpa("web-hpa")["spec"]

    def replicas_become(count):
        wait_for(lambda: api.get(web)["spec"]["replicas"] == count, f"{count} replicas")

    things.policy("web", startup="60s", behavior={"scaleDown": {"stabilizationWindowSeconds": 0}})
    things.message("web", "Ready", "Adopted")
    opens = time.time() + 61
    things.edit("web", schedule=one_off(opens, opens + 600, 6))
    replicas_become(6)
    assert opens - 60 <= time.time() < opens

    things.edit("web", schedule=one_off(opens - 120, opens + 600, 7))
    wait_for(lambda: things.status("web")["floor"] == 7)
    first.kill()
    things.edit("web", schedule={"timeZone": "Asia/Kolkatta"})
    second = run(settings=QUICK)
    assert "'Asia/Kolkatta' is not a time zone" in things.message("web", "Valid", "Invalid")
    replicas_become(7)
    assert things.hpa("web-hpa")["spec"]["minReplicas"] == 7
    assert "Minimum" not in second.output()
    row = control_plane.kubectl("get", "rpol", "-n", elsewhere, "--no-headers")
    assert row.split()[:6] == ["web", "web", "Auto", "7", "Schedule:", "sale"]

    closes = time.time() + 1
    things.edit("web", schedule=one_off(opens - 120, closes, 7))
    replicas_become(2)
    assert time.time() >= closes

    metrics_api.cpu = 0.5
    replicas_become(10)
    things.delete("web")
    after = things.hpa("web-hpa")
    assert (after["spec"], after["metadata"].get("annotations")) == (before, None)


def test_policies_own_preview_yield_and_keep_the_last_good_spec(api, things, run):
    for example in EXAMPLES:
        api.call("POST", things.policies, YAML(typ="safe").load(example), fieldValidation="Strict")
    for name in ("api", "search"):
        api.create(manifests.deployment(name, 0), things.namespace)
    things.own_hpa("search", "search")
    things.own_hpa("storefront", "storefront")
    owner = api.create(manifests.deployment("worker", 0), things.namespace)
    things.own_hpa("theirs", "worker", manifests.owned_by(owner))
    things.policy("worker", "worker", maxReplicas=5)
    things.policy("lonely", "lonely")
    run(settings=QUICK)
    wait_for(lambda: '"booking" not found' in things.message("booking", "Ready", "NotApplied"), "the missing target")
    api.create(manifests.deployment("booking", 0), things.namespace)
    for name, reason in {"api": "Owned", "booking": "Owned", "search": "Adopted", "storefront": "Preview"}.items():
        things.message(name, "Ready", reason)
    assert "annotations" not in things.hpa("storefront")["metadata"]
    assert "belongs to Deployment worker" in things.message("worker", "Ready", "OtherController")
    api.call("DELETE", f"{things.hpas}/theirs")  # as KEDA does when it is paused
    assert "maxReplicas: is needed" in things.message("lonely", "Valid", "Invalid")
    things.policy("second", "api", maxReplicas=5)
    assert "policy api came first" in things.message("second", "Ready", "Conflict")
    things.delete("second")

    now = datetime.now(ZoneInfo(ZONE))
    start, end = (f"{at.minute} {at.hour} * * *" for at in (now - timedelta(hours=1), now + timedelta(hours=1)))
    things.edit(
        "search", schedule={"timeZone": ZONE, "windows": [{"name": "now", "start": start, "end": end, "replicas": 7}]}
    )
    things.floor_becomes("search", 10)
    things.edit("search", metrics=[{"type": "Resource"}], schedule=None)
    assert "spec.metrics[0].resource" in things.message("search", "Valid", "Invalid")
    things.floor_becomes("search", 10)
    things.edit("search", metrics=None, behavior={"scaleUp": {"stabilisationWindowSeconds": 60}})
    wait_for(
        lambda: "stabilisationWindowSeconds" in json.dumps(things.status("search")["conditions"]), "the misspelling"
    )
    things.edit("search", mode="Preview", behavior=None)
    things.floor_becomes("search", 2)
    assert things.hpa("search")["spec"]["maxReplicas"] == 10

    # Each write is an Event, so a policy that never settled would have left many.
    assert len(api.events(api.call("GET", f"{things.policies}/api"))) <= 3
    assert things.hpa("api")["metadata"]["ownerReferences"][0]["name"] == "api"
    assert not things.hpa("worker")

    things.own_hpa("api-by-hand", "api")
    things.message("api", "Ready", "Adopted")
    assert not things.hpa("api")


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"minReplicas": -1}, "greater than or equal to 0"),
        ({"minReplicas": 5, "maxReplicas": 3}, "minReplicas is above maxReplicas"),
        ({"schedule": {"dates": [{"name": "a", "start": "2026-11-27", "replicas": 3}]}}, "need a timeZone"),
        ({"startup": "5 minutes"}, "spec.startup"),
    ],
)
def test_the_schema_refuses_what_it_can_see(things, spec, cause):
    with pytest.raises(AssertionError, match=cause):
        things.policy("web", **spec)


def test_history_from_prometheus_raises_the_floor_before_the_daily_rise(api, things, kubelet, run, tmp_path):
    now = time.time()
    times = series.scrapes(now - 8 * 86400, now, 120)
    rush = (times - now - 600) % 86400 < 8 * 3600
    cpu = np.where(rush, 3.8, 0.4) * np.random.default_rng(0).normal(1, 0.01, len(times))
    api.node("one")
    api.create(manifests.deployment("web", 2, cpu="1"), things.namespace)
    things.policy("web", minReplicas=2, maxReplicas=30, metrics=AT_70, startup="20m", prediction={"capacity": 1})
    with running_prometheus(tmp_path / "prometheus") as prometheus:
        prometheus.write(series.deployment("web", times, cpu, replicas=2, namespace=things.namespace))
        run("--prometheus", prometheus.url, settings=QUICK)
        assert "daily cycle" in things.message("web", "Predicting", "BeatsHPA")
    status, spec = things.status("web"), things.hpa("web")["spec"]
    assert status["floorReason"] == "Forecast"
    assert all(8 <= floor < 20 for floor in (spec["minReplicas"], status["floor"]))
    assert json.dumps(spec["metrics"], sort_keys=True) == json.dumps(AT_70, sort_keys=True).replace("70", "90")
    things.edit("web", prediction={"enabled": False})
    things.floor_becomes("web", 2)
    assert things.hpa("web")["spec"]["metrics"] == AT_70
