import asyncio
import json
import logging
import re
import socket
from decimal import Decimal
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from aiohttp.test_utils import TestClient, TestServer
from msgspec.structs import replace

from kubesnug.app.blockers.model import Blocker
from kubesnug.app.controller.telemetry.logs import JsonLines
from kubesnug.app.controller.telemetry.source import LiveSource
from kubesnug.app.dashboard import pages
from kubesnug.app.dashboard.listener import listening
from kubesnug.app.dashboard.listing import ROWS, listing
from kubesnug.app.dashboard.overview import (
    ONLY_ABOUT_ITSELF,
    ActionRecord,
    PageDetails,
    Past,
    SizeChange,
    Trouble,
    Viewer,
)
from kubesnug.app.dashboard.savings import SavedMonth
from kubesnug.app.dashboard.server import Dashboard
from kubesnug.app.dashboard.sizes import SizeHistory
from kubesnug.app.dashboard.tables import details_of
from kubesnug.app.dashboard.totals import ClusterTotals
from kubesnug.app.dashboard.use_charts import use_charts, with_sizes
from kubesnug.app.settings import AllSettings
from kubesnug.cluster.clock import SYSTEM_CLOCK
from kubesnug.cluster.events import Events
from kubesnug.cluster.kube.schema import Meta
from kubesnug.cluster.kube.writes import Subject
from kubesnug.core.cluster import Cluster
from kubesnug.core.errors import InputError
from kubesnug.core.objects import Workload
from kubesnug.core.reasons import FleetReason, Reason, ReasonCode, Why
from kubesnug.core.sizes import SizeBlocker
from kubesnug.core.units import DAY, GIB, HOUR, MIB, MINUTE, STEP, Amount
from kubesnug.features.billing.model.metering import MeteredNode
from kubesnug.features.billing.model.statement import By
from kubesnug.features.billing.model.tariff import Rates
from kubesnug.features.billing.reports.as_page import as_page
from kubesnug.features.queues.model import BlockedJob, Queue, QueueSummary
from kubesnug.features.sleep.model import SleepReason, SleepRecord
from tests.support import billing
from tests.support.builders import NOW, give_history, make_cluster, make_node, make_pod, measure, measure_nodes, steady
from tests.support.dashboard import PAGES, cells, cut_off_context, priced, surveyed, text_of
from tests.support.planning import Planner

WEB, VAULT = Workload("shop", "Deployment", "web"), Workload("secret", "Deployment", "secret-vault")
TENANT = Viewer("alice", frozenset({"shop"}), nodes=False)


def standing(name, parent, *namespaces):
    figures = dict.fromkeys(("deserved", "used", "borrowed", "waiting"), {"cpu": 1})  # noqa: RUF024
    queue = Queue(name, parent, namespaces=namespaces)
    return QueueSummary(queue=queue, depth=int(bool(parent)), running_jobs=1, waiting_jobs=0, **figures)


@pytest.fixture
def cluster():
    made = make_cluster(
        [make_node(f"host-{name}") for name in ("busy", "calm", "spare")],
        [
            make_pod("web", 0.5, GIB, node="host-calm", asked=Amount(2, 3 * GIB)),
            make_pod(VAULT.name, 3, GIB, namespace="secret", node="host-busy", pinned="it has no owner"),
            make_pod("secret-old", 1, namespace="secret", node="host-calm", managed=False),
        ],
    )
    give_history(made, "web", np.r_[steady(0.2), np.nan, 0.3])
    give_history(made, VAULT.name, steady(4.0))
    give_history(made, "secret-old", steady(0.1))
    measure_nodes(made)
    return made


@pytest.fixture
def overview(cluster):
    pods = [billing.consumer("shop", cpu=75.0), billing.consumer("secret", cpu=1750.0)]
    machine = MeteredNode(4, GIB, {"node.kubernetes.io/instance-type": "host-type"})
    hour = billing.metered(billing.MARCH.start, pods, {"a": machine})
    hour = hour._replace(coverage=replace(hour.coverage, flaws=("the pods on host-dark were not measured",)))
    return replace(
        priced(surveyed(cluster)),
        months=[SavedMonth(billing.MARCH.start, "USD", HOUR, 1, 147)],
        blocked_jobs=[
            BlockedJob(namespace=name, job=f"job {name}/huge", reason="NeverFits", message="It is too large.")
            for name in ("shop", "secret")
        ],
        actions=[
            ActionRecord(NOW, "Pod", "shop", "web", Why(Reason.RELIEF, "from host-busy, for secret/secret-vault"), WEB),
            ActionRecord(NOW, "Pod", "shop", "web", Why(Reason.FOLLOWS_USE, "cpu 2 to 500m"), WEB),
            ActionRecord(NOW, "Pod", "secret", VAULT.name, Why(Reason.FOLLOWS_USE), VAULT),
            ActionRecord(NOW, "Node", "", "host-spare", Why(Reason.NODE_EMPTY)),
            ActionRecord(NOW, "Queue", "", "secret-queue", Why(Reason.NO_DATA)),
        ],
        queues=[standing("all", ""), standing("ours", "all", "shop"), standing("secret-queue", "all", "secret")],
        sleepers=[
            SleepRecord(version=1, workload=WEB, reason=SleepReason.NETWORK_POLICY, detail="secret/rule keeps it up"),
            SleepRecord(version=1, workload=WEB._replace(namespace="secret"), wake_ups=3, wake_seconds=1.5),
        ],
        bills=billing.statement([hour], by=By.NAMESPACE),
        troubles=[Trouble("Queues cannot be read.", "secret is forbidden")],
    )


def every_page(overview, viewer, cluster):
    drawn = {name: pages.draw(name, overview, viewer, {}, PageDetails())[0] for name in (*PAGES, "sleep", "savings")}
    drawn["web"] = pages.draw("workload", overview, viewer, WEB._asdict(), details_of(cluster, WEB))[0]
    drawn["calm"] = pages.draw("node", overview, viewer, {"name": "host-calm"}, details_of(cluster, "host-calm"))[0]
    drawn["found"] = pages.draw("workloads", overview, viewer, {"q": "e"}, PageDetails())[0]
    return drawn


def test_nodes_have_the_planners_loads_and_lines(cluster):
    planner = Planner(cluster, AllSettings())
    nodes = surveyed(cluster).nodes
    assert nodes["state"].to_list() == ["over its line", "under its line", "under its line"]
    planner.observe(NOW)
    numbers = planner.placer(NOW).load_numbers(cluster.nodes.rows["host-calm"])
    assert nodes.select(list(numbers)).row(1, named=True) == pytest.approx(numbers)


def test_a_survey_does_not_change_with_the_cluster(cluster):
    tables = surveyed(cluster)
    cluster.drop_pod("web")
    cluster.drop_node("host-busy")
    overview = priced(tables)
    assert (len(overview.nodes), overview.workloads["requested_cpu"].sum()) == (3, 4.5)


def test_blockers_name_empty_nodes_and_a_tenant_sees_only_its_own_part_of_the_others(cluster):
    both = Blocker(
        reason="PinnedPods", detail="", workloads=(WEB, VAULT), fixes={WEB: "web", VAULT: "secret"}, hourly=1
    )
    overview = priced(surveyed(cluster))
    overview = replace(overview, blockers=[*overview.blockers, both])
    assert [(each.reason, each.hourly) for each in overview.blockers] == [("EmptyNodes", 0.1), ("PinnedPods", 1)]
    assert overview.seen_by(TENANT).blockers == [replace(both, workloads=(WEB,), fixes={WEB: "web"}, hourly=None)]


def test_offline_offline_pods_are_neither_daemons_nor_savings(cluster):
    colocated = {"colocated": True, "offline": True, "asked": Amount(2, GIB)}
    cluster.put_pod(make_pod("batch", 0.001, GIB, node="host-spare", **colocated), NOW)
    cluster.put_pod(make_pod("later", 2, GIB, **colocated), NOW)
    measure(cluster, nodes={"host-spare": (0.125, GIB)}, pods={"batch": (0.125, GIB)})
    overview = priced(surveyed(cluster))
    assert {each.reason for each in overview.blockers} == {"OnlyOfflineWork"}
    states = dict(overview.workloads["name", "state"].rows())
    assert (states["batch"], states["later"]) == ("offline", "offline, waiting for spare room")
    assert overview.workloads["freed_cpu"].sum() == 1.5
    online, offline = (overview.past.series[name][0, -1] for name in ("used", "used offline"))
    assert (online + offline, offline) == pytest.approx((cluster.nodes.usage[cluster.nodes.live, 0].sum(), 0.125))


def test_raised_requests_are_set_against_freed_ones(cluster):
    cluster.put_pod(make_pod("hungry", 1.25, GIB, node="host-spare", asked=Amount(0.25, GIB)), NOW)
    assert priced(surveyed(cluster)).workloads["freed_cpu"].sum() == 0.5


def test_overload_is_the_share_of_measured_pod_time(cluster):
    totals = ClusterTotals(AllSettings())
    totals.note(cluster, NOW)
    totals.note(cluster, NOW + MINUTE)
    measure(cluster, nodes={"host-busy": (1, GIB)}, at=NOW + 2 * MINUTE)
    totals.note(cluster, NOW + 2 * MINUTE)
    totals.note(cluster, NOW + HOUR)
    assert totals.risk().overload == pytest.approx((100 / 6, 0))
    assert np.isnan(totals.past().series["used"][:, -1]).all()


def test_a_workloads_past_keeps_its_times_and_gaps(cluster):
    past = details_of(cluster, WEB).past
    used = past.series["used"][0]
    assert past.start + STEP * (len(used) - 1) == NOW
    assert used[-3:] == pytest.approx([0.2, np.nan, 0.3], nan_ok=True)


def test_neither_a_pod_that_fits_no_node_nor_a_request_for_a_node_is_counted(cluster):
    before = priced(surveyed(cluster))
    cluster.put_pod(make_pod("on-trial", 0.2, GIB, node="host-calm", asked=Amount(64, GIB)), NOW)
    cluster.put_pod(make_pod("waiting", 0.2, GIB, asked=Amount(3, GIB)), NOW)
    cluster.put_pod(make_pod("order", 3, namespace="kubesnug", node="host-spare", managed=False), NOW)
    after = priced(surveyed(cluster, {"order"}))
    assert after.workloads["freed_cpu"].sum() == before.workloads["freed_cpu"].sum() == 1.5
    assert (after.saving.hourly, after.blockers[0].reason) == (0, "EmptyNodes")
    assert "order" not in [*after.workloads["name"], *after.pods["name"]]


def test_a_nodes_pods_add_up_to_its_load_and_say_why_they_are_there(cluster):
    measure(cluster, nodes={"host-calm": (0.9, GIB)})
    overview = priced(surveyed(cluster))
    (node,) = overview.nodes.filter(name="host-calm").to_dicts()
    page = pages.draw("node", overview, Viewer(), {"name": "host-calm", "sort": "name"}, PageDetails())[0]
    old, web, rest = cells(page, "pods")
    assert re.match(r"secret/secret-old .* neither places nor moves it", old[0])
    assert re.match(r"shop/web .* It may be moved", web[0])
    loads = [float(row[1].partition("m")[0]) / 1000 for row in (old, web, rest)]
    assert (sum(loads), loads[0]) == pytest.approx((node["load_cpu"], 0.1), abs=0.002)
    assert loads[2] > 0.1


def test_search_finds_pods_and_nodes(overview):
    def found(name, words, viewer=Viewer()):  # noqa: B008
        return text_of(pages.draw(name, overview, viewer, {"q": words}, PageDetails())[0])

    assert "Nodes: host-busy" in found("workloads", "BUSY")
    assert "Pods: secret/secret-old on host-calm" in found("nodes", "secret/old")
    assert "Pods:" not in found("workloads", "secret", TENANT)
    assert re.search(r"host-spare under its line, empty .* guessed 1 node", found("nodes", "empty"))


def test_a_blocker_leads_to_its_workloads(overview):
    overview = replace(overview, blockers=[Blocker(reason="PinnedPods", detail="Held & kept", workloads=(VAULT,))])
    assert 'href="workloads?blocker=Held+%26+kept"' in pages.draw("", overview, Viewer(), {}, PageDetails())[0]
    page = text_of(pages.draw("workloads", overview, Viewer(), {"blocker": "Held & kept"}, PageDetails())[0])
    assert ("1 workload" in page, VAULT.name in page) == (True, True)


def test_a_workloads_chart_shows_the_peak_and_says_so(cluster):
    memory = np.full(8 * 288, 400.0 * MIB)
    memory[1000] = 493 * MIB
    give_history(cluster, "web", 0.2, memory)
    row = priced(surveyed(cluster)).workloads.filter(name="web")
    _, drawn = use_charts(with_sizes(details_of(cluster, WEB).past, None, row, NOW))
    assert max(drawn.chart["data"][0]["y"]) == pytest.approx(493 / 1024, abs=0.001)
    assert (drawn.unit, drawn.points) == ("GiB", "Each point of use is the highest of 30 minutes.")


def test_a_workloads_sizes_are_kept_over_time_and_across_a_restart(cluster, tmp_path):
    def note(history, time, cores):
        cluster.put_pod(make_pod("web", cores, 3 * GIB, node="host-calm", asked=Amount(2, 3 * GIB)), NOW)
        history.note(workloads := priced(surveyed(cluster)).workloads, time)
        return workloads.filter(name="web")

    first = SizeHistory(tmp_path / "sizes.npz")
    for time, cores in ((NOW - 3 * HOUR, 2), (NOW - 2 * HOUR, 1), (NOW - 1.5 * HOUR, 1)):
        note(first, time, cores)
    first.save()
    second = SizeHistory(tmp_path / "sizes.npz")
    row = note(second, NOW - HOUR, 0.5)
    series = with_sizes(details_of(cluster, WEB).past, second.of(WEB), row, NOW).series
    hours_ago = [-1 - 12 * hours for hours in (25, 23, 2, 1, 0)]  # its pod is a day old
    assert series["requested"][0, hours_ago] == pytest.approx([np.nan, 2, 1, 0.5, 0.5], nan_ok=True)
    assert series["declared"][0, hours_ago[1:]] == pytest.approx([2] * 4)
    note(second, NOW + 9 * DAY, 0.5)
    assert second.of(WEB)["requested_cpu"].to_list() == [0.5]


def test_a_workloads_page_gives_the_reason_for_its_size(overview):
    change = SizeChange(NOW, "web", "CPU request of app from 2 cores to 500m", {"FollowsUse": "It follows use."})
    details = PageDetails(change=change, kept=[SizeBlocker("QoSKept", "it is Guaranteed", "allow that")])
    page = text_of(pages.draw("workload", overview, TENANT, WEB._asdict(), details)[0])
    for told in (
        "It follows use.",
        "in pod web: CPU request of app from 2 cores to 500m",
        "because it is Guaranteed. To lift that, allow",
    ):
        assert told in page


def test_every_reason_whose_detail_a_tenant_may_not_see_is_still_a_sentence():
    reasons = [each for kind in ReasonCode.__subclasses__() for each in kind if each not in ONLY_ABOUT_ITSELF]
    assert {FleetReason.HEADROOM, Reason.NOMINATED} < set(reasons)
    assert [each for each in reasons if not each.meaning()] == []


def test_declared_floor_and_budget_are_explained_where_they_appear(overview, cluster):
    at_floor = ActionRecord(NOW, "Pod", "shop", "web", Why(Reason.AT_FLOOR), WEB)
    drawn = [text_of(page) for page in every_page(replace(overview, actions=[at_floor]), Viewer(), cluster).values()]
    for word in ("declared", "floor", "risk budget"):
        using = [page for page in drawn if word in page.lower()]
        assert 0 < len(using) < len(drawn)
        assert all(f"{word.capitalize()}: the" in page for page in using)


def test_a_bills_lines_add_up_with_every_meter_and_its_rate(overview):
    rates = {"core_hour": "0.0333", "gib_hour": "0.0047", "volume_gib_hour": "0.0013", "sent_gib": "0.09"}
    tariff = replace(billing.TARIFF, rates=Rates(**{name: Decimal(rate) for name, rate in rates.items()}))
    use = {"cpu": 1.15, "memory": 3.3 * GIB, "volume": 99 * GIB, "sent": 1e5}
    hour = billing.metered(billing.MARCH.start, [billing.consumer(f"team-{at}", **use) for at in range(7)])
    bills = billing.statement([hour], tariff, by=By.NAMESPACE)
    for page in (as_page(bills), pages.draw("bills", replace(overview, bills=bills), Viewer(), {}, PageDetails())[0]):
        charges = [[Decimal(cell) for cell in row[1:]] for row in cells(page.partition("Charges, in USD")[2])]
        assert (len(charges), len(charges[0]), all(charges[-1])) == (8, 5, True)
        assert all(sum(line[:-1]) == line[-1] for line in (*charges, *zip(*charges, strict=True)))
        assert f"comes to {charges[-1][-1]} USD" in text_of(page)
        assert cells(page.partition("<h2>Use")[2])[-1] == ["Rate, USD", *rates.values()]


def test_a_tenant_sees_no_other_namespace_no_node_and_no_total_over_them(overview, cluster):
    whole, own = (every_page(overview, viewer, cluster) for viewer in (Viewer(), TENANT))
    for hidden in ("secret", "host-", "146.00 USD", "73.00", "budget spent", "summed over the cluster"):
        assert hidden in "".join(whole.values())
        assert hidden not in "".join(own.values())
    assert "<b>3.00 USD</b>" in own["bills"]
    assert "Its node is too full. Relief" in text_of(own["web"])
    assert "Its requests follow its use: cpu 2 to 500m. FollowsUse" in text_of(own["web"])
    assert "job shop/huge: It is too large. NeverFits" in text_of(own["queues"])
    assert [each.queue.name for each in overview.seen_by(TENANT).queues] == ["ours"]
    for name, query in (("nodes", {}), ("node", {"name": "host-calm"}), ("savings", {}), ("workload", VAULT._asdict())):
        assert pages.draw(name, overview, TENANT, query, PageDetails())[1] == 404


def test_a_tenant_is_told_what_its_pages_lack(overview, cluster):
    own = every_page(overview, TENANT, cluster)
    for told in ("some of it is missing", "Not metered, and so not billed: 30d23h", "some measurements are missing"):
        assert told in own["bills"]
    assert all("Queues cannot be read." in page for page in own.values())
    assert "No use was metered here" in every_page(overview, Viewer("new", frozenset({"empty"})), cluster)["bills"]
    for page in every_page(overview, Viewer("nobody", frozenset(), nodes=False), cluster).values():
        assert ("0.0" in page.partition("</nav>")[2].partition("</main>")[0], "cores" in page) == (False, False)
    assert "may not list pods" in pages.draw("bills", overview, Viewer("nobody", frozenset()), {}, PageDetails())[0]


@pytest.mark.parametrize(
    ("viewer", "hidden", "shown"),
    [(TENANT._replace(nodes=True), "secret", "host-spare"), (Viewer("bob", nodes=False), "host-", VAULT.name)],
)
def test_nodes_and_namespaces_are_granted_apart(overview, cluster, viewer, hidden, shown):
    text = "".join(every_page(overview, viewer, cluster).values())
    assert (hidden in text, shown in text) == (False, True)


def test_names_and_reasons_stay_text(overview, cluster):
    odd = '"><marquee>'
    deed = ActionRecord(NOW, odd, odd, odd, Why(Reason.RELIEF, odd), Workload(odd, odd, odd))
    workloads = overview.workloads.with_columns(name=pl.lit(odd), kind=pl.lit(odd))
    text = "".join(every_page(replace(overview, actions=[deed], workloads=workloads), Viewer(odd), cluster).values())
    assert ("<marquee" in text, "&lt;marquee" in text) == (False, True)


@pytest.mark.parametrize("viewer", [Viewer(), Viewer("nobody", frozenset(), nodes=True)])
def test_an_empty_cluster_has_every_page(viewer):
    overview = priced(surveyed(Cluster()))
    assert {pages.draw(name, overview, viewer, {"q": "x"}, PageDetails())[1] for name in PAGES} == {200}


@pytest.mark.parametrize(
    ("query", "found", "first"),
    [
        ({}, 120, "n119"),
        ({"from": "50"}, 120, "n069"),
        ({"from": "9" * 5000, "sort": "name"}, 120, "n100"),
        ({"from": "-1", "sort": "^.*$"}, 120, "n119"),
        ({"order": "asc"}, 120, "n000"),
        ({"sort": "name", "order": "desc"}, 120, "n119"),
        ({"q": " SHOP/n00 "}, 10, "n009"),
    ],
)
def test_tables_are_searched_sorted_and_paged(query, found, first):
    table = pl.DataFrame({"namespace": "shop", "name": [f"n{at:03}" for at in range(120)], "size": range(120)})
    shown = listing(table, query, "size")
    assert (shown.found, shown.rows[0]["name"], len(shown.rows) <= ROWS) == (found, first, True)


async def test_no_page_waits_for_a_silent_api_server_and_a_tenant_is_told(cluster, tmp_path):
    source = LiveSource(cut_off_context(cluster, tmp_path, silent_for=HOUR), ClusterTotals(AllSettings()))
    overview = await asyncio.wait_for(source.overview(), MINUTE)
    own = every_page(overview, TENANT, cluster)
    assert all("The API server cannot be watched, so this may be old." in own[name] for name in PAGES)
    assert ("Queues are still being read." in own["queues"], "no queues" in own["queues"]) == (True, False)
    assert ['http-equiv="refresh"' in own[name] for name in ("queues", "workloads")] == [True, False]


async def test_without_sign_in_only_loopback_names_are_answered_and_nothing_is_written(overview):
    class Fixed:
        async def overview(self):
            return overview

    statuses = {"localhost:1": 200, "[::1]:1": 200, "127.0.0.1": 200, "localhost.example": 421, "[": 421}
    async with TestClient(TestServer(Dashboard(Fixed()).application())) as client:
        assert {host: (await client.get("/", headers={"Host": host})).status for host in statuses} == statuses
        assert (await client.post("/nodes")).status == 405


def test_a_busy_usual_port_gives_way_and_a_chosen_one_is_an_error():
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        with listening("", port, "--listen") as other:
            assert other.getsockname()[0] == "127.0.0.1"
            assert other.getsockname()[1] != port
        with pytest.raises(InputError, match=r"--listen: cannot listen on .* in use"):
            listening(f"localhost:{port}", 1, "--listen")


@pytest.mark.parametrize("address", ["0.0.0.0:80", ":80", "[::]:80", "example.test:80", "80", "127.0.0.1:70000"])
def test_an_open_or_malformed_address_is_refused(address):
    with pytest.raises(InputError, match=r"unless sign-in is on|is not HOST:PORT"):
        listening(address, 1, "--listen", loopback_unless="sign-in is on")


def test_a_json_log_line_carries_the_reason_and_its_numbers(caplog):
    why = Why(Reason.NOMINATED, 'a\n"b"', {"load_cpu": np.float32(0.5), "slots": np.int64(3)})
    with caplog.at_level(logging.INFO):
        Events(SimpleNamespace(clock=SYSTEM_CLOCK), dry_run=True).announce(
            Subject(Meta(name="web", namespace="shop")), why
        )
    line = JsonLines().format(*caplog.records)
    assert "\n" not in line
    expected = {"reason": "Nominated", "detail": why.detail, "numbers": {"load_cpu": 0.5, "slots": 3}, "level": "info"}
    assert json.loads(line).items() >= expected.items()


def test_a_workloads_chart_ends_at_the_size_that_it_has_now():
    requested = np.array([[2.0] * (8 * 288 - 1) + [0.35]] * 2)
    drawn, _ = use_charts(Past(NOW, {"used": requested / 10, "requested": requested}))
    assert [trace["y"][-1] for trace in drawn.chart["data"]] == [0.2, 0.35]


def test_an_action_links_only_to_a_node_that_is_still_there(overview):
    gone = ActionRecord(NOW, "Node", "", "host-gone", Why(Reason.NODE_EMPTY))
    page = pages.draw("actions", replace(overview, actions=[gone, *overview.actions]), Viewer(), {}, PageDetails())[0]
    assert ("host-gone" in page, "name=host-gone" in page, "name=host-spare" in page) == (True, False, True)
