import time

import numpy as np
import pytest

from kubesnug.cluster.clock import SYSTEM_CLOCK
from kubesnug.cluster.stored_history import StoredHistory, load_hours, save_hour
from kubesnug.core.cluster import Cluster
from kubesnug.core.errors import InputError
from kubesnug.core.objects import Pod, Workload
from kubesnug.core.readings import Backfill
from kubesnug.core.units import DAY, HOUR, STEP
from kubesnug.core.usage import MOST_PAST_RUNS, Workloads

WEB = Workload("shop", "Deployment", "web")


def reopened(folder):
    history = Workloads()
    StoredHistory(folder, history, SYSTEM_CLOCK).load()
    return history


def write_format(folder, hours_ago, version=1):
    start = int(time.time() // HOUR) - hours_ago
    np.savez(folder / f"{start}.npz", format=version, workloads=[list(WEB)], usage=np.full((1, 2, 12), 2, np.float32))


async def test_samples_outlast_several_restarts(tmp_path):
    write_format(tmp_path, 30)
    for ago, cores in ((STEP, 1.0), (0, 3.0)):
        history = Workloads()
        stored = StoredHistory(tmp_path, history, SYSTEM_CLOCK)
        stored.load()
        history.record(time.time() - ago, np.array([history.row(WEB)]), np.full((1, 2), cores))
        await stored.save()
    history = reopened(tmp_path)
    cpu = history.last(history.length)[history.rows[WEB], 0]
    assert cpu[np.isfinite(cpu)].tolist() == [2] * 12 + [1, 3]
    assert history.newest * STEP <= time.time()


async def test_hours_too_old_for_a_forecast_are_deleted(tmp_path):
    write_format(tmp_path, 9 * DAY // HOUR)
    await StoredHistory(tmp_path, Workloads(), SYSTEM_CLOCK).save()
    assert not list(tmp_path.iterdir())


def test_a_damaged_file_loses_only_its_own_hour(tmp_path, caplog):
    write_format(tmp_path, 5)
    (tmp_path / f"{int(time.time() // HOUR) - 2}.npz").write_bytes(b"PK\x03\x04 cut short")
    assert np.isfinite(reopened(tmp_path).samples).sum() == 24
    assert "cannot be read" in caplog.text


def test_no_damaged_byte_stops_the_loading_or_changes_a_sample(tmp_path):
    save_hour(tmp_path, Backfill([WEB], HOUR, np.ones((1, 2, 12), np.float32)))
    whole = (file := tmp_path / "1.npz").read_bytes()
    for at in range(len(whole)):
        file.write_bytes(whole[:at] + bytes([whole[at] ^ 255]) + whole[at + 1 :])
        assert all(hour.keys == [WEB] and (hour.usage == 1).all() for hour in load_hours(tmp_path, 0, DAY))


def test_a_newer_format_is_refused_and_kept(tmp_path):
    write_format(tmp_path, 5, version=2)
    with pytest.raises(InputError, match="newer kubesnug"):
        reopened(tmp_path)


async def test_an_unwritable_store_stops_nothing(tmp_path, caplog):
    (tmp_path / "file").touch()
    history = Workloads()
    history.record(time.time(), np.array([history.row(WEB)]), np.ones((1, 2)))
    await StoredHistory(tmp_path / "file" / "history", history, SYSTEM_CLOCK).save()
    assert "not saved" in caplog.text


def test_only_the_latest_jobs_that_are_over_keep_a_history_in_memory_or_get_it_back(tmp_path):
    cluster, now = Cluster(), time.time()
    history, count = cluster.usage.workloads, MOST_PAST_RUNS + 100
    jobs = [Workload("ci", "Job", f"build-{number}") for number in range(count)]
    for hours_ago, keys in ((30, [WEB, *jobs[:100]]), (2, jobs[100:])):
        hour = Backfill(keys, (now // HOUR - hours_ago) * HOUR, np.ones((len(keys), 2, 12), np.float32))
        save_hour(tmp_path, hour)
        hour.record_in(history)
    cluster.put_pod(Pod(uid="slow", name="slow", workload=jobs[0], containers=()), now)
    cluster.usage.forget_idle_workloads()
    assert history.rows.keys() == {WEB, jobs[0], *jobs[100:]}
    assert reopened(tmp_path).rows.keys() == {WEB, *jobs[100:]}
