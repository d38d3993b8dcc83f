import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client import REGISTRY

from kubesnug.cluster import guard as guarding
from kubesnug.cluster.guard import Guard, keep_going
from kubesnug.cluster.tasks import together
from kubesnug.core.errors import ServiceError


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


def counted(part):
    return REGISTRY.get_sample_value("kubesnug_feature_errors_total", {"feature": part})


def inverse(number):
    return 1 / number


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr(guarding, "FIRST_DELAY", 0.001)


def test_one_object_s_fault_is_counted_and_leaves_the_others():
    guard = Guard("others")
    assert [guard.call(each, inverse, each) for each in (1, 0, 2)] == [1, None, 0.5]
    assert counted("others") == 1


def test_the_delay_doubles_to_a_minute_and_a_success_forgets_it():
    clock = Clock()
    guard = Guard("delays", clock=clock)

    def fail_for(delay):
        guard.call("pod", inverse, 0)
        clock.now += delay - 0.5
        assert guard.call("pod", inverse, 1) is None
        clock.now += 0.5
        assert not guard.backing_off("pod")

    for delay in (1, 2, 4, 8, 16, 32, 60, 60):
        fail_for(delay)
    assert guard.call("pod", inverse, 1) == 1
    fail_for(1)


def test_a_fault_over_many_objects_in_many_threads_is_logged_once_and_takes_bounded_memory(caplog, monkeypatch):
    monkeypatch.setattr(guarding, "REMEMBERED", 100)
    clock = Clock()
    guard = Guard("many", clock=clock)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda key: guard.call(key, inverse, 0), range(1000)))
    assert counted("many") == 1000
    assert sum(map(guard.backing_off, range(1000))) == 100
    clock.now += guarding.LOG_EVERY
    guard.call("shop/web", inverse, 0)
    guard.call("shop/db", inverse, None)
    assert [bool(each.exc_info) for each in caplog.records] == [True, False, True]
    assert "many, over shop/web, failed and will try again: ZeroDivisionError" in caplog.text


def test_trouble_with_a_service_is_a_warning_without_a_traceback(caplog):
    with Guard("service").over("shop/web"):
        raise ServiceError("Prometheus is away")
    assert [(each.levelname, each.exc_info) for each in caplog.records] == [("WARNING", None)]


async def test_a_coroutine_over_one_object_is_guarded_too():
    guard = Guard("awaited")
    assert await guard.call_async("a", asyncio.to_thread, inverse, 0) is None
    assert await guard.call_async("a", asyncio.to_thread, inverse, 1) is None
    assert await guard.call_async("b", asyncio.to_thread, inverse, 2) == 0.5
    assert counted("awaited") == 1


async def test_a_loop_starts_again_whatever_it_raises_until_it_returns(quick):
    async def in_a_group():
        async with together() as group:
            group.create_task(asyncio.to_thread(inverse, 0))

    async def waits_for_a_cancelled_task():
        task = asyncio.create_task(asyncio.Event().wait())
        task.cancel()
        await task

    runs = [in_a_group, waits_for_a_cancelled_task, lambda: inverse(0), lambda: asyncio.sleep(0)]
    await keep_going("loop", lambda: runs.pop(0)())
    assert (runs, counted("loop")) == ([], 3)


@pytest.mark.parametrize("guarded", [keep_going, Guard("stopped").call_async])
async def test_cancellation_passes_through_though_the_clean_up_raises(guarded, quick):
    started = asyncio.Event()

    async def run():
        try:
            started.set()
            await asyncio.Event().wait()
        finally:
            inverse(0)

    task = asyncio.create_task(guarded("stopped", run))
    await started.wait()
    task.cancel()
    await asyncio.wait([task], timeout=10)
    assert task.cancelled()
