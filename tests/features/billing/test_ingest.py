"""From a real Prometheus to a statement, through the command."""

import asyncio
import struct
from decimal import Decimal

import numpy as np
import pytest

from kubesnug.cluster.metrics.prices import KARPENTER, OPENCOST
from kubesnug.core.errors import InputError, ServiceError
from kubesnug.core.units import DAY, GIB, HOUR, MIB, MINUTE
from kubesnug.features.billing.ledger.writing import record_hours
from kubesnug.features.billing.model.periods import iso
from tests.support import series
from tests.support.billing import EXAMPLES, MARCH, bill, bill_json, consumer, ledger_at, metered
from tests.support.front import front_of, refusal
from tests.support.prometheus import Series
from tests.support.series import dipped, relabelled, scrapes, state

START = MARCH.start + 20 * DAY
END = START + HOUR
TIMES = scrapes(START - 10 * MINUTE, END + 10 * MINUTE, 15)
STALE = struct.unpack("<d", (0x7FF0000000000002).to_bytes(8, "little"))[0]
TARIFF = "--tariff", EXAMPLES / "tariff.yaml"


def between(start, end, times=TIMES):
    return times[(times >= start) & (times < end)]


def ended(found):
    """With the marks that Prometheus writes when a series is no longer there."""
    return [
        each._replace(times=np.append(each.times, each.times[-1] + 15), values=np.append(each.values, STALE))
        for each in found
    ]


def node(times=TIMES, name="node-1", born=MARCH.start, cores=4, **labels):
    return [
        *state("kube_node_status_capacity", times, cores, namespace="", node=name, resource="cpu"),
        *state("kube_node_status_capacity", times, 16 * GIB, namespace="", node=name, resource="memory"),
        *state("kube_node_labels", times, namespace="", node=name, **labels),
        *(state("kube_namespace_created", times, born, namespace="kube-system") if name == "node-1" else ()),
    ]


def placed(pod, times=TIMES, cpu=1.0, memory=GIB, node="node-1", phase="Running", namespace="shop", **info):
    """What kube-state-metrics says of a pod. `phase` may be a function of the times."""
    about = {"namespace": namespace, "pod": pod}
    phases = phase(times) if callable(phase) else np.full(len(times), phase)
    found = state("kube_pod_info", times, node=node, **about, **info)
    for name in ("Pending", "Running", "Succeeded", "Failed"):
        found += state("kube_pod_status_phase", times, phases == name, phase=name, **about)
    for resource, amount in (("cpu", cpu), ("memory", memory)):
        labels = about | {"container": "app", "node": node, "resource": resource}
        found += state("kube_pod_container_resource_requests", times, amount, **labels)
    return ended(found)


def steady(pod="web", times=TIMES, cpu=0.5, memory=200 * MIB, **where):
    return series.container(pod, times, cpu, memory, **where) + placed(pod, times, **where)


def claim(name, size, times=TIMES):
    return [
        *state("kube_persistentvolumeclaim_resource_requests_storage_bytes", times, size, persistentvolumeclaim=name),
        *state("kube_persistentvolumeclaim_status_phase", times, phase="Bound", persistentvolumeclaim=name),
    ]


def mounted(name, pod, times=TIMES):
    return ended(state("kube_pod_spec_volumes_persistentvolumeclaims_info", times, pod=pod, persistentvolumeclaim=name))


def ingest(store, *arguments, start=START, end=END, url=None):
    period = "--from", iso(start), "--to", iso(end)
    chosen = "--prometheus", url or store.url, "--prometheus-cluster", store.access().cluster[0]
    return bill_json("ingest", *period, *chosen, *arguments)


def by_workload(*arguments):
    return {line["workload"]: line for line in bill_json("2025-03", "--by", "workload", *arguments)["lines"]}


def test_a_steady_hour_is_billed_exactly(store, location):
    pod = series.pod_name("api")
    sandbox = series.sandbox(pod, TIMES, 2.0, 4 * GIB, pause_name="POD")
    pause = sandbox[-2].labels
    sent = [
        Series("container_network_transmit_bytes_total", pause | {"interface": name}, TIMES, (TIMES - TIMES[0]) * MIB)
        for name in ("eth0", "lo")
    ]
    store.add(
        node(label_node_kubernetes_io_instance_type="general-4"),
        series.deployment("api", TIMES, 2.0, 4 * GIB),
        placed(pod),
        sandbox + sent,
        state("kube_namespace_labels", TIMES, label_team="payments"),
        claim("data", 100 * GIB),
    )
    assert ingest(store, "--ledger", location) == {
        "cluster": "cluster-1",
        **{"start": iso(START), "end": iso(END)},
        **{"hours_written": 1, "closed_months": [], "gaps": [], "incomplete": []},
    }
    lines = by_workload("--ledger", location, *TARIFF, "--prices", EXAMPLES / "prices.csv")
    api = lines["api"]
    assert (api["tenant"], api["kind"]) == ("payments", "Deployment")
    assert (api["cpu_core_seconds"], api["memory_byte_seconds"]) == (2 * HOUR, 4 * GIB * HOUR)
    assert (api["sent_bytes"], lines["data"]["volume_byte_seconds"]) == (MIB * HOUR, 100 * GIB * HOUR)
    assert (api["cpu_charge"], api["memory_charge"], api["sent_charge"]) == ("0.08", "0.02", "0.04")
    assert (api["node_cost"], lines[""]["node_cost"]) == ("0.07", "0.11")


@pytest.fixture(params=[0, 6], ids=["asked for together", "asked for by name"])
def neighbours(request):
    """Steady pods. Where they are the most, the others are asked for by name."""
    return [each for number in range(request.param) for each in steady(f"calm{number}", namespace="calm")]


def test_reservation_runs_from_binding_to_termination(store, neighbours):
    half = START + 30 * MINUTE
    brief = between(half, half + 20)
    sidecar = {"pod": "meshed", "container": "proxy", "node": "node-1"}
    store.add(
        node(),
        steady() + neighbours,
        placed("long-done", phase="Succeeded"),
        placed("unscheduled", node="", phase="Pending"),
        placed("pulling", phase="Pending"),
        placed("evicted", phase=lambda times: np.where(times < half, "Running", "Failed")),
        placed("finished", phase=lambda times: np.where(times < START + 15 * MINUTE, "Running", "Succeeded")),
        placed("deleted", between(0, half)),
        placed("resized", cpu=lambda times: np.where(times < half, 1.0, 0.5)),
        placed("brief", brief) + series.container("brief", brief, 1.0, started=half - 13),
        placed("meshed") + state("kube_pod_init_container_info", TIMES, restart_policy="Always", **sidecar),
        state("kube_pod_init_container_resource_requests", TIMES, 0.25, resource="cpu", **sidecar),
        state(
            "kube_pod_init_container_resource_requests", TIMES, 0.5, resource="cpu", **sidecar | {"container": "init"}
        ),
        placed("sandboxed") + state("kube_pod_overhead_cpu_cores", TIMES, 0.5, pod="sandboxed"),
    )
    ingest(store)
    lines = by_workload("--tenant", "shop")
    assert {name: line["cpu_reserved_core_seconds"] / HOUR for name, line in lines.items()} == {
        **{"web": 1, "pulling": 1, "evicted": 0.5, "finished": 0.25, "deleted": 0.5},
        **{"resized": 0.75, "brief": 15 / HOUR, "meshed": 1.25, "sandboxed": 1.5},
    }
    # One sample is enough for all the CPU that it had used by then, and nothing is rounded up.
    assert (lines["brief"]["cpu_core_seconds"], lines["brief"]["charge"]) == (20, "0.00")
    assert lines["pulling"]["cpu_core_seconds"] == 0


def twice(found):
    return relabelled(found, replica="a") + relabelled(found, replica="b", instance="other")


def displaced(found):
    names = {name: f"exported_{name}" for name in ("namespace", "pod", "container")}
    return relabelled(found, names, namespace="monitoring", pod="exporter", container="exporter")


def old_names(found):
    names = {"pod": "pod_name", "container": "container_name"}
    return [relabelled([each], names, image="")[0] if each.metric.startswith("container") else each for each in found]


@pytest.mark.parametrize("variant", [twice, displaced, old_names])
def test_duplicates_and_other_labels_give_the_same_bill(store, variant):
    store.add(variant(node() + steady() + series.sandbox("web", TIMES, 0.5, 201 * MIB)))
    assert ingest(store)["incomplete"] == []
    idle, line = bill_json("2025-03")["lines"]
    assert (line["tenant"], line["cpu_core_seconds"], line["cpu_reserved_core_seconds"]) == ("shop", 1800, HOUR)
    assert line["memory_byte_seconds"] == 200 * MIB * HOUR
    assert Decimal(line["node_cost"]) + Decimal(idle["node_cost"]) == Decimal("0.13")


@pytest.mark.parametrize("runs_differ", [True, False])
def test_a_restart_is_neither_a_spike_nor_a_loss(store, neighbours, runs_differ):
    half = START + 30 * MINUTE
    last = half + 3 * MINUTE * runs_differ  # the dead one lingers
    old = series.container("web", between(0, last), lambda times: 0.5 * (times < half), 900 * MIB, started=START - DAY)
    new = series.container("web", between(half, END + HOUR), 0.5, 400 * MIB, started=half)
    store.add(node(), neighbours, placed("web"), old + new if runs_differ else relabelled(old + new, id="", name=""))
    ingest(store)
    line = by_workload()["web"]
    assert line["cpu_core_seconds"] == pytest.approx(1800, rel=0.005)
    mean = (900 * (last - START) + 400 * (END - last)) / HOUR
    assert line["memory_byte_seconds"] / HOUR / MIB == pytest.approx(mean, rel=0.005)


@pytest.mark.parametrize("runs_differ", [True, False])
def test_a_counter_that_dips_or_jumps_is_billed_for_what_was_used(store, runs_differ):
    def pod(name, at, **how):
        found = series.container(name, TIMES, 0.32, started=START - 78_988 / 0.32)
        sent = Series("container_network_transmit_bytes_total", found[0].labels | {"interface": "eth0"}, TIMES, TIMES)
        found = dipped([*found, sent], at, **how)
        return (found if runs_differ else relabelled(found, id="", name="")) + placed(name)

    half = START + 30 * MINUTE
    jumping = series.container("jumps", TIMES, lambda times: np.where(times == between(half, END)[0], 1e4, 0.32))
    odd = {"to-nothing": lambda _: 0, "to-a-third": lambda value: value / 3, "upwards": lambda value: value + 1e9}
    store.add(
        node(cores=8),
        twice(pod("by-a-second", half)),
        pod("last-sample", END - 15) + pod("first-sample", START) + jumping + placed("jumps"),
        *(pod(name, half, to=to) for name, to in odd.items()),
    )
    assert ingest(store)["incomplete"] == []
    lines = by_workload("--tenant", "shop")
    assert {name: round(line["cpu_core_seconds"] / HOUR, 2) for name, line in lines.items()} == dict.fromkeys(
        lines, 0.32
    )
    assert lines["by-a-second"]["cpu_core_seconds"] == pytest.approx(0.32 * HOUR, abs=1e-3)
    assert {lines[name]["sent_bytes"] for name in ("by-a-second", "to-nothing", "to-a-third")} == {HOUR}


def test_what_no_node_can_hold_is_named_and_spoils_no_other_bill(store):
    absurd = [placed(name, cpu=size, memory=size) for name, size in (("infinite", np.inf), ("huge", 1e30))]
    store.add(node(), steady(), *absurd, series.container("infinite", TIMES, 0.5), claim("vast", 1e30))
    store.add(steady("leaky", memory=1e25, namespace="other"))
    assert ingest(store)["incomplete"] == ["pods in other read more than their node can do, and count as that"]
    lines = by_workload()
    assert lines["leaky"]["memory_byte_seconds"] == 16 * GIB * HOUR
    assert (lines["web"]["cpu_core_seconds"], lines["infinite"]["cpu_core_seconds"]) == (1800, 1800)
    assert lines["infinite"]["cpu_reserved_core_seconds"] == lines["huge"]["cpu_reserved_core_seconds"] == 0


@pytest.mark.parametrize("variant", [list, twice, displaced])
def test_a_volume_is_paid_for_by_the_pods_that_mount_it(store, tmp_path, variant):
    times = scrapes(START - HOUR, END + 2 * HOUR, 15)
    late, early = between(END, END + 2 * HOUR, times), between(0, START + 30 * MINUTE, times)
    pods = steady("a", times) + steady("b", late) + steady("c", early) + placed("done", times, phase="Succeeded")
    pods += placed("waiting", times, node="", phase="Pending")
    mounts = [mounted("shared", *each) for each in (("a", times), ("b", late), ("done", times), ("waiting", times))]
    volumes = claim("shared", 100 * GIB, times) + claim("own", 50 * GIB, times) + mounted("own", "c", early)
    store.add(*map(variant, (node(times), pods, volumes, *mounts)))
    ingest(store, end=END + HOUR)
    (tariff := tmp_path / "tariff.yaml").write_text(
        "{currency: USD, rates: {coreHour: 0, gibHour: 0, volumeGibHour: 0.02}}"
    )
    charges = {
        name: line["charge"] for name, line in by_workload("--tariff", tariff).items() if line["charge"] != "0.00"
    }
    assert charges == {"a": "3.00", "b": "1.00", "c": "0.50", "own": "1.50"}


def test_a_gpu_is_metered_for_the_pod_that_holds_it(store):
    gpu = {"node": "node-1", "resource": "nvidia_com_gpu"}
    store.add(
        node() + state("kube_node_status_capacity", TIMES, 1, namespace="", **gpu),
        state("kube_node_annotations", TIMES, node="node-1", annotation_kubesnug_io_hourly_price="0.526"),
        placed("trainer", cpu=0.5, memory=2 * GIB) + placed("web", cpu=3, memory=12 * GIB),
        state("kube_pod_container_resource_requests", TIMES, 1, pod="trainer", container="app", **gpu),
        series.container("web", TIMES),
    )
    ingest(store)
    found = {name: (line["gpu_seconds"], line["node_cost"]) for name, line in by_workload().items()}
    assert found == {"trainer": (HOUR, "0.36"), "web": (0, "0.14"), "": (0, "0.03")}


def test_nodes_cost_what_opencost_or_karpenter_said_while_they_ran(store, tmp_path):
    """The price of a spot node doubles after the first of two hours, and the metrics are gone when it is billed."""
    times = scrapes(START - 10 * MINUTE, END + HOUR + 10 * MINUTE, 15)
    placed_in = {"label_topology_kubernetes_io_zone": "us-east-1a", "label_karpenter_sh_capacity_type": "spot"}
    offering = {"instance_type": "m5.xlarge", "zone": "us-east-1a"}
    store.add(
        node(times, label_node_kubernetes_io_instance_type="rack"),
        node(times, "node-2", label_node_kubernetes_io_instance_type="m5.xlarge", **placed_in),
        state(OPENCOST, times, 0.5, node="node-1"),
        state(KARPENTER, times, np.where(times < END, 0.1, 0.2), capacity_type="spot", **offering),
        state(KARPENTER, times, 9, capacity_type="on-demand", **offering),
        steady(times=times),
    )
    ingest(store, end=END + HOUR)

    def costs(*arguments):
        shown = bill_json("2025-03", *arguments)
        assert shown["total"]["charge"] == shown["total"]["node_cost"]
        return {(each["cost"], each["basis"], each["guessed"]) for each in shown["machines"]}

    karpenter = "0.30", "Karpenter's metrics", False
    assert costs() == {("1.00", "OpenCost's metrics", False), karpenter}
    (own := tmp_path / "prices.csv").write_text("instance_type,vcpu,memory_gib,on_demand,currency\nrack,4,16,2,USD\n")
    assert costs("--prices", own) == {("4.00", "the catalog", False), karpenter}


def test_kube_schedulers_own_count_of_a_pod_comes_first(store):
    counted = state("kube_pod_resource_request", TIMES, 2.5, pod="web", node="node-1", resource="cpu")
    store.add(node(), steady(), steady("plain"), counted)
    ingest(store)
    assert [by_workload()[name]["cpu_reserved_core_seconds"] for name in ("web", "plain")] == [2.5 * HOUR, HOUR]


def test_a_short_jobs_last_seconds_are_marked_and_one_that_was_never_scraped_counts_by_its_requests(store):
    half = START + 30 * MINUTE
    job, unseen = (
        placed(name, between(half, END + HOUR), 2, phase=lambda at: np.where(at < half + 30, "Running", "Succeeded"))
        for name in ("job", "unseen")
    )
    store.add(node(), steady(), job, unseen, series.container("job", between(half, half + 30), 1.0, started=half))
    ingest(store)
    assert [by_workload()[name]["estimated_pod_seconds"] for name in ("job", "unseen", "web")] == [15, 30, 0]
    assert by_workload()["unseen"]["cpu_core_seconds"] == 2 * 30


@pytest.mark.parametrize("every", [60, 300])
def test_slow_scrapes_read_the_same(store, every):
    times = scrapes(START - HOUR, END + HOUR, every)
    store.add(node(times), steady(times=times))
    assert ingest(store)["gaps"] == []
    line = by_workload()["web"]
    assert (line["cpu_core_seconds"], line["memory_byte_seconds"]) == (1800, 200 * MIB * HOUR)


def test_an_outage_is_a_gap_until_it_is_backfilled_and_a_rerun_adds_nothing(store):
    times = scrapes(START - HOUR, START + 5 * HOUR, 15)
    whole = node(times) + steady(times=times)
    up = (times < START + 90 * MINUTE) | (times >= START + 210 * MINUTE)

    def where(mask):
        values = (np.broadcast_to(each.values, each.times.shape)[: len(times)] for each in whole)
        return [each._replace(times=times[mask], values=own[mask]) for each, own in zip(whole, values, strict=True)]

    store.add(relabelled(where(up), replica="a"))
    period = {"end": START + 4 * HOUR}
    first = ingest(store, **period)
    assert first["gaps"] == [{"start": iso(START + 90 * MINUTE + 15), "end": iso(START + 210 * MINUTE)}]
    before = bill_json("2025-03")
    assert before["total"]["cpu_core_seconds"] == pytest.approx(0.5 * 2 * HOUR, rel=0.005)
    assert before["gaps"][0] == {"start": iso(MARCH.start), "end": iso(START)}  # beyond retention
    assert ingest(store, **period)["hours_written"] == 0
    assert ingest(store, "--again", **period)["hours_written"] == 3
    assert bill_json("2025-03") == before

    store.add(relabelled(where(times > 0), replica="b"))
    assert ingest(store, **period)["gaps"] == []
    assert bill_json("2025-03")["total"]["cpu_core_seconds"] == 0.5 * 4 * HOUR


def test_expired_samples_take_nothing_from_the_ledger(store, file):
    record_hours(ledger_at(file, born=MARCH.start), [metered(START, [consumer("shop", cpu=0.5)])])
    late = between(END - 10 * MINUTE, END + HOUR)
    store.add(node(late), steady(times=late))
    assert ingest(store, "--again", "--ledger", file)["hours_written"] == 0
    assert bill_json("2025-03", "--ledger", file)["total"]["cpu_core_seconds"] == 1800


def test_what_is_missing_is_named_and_stops_the_closing(store):
    store.add(node(), node(name="dark"), steady(), placed("unseen", node="dark"), steady("half", cpu=None))
    first, second = ingest(store)["incomplete"]
    assert "container_cpu_usage_seconds_total has no samples of pods in shop" in first
    assert "the node dark" in second
    with pytest.raises(InputError, match="is incomplete"):
        bill("close", "2025-03", *TARIFF)


def test_use_is_billed_without_the_state_exporter(store):
    store.add(series.container("web", TIMES, 0.5))
    assert "kube-state-metrics" in ingest(store)["incomplete"][0]
    assert by_workload()["web"]["cpu_core_seconds"] == 1800


def test_hours_that_lacked_the_nodes_close_at_no_break_even_rate_and_are_mended_by_the_next_ingest(store, tmp_path):
    (tariff := tmp_path / "tariff.yaml").write_text("{currency: USD, breakEven: {}}")
    closing = "close", "2025-03", "--accept-gaps", "--tariff", tariff, "-o", "json"
    store.add(series.container("web", TIMES, 0.5))
    ingest(store)
    with pytest.raises(InputError, match="has no node metered"):
        bill(*closing)
    store.add(node(), placed("web"))
    assert ingest(store).items() >= {"hours_written": 1, "incomplete": []}.items()
    assert ingest(store)["hours_written"] == 0
    bill(*closing)


async def test_a_partial_answer_is_flagged_closes_nothing_and_is_read_again(store):
    store.add(node(), steady())
    async with front_of(store.url) as front:
        front.warnings = {"warnings": ["store 7 is down"]}
        with pytest.raises(ServiceError, match=r"partial answer \(store 7 is down\)"):
            await asyncio.to_thread(ingest, store, url=front.url)
    assert "store 7 is down" in bill_json("2025-03")["incomplete"][0]["cause"]
    with pytest.raises(InputError, match="partial answer"):
        bill("close", "2025-03", *TARIFF)
    again = await asyncio.to_thread(ingest, store)  # at another address, and still the same cluster
    assert (again["cluster"], again["hours_written"], again["incomplete"]) == ("cluster-1", 1, [])


async def test_queries_that_are_refused_as_too_large_are_divided(store):
    store.add(node(), *(steady(f"web-{letter}") for letter in "b9z"))

    def refuse_undivided(asked):
        query = asked.form.get("query", "")
        if "sum_over_time" in query and "pod" in query and '~".*' not in query:
            return refusal(422, "query processing would load too many samples into memory")
        return None

    async with front_of(store.url) as front:
        front.intercept = refuse_undivided
        await asyncio.to_thread(ingest, store, url=front.url)
    total = bill_json("2025-03")["total"]
    assert (total["memory_byte_seconds"], total["cpu_reserved_core_seconds"]) == (600 * MIB * HOUR, 3 * HOUR)


def test_two_clusters_in_one_store_are_never_mixed(store):
    store.add(relabelled(node() + steady(), cluster="prod"))
    store.add(relabelled(node(born=MARCH.start + 1) + steady(cpu=2.0), cluster="test"))
    with pytest.raises(ServiceError, match="several clusters"):
        ingest(store)
    ingest(store, "--prometheus-cluster", "prod", "--cluster-name", "prod")
    with pytest.raises(InputError, match="another cluster"):
        ingest(store, "--prometheus-cluster", "test", "--cluster-name", "prod")
    other = ingest(store, "--prometheus-cluster", "test")["cluster"]
    with pytest.raises(InputError, match="choose one with --cluster-name"):
        bill("2025-03")
    totals = [bill_json("2025-03", "--cluster-name", name)["total"]["cpu_core_seconds"] for name in ("prod", other)]
    assert totals == [1800, 7200]


def test_no_data_is_an_error_that_leaves_no_cluster_behind(store):
    with pytest.raises(ServiceError, match=f"has no container's samples .* from {iso(START)} for 2d;"):
        ingest(store, end=START + 2 * DAY)
    with pytest.raises(InputError, match="nothing has been metered"):
        bill()
    store.add(node())
    with pytest.raises(ServiceError, match="has no container's samples"):
        ingest(store)


def test_a_period_before_the_cluster_was_made_is_refused(store):
    store.add(node(born=END + DAY), steady())
    with pytest.raises(InputError, match="ends before the cluster was made, at 2025-03-22T01"):
        ingest(store)


def test_a_pods_own_labels_do_not_move_its_cost(store):
    store.add(node(), steady(), state("kube_namespace_labels", TIMES, label_team="payments"))
    store.add(state("kube_pod_labels", TIMES, pod="web", label_team="search"))
    ingest(store)
    assert by_workload("--label", "team")["web"]["tenant"] == "payments"


def test_a_closed_month_is_not_ingested(store, file):
    record_hours(ledger_at(file, born=MARCH.start), [metered(START - HOUR, [consumer("shop", cpu=0.5)])])
    closed = bill("close", "2025-03", "--accept-gaps", "--ledger", file, *TARIFF, "-o", "json")
    store.add(node(), steady())
    done = ingest(store, "--again", "--ledger", file)
    assert (done["hours_written"], done["closed_months"]) == (0, ["2025-03"])
    assert bill("2025-03", "--ledger", file, "-o", "json") == closed


def test_an_ingest_that_is_killed_and_repeated_ends_with_the_exact_bill(store, location, writers):
    times = scrapes(START - HOUR, START + 8 * HOUR)
    store.add(node(times), steady(times=times))
    arguments = ["ingest", "--ledger", location, "--from", iso(START), "--to", iso(START + 7 * HOUR)]
    arguments += ["--prometheus", store.url, "--prometheus-cluster", store.access().cluster[0]]
    for count, statement in ((3, "CREATE TABLE"), (2, "INSERT INTO kubesnug_daily")):
        assert writers(["bill", arguments, count, None, statement]) == [True]
    assert bill_json("2025-03", "--ledger", location)["total"]["cpu_core_seconds"] == 6 * 1800
    assert writers(["bill", arguments], ["bill", arguments]) == [False, False]
    assert bill_json("2025-03", "--ledger", location)["total"]["cpu_core_seconds"] == 7 * 1800
