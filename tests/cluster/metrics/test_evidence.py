"""What sizing needs to know of a container."""

import numpy as np
import pytest

from kubesnug.cluster.metrics.owners import Live
from kubesnug.core import usage
from kubesnug.core.errors import InputError
from kubesnug.core.evidence import Jvm
from kubesnug.core.objects import Workload
from kubesnug.core.units import CPU, DAY, GIB, HOUR, MEMORY, MIB, MINUTE, STEP
from tests.support.prometheus import Series
from tests.support.series import container, deployment, generated, owned, pod_name, scrapes, state
from tests.support.store import API, NOW, START, TIMES

POD = pod_name("api")
LIVE = Live(workloads=[API])
LAST_REASON = "kube_pod_container_status_last_terminated_reason"


def of_app(metric, times, value=1, pod=POD, **labels):
    return state(metric, times, value, pod=pod, container="app", **labels)


def limit(times, value, pod=POD):
    return of_app("kube_pod_container_resource_limits", times, value, pod, resource="memory")


def restarts(times, at):
    return of_app("kube_pod_container_status_restarts_total", times, np.searchsorted(at, times))


async def test_replicas_give_a_mean_a_busiest_one_and_a_count(store):
    store.add(
        container(pod_name("api", 0, 0), TIMES, 0.2, 100 * MIB),
        container(pod_name("api", 0, 1), TIMES[TIMES < NOW - HOUR], 0.6, 300 * MIB),
    )
    api = await store.api(live=LIVE)
    assert api.cpu_mean == pytest.approx([0.4] * 12 + [0.2] * 12)
    assert api.cpu_max == pytest.approx([0.6] * 12 + [0.2] * 12)
    assert api.memory.tolist() == [300 * MIB] * 12 + [100 * MIB] * 12
    assert api.replicas.tolist() == [2] * 12 + [1] * 12


async def test_one_minutes_peak_at_one_replicas_start_counts(store):
    born = START + 43 * MINUTE
    spike = container(POD, scrapes(born, NOW), 0.1, lambda at: np.where(at < born + 60, 1100, 450) * MIB, started=born)
    store.add(spike, container(pod_name("api", 0, 1), TIMES, 0.1, 450 * MIB))
    api = await store.api(live=LIVE)
    assert api.memory.max() == 1100 * MIB


@pytest.mark.parametrize("phase", [0, 130, 250, 280])
@pytest.mark.parametrize("start_times", [True, False], ids=["start times", "no start times"])
async def test_a_burst_at_the_start_is_measured_apart_from_the_steady_state(store, phase, start_times):
    born = START + HOUR + phase
    times = np.arange(born + 30, NOW, 30.0)
    series = container(POD, times, lambda at: np.where(at <= born + 60, 2, 0.02), started=born)
    store.add(series if start_times else series[:2], container("other", TIMES))
    api = await store.api(live=LIVE)
    assert np.nanmax(api.steady_cpu) == pytest.approx(0.02, rel=0.02)
    assert api.start_up.cpu_seconds == pytest.approx(2 * 60 + 0.02 * 240, abs=1)
    assert api.start_up.cpu_peak == pytest.approx(2, rel=0.15)


async def test_the_beginning_of_the_data_is_no_start(store):
    store.add(container(POD, scrapes(NOW - 2 * DAY, NOW), 0.5, started=NOW - 9 * DAY))
    evidence = await store.evidence(LIVE, window=30 * DAY)
    api = evidence.containers[API, "app"]
    assert np.isnan(api.start_up.cpu_seconds)
    assert np.array_equal(api.steady_cpu, api.cpu_max, equal_nan=True)
    assert evidence.covered == api.covered(CPU) == 2 * DAY
    assert evidence.end - evidence.start == 30 * DAY
    assert np.isnan(api.replicas[: 28 * 288]).all()


async def test_a_gap_is_neither_zero_nor_covered(store):
    store.add(container(POD, TIMES[(TIMES < START + 32 * MINUTE) | (TIMES > START + 67 * MINUTE)], 0.5))
    api = await store.api(live=LIVE)
    assert np.flatnonzero(np.isnan(api.cpu_mean)).tolist() == list(range(7, 13))
    assert np.nanmin(api.cpu_mean) == pytest.approx(0.5)
    assert api.covered(MEMORY) == 2 * HOUR - 6 * STEP


@pytest.mark.parametrize("minutes", [3, 10])
async def test_a_cron_jobs_runs_are_grouped_and_count_only_while_they_run(store, minutes):
    for night in range(1, 8):
        began = NOW - night * DAY + night * 40
        job = f"report-{began // 60:.0f}"
        times, pod = scrapes(began, began + minutes * MINUTE, 30), f"{job}-{generated(night)}"
        store.add(container(pod, times, 2), owned(pod, times, ("Job", job), ("CronJob", "report")))
    report = (await store.evidence(window=8 * DAY)).containers[Workload("shop", "CronJob", "report"), "app"]
    assert report.cpu_mean[~np.isnan(report.cpu_mean)] == pytest.approx(2, rel=0.02)
    assert 7 * minutes * MINUTE <= report.covered(CPU) < 7 * 20 * MINUTE


async def test_a_job_with_one_sample_has_no_cpu(store):
    times = np.array([NOW - HOUR + 5])
    store.add(container("quick-x7k2p", times), owned("quick-x7k2p", times, ("Job", "quick")))
    assert (await store.evidence()).containers[Workload("shop", "Job", "quick"), "app"].covered(CPU) == 0


async def test_throttling_is_a_share_where_there_is_a_limit_and_unknown_elsewhere(store):
    store.add(
        deployment("api", TIMES, 0.2, throttled=lambda at: 0.6 * (at > NOW - HOUR)),
        deployment("calm", TIMES, throttled=0),
        deployment("free", TIMES),
    )
    found = {workload.name: each.throttled for (workload, _), each in (await store.evidence()).containers.items()}
    assert found["api"] == pytest.approx([0] * 12 + [0.6] * 12)
    assert (found["calm"] == 0).all()
    assert np.isnan(found["free"]).all()


async def test_a_deleted_pod_that_was_killed_before_its_first_sample_is_remembered(store):
    times, pod = scrapes(START + 21 * MINUTE, START + 23 * MINUTE), "import-x7k2p"
    store.add(
        deployment("api", TIMES),
        owned(pod, times, ("Job", "import")),
        of_app("kube_pod_container_status_terminated_reason", times, pod=pod, reason="OOMKilled"),
        limit(times, 256 * MIB, pod),
    )
    job = (await store.evidence()).containers[Workload("shop", "Job", "import"), "app"]
    assert job.oom_kills == ((START + 20 * MINUTE, 256 * MIB, pod, 1),)
    assert job.covered(MEMORY) == 0


async def test_each_kill_has_the_limit_of_its_time(store):
    kills = START + np.array([11, 13, 41, 71]) * MINUTE
    crash = START + 101 * MINUTE
    shown = TIMES[(kills[0] < TIMES) & (crash > TIMES)]
    store.add(
        deployment("api", TIMES),
        restarts(TIMES, [*kills, crash]),
        of_app(LAST_REASON, shown, reason="OOMKilled"),
        of_app(LAST_REASON, TIMES[crash < TIMES], reason="Error"),
        limit(TIMES, lambda at: np.where(at < kills[2] + MINUTE, GIB, 2 * GIB)),
    )
    found = [((kill.time - START) / MINUTE, kill.limit / GIB, kill.kills) for kill in (await store.api()).oom_kills]
    assert found == [(10, 1, 2), (40, 1, 1), (70, 2, 1)]


async def test_a_kill_before_the_window_does_not_come_back_after_a_gap(store):
    times = TIMES[abs(TIMES - (NOW - HOUR)) > 20 * MINUTE]
    store.add(deployment("api", TIMES), restarts(times, [0]), of_app(LAST_REASON, times, reason="OOMKilled"))
    assert (await store.api()).oom_kills == ()


async def test_a_reason_that_is_exported_as_zero_is_no_kill(store):
    store.add(deployment("api", TIMES), of_app(LAST_REASON, TIMES[-30:], 0, reason="OOMKilled"))
    assert (await store.api()).oom_kills == ()


@pytest.mark.parametrize("died", [False, True])
async def test_cadvisors_count_finds_a_killed_child_and_does_not_double_a_death(store, died):
    at = NOW - 29 * MINUTE
    store.add(container(POD, TIMES, oom_events=lambda times: times > at, memory_limit=32 * MIB))
    if died:
        store.add(of_app(LAST_REASON, TIMES[at + STEP < TIMES], reason="OOMKilled"))
    (kill,) = (await store.api(live=LIVE)).oom_kills
    assert (kill.limit, kill.kills) == (32 * MIB, 1)
    assert abs(kill.time - at) <= STEP


@pytest.mark.parametrize(
    ("used", "most", "area", "non_heap", "scraped"),
    [
        ("jvm_memory_used_bytes", "jvm_memory_max_bytes", "area", "nonheap", "app"),
        ("jvm_memory_bytes_used", "jvm_memory_bytes_max", "area", "nonheap", ""),
        ("jvm_memory_used_bytes", "jvm_memory_limit_bytes", "jvm_memory_type", "non_heap", "istio-proxy"),
    ],
)
async def test_a_jvms_heap_goes_to_its_container(store, used, most, area, non_heap, scraped):
    def pool(metric, kind, name, value):
        labels = {"namespace": "shop", "pod": POD, "container": scraped, area: kind, "id": name}
        return Series(metric, labels, TIMES, value)

    store.add(
        deployment("api", TIMES, memory=600 * MIB),
        container(POD, TIMES, name="istio-proxy"),
        [pool(used, "heap", "eden", 100 * MIB), pool(used, "heap", "old", 250 * MIB)],
        [pool(most, "heap", "eden", -1), pool(most, "heap", "old", 2 * GIB), pool(used, non_heap, "meta", 90 * MIB)],
    )
    found = (await store.evidence()).containers
    assert found[API, "app"].jvm == Jvm(2 * GIB, 350 * MIB, 90 * MIB)
    assert found[API, "istio-proxy"].jvm is None


async def test_a_heap_that_two_generations_share_counts_once(store):
    labels = {"namespace": "shop", "pod": POD, "container": "app", "area": "heap"}
    pools = [
        Series(f"jvm_memory_{figure}_bytes", labels | {"id": f"ZGC {age} Generation"}, TIMES, value)
        for age in ("Young", "Old")
        for figure, value in (("used", 100 * MIB), ("max", 3 * GIB))
    ]
    store.add(deployment("api", TIMES), pools)
    jvm = (await store.api()).jvm
    assert (jvm.heap_limit, jvm.heap_used) == (3 * GIB, 200 * MIB)


async def test_many_past_jobs_share_a_few_histories_that_add_up_to_their_use(store, monkeypatch):
    monkeypatch.setattr(usage, "MOST_PAST_RUNS", 2)
    for number in range(8):
        times = scrapes(START + number * 10 * MINUTE, START + (number + 2) * 10 * MINUTE)
        pod = f"build-{number}-x7k2p"
        store.add(container(pod, times), container(pod, times, name="helper"))
        store.add(owned(pod, times, ("Job", f"build-{number}")))
    live = Live(workloads=[Workload("shop", "Job", "build-0")])
    found = (await store.evidence(live)).containers
    kept = ["build-0", "build-6", "build-7"]
    assert sorted({workload.name for workload, _ in found}) == [*(f"(deleted {n})" for n in (1, 2, 3)), *kept]
    assert np.nansum([each.memory for each in found.values()]) == 8 * 4 * 200 * MIB
    async with store.reader() as prometheus:
        assert [each.name for each in (await prometheus.workload_history(live, NOW, 2 * HOUR)).keys] == kept


@pytest.mark.parametrize("window", [0, 60, 10_000 * DAY])
async def test_an_absurd_window_is_refused(store, window):
    with pytest.raises(InputError, match="between 5m and 400d"):
        await store.evidence(window=window)
