import msgspec
import numpy as np
import pytest
from msgspec.structs import replace

from kubesnug.app.settings import AllSettings
from kubesnug.features.replicas.decisions.advice import advise_replicas
from kubesnug.features.replicas.decisions.cycles.slots import slot_peaks
from kubesnug.features.replicas.decisions.windows import suggest_windows
from kubesnug.features.replicas.policy import PolicySpec, scaling_of
from kubesnug.features.sizing.decisions.containers.workloads import size_workloads
from kubesnug.features.sizing.model.workloads import HpaTarget
from tests.support.replicas import generated_load, make_load, noisy, office_hours
from tests.support.sizing import make_container, make_evidence, make_history, make_spec

DAILY = noisy(office_hours(14, low=1.0, high=8.0))
AT_70 = (HpaTarget(hpa="api-hpa", resource="cpu", utilization=70),)


def advise(total, replicas, *containers, **fields):
    """The first container does all the work."""
    spec = make_spec(*containers, **{"replicas": int(np.max(replicas))} | fields)
    counts = np.broadcast_to(replicas, len(total)).astype(np.float32)
    histories = {
        (spec.workload, each.name): replace(make_history(total / counts * (not n), steps=len(total)), replicas=counts)
        for n, each in enumerate(spec.template)
    }
    evidence = make_evidence(histories)
    sizing = size_workloads([spec], evidence, AllSettings()).workloads[0]
    return advise_replicas(spec, sizing, evidence, AllSettings()), sizing.standalone


def test_a_daily_load_on_a_fixed_count_is_advised_to_scale():
    advice, sizes = advise(DAILY, 10)
    assert (advice.why.reason, advice.minimum, advice.predict) == ("ScalingPays", 2, True)
    assert advice.target < sizes.pod_after.cpu
    assert advice.utilization == pytest.approx(100 * advice.target / sizes.pod_after.cpu)
    assert advice.maximum * advice.target > 8 * 1.5
    assert advice.past_replica_hours == 10 * 14 * 24
    assert advice.replayed.replica_hours < 0.6 * advice.past_replica_hours
    spared = 10 - advice.replayed.replica_hours / (14 * 24)
    assert advice.saving == pytest.approx([spared * amount for amount in sizes.pod_after])
    scaling = scaling_of(msgspec.convert(advice.manifest["spec"], PolicySpec), AllSettings().replicas)
    assert scaling.capacity == sizes.pod_after.cpu
    assert advice.hpa["spec"].items() <= advice.manifest["spec"].items()
    assert len(advice.windows) == 1


def test_a_steady_load_is_advised_a_fixed_count():
    advice, _ = advise(noisy(np.full(len(DAILY), 4.0)), 6)
    assert (advice.why.reason, advice.minimum, advice.maximum, advice.target) == ("FixedIsEnough", 6, 6, None)
    assert (advice.manifest["kind"], advice.manifest["spec"], advice.hpa) == ("Deployment", {"replicas": 6}, None)


@pytest.mark.parametrize(("containers", "requests"), [((), 1), (((0.9, 512), (0.1, 64)), 2)], ids=["alone", "sidecar"])
def test_a_smaller_request_keeps_the_trigger_and_adds_no_replicas(containers, requests):
    containers = [make_container(size, name=name) for size, name in zip(containers, ("app", "proxy"), strict=False)]
    total = DAILY / 20
    advice, sizes = advise(total, 3, *containers, hpa_targets=AT_70)
    assert len(sizes.containers) == requests
    assert sizes.pod_after.cpu < 0.25
    assert advice.target == sizes.hpa_changes[0].average_value == 0.7
    assert advice.replayed.replica_hours <= advice.past_replica_hours
    assert advice.hpa["metadata"]["name"] == "api-hpa"
    assert advice.hpa["spec"]["metrics"][0]["resource"]["target"] == {"type": "AverageValue", "averageValue": "700m"}


@pytest.mark.parametrize(("today", "advised"), [(40, 40), (3, 18)])
def test_an_hpas_maximum_is_raised_for_the_peak_and_never_lowered(today, advised):
    advice, _ = advise(DAILY, 10, hpa_targets=AT_70, max_replicas=today)
    assert advice.hpa["spec"]["maxReplicas"] == advice.maximum == pytest.approx(advised, abs=3)


def test_an_hpa_that_a_sidecar_without_a_request_has_stopped_is_reported():
    why, _ = advise(DAILY, 10, make_container(), make_container((), name="proxy"), hpa_targets=AT_70)
    assert why.reason == "NoCPUTarget"


@pytest.mark.parametrize(("replicas", "advised"), [(1, 1), (5, 2)])
@pytest.mark.parametrize("cpu", [0.0, 0.001])
def test_a_nearly_idle_service_is_never_scaled_to_zero(cpu, replicas, advised):
    assert advise(np.full(len(DAILY), cpu), replicas)[0].minimum == advised


def test_a_worker_that_keeps_up_with_its_queue_is_not_judged_by_its_cpu():
    assert advise(np.full(len(DAILY), 0.001), 5, other_metrics=True)[0].reason == "OtherSignal"


@pytest.mark.parametrize(
    ("total", "fields", "reason"),
    [
        (DAILY[:900], {}, "ShortHistory"),
        (DAILY, {"kind": "StatefulSet"}, "NotScalable"),
        (DAILY, {"kind": "DaemonSet"}, "NotScalable"),
        (DAILY, {"hpa_targets": (replace(AT_70[0], editable=False),)}, "OtherSignal"),
    ],
)
def test_where_there_is_no_advice_there_is_a_reason(total, fields, reason):
    assert advise(total, 10, **fields)[0].reason == reason


def test_the_clinics_windows_are_suggested():
    load, _ = generated_load(21)
    windows = suggest_windows(load, 1.0, 2)
    assert [(each.start, each.end, each.replicas) for each in windows] == [
        ("0 8 * * *", "0 10 * * *", 18),
        ("0 10 * * *", "0 20 * * *", 8),
        ("0 15 * * 5", "30 15 * * *", 18),
    ]
    assert suggest_windows(make_load(slot_peaks(load), 300), 30.0, 2) == ()


def test_weekday_windows_leave_the_weekend_out():
    values = np.where(np.arange(len(DAILY)) // 288 % 7 < 5, DAILY, 1)
    assert [each.start for each in suggest_windows(make_load(values, 300), 1.0, 2)] == ["0 9 * * 1-5"]
