"""What the chart renders, and what it refuses."""

import json
import re
from functools import reduce

import numpy as np
import pytest
import yaml

from kubesnug.app.doctor.permissions import needs
from kubesnug.app.settings import AllSettings
from kubesnug.app.settings_file import read_settings
from tests.support.chart import CHART, LEAST, NO_FEATURE, HelmError, helm, render

SWITCHES = [{group: {key: False}} for group, keys in NO_FEATURE.items() for key in keys]
EVERYTHING = {"settings": {"overcommit": {"oversell": {"enabled": True}}, "dashboard": {"signIn": True}}}
VOLUME = {"persistence": {"enabled": True}, "replicas": 1}


def settings_of(objects, folder):
    (file := folder / "settings.yaml").write_text(objects["ConfigMap", "kubesnug-settings"]["data"]["settings.yaml"])
    return read_settings(file)


def rights_of(objects):
    return {
        (verb, re.sub("(?=/)|$", f".{group}".rstrip("."), resource, count=1), namespace, name)
        for kind, namespace in (("ClusterRole", ""), ("Role", "kubesnug"))
        for rule in objects[kind, "kubesnug"]["rules"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        for name in rule.get("resourceNames", [""])
        for verb in rule["verbs"]
    }


def test_it_passes_lint_and_has_the_packages_version():
    assert "0 chart(s) failed" in helm("lint", "--strict", CHART, values=LEAST)
    project = (CHART.parents[1] / "pyproject.toml").read_text()
    assert f'version = "{yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"]}"' in project


def test_its_defaults_are_the_products(tmp_path):
    settings = settings_of(render(LEAST), tmp_path)
    for group in NO_FEATURE:
        assert getattr(settings, group) == getattr(AllSettings(), group)


@pytest.mark.parametrize(
    "settings",
    [{}, EVERYTHING["settings"], NO_FEATURE, *SWITCHES, *({**NO_FEATURE, group: {}} for group in NO_FEATURE)],
)
def test_the_controller_may_write_exactly_what_doctor_checks_for_its_settings(settings, tmp_path):
    objects = render(LEAST | {"settings": settings})
    needed = {right for need in needs(settings_of(objects, tmp_path), "kubesnug") for right in need.rights()}
    assert needed <= rights_of(objects)
    assert {verb for verb, *_ in rights_of(objects) - needed} <= {"get", "list", "watch"}


def test_with_every_feature_off_no_lasting_account_can_touch_what_they_did():
    objects = render(LEAST | {"settings": NO_FEATURE}, "--no-hooks")
    rules = [rule for each in objects.values() for rule in each.get("rules", [])]
    assert not re.search("eviction|autoscal|kubesnug.io|priorityclasses|deployments|seal|offline", json.dumps(rules))
    writable = {name for rule in rules if "patch" in rule["verbs"] for name in rule["resources"]}
    assert writable == {"pods", "pods/status", "mutatingwebhookconfigurations"}


@pytest.mark.parametrize("settings", [{}, *SWITCHES], ids=str)
def test_an_upgrade_tidies_up_only_where_a_feature_may_have_left_something(settings):
    assert (("Job", "kubesnug-tidy") in render(LEAST | {"settings": settings})) == bool(settings)


def test_the_activators_may_only_scale_and_write_endpoints_and_go_with_their_switch():
    objects = render(LEAST)
    rules = [rule for kind in ("ClusterRole", "Role") for rule in objects[kind, "kubesnug-activator"]["rules"]]
    writable = {name for rule in rules if set(rule["verbs"]) - {"get", "list", "watch"} for name in rule["resources"]}
    assert writable == {"deployments/scale", "statefulsets/scale", "endpointslices"}
    assert objects["Deployment", "kubesnug-activator"]["spec"]["replicas"] == 2
    without = render(LEAST | {"settings": {"sleep": {"enabled": False}}}, "--no-hooks")
    assert not re.search("activator|endpointslices|networkpolicies", json.dumps(list(without.values())))


def test_by_default_the_webhook_and_the_metrics_listen_on_both_families(tmp_path):
    objects = render(LEAST)
    assert (
        "--listen=[::]:8443" in objects["Deployment", "kubesnug"]["spec"]["template"]["spec"]["containers"][0]["args"]
    )
    assert settings_of(objects, tmp_path).dashboard.metrics_listen == "[::]:8788"


def test_the_sweeper_and_the_hooks_start_without_the_secrets_that_the_controller_needs():
    secrets = {"ledger": {"existingSecret": "bills"}, "prometheus": {"url": "http://localhost", "existingSecret": "in"}}
    objects = render(LEAST | secrets | {"settings": NO_FEATURE})
    needed = r'secretKeyRef|"optional": false|"secretRef": \{"name": "in"\}'
    assert [key for key, each in objects.items() if re.search(needed, json.dumps(each))] == [("Deployment", "kubesnug")]


def test_no_account_has_a_wildcard_or_can_read_others_secrets():
    rules = [rule for each in render(LEAST | EVERYTHING).values() for rule in each.get("rules", [])]
    assert "*" not in json.dumps(rules)
    assert "nodes/proxy" not in json.dumps(rules)
    readable = [rule for rule in rules if "secrets" in rule["resources"] and rule["verbs"] != ["create"]]
    assert {name for rule in readable for name in rule["resourceNames"]} == {"kubesnug-seal", "kubesnug-webhook"}


@pytest.mark.parametrize(
    ("values", "metering"),
    [
        ({}, False),
        ({"ledger": {"existingSecret": "db"}}, True),
        (VOLUME, True),
        (VOLUME | {"settings": {"billing": {"enabled": False}}}, False),
    ],
)
def test_it_meters_only_into_a_ledger_that_outlives_the_pods(values, metering, tmp_path):
    objects = render(LEAST | values)
    pod = objects["Deployment", "kubesnug"]["spec"]["template"]["spec"]
    assert settings_of(objects, tmp_path).billing.enabled == metering
    assert ("KUBESNUG_LEDGER" in json.dumps(pod)) == ("ledger" in values)
    assert ('"claimName": "kubesnug-state"' in json.dumps(pod)) == ("persistence" in values)
    assert (("PersistentVolumeClaim", "kubesnug-state") in objects) == ("persistence" in values)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"image": {}}, "Set image.repository"),
        ({"forgetHistory": False}, "History would be lost"),
        ({"persistence": {"enabled": True}}, "needs replicas=1"),
        ({"settings": {"billing": {"enabled": True}}}, "needs a ledger that outlives a pod"),
        ({"settings": {"billing": {"ledger": "postgresql://db/bills"}}}, "readable in a ConfigMap"),
        ({"settings": {"dashboard": {"listen": ":80"}}}, "Use ports.dashboard"),
        ({"settings": {"dashboard": {"sign_in": True}}}, "sign_in"),
        ({"settings": {"cpuRsk": "1%"}}, "cpuRsk"),
        ({"settings": {"moves": {"repak": False}}}, "repak"),
        ({"settings": {"overcommit": {"oversell": {"mostCpus": 2}}}}, "mostCpus"),
        ({"settings": {"assumedSize": {"cores": 1}}}, "cores"),
        ({"settings": {"queues": {"enabled": "no"}}}, "boolean"),
        ({"prometheus": {"url": "http://me:secret@localhost"}}, "holds credentials"),
        ({"replicaCount": 3}, "replicaCount"),
    ],
)
def test_values_that_would_lose_or_leak_something_are_refused(values, cause):
    with pytest.raises(HelmError, match=cause):
        render(LEAST | values)


def test_every_key_in_the_manual_is_accepted_with_its_default(tmp_path):
    rows = (CHART.parents[1] / "docs/reference/settings.md").read_text().partition("## All keys")[2].split("\n## ")[0]
    settings = {}
    for key, default in re.findall(r"^\| `([\w.]+)` \| `(.+?)` \|", rows, re.M):
        *groups, name = key.split(".")
        reduce(lambda within, group: within.setdefault(group, {}), groups, settings)[name] = yaml.safe_load(default)
    del settings["dashboard"]["listen"], settings["dashboard"]["metricsListen"]  # the chart sets those
    assert len(settings["moves"]) > 10
    assert settings_of(render(LEAST | VOLUME | {"settings": settings}), tmp_path).moves == AllSettings().moves


def test_the_services_lead_to_the_controllers_ports_and_to_no_other_pod():
    objects = render(LEAST | EVERYTHING)
    controller = objects["Deployment", "kubesnug"]["spec"]["template"]
    sweeper = objects["CronJob", "kubesnug-sweeper"]["spec"]["jobTemplate"]["spec"]["template"]
    (container,) = controller["spec"]["containers"]
    ports, served = {each["name"]: each["containerPort"] for each in container["ports"]}, {}
    for name in ("kubesnug", "kubesnug-dashboard"):
        spec = objects["Service", name]["spec"]
        assert spec["selector"].items() <= controller["metadata"]["labels"].items()
        assert not spec["selector"].items() <= sweeper["metadata"]["labels"].items()
        served |= {(each["name"], each["port"]): ports[each["targetPort"]] for each in spec["ports"]}
    assert served == {("webhook", 443): 8443, ("metrics", 8788): 8788, ("https", 443): 8787}
    assert {"--listen=[::]:8443", "--webhook-service=kubesnug/kubesnug"} <= set(container["args"])
    assert objects["Service", "kubesnug-dashboard"]["spec"]["sessionAffinity"] == "ClientIP"


def test_grafanas_panels_tile_its_grid_and_use_only_declared_variables():
    text = (CHART / "files/grafana-dashboard.json").read_text()
    panels, variables = json.loads(text)["panels"], json.loads(text)["templating"]["list"]
    assert set(re.findall(r"\$\{?(\w+)", text)) == {"__rate_interval", *(each["name"] for each in variables)}
    assert len({panel["id"] for panel in panels}) == len(panels)
    grid = np.zeros((max(panel["gridPos"]["y"] + panel["gridPos"]["h"] for panel in panels), 24))
    for panel in panels:
        x, y, width, height = map(panel["gridPos"].get, "xywh")
        grid[y : y + height, x : x + width] += 1
        assert len({each["refId"] for each in panel["targets"]}) == len(panel["targets"])
        # Over a range, a stat shows the last value that there was, however old.
        assert {each.get("instant", False) for each in panel["targets"]} == {panel["type"] == "stat"}
    assert (grid == 1).all()


def test_the_alerts_and_the_grafana_dashboard_arrive_unchanged():
    wanted = {"enabled": True, "labels": {"release": "monitoring"}}
    objects = render(LEAST | dict.fromkeys(("serviceMonitor", "prometheusRule", "grafanaDashboard"), wanted))
    rule, grafana = objects["PrometheusRule", "kubesnug-alerts"], objects["ConfigMap", "kubesnug-grafana"]
    assert rule["spec"] == yaml.safe_load((CHART / "files/alerts.yaml").read_text())
    assert json.loads(grafana["data"]["kubesnug.json"]) == json.loads(
        (CHART / "files/grafana-dashboard.json").read_text()
    )
    for each in (rule, grafana, objects["ServiceMonitor", "kubesnug-metrics"]):
        assert each["metadata"]["labels"]["release"] == "monitoring"
