import asyncio
import time
from contextlib import suppress
from dataclasses import fields

import msgspec

from kubesnug.app.controller.leadership import election, roles
from kubesnug.app.controller.leadership.election import Election
from kubesnug.app.controller.leadership.standby import stand_by
from kubesnug.app.settings import AllSettings
from kubesnug.cluster.informers import InformerCache
from kubesnug.cluster.kube.lease import read_lease, write_lease
from kubesnug.cluster.observer import Observer
from kubesnug.cluster.tasks import together, until
from kubesnug.core.objects import Pod, Workload
from kubesnug.features.context import Context
from kubesnug.features.placement.controller import feature
from kubesnug.features.placement.controller.executor import GateExecutor
from kubesnug.features.placement.controller.feature import PlacementController
from tests.support.chart import NO_FEATURE
from tests.support.clocks import NO_KUBE
from tests.support.processes import wait_for


async def test_a_term_ends_even_if_a_task_deep_in_it_swallows_its_cancellation(monkeypatch):
    monkeypatch.setattr(roles, "CANCEL_AGAIN_AFTER", 0.01)
    swallowed, started = [], asyncio.Event()

    async def stubborn():
        started.set()
        with suppress(asyncio.CancelledError):
            await asyncio.Future()
        swallowed.append(True)
        await asyncio.Future()

    async def work():
        async with together() as parts:
            parts.create_task(stubborn())

    async with asyncio.timeout(10):
        await roles.run_until(work(), started.is_set)
    assert swallowed


async def test_a_standby_with_every_feature_off_goes_on_standing_by():
    nothing = {field.name: None for field in fields(Context)}
    context = Context(**nothing | {"settings": msgspec.convert(NO_FEATURE, AllSettings)})
    standing = asyncio.create_task(stand_by(context, lambda: True))
    done, _ = await asyncio.wait([standing], timeout=0.1)
    standing.cancel()
    assert not done


async def test_deleting_the_lease_does_not_make_two_leaders(api, kube, monkeypatch):
    monkeypatch.setattr(election, "LONGEST_TRY", 15)
    home = api.namespace()
    first, second = Election(kube, home, 2), Election(kube, home, 2)
    renewing = asyncio.create_task(first.run(lambda: True, lambda: True))
    assert await until(lambda: first.leading, 30)
    waiting = asyncio.create_task(second.run(lambda: True, lambda: True))
    assert await until(lambda: second.another_gates, 30)

    renewing.cancel()
    await kube.send("DELETE", f"/apis/coordination.k8s.io/v1/namespaces/{home}/leases/kubesnug")
    assert await until(lambda: second.leading, 30)
    assert not first.leading
    waiting.cancel()
    await second.resign()
    assert (await read_lease(kube, home)).spec.holder_identity == ""


async def test_the_lease_is_released_even_if_a_last_renewal_lands_in_between(api, kube, monkeypatch):
    home = api.namespace()
    leader = Election(kube, home, 600)
    renewing = asyncio.create_task(leader.run(lambda: True, lambda: True))
    assert await until(lambda: leader.leading, 30)
    renewing.cancel()

    async def read_and_be_overtaken(kube, home):
        monkeypatch.setattr(election, "read_lease", read_lease)
        lease = await read_lease(kube, home)
        await write_lease(kube, home, lease, lease.spec.holder_identity, 600, time.time())
        return lease

    monkeypatch.setattr(election, "read_lease", read_and_be_overtaken)
    await leader.resign()
    assert (await read_lease(kube, home)).spec.holder_identity == ""


async def test_gating_stops_during_a_stall_and_the_stall_is_logged(monkeypatch, caplog):
    monkeypatch.setattr(feature, "STUCK_AFTER", 0.5)
    monkeypatch.setattr(InformerCache, "current", True)
    cache = InformerCache(NO_KUBE)
    keeper = PlacementController(
        cache, Observer(None, cache, AllSettings(), None), GateExecutor(None, cache, dry_run=False)
    )
    running = asyncio.create_task(keeper.run())
    assert await until(lambda: keeper.healthy, 30)

    caplog.clear()
    wait_for(lambda: not keeper.healthy)  # it blocks the loop
    assert await until(lambda: keeper.healthy, 30)
    running.cancel()
    assert "the controller was stalled for" in caplog.text


async def test_the_history_of_a_pod_without_an_owner_goes_with_the_pod():
    cache, now = InformerCache(NO_KUBE), time.time()
    cluster = cache.cluster
    for name, kind in {"gone": "Pod", "there": "Pod", "scaled-down": "Deployment"}.items():
        row = cluster.put_pod(Pod(uid=name, name=name, workload=Workload("ci", kind, name), containers=()), now)
        cluster.usage.workloads.samples[cluster.pods.workload[row]] = 1
    for name in ("gone", "scaled-down"):
        cluster.drop_pod(name)
    Observer(None, cache, AllSettings(), None).tidy()
    assert {each.name for _, each in cluster.usage.workloads} == {"there", "scaled-down"}
