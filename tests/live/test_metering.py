"""`kubesnug run` meters into the ledger, and `kubesnug bill` shows it."""

import time
from contextlib import suppress
from datetime import datetime

import pytest

from kubesnug.core.errors import InputError
from kubesnug.core.units import DAY, GIB, HOUR, MINUTE
from kubesnug.features.billing.model.periods import Span, month_name
from tests.support import manifests, series
from tests.support.billing import bill_json, lasting_month
from tests.support.processes import wait_for
from tests.support.prometheus import running_prometheus

QUICK = {"billing": {"sampleInterval": "1s"}}


def test_readings_are_metered_and_the_time_without_a_controller_is_a_gap(api, run, metrics_api, tmp_path):
    lasting_month()
    namespace = api.namespace(labels={"team": "payments"})
    api.patch(api.node("a"), {"metadata": {"annotations": {"kubesnug.io/hourly-price": "3600"}}})
    manifests.bound_volume(api, namespace, "data", manifests.node_terms("kubernetes.io/hostname", "In", "a"))
    pod = api.pod(namespace, "web", cpu="1", memory="1Gi", nodeName="a", labels={"team": "search"})
    metrics_api.set_pod(pod, 0.5, 2 * GIB)
    metrics_api.set_node("a", 1.0, 3 * GIB)
    odd = manifests.pod("odd", nodeName="a", volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}])
    odd["spec"]["containers"][0]["resources"] = {"requests": {"ephemeral-storage": "1e400"}}
    metrics_api.set_pod(api.create(odd, namespace), 0.25, GIB)

    def statement(least_seconds=1):
        with suppress(InputError):
            shown = bill_json("--state-dir", tmp_path / "state", "--label", "team")
            return shown if shown["total"]["cpu_reserved_core_seconds"] >= least_seconds else None

    first = run("--dry-run", settings=QUICK)
    wait_for(statement, "the first write", every=0.2)
    wait_for(lambda: statement(4), "more readings", every=0.2)
    killed_at = time.time()
    first.kill()
    before = statement()["total"]["cpu_reserved_core_seconds"]
    # One sample, the rounding to seconds, and the time that a write takes on a busy machine.
    assert killed_at - datetime.fromisoformat(statement()["metered_until"]).timestamp() < 4
    time.sleep(max(killed_at + 3 - time.time(), 0))  # longer than a sample
    second = run("--dry-run", settings=QUICK)
    wait_for(lambda: statement(before + 1), "a write after the restart", every=0.2)
    assert second.stop() == 0

    shown = statement()
    _, line = shown["lines"]
    seconds = line["cpu_reserved_core_seconds"]
    assert (line["tenant"], line["cpu_core_seconds"]) == ("payments", 0.75 * seconds)
    assert (line["memory_byte_seconds"], line["volume_byte_seconds"]) == (3 * GIB * seconds, GIB * seconds)
    assert (float(shown["total"]["node_cost"]), shown["node_cost_guessed"]) == (pytest.approx(seconds), False)
    lines = bill_json("--state-dir", tmp_path / "state", "--by", "workload")["lines"]
    assert [line["workload"] for line in lines if line["volume_byte_seconds"]] == ["odd"]
    assert len(shown["gaps"]) >= 2  # before the first start, and between the two


def test_past_hours_are_filled_from_prometheus_once(api, run, tmp_path, set_clock):
    start = Span.month_of(time.time()).end + DAY  # the cluster must be older than the hours
    set_clock(start + 2 * HOUR + 10 * MINUTE)
    namespace = api.namespace(labels={"team": "payments"})
    api.patch(api.node("node-1"), {"metadata": {"annotations": {"kubesnug.io/hourly-price": "2"}}})
    born = datetime.fromisoformat(api.call("GET", "/api/v1/namespaces/kube-system")["metadata"]["creationTimestamp"])
    times = series.scrapes(start - 10 * MINUTE, start + 2 * HOUR, 30)
    recorded = [
        *series.container("web", times, 0.5, GIB, namespace=namespace),
        *series.state("kube_pod_info", times, namespace=namespace, pod="web", node="node-1"),
        *series.state("kube_namespace_created", times, born.timestamp(), namespace="kube-system"),
        *series.state("kube_node_status_capacity", times, 4, node="node-1", resource="cpu"),
        *series.state("kube_node_status_capacity", times, 16 * GIB, node="node-1", resource="memory"),
    ]
    ledger = month_name(start), "--state-dir", tmp_path / "state"
    # Only Prometheus meters within the test: the first reading would come after a minute.
    settings = {"billing": {"backfill": "2h", "sampleInterval": "1m", "writeInterval": "1h"}}

    with running_prometheus(tmp_path / "prometheus") as prometheus:
        prometheus.write(recorded)
        first = run("--dry-run", "--prometheus", prometheus.url, settings=settings)
        first.wait_for_log("metered 2 hours from Prometheus")
        first.kill()
        shown = bill_json(*ledger, "--label", "team")
        set_clock(start + 3 * HOUR + 10 * MINUTE)
        later = series.scrapes(start + 2 * HOUR, start + 3 * HOUR, 30)
        prometheus.write(series.container("job", later, 1.0, namespace=namespace, started=start + 2 * HOUR))
        second = run("--dry-run", "--prometheus", prometheus.url, settings=settings)
        second.wait_for_log("metered 1 hour from Prometheus")
        second.kill()

    _, line = shown["lines"]
    assert (line["tenant"], line["cpu_core_seconds"], line["memory_byte_seconds"]) == ("payments", HOUR, 2 * HOUR * GIB)
    assert (shown["total"]["node_cost"], shown["node_cost_guessed"]) == ("4.00", False)
    used = {each["workload"]: each["cpu_core_seconds"] for each in bill_json(*ledger, "--by", "workload")["lines"]}
    assert used == {"": 0, "web": HOUR, "job": later[-1] - (start + 2 * HOUR)}
