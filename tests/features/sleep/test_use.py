"""Telling use from quiet, on a real Prometheus."""

import time

import numpy as np
import pytest
from yarl import URL

from kubesnug.cluster.metrics.endpoint import PrometheusEndpoint
from kubesnug.core.objects import Workload
from kubesnug.features.sleep.decisions.activity import Activity, MeasuredActivity
from kubesnug.features.sleep.metrics import read_use
from kubesnug.features.sleep.model import App, Route, RoutePort
from tests.support.prometheus import Series

MINUTES = 120
START = time.time() // 60 * 60 - 60 * MINUTES
TIMES = START + 7 + 30 * np.arange(-20, 2 * MINUTES)
NEVER = np.zeros(len(TIMES))


def app(name):
    route = Route(f"{name}-svc", "", ("IPv4",), {}, (RoutePort("http", 80, 8080),))
    rest = dict.fromkeys(("opted_in", "by_idleness", "with_namespace"), True) | {"pinned": None, "unwakeable": None}
    workload = Workload("my-shop", "Deployment", name)
    return App(workload=workload, replicas=1, services=(route,), routes=(route,), despite=frozenset(), **rest)


def during(*minutes):
    return np.isin((TIMES - START) // 60, minutes).astype(float)


def pod(name, received=NEVER, cpu=NEVER, sockets=NEVER, born=-10):
    """Probed every ten seconds, and scraped."""
    labels, alive = {"namespace": "my-shop", "pod": f"{name}-5d8f7c9b6d-x7k2p"}, START + 60 * born <= TIMES
    jitter = np.random.default_rng(0).integers(0, 2, (2, len(TIMES)))
    values = {
        "container_network_receive_bytes_total": ({"interface": "eth0"}, np.cumsum(4000 + 450 * jitter[0] + received)),
        "container_cpu_usage_seconds_total": ({"container": "app"}, np.cumsum(0.03 + 0.03 * jitter[1] + 30 * cpu)),
        "container_sockets": ({"container": "app"}, 3 + sockets + (np.arange(len(TIMES)) % 7 == 0)),
    }
    return [Series(metric, labels | own, TIMES[alive], each[alive]) for metric, (own, each) in values.items()]


async def use_of(server, *names, query=""):
    return await read_use(
        PrometheusEndpoint(url=URL(server.url)), list(map(app, names)), START, START + 60 * MINUTES, query
    )


def used(use, column):
    return np.flatnonzero(use.requests[:, column] > 0).tolist()


ISTIO = {"destination_service_namespace": "my-shop", "destination_service_name": "{}-svc"}


@pytest.mark.parametrize(
    ("name", "metric", "labels"),
    [
        ("nginx", "nginx_ingress_controller_requests", {"namespace": "my-shop", "service": "{}-svc"}),
        (
            "displaced",
            "nginx_ingress_controller_requests",
            {"namespace": "in", "service": "nginx", "exported_namespace": "my-shop", "exported_service": "{}-svc"},
        ),
        ("traefik", "traefik_service_requests_total", {"exported_service": "my-shop-{}-svc-http@kubernetes"}),
        ("haproxy", "haproxy_backend_http_requests_total", {"proxy": "my-shop_svc_{}-svc_http"}),
        ("kong", "kong_http_requests_total", {"service": "my-shop.{}-svc.80"}),
        ("contour", "envoy_cluster_upstream_rq_total", {"envoy_cluster_name": "my-shop_{}-svc_80"}),
        ("istio", "istio_requests_total", ISTIO),
        ("linkerd", "request_total", {"direction": "outbound", "dst_namespace": "my-shop", "dst_service": "{}-svc"}),
    ],
)
async def test_each_request_counts_in_its_minute_also_a_series_first_and_one_after_a_restart(
    shared_prometheus, name, metric, labels
):
    labels = {key: value.format(name) for key, value in labels.items()}
    totals, late = 5 + np.cumsum(during(10)), TIMES > START + 60 * 50
    totals[TIMES > START + 60 * 70] = 1
    shared_prometheus.write(
        [
            Series(metric, labels | {"code": "200"}, TIMES[:-20], totals[:-20]),
            Series(metric, labels | {"code": "404"}, TIMES[late][:-20], 1.0),
        ]
    )
    use = await use_of(shared_prometheus, name, "other")
    assert used(use, 0) == [10, 50, 70]
    assert np.isnan(use.requests[-8:, 0]).all()
    assert (use.sources[1], np.isnan(use.requests[:, 1]).all()) == ("", True)


async def test_without_counts_use_is_what_rises_above_probes_and_a_start(shared_prometheus):
    shared_prometheus.write(
        [
            *pod("probed"),
            *pod("visited", received=20_000 * during(60)),
            *pod("started", cpu=during(30, 31), born=30),
            *pod("connected", sockets=(TIMES > START + 60 * 100)),
            *pod("ticking", cpu=0.2 * during(20, 50, 80)),
            *pod("grinding", cpu=NEVER + 0.3),
        ]
    )
    use = await use_of(shared_prometheus, "probed", "visited", "started", "connected", "ticking", "grinding")
    assert (used(use, 0), used(use, 1), used(use, 2), use.sources[0]) == ([], [60, 61], [], "cAdvisor")
    assert not np.isnan(use.requests[:, 0]).any()
    assert use.open_connections.tolist() == [False, False, False, True, False, False]
    assert use.own_work.tolist() == [False, False, False, False, True, True]


async def test_a_queue_worker_behind_an_ingress_has_work_of_its_own(shared_prometheus):
    bursts = {"received": 50_000 * during(20, 50, 80), "cpu": during(20, 50, 80)}
    for name, requests in {"worker": NEVER, "shop": during(20, 50, 80)}.items():
        labels = {"namespace": "my-shop", "service": f"{name}-svc"}
        counter = Series("nginx_ingress_controller_requests", labels, TIMES, np.cumsum(requests))
        shared_prometheus.write([*pod(name, **bursts), counter])
    use = await use_of(shared_prometheus, "worker", "shop")
    assert (use.own_work.tolist(), used(use, 1)) == ([True, False], [20, 50, 80])


async def test_the_users_own_query_names_a_service_or_a_workload(shared_prometheus):
    for key, name in {"service": "one-svc", "workload": "two"}.items():
        shared_prometheus.write([Series("visits", {"namespace": "my-shop", key: name}, TIMES, during(33))])
    use = await use_of(shared_prometheus, "one", "two", query="visits")
    assert (used(use, 0), used(use, 1), use.sources) == ([33], [33], ["sleep.requestsQuery"] * 2)


def test_traffic_that_no_counted_request_explains_is_noted():
    """A worker without counts, a server with them, a worker behind an ingress, and an app that is only probed."""
    requests, signals = np.tile([np.nan, 0, 0, np.nan], (60, 1)), np.tile([100.0, 0.001, 1], (60, 4, 1))
    requests[40, 1], signals[40, :3, 0] = 1, 5000
    (activity := Activity(4)).used(MeasuredActivity(START, requests, signals))
    assert activity.uncounted_traffic.tolist() == [True, False, True, False]


@pytest.mark.parametrize("seed", range(3))
def test_minute_by_minute_it_finds_every_burst_and_nothing_else(seed):
    random = np.random.default_rng(seed)
    bursts = (random.random((200, 5)) < 0.05) & (np.arange(200) > 15)[:, None]
    signals = random.uniform(0.9, 1.1, (200, 5, 3)) * [random.uniform(50, 1800), 0.002, 0] + bursts[..., None] * [
        3000,
        0,
        0,
    ]
    activity, uncounted = Activity(5), np.full((1, 5), np.nan)
    found = np.concatenate(
        [activity.used(MeasuredActivity(START + 60 * at, uncounted, signals[at : at + 1])) for at in range(200)]
    )
    assert np.isnan(found[:9]).all()
    assert (found[9:] == bursts[9:]).all()
