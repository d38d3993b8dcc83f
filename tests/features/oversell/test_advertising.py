import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubesnug.core.units import GIB, HOUR, MINUTE, STEP
from kubesnug.features.oversell.decisions.advertising import OversellReason, admitted, next_advertised, offers
from kubesnug.features.oversell.settings import OversellSettings, Ratios
from tests.support.builders import NOW, make_cluster, make_node, make_pod, measure

SETTINGS = OversellSettings(enabled=True)


def offer(pods=(), *, now=(0.0, 0.0), past=None, hours=24, age=0.0):
    """For a node of 4 cores and 16 GiB: cores, GiB and the reason."""
    cluster = make_cluster([make_node("a")], pods)
    if past:
        series = np.tile(np.array(past, float)[None, :, None], hours * HOUR // STEP)
        cluster.usage.node_day.record_series(NOW - hours * HOUR, cluster.nodes.history[:1], series)
    if now:
        measure(cluster, nodes={"a": now}, at=NOW - age)
    found = offers(cluster, SETTINGS, 3 * MINUTE, NOW)
    return pytest.approx(found.amounts[0, 0]), pytest.approx(found.amounts[0, 1] / GIB), found.reasons[0]


def filling(cpu=4, memory=16 * GIB, **fields):
    return [make_pod("tenant", cpu, memory, node="a", **fields)]


def test_a_node_without_enough_history_gets_the_default_ratio_which_leaves_memory_alone():
    assert offer(filling()) == offer(filling(), past=(0, 0), hours=5) == (5, 16, OversellReason.DEFAULT_RATIO)


def test_history_earns_the_room_under_the_target_and_memory_stops_at_its_own_cap():
    # Half of the CPU target (2.8 cores) is unused, and is sold at the default ratio.
    assert offer(filling(), past=(1.4, GIB)) == (4 + 2.5, 20, OversellReason.LEARNED_RATIO)
    assert offer(filling(11), past=(0, 0))[0] == 12


def test_a_peak_in_the_last_day_takes_the_default_away():
    assert offer(filling(5), past=(3.0, GIB))[0] == 4


def test_new_pods_earn_nothing_until_their_load_has_been_seen():
    assert offer(filling(started=NOW - HOUR), past=(0, 0))[0] == 5
    assert offer(filling(started=NOW - 7 * HOUR), past=(0, 0))[0] == 9


@pytest.mark.parametrize("now", [(2.9, GIB), (0.1, 12.5 * GIB)])
def test_current_load_in_either_resource_stops_the_sale_of_both(now):
    assert offer(filling(), past=(0, 0), now=now) == (4, 16, OversellReason.BUSY)


@pytest.mark.parametrize("sample", [{"now": None}, {"age": 4 * MINUTE}])
def test_missing_or_stale_data_is_not_idleness(sample):
    assert offer(filling(), past=(0, 0), **sample) == (4, 16, OversellReason.UNMEASURED)


def test_a_booking_and_a_planned_resize_do_not_change_what_is_admitted():
    cluster = make_cluster([make_node("a")], [*filling(3), make_pod("booked", 2, node="a", started=None)])
    cluster.resize(cluster.pods.rows["tenant"], np.array([1.0, GIB]), NOW)
    assert admitted(cluster)[0].tolist() == [3, 16 * GIB]


def test_a_small_change_is_not_written_but_a_closed_node_keeps_no_slack():
    def step(offered, floor, present):
        return next_advertised(*np.array([[offered], [floor], [present], [4.0], [12.0]]))[0]

    assert [step(6.1, 5, 6), step(6.3, 5, 6), step(4, 5.9, 6), step(4, 1, 4.1)] == [6, 6.3, 5.9, 4]


@given(st.floats(4, 12), st.floats(0, 20), st.floats(4, 20))
def test_a_node_advertises_what_it_has_admitted_within_its_cap_and_then_holds_still(offered, floor, present):
    offered, floor, present, real, most = np.array([[offered], [floor], [present], [4.0], [12.0]])
    after = next_advertised(offered, floor, present, real, most)
    assert max(floor, real) <= after <= max(floor, most)
    assert next_advertised(offered, floor, after, real, most) == after


def test_a_default_above_its_cap_is_refused():
    with pytest.raises(ValueError, match=r"defaultRatio\.memory is above maxRatio\.memory"):
        OversellSettings(default_ratio=Ratios(1, 2))
