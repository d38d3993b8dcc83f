import numpy as np
import pytest

from kubesnug.app.replay.generate import generate
from kubesnug.core.units import CPU, MEMORY, MIB, STEPS_PER_DAY, STEPS_PER_HOUR, Amount


@pytest.fixture(scope="module")
def scenario():
    return generate(services=200, days=2, history_days=2)


def test_a_seed_fixes_the_cluster():
    first, again, other = (generate(seed, services=5, days=1).usage for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert (first != other).any()


def test_services_are_mostly_idle_beside_what_they_declare(scenario):
    used = np.nanmean(scenario.usage, axis=0).sum(axis=0) / scenario.declared.sum(axis=0)
    assert 0.05 < used[CPU] < 0.3
    assert 0.3 < used[MEMORY] < 0.7
    largest = np.max([shape.allocatable for shape in scenario.catalog], axis=0)
    assert (np.nanmax(scenario.usage, axis=0) < largest).all()
    assert (scenario.declared < largest).all()


def test_cpu_has_a_daily_cycle_and_bursts(scenario):
    cpu = scenario.usage[:, :, CPU]
    hourly = np.nansum(cpu, axis=1).reshape(-1, 24, STEPS_PER_HOUR).mean(axis=(0, 2))
    assert hourly[14] > 1.3 * hourly[2]
    assert (cpu[1:] > 3 * cpu[:-1]).any(axis=0).mean() > 0.4


def test_some_services_arrive_and_some_leave_while_scored(scenario):
    running = ~np.isnan(scenario.usage[:, :, CPU])
    assert (scenario.first_scored, len(running), scenario.generated) == (2 * STEPS_PER_DAY, 4 * STEPS_PER_DAY, True)
    assert (~running[scenario.first_scored] & running[-1]).sum() == 10
    assert (running[scenario.first_scored] & ~running[-1]).sum() == 10


def test_the_typical_size_and_the_share_of_heaps_can_be_chosen():
    tiny = generate(services=1000, days=1, history_days=0, typical=Amount(0.002, 40 * MIB), java_share=0.1)
    java = np.array([name.endswith("-java") for name in tiny.workloads])
    assert java.sum() == 100
    assert np.nanmedian(tiny.usage, axis=(0, 1)) == pytest.approx([0.002, 40 * MIB], rel=0.2)
    assert np.nanmedian(tiny.usage[:, java, MEMORY]) > 3 * 40 * MIB
