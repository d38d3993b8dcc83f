"""What `doctor` says of the platform, the autoscaler, GitOps tools and managed stores."""

import json
import time

import msgspec
import pytest
from msgspec.structs import replace
from typer.testing import CliRunner

from kubesnug.app.cli.main import app
from kubesnug.app.doctor.autoscaler import Seen, judge
from kubesnug.app.doctor.keep_list import READ, absent, how_to_keep
from kubesnug.app.doctor.platform import platform_of
from kubesnug.cluster.kube.pause import ConfigMap
from kubesnug.core.objects import Node
from kubesnug.core.units import HOUR, Amount
from kubesnug.features.nodes.kube.node_pools import KubeNodePool
from tests.support import inventories, manifests, series
from tests.support.processes import wait_for
from tests.support.prometheus import running_prometheus

EVERYTHING = {name for each in READ.values() for name in (*each.always, *each.sometimes)}
AZURE_DROPS = {
    *("container_memory_usage_bytes", "container_oom_events_total", "container_spec_memory_limit_bytes"),
    *("kube_job_owner", "kube_namespace_created", "kube_persistentvolumeclaim_resource_requests_storage_bytes"),
}
AS_YAML = """time: 2026-03-02 10:00:00.5 +0000 UTC
autoscalerStatus: Running
nodeGroups:
- {name: "https://compute.example/groups/main", health: {cloudProviderTarget: 10, minSize: 9, maxSize: 20}}
- {name: spare, health: {cloudProviderTarget: 1, minSize: 1, maxSize: 3}}
"""
AS_PROSE = """Cluster-autoscaler status at 2024-03-02 10:00:00.5 +0000 UTC:
Cluster-wide:
  Health:      Healthy (ready=11 unready=0)
               LastProbeTime:      2024-03-02 10:00:00.1 +0000 UTC

NodeGroups:
  Name:        main
  Health:      Healthy (ready=10 unready=0 cloudProviderTarget=10 (minSize=9, maxSize=20))
  ScaleDown:   NoCandidates (candidates=0)

  Name:        spare
  Health:      Healthy (ready=1 unready=0 cloudProviderTarget=1 (minSize=1, maxSize=3))
"""


def warnings(findings):
    return [each.detail for each in findings if each.status == "warning"]


@pytest.mark.parametrize(
    ("version", "name", "labels", "platform"),
    [
        ("v1.33.5-gke.100", "gke-prod-pool-1", {}, "GKE"),
        ("v1.33.5", "gk3-prod-pool-1", {"cloud.google.com/gke-nodepool": "pool"}, "GKE Autopilot"),
        ("v1.33.5-eks-113cf36", "ip-10-0-0-1", {}, "EKS"),
        ("v1.33.5-eks-113cf36", "i-0a1", {"eks.amazonaws.com/compute-type": "auto"}, "EKS Auto Mode"),
        ("v1.33.5", "aks-main-1", {"kubernetes.azure.com/cluster": "prod"}, "AKS"),
        ("v1.33.5", "gk3-at-home", {}, ""),
    ],
)
def test_a_platform_is_known_by_its_version_or_its_nodes(version, name, labels, platform):
    assert platform_of(version, [Node(name=name, allocatable=Amount(1, 1), labels=labels)]) == platform


def test_autopilots_api_counts_only_where_there_is_no_standard_node():
    standard = Node(name="gke-prod-pool-1", allocatable=Amount(1, 1))
    found = [platform_of("v1.33.5-gke.100", nodes, ["auto.gke.io"]) for nodes in ([], [standard])]
    assert found == ["GKE Autopilot", "GKE"]


@pytest.mark.parametrize(
    ("spec", "warning"),
    [
        ({"disruption": {"consolidateAfter": "5m", "budgets": [{"nodes": "10%"}, {"nodes": "100"}]}}, None),
        (
            {"disruption": {"budgets": [{"nodes": "0", "reasons": ["Drifted"]}, {"nodes": "0", "schedule": "@daily"}]}},
            None,
        ),
        ({"disruption": {"budgets": [{"nodes": "0%"}]}}, "removes no node that is Empty or Underutilized"),
        ({"disruption": {"budgets": [{"nodes": "0", "reasons": ["Empty"]}]}}, "removes no node that is Empty"),
        ({"disruption": {"consolidateAfter": "Never"}}, "consolidateAfter is Never"),
        ({"disruption": {"consolidateAfter": "24h"}}, "consolidateAfter is 24h"),
        ({"disruption": {"consolidationPolicy": "WhenEmpty"}}, "may not move stays"),
        ({"replicas": 6}, "always has 6 nodes"),
    ],
)
def test_a_node_pool_that_would_keep_nodes_is_named(spec, warning):
    pool = msgspec.convert({"metadata": {"name": "main"}, "spec": spec}, KubeNodePool)
    found = warnings(judge(Seen([pool], [], True), inventories.read()))
    assert [each.endswith(warning) for each in found] == [True] * bool(warning)


@pytest.mark.parametrize("status", [AS_YAML, AS_PROSE])
def test_high_minimums_are_named_in_either_form_of_the_status(status):
    found = list(judge(Seen([], [ConfigMap(data={"status": status})], False), inventories.read()))
    assert found[0].detail == "Cluster Autoscaler, with 2 node groups that may shrink from 11 nodes to 10"
    assert warnings(found) == ["minimums keep most nodes of main (9 of 10)"]


def test_no_autoscaler_scale_down_off_and_nodes_that_others_have_marked_are_named():
    assert "may not read" in warnings(judge(Seen([], None, False), inventories.read()))[0]
    command = ["./cluster-autoscaler", "--token=secret", "--scale-down-enabled=false"]
    scaler = manifests.container(image="example.com/autoscaling/cluster-autoscaler:v1.34.0", command=command)
    mark = {"karpenter.sh/do-not-disrupt": "true"}
    marks = {"theirs": mark, "ours": mark | {"kubesnug.io/kept": "v1"}}
    inventory = replace(inventories.read(manifests.deployment("scaler", containers=[scaler])), node_annotations=marks)
    assert warnings(judge(Seen([], [], False), inventory)) == [
        "shop/scaler removes no node, as it runs with --scale-down-enabled=false",
        "nodes are marked to stay: theirs",
    ]


def test_a_series_counts_as_dropped_only_where_the_cluster_must_have_it():
    assert absent(EVERYTHING - {"kube_job_owner"}) == {}
    assert absent(EVERYTHING - {"kube_job_owner"}, ["kube_job_owner"]) == {"kube-state-metrics": ["kube_job_owner"]}
    dropped = absent(EVERYTHING - {"container_start_time_seconds", "container_oom_events_total"})
    how, names = how_to_keep(dropped, "monitoring.googleapis.com", "").splitlines()
    assert "kubeletScraping" in how
    assert names == "cAdvisor: container_oom_events_total|container_start_time_seconds"


def test_the_doctor_on_aks_with_karpenter_argo_and_azures_default_series(control_plane, api, shop, tmp_path):
    def doctor(*options):
        result = CliRunner().invoke(
            app, ["doctor", "-o", "json", "--kubeconfig", str(control_plane.kubeconfig), *options]
        )
        found = {}
        for each in json.loads(result.stdout)["checks"]:
            found.setdefault((each["check"], each["status"]), []).append(
                f"{each['detail']} {each['fix'] or ''}".strip()
            )
        return found

    node = api.node("aks-main-1", labels={"kubernetes.azure.com/cluster": "prod"})
    api.create(manifests.deployment("web", cpu="1"), shop)
    api.pod(shop, "batch", schedulerName="volcano")
    cpu = {"type": "Resource", "resource": {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 70}}}
    spec = {"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}, "maxReplicas": 1}
    hpas = f"/apis/autoscaling/v2/namespaces/{shop}/horizontalpodautoscalers"
    api.call(
        "POST", hpas, {"metadata": {"name": "web"}, "spec": spec | {"metrics": [cpu]}}, fieldManager="argocd-controller"
    )
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    definition = {"group": "karpenter.sh", "scope": "Cluster", "names": {"kind": "NodePool", "plural": "nodepools"}}
    definition["versions"] = [{"name": "v1", "served": True, "storage": True, "schema": schema}]
    definitions, pools = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", "/apis/karpenter.sh/v1/nodepools"
    api.call("POST", definitions, {"metadata": {"name": "nodepools.karpenter.sh"}, "spec": definition})
    try:
        wait_for(lambda: api.session.get(api.url + pools).ok and "karpenter.sh" in str(api.call("GET", "/apis")))
        pool = {"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "metadata": {"name": "main"}}
        api.call("POST", pools, pool | {"spec": {"disruption": {"budgets": [{"nodes": "0"}]}}})
        with running_prometheus(tmp_path / "prometheus") as prometheus:
            times = series.scrapes(time.time() - HOUR, time.time())
            prometheus.write(series.container("web-1", times, namespace=shop))
            written = {
                "container_cpu_usage_seconds_total",
                "container_memory_working_set_bytes",
                "container_start_time_seconds",
            }
            prometheus.write(each for name in EVERYTHING - AZURE_DROPS - written for each in series.state(name, times))
            found = doctor("--prometheus", prometheus.url)
            misspelt = doctor("--prometheus", prometheus.url, "-n", f"{shop},nope")
    finally:
        api.call("DELETE", f"{definitions}/nodepools.karpenter.sh")
    assert (found["platform", "ok"], found["gitops", "ok"]) == (["AKS"], ["Argo CD"])
    assert f"another scheduler are not placed, sized or moved: {shop}/batch" in found["platform", "warning"][0]
    assert "there is no workload in nope Check" in misspelt["access", "warning"][0]
    assert found["autoscaler", "ok"] == ["Karpenter, with 1 NodePool"]
    assert "NodePool main has a disruption budget of 0" in found["autoscaler", "warning"][0]
    assert "averageValue: 700m" in found["gitops", "warning"][0]
    _, *lists = found["keep-list", "warning"][0].splitlines()
    kept = {target: set(names.strip('"').split("|")) for target, names in (each.split(" = ") for each in lists)}
    assert (list(kept), kept["cadvisor"] | kept["kubestate"]) == (["cadvisor", "kubestate"], AZURE_DROPS)

    parameters = {"metadata": {"name": "argocd-cmd-params-cm"}, "data": {"controller.diff.server.side": "true"}}
    api.create({"kind": "ConfigMap", **parameters}, shop)
    api.delete(node)
    api.node("gk3-prod-pool-1", labels={"cloud.google.com/gke-nodepool": "pool"})
    found = doctor()
    api.call("DELETE", hpas)
    assert found["platform", "failure"][0].startswith("GKE Autopilot is not supported")
    assert found["gitops", "warning"][0].endswith("so set sizing.argoServerSideDiff to true.")
