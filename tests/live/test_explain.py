import json
import os

import pytest

from kubesnug.core.units import GIB
from tests.support.controller import kubesnug


@pytest.fixture
def nodes(api, metrics_api):
    api.node("calm")
    api.node("busy")
    api.node("tainted", taints=[{"key": "gpu", "effect": "NoSchedule"}])
    for name, cpu in {"calm": 0.5, "busy": 3.9, "tainted": 0.1}.items():
        metrics_api.set_node(name, cpu, 2 * GIB)


def test_a_waiting_pod_gets_every_nodes_verdict_as_json(control_plane, api, nodes, shop):
    pod = api.pod(shop, "web", cpu="500m", gated=True)
    result = kubesnug(control_plane.kubeconfig, "explain", "web", "-n", shop, "-o", "json")

    answer = json.loads(result.stdout)
    verdicts = {each["node"]: each for each in answer["nodes"]}
    assert (answer["best"], answer["node"], answer["requests"]) == ("calm", None, {"cpu": 0.5, "memory": GIB / 8})
    assert {name: [why["reason"] for why in each["refusals"]] for name, each in verdicts.items()} == {
        "calm": [],
        "busy": ["OverLoadLine"],
        "tainted": ["UntoleratedTaint"],
    }
    assert verdicts["busy"]["load"]["cpu"] > verdicts["busy"]["line"]["cpu"]
    assert 1.0 <= verdicts["calm"]["load"]["cpu"] < verdicts["calm"]["line"]["cpu"]
    assert (verdicts["calm"]["scores"]["pooled"], verdicts["busy"]["score"]) == (100, None)
    assert api.get(pod) == pod


def test_a_running_pod_is_explained_in_a_table(control_plane, api, nodes, shop):
    api.pod(shop, "web", nodeName="busy")
    result = kubesnug(control_plane.kubeconfig, "explain", f"{shop}/web")

    assert "It is on busy" in result.stdout
    assert " Verdict" in result.stdout
    assert "The best node now is calm." in result.stdout
    assert any(line.startswith("tainted") and "UntoleratedTaint" in line for line in result.stdout.splitlines())


def test_a_pod_in_another_namespace_is_pointed_out(control_plane, api, shop):
    api.pod(shop, "web", gated=True)
    result = kubesnug(control_plane.kubeconfig, "explain", "Pod/web")
    assert (result.returncode, result.stdout) == (1, "")
    assert f"in namespace 'default'; there is one in {shop}" in result.stderr


def test_another_kind_is_not_taken_for_a_namespace():
    result = kubesnug(os.devnull, "explain", "deployment/web", "-n", "shop")
    assert (result.returncode, "name a pod as NAME or pod/NAME" in result.stderr) == (1, True)
