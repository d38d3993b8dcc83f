"""The same use must read the same, however it was scraped."""

import numpy as np
import pytest
from aiohttp import web

from kubesnug.cluster.metrics.access import PrometheusAccess
from kubesnug.cluster.metrics.owners import Live
from kubesnug.cluster.metrics.reader import Prometheus
from kubesnug.cluster.metrics.sources import NoDataError
from kubesnug.core.errors import ServiceError
from kubesnug.core.objects import Workload
from kubesnug.core.units import CPU, DAY, HOUR, MEMORY, MIB, MINUTE
from tests.support.builders import make_node
from tests.support.prometheus import running_victoria_metrics
from tests.support.series import (
    CPU_SECONDS,
    container,
    deployment,
    dipped,
    owned,
    pod_name,
    relabelled,
    root_cgroup,
    sandbox,
    scrapes,
    state,
)
from tests.support.store import API, NOW, START, TIMES

POD = pod_name("api")
LIVE = Live(workloads=[API])
PLAIN = ("namespace", "pod", "container")


async def whole_pod(store, **options):
    """The pod's use by both of the controller's ways to read it: now, and in each slot of its history."""
    async with store.reader(**options) as prometheus:
        readings, history = await prometheus.current([], NOW), await prometheus.workload_history(LIVE, NOW, HOUR)
    assert list(readings.pods) == [("shop", POD)]
    assert history.keys == [API]
    usage = readings.pods["shop", POD].usage
    assert pytest.approx(np.tile(usage, (12, 1)), rel=1e-3) == history.usage[0].T
    return usage


async def test_duplicates_from_two_jobs_and_two_replicas_count_once(store):
    series = deployment("api", TIMES, 0.5, 200 * MIB)
    resource_endpoint = relabelled(container(POD, TIMES + 9, 0.5, 200 * MIB), id="", image="", name="", cpu="")
    store.add(
        relabelled(series, prometheus_replica="a"),
        relabelled(series, prometheus_replica="b", instance="10.244.1.3:8080"),
        relabelled(resource_endpoint, job="resources"),
    )
    api = await store.api()
    assert (api.memory == 200 * MIB).all()
    assert api.cpu_mean == pytest.approx(0.5, rel=1e-3)
    assert (api.replicas == 1).all()
    assert await whole_pod(store) == pytest.approx((0.5, 200 * MIB))


@pytest.mark.parametrize("pause_name", ["", "POD"])
async def test_the_pause_process_and_the_whole_pod_are_not_containers(store, pause_name):
    store.add(
        deployment("api", TIMES, 0.2, 300 * MIB),
        container(POD, TIMES, 0.05, 50 * MIB, name="proxy"),
        sandbox(POD, TIMES, 0.25, 351 * MIB, pause_name=pause_name),
    )
    found = (await store.evidence()).containers
    assert {name: each.memory.max() for (_, name), each in found.items()} == {"app": 300 * MIB, "proxy": 50 * MIB}
    assert await whole_pod(store) == pytest.approx((0.25, 350 * MIB))


@pytest.mark.parametrize("one_series", [False, True], ids=["a series for each run", "one series that resets"])
async def test_a_restart_neither_adds_the_dead_container_nor_spikes_cpu(store, one_series):
    restart = NOW - 4 * MINUTE
    before, after = TIMES[restart > TIMES], TIMES[restart < TIMES]
    if one_series:
        old = container(POD, before, 0.5, 900 * MIB, started=restart - 10_000)
        new = container(POD, after, 0.5, 400 * MIB, started=restart)
        store.add(relabelled(old + new, id="", name=""))
    else:
        lingering = TIMES[restart + 2 * MINUTE > TIMES]
        old = container(POD, lingering, lambda times: 0.5 * (times < restart), 900 * MIB, started=TIMES[0] - 99)
        store.add(old, container(POD, after, 0.5, 400 * MIB, started=restart))
    api = await store.api(live=LIVE)
    assert api.memory.max() == 900 * MIB
    assert 0.35 < api.cpu_max.min() <= api.cpu_max.max() < 0.51
    assert np.isnan(api.steady_cpu).tolist() == [False] * 23 + [one_series]
    assert (await store.current()).pods["shop", POD].usage == pytest.approx((0.5, 400 * MIB))


@pytest.mark.parametrize("age", [3 * DAY, 3 * HOUR], ids=["more than any node can do", "what a node could do"])
@pytest.mark.parametrize("at", [NOW - HOUR, TIMES[-1]], ids=["in the past", "in the last sample"])
async def test_a_counter_that_dips_is_no_burst(store, age, at):
    found = container(POD, TIMES, 0.02, started=NOW - age - HOUR, throttled=0.1)
    store.add(dipped(found + root_cgroup("node-1", TIMES, 1, 900 * MIB), at))
    api = await store.api(live=LIVE)
    assert 0.01 < api.cpu_max.min() <= api.cpu_max.max() < 0.03
    assert np.nanmax(api.throttled) < 0.15
    async with store.reader() as prometheus:
        current = await prometheus.current([make_node("node-1")], NOW)
        past = await prometheus.node_history([make_node("node-1")], NOW, 2 * HOUR)
    assert current.pods["shop", POD].usage.cpu == pytest.approx(0.02, rel=0.1)
    assert current.nodes["node-1"].usage.cpu == pytest.approx(1, rel=0.1)
    assert past.usage[0, CPU].max() < 1.3


@pytest.mark.parametrize("fall", ["restart", "dip"])
async def test_a_counter_that_falls_between_samples_five_minutes_apart_reads_true(store, fall):
    times, at = scrapes(NOW - 3 * HOUR, NOW, 5 * MINUTE), NOW - HOUR
    if fall == "restart":
        runs = container(POD, times[times < at], 0.5, started=NOW - DAY) + container(
            POD, times[times > at], 0.5, started=at
        )
        store.add(relabelled(runs, id="", name=""))
    else:
        store.add(dipped(container(POD, times, 0.5, started=NOW - DAY), at))
    cpu = (await store.api(live=LIVE)).cpu_max
    assert 0.3 < cpu.min() <= cpu.max() < 0.7


@pytest.mark.parametrize("to", [lambda value: 0, lambda value: value / 3, lambda value: value + 1e4])
async def test_a_sample_that_is_far_off_gives_no_use_beyond_the_node(store, to):
    size = state("kube_node_status_capacity", TIMES, 8, node="node-1", resource="cpu")
    store.add(dipped(container(POD, TIMES, 0.3, started=NOW - 3 * DAY), NOW - HOUR - MINUTE, to), size)
    cpu = (await store.api(live=LIVE)).cpu_max
    assert np.nanmax(cpu) == pytest.approx(0.3, rel=0.01)
    assert np.isnan(cpu).sum() <= 3


def exported(series):
    """As scraped from an exporter in a pod of its own, without honor_labels."""
    rename = {name: f"exported_{name}" for name in PLAIN}
    return relabelled(series, rename, namespace="monitoring", pod="exporter-x7k2p", container="exporter")


VARIANTS = {
    "old names": lambda series: relabelled(series, {"pod": "pod_name", "container": "container_name"}),
    "exported": exported,
    "only the namespace exported": lambda series: relabelled(
        series, {"namespace": "exported_namespace"}, namespace="monitoring"
    ),
    "another job and no image": lambda series: relabelled(series, job="cadvisor", image="", id="", name=""),
    "no job": lambda series: relabelled(series, job=""),
    "OpenTelemetry": lambda series: relabelled(series, {name: f"k8s_{name}_name" for name in PLAIN}),
}


@pytest.mark.parametrize("variant", VARIANTS)
async def test_label_variants_give_the_same_result(store, variant):
    usage = container(POD, TIMES, 0.5, 200 * MIB) + sandbox(POD, TIMES) + root_cgroup("node-1", TIMES, 2, 900 * MIB)
    store.add(VARIANTS[variant](usage), exported(owned(POD, TIMES, ("ReplicaSet", "any"), ("Deployment", "api"))))
    for namespaces in ((), ["shop"]):
        found = (await store.evidence(namespaces=namespaces)).containers
        assert list(found) == [(API, "app")]
        assert (found[API, "app"].memory == 200 * MIB).all()
    assert await whole_pod(store) == pytest.approx((0.5, 200 * MIB))
    with pytest.raises(NoDataError, match="'monitoring'"):
        await store.evidence(namespaces=["monitoring"])


async def test_history_spans_a_change_of_label_names(store):
    old, new = (container(POD, times, 0.5) for times in np.array_split(TIMES, 2))
    store.add(VARIANTS["old names"](old), new)
    assert (await store.api(live=LIVE)).covered(MEMORY) == NOW - START


async def test_label_names_can_be_given(store):
    store.add(relabelled(container(POD, TIMES, 0.5), {"container": "ctr", "namespace": "ns"}))
    with pytest.raises(NoDataError, match="label names"):
        await store.evidence(LIVE)
    assert await whole_pod(store, label=["container=ctr", "namespace=ns"]) == pytest.approx((0.5, 100 * MIB))


async def test_cpu_by_core_is_added_up(store):
    memory, cpu, _ = container(POD, TIMES, 0.25)
    store.add([memory], relabelled([cpu], cpu="cpu00"), relabelled([cpu], cpu="cpu01"))
    assert (await whole_pod(store)).cpu == pytest.approx(0.5)


async def test_missing_cpu_is_named_and_is_not_zero(store):
    store.add(deployment("api", TIMES, cpu=None))
    evidence = await store.evidence()
    api = evidence.containers[API, "app"]
    assert np.isnan(api.cpu_mean).all()
    assert (api.covered(CPU), api.covered(MEMORY)) == (0, NOW - START)
    assert [each.query[: len(CPU_SECONDS)] for each in evidence.missing if each.metric == CPU_SECONDS] == [CPU_SECONDS]
    with pytest.raises(NoDataError):
        await store.current()


async def test_pods_whose_series_name_no_container_are_flagged(store):
    store.add(relabelled(deployment("cart", TIMES), container=""))
    with pytest.raises(NoDataError, match="no series has a container label"):
        await store.evidence()
    store.add(deployment("api", TIMES))
    evidence = await store.evidence()
    assert list(evidence.containers) == [(API, "app")]
    assert evidence.unlabelled == {Workload("shop", "Deployment", "cart")}
    assert any("name no container" in each.consequence for each in evidence.missing)


@pytest.mark.parametrize(("node", "flagged"), [("node-1", False), ("node-2", True)])
@pytest.mark.parametrize("pause_name", ["", "POD"])
async def test_a_pod_that_never_got_to_run_is_no_sign_of_missing_labels(store, node, flagged, pause_name):
    store.add(
        deployment("api", TIMES), sandbox(pod_name("api", release=1), TIMES[-9:], node=node, pause_name=pause_name)
    )
    assert bool((await store.evidence()).unlabelled) == flagged


@pytest.mark.parametrize("label", ["cluster", "k8s_cluster_name", "env", "unheard_of"])
async def test_several_clusters_are_refused_until_one_is_chosen(store, label):
    store.add(
        relabelled(deployment("api", TIMES, memory=200 * MIB, node="a"), **{label: "prod"}),
        relabelled(deployment("api", TIMES, memory=900 * MIB, node="b"), **{label: "staging"}),
    )
    with pytest.raises(ServiceError, match=f"'prod', 'staging'.*--prometheus-cluster {label}="):
        await store.evidence()
    assert (await store.api(cluster=[f"{label}=prod"])).memory.max() == 200 * MIB


@pytest.mark.parametrize(("label", "ours"), [("origin_prometheus", "prod"), ("job", "prod"), ("cluster", "")])
async def test_a_cluster_with_no_pod_name_in_common_is_told_by_its_machines(store, label, ours):
    store.add(
        relabelled(deployment("api", TIMES, node="a"), **{label: ours}),
        relabelled(deployment("api", TIMES, node="b", release=1), **{label: "staging"}),
    )
    with pytest.raises(ServiceError, match=f"'staging'.*--prometheus-cluster {label}='{ours}'"):
        await store.current([make_node("a")])
    assert len((await store.current([make_node("a")], cluster=[f"{label}={ours}"])).pods) == 1


async def test_a_node_that_has_just_gone_is_not_another_cluster(store):
    store.add(
        relabelled(deployment("api", TIMES, node="a"), capacity="on-demand", prometheus_replica="0"),
        relabelled(deployment("web", TIMES, node="b"), capacity="spot", prometheus_replica="1", gpu="true"),
    )
    assert (await store.current([make_node("a", labels={"karpenter.sh/capacity-type": "on-demand"})])).pods


async def test_only_containers_that_have_lost_a_process_have_a_count_of_kills(store):
    store.add(container("calm", TIMES, oom_events=0), container("hungry", TIMES, oom_events=2))
    async with store.reader() as prometheus:
        assert await prometheus.oom_counts(NOW) == {("shop", "hungry", "app"): 2}


async def test_a_pod_that_returns_on_another_node_is_not_a_second_cluster(store):
    first, second = np.array_split(TIMES, 2)
    cut_off = np.append(first, second[:40])
    store.add(
        relabelled(container("db-0", cut_off, node="a"), zone="a"),
        relabelled(container("db-0", second, node="b"), zone="b"),
    )
    database = Workload("shop", "StatefulSet", "db")
    assert (await store.evidence(Live(workloads=[database]))).containers[database, "app"].replicas.max() == 1


@pytest.mark.parametrize("interval", [15, 60, 120, 300, 3600])
async def test_a_steady_half_core_reads_as_such_at_any_resolution(store, interval):
    store.add(deployment("api", scrapes(NOW - 2 * DAY, NOW, interval), 0.5))
    evidence = await store.evidence(window=DAY)
    assert evidence.interval == interval
    assert evidence.containers[API, "app"].cpu_mean == pytest.approx(0.5, rel=0.02)
    assert evidence.containers[API, "app"].covered(MEMORY) == DAY


async def test_old_data_may_be_coarser_than_new(store):
    times = np.concatenate([scrapes(NOW - 15 * DAY, NOW - 3 * DAY, HOUR), scrapes(NOW - 3 * DAY, NOW)])
    store.add(deployment("api", times, lambda times: np.where(abs(times - (NOW - DAY)) < 600, 2, 0.5)))
    api = await store.api(window=14 * DAY)
    assert api.cpu_mean[: 12 * 288] == pytest.approx(0.5, rel=0.02)
    assert api.cpu_max.max() == pytest.approx(2), "recent bursts are not smoothed by the window that old data needs"


async def test_downsampled_blocks_are_asked_for_only_where_there_is_no_raw_data(store, front):
    def raw_is_gone_before_yesterday(asked):
        form = asked.form
        if "step" in form and "max_source_resolution" not in form:
            if float(form["end"]) < NOW - DAY:
                return web.json_response({"status": "success", "data": {"result": []}})
            while float(form["start"]) < NOW - DAY:
                form["start"] = str(float(form["start"]) + float(form["step"]))
        return None

    front.intercept = raw_is_gone_before_yesterday
    store.add(deployment("api", np.append(scrapes(NOW - 4 * DAY, NOW - DAY, 300), scrapes(NOW - DAY, NOW)), 0.5))
    assert (await store.api(window=3 * DAY, url=front.url)).cpu_mean == pytest.approx(0.5, rel=0.02)
    latest = [each.form for each in front.asked if each.form.get("query", "").startswith("rate(")]
    assert {"max_source_resolution" in form for form in latest if float(form["end"]) == NOW} == {False}


async def test_victoria_metrics_gives_the_same_answers(tmp_path):
    born = START + 32 * MINUTE
    young = scrapes(born, NOW)
    killed = {"pod": POD, "container": "app"}
    series = [
        *deployment("api", TIMES, 0.5, 200 * MIB, throttled=0.6),
        *deployment("jvm", young, lambda times: np.where(times < born + 70, 2, 0.02), started=born),
        *root_cgroup("node-1", TIMES, 2, 900 * MIB),
        *state("kube_pod_container_status_last_terminated_reason", young, reason="OOMKilled", **killed),
        *state("kube_pod_container_resource_limits", TIMES, 256 * MIB, resource="memory", **killed),
    ]
    series += [each for n in range(20) for each in deployment(f"other-{n}", TIMES, namespace=f"{n}-{'long' * 9}")]
    # Its refusals repeat the query, at length, before they name the limit.
    with running_victoria_metrics(tmp_path, series, "-search.maxSamplesPerQuery=2500") as server:
        async with Prometheus(PrometheusAccess(url=server.url).endpoint()) as prometheus:
            evidence = await prometheus.evidence(
                Live(), NOW, NOW - START, {each.labels.get("namespace", "shop") for each in series}
            )
            readings = await prometheus.current([make_node("node-1")], NOW)
            day = await prometheus.node_history([make_node("node-1")], NOW, HOUR)
    api, jvm = (evidence.containers[API._replace(name=name), "app"] for name in ("api", "jvm"))
    assert api.cpu_mean == pytest.approx(0.5, rel=0.02)
    assert api.throttled == pytest.approx(0.6, rel=0.02)
    assert (api.memory == 200 * MIB).all()
    assert [kill.limit for kill in api.oom_kills] == [256 * MIB]
    assert (jvm.start_up.cpu_peak, np.nanmax(jvm.steady_cpu)) == pytest.approx((2, 0.02), rel=0.1)
    assert readings.pods["shop", POD] == (TIMES[-1], pytest.approx((0.5, 200 * MIB)))
    assert readings.nodes["node-1"] == (TIMES[-1], pytest.approx((2, 900 * MIB)))
    assert day.usage[0, CPU] == pytest.approx(2, rel=0.02)


@pytest.mark.parametrize("name", ['a"}or{x="', "back\\slash", "new\nline", ".*", "é|x", "{{x}}`'"])
async def test_names_stay_text_in_queries(store, name):
    born = scrapes(START + 10 * MINUTE, NOW)
    store.add(
        relabelled(container(name, born, namespace=name, name=name, throttled=0.5), job=name, site=name),
        relabelled(container("other", TIMES, namespace="other"), site=name),
    )
    pod = Workload(name, "Pod", name)
    live = Live(workloads=[pod, Workload("other", "Pod", "other")])
    found = (await store.evidence(live, namespaces=[name], cluster=[f"site={name}"])).containers
    assert list(found) == [(pod, name)]
    assert np.nanmax(found[pod, name].throttled) == pytest.approx(0.5)
    assert found[pod, name].start_up.cpu_peak == pytest.approx(0.1, rel=0.2)
