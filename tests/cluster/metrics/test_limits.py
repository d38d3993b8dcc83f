"""Servers that limit, throttle or answer in part."""

import itertools
import json
import math
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubesnug.cluster.metrics import batches, client, runs
from kubesnug.cluster.metrics.answers import decode_answer
from kubesnug.cluster.metrics.owners import Live
from kubesnug.cluster.metrics.promql import ENDINGS, Selection
from kubesnug.core.errors import ServiceError
from kubesnug.core.units import DAY, HOUR, MEMORY, MIB, MINUTE
from tests.support.front import refusal
from tests.support.prometheus import running_prometheus
from tests.support.series import container, deployment, owned, replica_set_name, scrapes, state
from tests.support.store import API, NOW, TIMES, Store


def services(count, times, namespaces=3):
    random = np.random.default_rng(0)
    for number in range(count):
        cpu, memory = random.random((2, len(times)))
        yield deployment(f"service-{number}", times, cpu, memory * 900 * MIB, namespace=f"team-{number % namespaces}")


def assert_same(one, other):
    assert list(one.containers) == list(other.containers)
    for mine, theirs in zip(one.containers.values(), other.containers.values(), strict=True):
        assert np.array_equal([mine.cpu_mean, mine.memory], [theirs.cpu_mean, theirs.memory])


async def test_a_real_sample_limit_is_met_by_halving(store, tmp_path):
    with running_prometheus(tmp_path, "--query.max-samples=9000") as server:
        limited = Store(server, "limited")
        for each in (store, limited):
            each.add(*services(6, scrapes(NOW - 15 * DAY, NOW)))
        whole, split = await store.evidence(window=14 * DAY), await limited.evidence(window=14 * DAY)
    assert_same(whole, split)
    assert whole.queries < split.queries


async def test_more_steps_than_prometheus_allows_in_one_query(store):
    store.add(deployment("api", scrapes(NOW - 41 * DAY, NOW, 120)))
    assert (await store.api(window=40 * DAY)).covered(MEMORY) == 40 * DAY


async def test_a_limit_on_series_is_met_by_dividing_namespaces_and_then_pods(store, front):
    def few_series(asked):
        query = asked.form.get("query", "")
        if query.startswith("rate(") and not re.search(r"namespace[=!]~.*pod[=!]~", query):
            return refusal(422, "the query exceeded the maximum number of series (err-mimir-max-series-per-query)")
        return None

    store.add(*services(12, TIMES))
    front.intercept = few_series
    assert_same(await store.evidence(url=front.url), await store.evidence())
    assert front.most_at_once <= client.AT_ONCE


async def test_many_containers_are_read_in_parts_with_the_same_result(store, monkeypatch):
    store.add(*services(60, TIMES))
    whole = await store.evidence()
    for module in (batches, runs):
        monkeypatch.setattr(module, "POINTS_PER_QUERY", 150)
    split = await store.evidence()
    assert_same(whole, split)
    assert split.queries > whole.queries + 15


async def test_the_number_of_queries_does_not_depend_on_namespaces(store):
    store.add(*services(100, TIMES, namespaces=100))
    evidence = await store.evidence()
    assert len(evidence.containers) == 100
    assert evidence.queries <= 17


async def test_a_server_that_finds_everything_too_large_is_given_up_soon(store, front):
    front.intercept = lambda _: refusal(422, "query processing would load too many samples into memory")
    with pytest.raises(ServiceError, match="too many samples"):
        await store.evidence(url=front.url, window=14 * DAY)
    assert len(front.asked) < 30


@pytest.mark.parametrize(
    ("status", "words"),
    [(504, ""), (422, f"error when executing query={'x' * 900}: cannot select more than -search.maxSamplesPerQuery")],
)
async def test_a_gateways_timeout_and_a_limit_named_after_a_long_query_lead_to_halving(store, front, status, words):
    def too_long(form):
        return form.get("query", "").startswith("rate(") and float(form["end"]) - float(form["start"]) > HOUR

    store.add(*services(2, TIMES))
    front.intercept = lambda asked: refusal(status, words) if too_long(asked.form) else None
    assert_same(await store.evidence(url=front.url), await store.evidence())


@pytest.mark.parametrize("points", [700_000, 100])
async def test_an_index_that_lists_only_recent_series_loses_no_history(store, front, monkeypatch, points):
    def last_half_day(asked):
        if asked.path.endswith("/series"):
            if "=~" in "".join(asked.form.getall("match[]")):
                return refusal(400, "regular expressions are not supported")
            asked.form["start"] = str(float(asked.form["end"]) - DAY / 2)
        return None

    old, new = scrapes(NOW - 2 * DAY, NOW - DAY), scrapes(NOW - DAY, NOW)
    killed = {"pod": "old-1", "container": "app", "reason": "OOMKilled"}
    store.add(
        container("old-1", old, memory=900 * MIB),
        owned("old-1", old, ("ReplicaSet", replica_set_name("api")), ("Deployment", "api")),
        state("kube_pod_container_status_last_terminated_reason", old[99:], **killed),
        deployment("api", new, release=1, replicas=3),
    )
    monkeypatch.setattr(runs, "POINTS_PER_QUERY", points)
    front.intercept = last_half_day
    for namespaces in ((), ["shop"]):
        api = await store.api(url=front.url, window=3 * DAY, namespaces=namespaces)
        assert (np.nanmax(api.memory), len(api.oom_kills)) == (900 * MIB, 1)


async def test_no_query_reaches_into_the_future(store, front):
    born = NOW - 20 * MINUTE
    store.add(container("other", TIMES), deployment("api", scrapes(born, NOW), throttled=0.5, started=born))
    async with store.reader(url=front.url) as prometheus:
        api = (await prometheus.evidence(Live(), NOW - 5 * MINUTE, DAY)).containers[API, "app"]
    assert (np.nanmax(api.throttled), api.start_up.cpu_seconds) == pytest.approx((0.5, 24.7))  # its fifth sample
    assert max(float(each.form.get("end") or each.form["time"]) for each in front.asked) == NOW - 5 * MINUTE


@pytest.mark.parametrize("status", [429, 503])
async def test_a_busy_server_is_asked_again(store, front, status):
    store.add(*services(2, TIMES))
    seen = set()
    front.intercept = lambda asked: None if asked.raw_path in seen else seen.add(asked.raw_path) or refusal(status, "")
    assert_same(await store.evidence(url=front.url), await store.evidence())


async def test_retry_after_is_honoured_and_patience_ends(store, front, monkeypatch):
    pauses = []

    async def sleep(seconds):
        pauses.append(seconds)

    monkeypatch.setattr(client.asyncio, "sleep", sleep)
    waits = itertools.cycle(["7", "86400"])
    front.intercept = lambda _: refusal(429, "rate limit exceeded", headers={"Retry-After": next(waits)})
    with pytest.raises(ServiceError, match="fewer requests"):
        await store.evidence(url=front.url)
    assert list(filter(None, pauses)) == [7, 60] * 3


@pytest.mark.parametrize(
    ("added", "partial"),
    [
        ({"warnings": ["No StoreAPIs matched for this query"]}, True),
        ({"isPartial": True}, True),
        ({"warnings": ["PromQL info: metric might not be a counter"], "infos": ["remark"]}, False),
    ],
)
async def test_a_partial_answer_is_flagged(store, front, added, partial):
    store.add(*services(1, TIMES))
    front.warnings = added
    assert bool((await store.evidence(url=front.url)).partial) == partial


@given(st.lists(st.text("abx-7.é", max_size=4)), st.lists(st.booleans(), max_size=8))
def test_halves_hold_each_series_once(names, turns):
    def holds(selection, name):
        parts = (re.fullmatch(r"pod([=!])~(.*)", matcher).groups() for matcher in selection.matchers)
        return all(bool(re.fullmatch(json.loads(pattern), name)) == (sign == "=") for sign, pattern in parts)

    selection = Selection((), (("pod", ENDINGS),))
    for turn in turns:
        if halves := selection.halves():
            assert all(sum(holds(half, name) for half in halves) == holds(selection, name) for name in names)
            selection = halves[turn]


@given(st.lists(st.floats() | st.integers(0, 10**21), min_size=1))
def test_any_values_are_decoded_exactly(values):
    spelt = {"nan": "NaN", "inf": "+Inf", "-inf": "-Inf"}
    pairs = [[time + 0.5, spelt.get(str(value), str(value))] for time, value in enumerate(values)]
    reply = {"status": "success", "data": {"result": [{"metric": {"a": "[NaN]"}, "values": pairs}]}}
    (series,) = decode_answer(json.dumps(reply).encode()).series
    assert (series.labels, series.times.tolist()) == ({"a": "[NaN]"}, [time for time, _ in pairs])
    assert np.array_equal(
        series.values, [float(each) if math.isfinite(each) else math.nan for each in values], equal_nan=True
    )
