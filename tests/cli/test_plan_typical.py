"""A new user's first commands, on the typical cluster with a real control plane and a real Prometheus."""

import json
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from kubesnug.cli.main import app
from tests.support.prometheus import running_prometheus
from tests.support.typical_cluster import TypicalCluster


@pytest.fixture(scope="module")
def site(control_plane, tmp_path_factory):
    api = control_plane.api
    with (
        running_prometheus(tmp_path_factory.mktemp("typical")) as prometheus,
        TypicalCluster(api, "t-", enrolled=True, pool="first") as cluster,
    ):
        prometheus.write(cluster.history())
        yield SimpleNamespace(cluster=cluster, url=prometheus.url, kubeconfig=control_plane.kubeconfig, api=api)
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
