"""A new user's first commands, on the typical cluster with a real control plane and a real Prometheus."""

import json
from types import SimpleNamespace

import pytest
import yaml
from typer.testing import CliRunner

from kubesnug.cli.main import app
from kubesnug.model.units import GIB
from tests.support.prometheus import running_prometheus
from tests.support.sizes import size
from tests.support.typical_cluster import TypicalCluster


@pytest.fixture(scope="module")
def site(control_plane, tmp_path_factory):
    api = control_plane.api
    with (
        running_prometheus(tmp_path_factory.mktemp("typical")) as prometheus,
        TypicalCluster(api, "t-", enrolled=True, pool="first") as cluster,
    ):
        prometheus.write(cluster.history())
        yield SimpleNamespace(
            plane=control_plane, cluster=cluster, url=prometheus.url, kubeconfig=control_plane.kubeconfig, api=api
        )
    api.clean()


def command(site, *arguments):
    where = "--kubeconfig", site.kubeconfig, "--prometheus", site.url
    return CliRunner().invoke(app, list(map(str, (*arguments, *where))), catch_exceptions=False).stdout


def plan(site, *arguments):
    document = json.loads(command(site, "plan", "--sizes-only", "-o", "json", *arguments))
    return {(each["namespace"], each["workload"], each["container"]): each for each in document["containers"]}


def test_every_container_is_sized_from_its_history(site):
    found = plan(site)
    for (namespace, name), each in site.cluster.apps.items():
        for container, (cpu, memory) in each.use.items():
            mean = found[namespace, name, container]["evidence"]["mean"]
            assert (mean["cpu"], mean["memory"]) == pytest.approx((cpu, memory), rel=0.15), name


def test_patches_hold_only_stand_alone_requests_although_the_namespaces_are_enrolled(site, tmp_path):
    found = plan(site, "--patches", tmp_path)
    assert not (tmp_path / "kube-system").exists()
    assert not any("limits" in path.read_text() for path in tmp_path.glob("*/*.yaml"))
    for row in (each for each in found.values() if each["patched"]):
        assert row["recommended"]["limits"] == row["current"]["limits"]
        assert row["recommended"]["requests"]["memory"] > row["evidence"]["peak"]["memory"]
    orders = yaml.safe_load((tmp_path / "t-shop/Deployment_orders.yaml").read_text())
    assert size(orders["spec"]["template"])[1] == found["t-shop", "orders", "app"]["standalone"]["requests"]["memory"]


def test_advised_limits_hold_the_heaps_and_leave_the_databases(site):
    limits = {name: row["recommended"] for (_, name, _), row in plan(site, "--limits").items()}
    memory = [limits[name]["limits"]["memory"] / GIB for name in ("search", "orders", "postgres", "redis")]
    assert (memory, limits["t-coredns"]) == ([5, 4, 8, 2], None)
