import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from kubesnug.app.dashboard import pages
from kubesnug.app.dashboard.overview import PageDetails, Viewer
from kubesnug.app.dashboard.savings import with_saving
from kubesnug.core.constraints import Taint
from kubesnug.core.prices import NO_CATALOG, Price
from kubesnug.core.units import GIB, HOUR, Amount
from tests.support.billing import MARCH
from tests.support.builders import make_cluster, make_node, make_pod
from tests.support.dashboard import surveyed, text_of


def overview_of(nodes, pods):
    return surveyed(make_cluster(nodes, pods)).overview(
        "Running", "EUR", lambda node: Price(node.price, False, "a list")
    )


def small(count, **fields):
    return [make_node(f"n{at}", price=0.1, **fields) for at in range(count)]


def sized(count, declared, requested, node="n0", **fields):
    return [
        make_pod(f"{node}-{at}", requested, GIB / 8, asked=Amount(declared, GIB / 8), node=node, **fields)
        for at in range(count)
    ]


@pytest.mark.parametrize(
    ("nodes", "pods", "saved"),
    [
        pytest.param(5, sized(10, 2, 0.1), 0, id="freed requests alone save nothing"),
        pytest.param(2, sized(10, 2, 0.1), 0.3, id="three nodes have gone"),
        pytest.param(9, sized(10, 2, 0.1), 0, id="spare nodes would be there anyway"),
        pytest.param(2, sized(4, 0.5, 0.9) + sized(4, 0.5, 0.9, "n1"), -0.1, id="raised requests take a node"),
        pytest.param(1, sized(6, 2, 0.1), 0.2, id="without DaemonSets"),
        pytest.param(1, [*sized(6, 2, 0.1), make_pod("agent", 1, node="n0", daemon=True)], 0.3, id="with DaemonSets"),
        pytest.param(1, sized(6, 2, 0.001, colocated=True), 0, id="offline work is left out"),
    ],
)
def test_money_saved_is_counted_against_the_declared_requests(nodes, pods, saved):
    assert overview_of(small(nodes), pods).saving.hourly == pytest.approx(saved)


def test_a_dear_pool_does_not_grow_with_the_others_requests():
    dear = make_node("dear", price=30, taints=(Taint(key="team", value="ml", effect="NoSchedule"),))
    saving = overview_of([*small(1), dear], sized(6, 2, 0.1) + sized(1, 1, 0.1, "dear")).saving
    assert (saving.hourly, saving.total.declared_nodes) == (pytest.approx(0.2), 4)


def test_the_declared_requests_get_the_cheapest_of_todays_types():
    nodes = [*small(1), make_node("roomy", 4, 128 * GIB, price=0.5)]
    assert overview_of(nodes, sized(20, 2, 0.1)).saving.total.declared_hourly == pytest.approx(1)


def test_pods_that_are_paid_for_one_by_one_save_at_once():
    def hourly(requested):
        node = make_node("n0", labels={"eks.amazonaws.com/compute-type": "fargate"})
        tables = surveyed(make_cluster([node], sized(1, 2, requested)))
        return tables.overview("Running", "USD", lambda node: NO_CATALOG.price_of(node, {})).saving

    assert hourly(0.25).hourly == pytest.approx(hourly(2).total.hourly - hourly(0.25).total.hourly)
    assert hourly(0.25).hourly > hourly(2).hourly == 0


@given(st.lists(st.tuples(st.sampled_from([2, 4, 16]), st.floats(0, 1), st.floats(0, 2)), min_size=1, max_size=6))
def test_nothing_is_saved_or_added_while_no_request_has_changed(fleet):
    nodes = [make_node(f"n{at}", cores, price=price) for at, (cores, _, price) in enumerate(fleet)]
    pods = [make_pod(f"p{at}", cores * share, node=f"n{at}") for at, (cores, share, _) in enumerate(fleet)]
    assert overview_of(nodes, pods).saving.hourly == 0


def test_the_saving_adds_up_from_the_first_hour_and_across_months():
    overview = overview_of(small(2), sized(10, 2, 0.1))
    months = with_saving([], overview.saving, "EUR", MARCH.end - 2 * HOUR, MARCH.end - HOUR)
    months = with_saving(months, overview.saving, "EUR", MARCH.end - HOUR, MARCH.end + 10 * HOUR)
    page = text_of(pages.draw("savings", replace(overview, months=months), Viewer(), {}, PageDetails())[0])
    assert "Money saved, a month 219 EUR" in page
    assert "Money saved so far 3.60 EUR in 12h, since March 2025" in page
    assert "April 2025 10.0 5.00 EUR 2.00 EUR 3.00 EUR March 2025 2.0 1.00 EUR 0.40 EUR 0.60 EUR" in page
