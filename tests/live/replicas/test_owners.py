"""Helm, Flux and Argo CD keep working on an HPA that kubesnug has changed, and its replicas do not jump."""

import json

import pytest

from kubesnug.cluster.kube.hpa import HOLD, ORIGINALS
from kubesnug.core.units import GIB
from tests.support import manifests
from tests.support.chart import helm
from tests.support.control_plane import needs_resize
from tests.support.controller import kubesnug, would_be_gated
from tests.support.placements import told
from tests.support.processes import wait_for
from tests.support.sizes import SHORT_PROBATION, running, size, wait_for_polls

pytestmark = needs_resize
SETTINGS = SHORT_PROBATION | {"replicas": {"interval": "0.2s"}}
USE = 0.3
WEBHOOK = {"kind": "MutatingWebhookConfiguration", "metadata": {"name": "kubesnug"}}


def hpa_of(name, percent=35, least=3, most=12, **metadata):
    target = {"type": "Utilization", "averageUtilization": percent}
    spec = {
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": name},
        "minReplicas": least,
        "maxReplicas": most,
        "metrics": [{"type": "Resource", "resource": {"name": "cpu", "target": target}}],
    }
    kind = {"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler"}
    return kind | {"metadata": {"name": name, **metadata}, "spec": spec}


class Tenant:
    def __init__(self, control_plane, namespace, folder):
        self.plane, self.api, self.namespace, self._chart = control_plane, control_plane.api, namespace, folder
        self.hpas = f"/apis/autoscaling/v2/namespaces/{namespace}/horizontalpodautoscalers"
        (folder / "templates").mkdir(parents=True)
        (folder / "Chart.yaml").write_text("{apiVersion: v2, name: web, version: 1.0.0}")
        (folder / "templates/all.yaml").write_text("{{ range .Values.objects }}\n---\n{{ toYaml . }}\n{{ end }}")

    def helm(self, *arguments, **options):
        return helm(*arguments, "--namespace", self.namespace, kubeconfig=self.plane.kubeconfig, **options)

    def release(self, *objects):
        self.helm("upgrade", "--install", "web", self._chart, values={"objects": objects})

    def apply(self, hpa, manager, **query):
        path, kind = f"{self.hpas}/{hpa['metadata']['name']}", "application/apply-patch+yaml"
        return self.api.call("PATCH", path, hpa, content_type=kind, fieldManager=manager, **query)

    def drifts(self, hpa, manager):
        """As Flux, and Argo CD with server-side diff, find out."""
        views = self.apply(hpa, manager, force="true", dryRun="All"), self.hpa(hpa["metadata"]["name"])
        wanted, live = ((each["spec"], each["metadata"].get("annotations")) for each in views)
        return wanted != live

    def hpa(self, name="web"):
        return self.api.call("GET", f"{self.hpas}/{name}")

    def target(self, name="web"):
        target = self.hpa(name)["spec"]["metrics"][0]["resource"]["target"]
        return target.get("averageValue") or target["averageUtilization"]

    def managers(self):
        return {each["manager"]: each["operation"] for each in self.hpa()["metadata"]["managedFields"]}

    def cut(self, name="web", count=3):
        """Until the pods are so small that 35% would add replicas."""
        running(self.api, self.namespace, name, count, lambda pod: 0.35 * size(pod)[0] < USE / 1.1)

    def rescales(self):
        events = self.api.list("Event", self.namespace, fieldSelector="reason=SuccessfulRescale")
        return {each["message"].split(";")[0] for each in events}


@pytest.fixture
def tenant(control_plane, api, shop, kubelet, metrics_api, tmp_path):
    api.node("big", cpu="32", memory="64Gi")
    metrics_api.cpu = USE
    metrics_api.set_node("big", 3, GIB)
    yield (made := Tenant(control_plane, shop, tmp_path / "chart"))
    api.call("DELETE", made.hpas)


def web(cpu="2"):
    deployment = {"apiVersion": "apps/v1", **manifests.deployment("web", cpu=cpu)}
    del deployment["spec"]["replicas"]
    return deployment


def test_helm_installs_upgrades_and_rolls_back_a_sized_chart_with_no_jump(api, tenant, run, metrics_api):
    controller = run(settings=SETTINGS)
    tenant.release(web(), hpa_of("web"))
    tenant.cut()
    assert tenant.target() == "700m"
    assert tenant.managers()["helm"] == "Apply"

    tenant.release(web(), hpa_of("web", 25))
    assert tenant.target() == "500m"
    tenant.helm("rollback", "web", "1")
    assert tenant.target() == "700m"
    tenant.release(web("4"), hpa_of("web"))
    wait_for(lambda: tenant.target() == "1400m")
    tenant.helm("rollback", "web", "1")
    wait_for(lambda: tenant.target() == "700m")
    tenant.cut()

    assert kubesnug(tenant.plane.kubeconfig, "pause").returncode == 0
    controller.wait_for_log("paused:")
    tenant.release(web(), hpa_of("web", 30))
    assert tenant.target() == "600m"
    tenant.release(web())
    tenant.release(web(), hpa_of("web"))  # a new HPA, on pods that are already small
    assert tenant.target() == "700m"
    wait_for(lambda: tenant.hpa()["status"].get("currentMetrics"), "the HPA controller to read the pods")
    wait_for_polls(metrics_api, 2)
    assert tenant.rescales() == {"New size: 3"}

    controller.kill()
    assert kubesnug(tenant.plane.kubeconfig, "restore", "--pace", "10ms").returncode == 0
    assert tenant.target() == 35
    tenant.release(web(), hpa_of("web", 40))
    assert (tenant.target(), tenant.rescales()) == (40, {"New size: 3"})


def test_a_plans_patch_that_arrives_after_the_conversion_keeps_its_target(api, tenant, run, metrics_api, tmp_path):
    def kubectl(hpa):
        (file := tmp_path / "hpa.json").write_text(json.dumps(hpa))
        tenant.plane.kubectl("apply", "--namespace", tenant.namespace, "--filename", file)

    appliers = {"flux": lambda hpa: tenant.apply(hpa, "kustomize-controller"), "kubectl": kubectl}
    run(settings=SETTINGS)
    for name in (*appliers, "edited"):
        api.create(manifests.deployment(name, 3, cpu="2"), tenant.namespace)
        appliers.get(name, kubectl)(hpa_of(name))
    for name in (*appliers, "edited"):
        tenant.cut(name)
        if name in appliers:
            patched = hpa_of(name)
            patched["spec"]["metrics"][0]["resource"]["target"] = {"type": "AverageValue", "averageValue": "700m"}
            appliers[name](patched)
        else:  # a change to another field leaves the percentage in force
            tenant.plane.kubectl("patch", "hpa", name, "-n", tenant.namespace, "-p", '{"spec": {"maxReplicas": 9}}')
        tenant.plane.kubectl("set", "resources", "deployment", name, "-n", tenant.namespace, "--requests=cpu=1900m")
    wait_for(lambda: tenant.target("edited") == "665m")
    wait_for_polls(metrics_api, 4)
    assert list(map(tenant.target, appliers)) == ["700m", "700m"]


def test_a_release_that_is_stuck_does_not_move_the_target_of_the_pods_that_serve(api, tenant, run, metrics_api):
    run(settings=SETTINGS)
    tenant.release(web(), hpa_of("web"))
    tenant.cut()
    stuck = web("8")
    stuck["spec"]["template"]["spec"]["nodeSelector"] = {"pool": "misspelt"}
    tenant.release(stuck, hpa_of("web"))
    wait_for(lambda: len(api.list("Pod", tenant.namespace)) == 4, "the new pod")
    wait_for_polls(metrics_api, 4)
    assert tenant.target() == "700m"


@pytest.mark.parametrize("tool", ["helm", "kubectl"])
def test_an_hpa_of_the_first_api_version_keeps_one_target_through_its_applies(tenant, run, tmp_path, tool):
    def apply(percent):
        hpa = hpa_of("web") | {"apiVersion": "autoscaling/v1"}
        del hpa["spec"]["metrics"]
        hpa["spec"]["targetCPUUtilizationPercentage"] = percent
        (file := tmp_path / "hpa.json").write_text(json.dumps(hpa))
        tenant.release(web(), *[hpa] * (tool == "helm"))
        if tool == "kubectl":
            tenant.plane.kubectl("apply", "--namespace", tenant.namespace, "--filename", file)

    def targets():
        return len(tenant.hpa()["spec"]["metrics"]), tenant.target()

    controller = run(settings=SETTINGS)
    apply(35)
    tenant.cut()
    for percent, absolute in ((35, "700m"), (25, "500m"), (45, "900m")):
        apply(percent)
        assert targets() == (1, absolute)
    controller.kill()
    apply(50)
    assert kubesnug(tenant.plane.kubeconfig, "restore", "--pace", "10ms").returncode == 0
    assert targets() == (1, 50)


def test_flux_sees_no_drift_argo_is_told_the_patch_and_an_earlier_conversion_frees_its_fields(api, tenant, run):
    marks = {"argo": {"annotations": {"argocd.argoproj.io/tracking-id": "shop"}}}
    managers = {"flux": "kustomize-controller", "argo": "argocd-controller", "adopted": "helm", "earlier": "helm"}
    for name, manager in managers.items():
        api.create(manifests.deployment(name, 3, cpu="2"), tenant.namespace)
        tenant.apply(hpa_of(name, **marks.get(name, {})), manager)
    record = '{"version":1,"targets":{"/cpu":{"utilization":35,"value":0.7}}}'
    earlier = [
        {
            "op": "replace",
            "path": "/spec/metrics/0/resource/target",
            "value": {"type": "AverageValue", "averageValue": "700m"},
        },
        {"op": "add", "path": "/metadata/annotations", "value": {ORIGINALS: record}},
    ]
    api.call(
        "PATCH", f"{tenant.hpas}/earlier", earlier, content_type="application/json-patch+json", fieldManager="kubesnug"
    )
    assert tenant.apply(hpa_of("earlier"), "helm", conflict_ok=True) is None
    run(settings=SETTINGS)

    for name in ("flux", "earlier", "adopted"):
        tenant.cut(name)
    assert not tenant.drifts(hpa_of("flux"), "kustomize-controller")
    assert tenant.drifts(hpa_of("flux", 30), "kustomize-controller")
    tenant.apply(hpa_of("earlier", 40), "helm")
    assert tenant.target("earlier") == "800m"

    message = told(api, tenant.hpa("argo"), "HPAReadsIt")["message"]
    assert "Argo CD" in message
    assert "35% to {type: AverageValue, averageValue: 700m}" in message
    tenant.apply(hpa_of("adopted", **marks["argo"]), "argocd-controller", force="true")
    wait_for(lambda: tenant.target("adopted") == 35, "Argo CD's new HPA to be as in Git")
    for name in ("argo", "adopted"):
        running(api, tenant.namespace, name, 3, lambda pod: size(pod)[0] == 2)
    assert (tenant.target("argo"), tenant.rescales()) == (35, set())


def test_without_the_webhook_helm_has_no_conflict_a_fight_ends_and_flux_is_left_alone(api, tenant, run):
    run(settings=SETTINGS)
    deaf = [
        {"name": each["name"], "objectSelector": {"matchLabels": {"app": "none"}}}
        for each in api.get(WEBHOOK)["webhooks"]
    ]
    api.patch(WEBHOOK, {"webhooks": deaf})
    wait_for(lambda: not would_be_gated(api, tenant.namespace))
    for name, manager in {"web": "helm", "flux": "helm-controller"}.items():
        tenant.apply(hpa_of(name, least=1, most=1), manager)
        api.create(manifests.deployment(name, cpu="2"), tenant.namespace)
    tenant.cut(count=1)
    for _ in range(3):
        wait_for(lambda: tenant.target() == "700m" and "kubesnug" not in tenant.managers())
        tenant.apply(hpa_of("web", least=1, most=1), "helm")
    told(api, tenant.hpa(), "HPAReverted")
    running(api, tenant.namespace, "web", 1, lambda pod: size(pod)[0] == 2)
    assert (tenant.target(), tenant.target("flux")) == (35, 35)
    assert size(running(api, tenant.namespace, "flux", 1)[0])[0] == 2


def test_a_policys_floor_outlasts_helm_and_an_upgrades_values_are_the_ones_handed_back(
    control_plane, api, elsewhere, run, tmp_path
):
    control_plane.define_policies()
    tenant = Tenant(control_plane, elsewhere, tmp_path / "chart")
    run(settings=SETTINGS)
    tenant.release(web(), hpa_of("web"))
    policies = f"/apis/kubesnug.io/v1alpha1/namespaces/{elsewhere}/replicapolicies"
    policy = {"apiVersion": "kubesnug.io/v1alpha1", "kind": "ReplicaPolicy", "metadata": {"name": "web"}}
    api.call(
        "POST",
        policies,
        policy | {"spec": {"scaleTargetRef": hpa_of("web")["spec"]["scaleTargetRef"], "minReplicas": 5}},
    )
    wait_for(lambda: tenant.hpa()["spec"]["minReplicas"] == 5)
    assert not tenant.drifts(hpa_of("web"), "helm-controller")

    tenant.release(web(), hpa_of("web", 30, least=2))
    assert (tenant.hpa()["spec"]["minReplicas"], tenant.target()) == (5, 30)
    assert json.loads(tenant.hpa()["metadata"]["annotations"][HOLD])["original"]["minReplicas"] == 2
    api.call("DELETE", f"{policies}/web")
    wait_for(lambda: not api.call("GET", f"{policies}/web", missing_ok=True))
    assert tenant.hpa()["spec"]["minReplicas"] == 2
    tenant.helm("rollback", "web", "1")
    assert tenant.hpa()["spec"] == hpa_of("web")["spec"]
    api.call("DELETE", tenant.hpas)
