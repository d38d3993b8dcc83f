import math
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest

from kubesnug.app.settings import AllSettings
from kubesnug.cluster.changes import Changes
from kubesnug.cluster.clock import SYSTEM_CLOCK
from kubesnug.cluster.events import Events
from kubesnug.cluster.kube.hpa import HOLD, Hpa
from kubesnug.core.cluster import Cluster
from kubesnug.core.objects import Container, Pod, Workload
from kubesnug.core.units import DAY
from kubesnug.features.replicas.controller.holding import obstacle
from kubesnug.features.replicas.controller.hpa_patches import cpu_target, hold_patch
from kubesnug.features.replicas.controller.loads import Loads, Track, pods_of, save_load, saved_load
from kubesnug.features.replicas.controller.reconciler import PolicyReconciler
from kubesnug.features.replicas.policy import ReplicaPolicy

NOW = 1_767_600_000.0  # 2026-01-05 08:00 UTC
WEB = Workload("shop", "Deployment", "web")
AT_70 = [{"type": "Resource", "resource": {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 70}}}]


def pod(name, *requests):
    containers = (Container(f"c{n}", requests={"cpu": cpu} if cpu else {}) for n, cpu in enumerate(requests))
    return Pod(uid=name, name=name, workload=WEB, containers=tuple(containers))


class Sent(list):
    clock = SYSTEM_CLOCK

    async def send(self, method, path, body, **_):
        self.append((method, path.partition("?")[0].rsplit("/", 1)[-1], body))


@pytest.fixture
def context(tmp_path):
    cluster, sent = Cluster(), Sent()
    rows = [cluster.put_pod(pod(name, 1.0), NOW) for name in "abc"]
    cluster.usage.record_pods(NOW, np.array(rows), np.array([[0.5, 1], [0.25, 1], [1, 1]]))
    events = Events(sent, dry_run=False)
    return SimpleNamespace(
        clock=SYSTEM_CLOCK,
        **{"cache": SimpleNamespace(cluster=cluster), "settings": AllSettings(), "prometheus": None, "sent": sent},
        **{"changes": Changes(sent, events, dry_run=False), "events": events, "state_dir": tmp_path, "cluster_id": "c"},
    )


def test_a_share_is_of_the_sidecars_too_and_means_nothing_where_one_has_no_request():
    assert cpu_target(AT_70, [pod("a", 0.9, 0.1)]) == pytest.approx(0.7)
    assert math.isnan(cpu_target(AT_70, [pod("a", 0.9, None)]))


def test_a_target_that_someone_else_converts_is_neither_changed_nor_restored():
    hold = {"version": 1, "policy": "web", "original": {"minReplicas": 2}, "applied": {"minReplicas": 5}}
    meta = {"annotations": {HOLD: msgspec.json.encode(hold).decode()}}
    hpa = msgspec.convert({"metadata": meta, "spec": {"minReplicas": 5, "metrics": AT_70}}, Hpa)
    assert hold_patch(hpa, "web", {"minReplicas": 5}, hpa.own_spec) == []
    patch = {each["path"]: each["value"] for each in hold_patch(hpa, "web", {"minReplicas": 7}, hpa.own_spec)}
    assert [path for path in patch if path.startswith("/spec")] == ["/spec/minReplicas"]
    assert '"original":{"minReplicas":2}' in patch["/metadata/annotations"][HOLD]


def test_a_tolerance_that_the_api_server_drops_is_not_written_again_and_again():
    wanted = {"minReplicas": 2, "behavior": {"scaleUp": {"tolerance": 0.05}}}
    hold = {"version": 1, "policy": "web", "original": {"minReplicas": 2, "behavior": None}, "applied": wanted}
    meta = {"annotations": {HOLD: msgspec.json.encode(hold).decode()}}
    for found, again in [({}, False), ({"tolerance": "50m"}, False), ({"tolerance": "300m"}, True)]:
        hpa = msgspec.convert({"metadata": meta, "spec": {"minReplicas": 2, "behavior": {"scaleUp": found}}}, Hpa)
        assert bool(hold_patch(hpa, "web", wanted, hpa.own_spec)) == again


@pytest.mark.parametrize(
    "original",
    ['{"minReplicas":"two"}', '{"metrics":7}', '{"scaleTargetRef":{}}', '{"behavior":' + "[" * 50_000],
    ids=["text", "no list", "other field", "nested"],
)
def test_a_damaged_record_on_an_hpa_stops_only_its_policy(original):
    record = f'{{"version":1,"policy":"web","applied":{{}},"original":{original}}}'
    hpa = msgspec.convert({"metadata": {"annotations": {HOLD: record}}, "spec": {}}, Hpa)
    policy = msgspec.convert({"spec": {"scaleTargetRef": {"kind": "Deployment", "name": "web"}}}, ReplicaPolicy)
    assert "cannot be read" in obstacle(policy, [hpa], []).detail


async def test_the_load_is_the_sum_over_the_pods_and_unknown_once_their_samples_are_old(context):
    loads, rows = Loads(context), pods_of(context.cache.cluster, WEB)
    await loads.observe(WEB, rows, NOW)
    track = await loads.observe(WEB, rows, NOW + 600)
    np.testing.assert_equal(track.before(NOW + 660).values[-11:], [1.75] + [np.nan] * 10)


def test_a_saved_load_comes_back_at_its_times_on_a_later_day(tmp_path):
    track, later = Track(NOW), Track(NOW + DAY)
    track.record(NOW, 3)
    save_load(tmp_path, WEB, track.before(NOW + 60))
    later.fill(saved_load(tmp_path, WEB))
    later.record(NOW + 2 * DAY, 4)
    load = later.before(NOW + 2 * DAY + 60)
    assert list(load.start + 60 * np.flatnonzero(load.values > 0)) == [NOW, NOW + 2 * DAY]
    next(tmp_path.iterdir()).write_bytes(b"PK\x03\x04 cut short")
    assert saved_load(tmp_path, WEB) is None


@pytest.mark.parametrize(
    ("mode", "paused", "extra", "written"),
    [("Auto", False, 6, ["web", "horizontalpodautoscalers"]), ("Preview", False, 0, []), ("Auto", True, 0, [])],
)
async def test_a_coming_window_is_announced_to_the_fleet_only_if_it_will_be_followed(
    context, mode, paused, extra, written
):
    windows = [{"name": "rush", "start": "15 8 * * *", "end": "0 9 * * *", "replicas": 9}]
    spec = {"scaleTargetRef": {"kind": "Deployment", "name": "web"}, "mode": mode, "maxReplicas": 30}
    spec["schedule"] = {"timeZone": "UTC", "windows": windows}
    policy = msgspec.convert({"metadata": {"namespace": "shop", "name": "web"}, "spec": spec}, ReplicaPolicy)
    pilot, context.changes.paused = PolicyReconciler(context, Loads(context), {}), paused
    await pilot.update(policy, [], None, NOW)
    assert pilot.extra == extra
    assert [name for _, name, _ in context.sent] == [*written, "status"]
    status = context.sent[-1][2][-1]["value"]
    assert (status["floor"], status["expectedReplicas"]) == (1, 9)
