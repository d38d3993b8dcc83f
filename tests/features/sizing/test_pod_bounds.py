import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kubesnug.app.settings import AllSettings
from kubesnug.core.evidence import OomKill, StartUp
from kubesnug.core.reasons import Reason, Why
from kubesnug.core.sizes import size_of
from kubesnug.core.units import DAY, GIB, MIB, STEPS_PER_DAY, Amount
from kubesnug.features.sizing.decisions.containers.draft import admitted
from kubesnug.features.sizing.decisions.containers.workloads import size_workloads
from kubesnug.features.sizing.decisions.live.containers import UNBOUNDED, Sizable, fit
from kubesnug.features.sizing.decisions.live.terms import SizingBounds, TargetRequests
from kubesnug.features.sizing.model.records import LearnedFloor, ResourcePolicy
from kubesnug.features.sizing.model.workloads import HpaTarget, LimitRange, Probe, Process, Quota
from kubesnug.features.sizing.settings import Rule, SizingSettings
from tests.support.builders import NOW
from tests.support.sizing import (
    STEPS,
    amounts,
    applied,
    make_container,
    make_evidence,
    make_history,
    make_spec,
    reasons,
    size,
    size_with_limits,
)

HPA = HpaTarget(hpa="api", resource="cpu", utilization=70)
PROXY = make_container((0.1, 64), name="proxy")


def test_an_hpa_keeps_its_trigger_as_an_absolute_target():
    use = np.random.default_rng(0).uniform(0.05, 0.18, STEPS)
    proposal = size(make_spec(hpa_targets=(HPA,)), make_history(use)).standalone
    (change,) = proposal.hpa_changes
    assert proposal.patch["app"].requests["cpu"] < 0.2
    assert (change.target, change.average_value) == (HPA, 0.7)
    np.testing.assert_array_equal(np.ceil(20 * use / change.average_value), np.ceil(20 * use / (0.7 * 1)))


@pytest.mark.parametrize(("editable", "convert"), [(False, True), (True, False)])
def test_a_request_stays_when_its_hpa_cannot_change(editable, convert):
    target = HpaTarget(hpa="api", resource="cpu", utilization=70, editable=editable)
    proposal = size(make_spec(hpa_targets=(target,)), make_history(), sizing={"convert_hpas": convert}).standalone
    assert (proposal.patch["app"].requests, proposal.hpa_changes) == (amounts(1, 277), ())
    assert proposal.containers[0].why.reason == Reason.HPA_READS_IT


def test_a_request_behind_a_converted_target_stays_with_the_target_that_would_free_it():
    target = HpaTarget(hpa="api", resource="cpu", utilization=70, editable=False, converted=True)
    [advice] = size(make_spec(hpa_targets=(target,)), make_history()).standalone.containers
    assert (advice.recommended.requests["cpu"], "averageValue of 700m" in advice.why.sentence()) == (1, True)


@pytest.mark.parametrize(("resource", "trigger"), [("cpu", 0.7), ("memory", 700 * MIB)])
def test_a_limit_stays_above_an_hpas_trigger(resource, trigger):
    target = HpaTarget(hpa="api", resource=resource, utilization=70)
    spec = make_spec(make_container((1, 1000), (1, 1000)), hpa_targets=(target,))
    assert size_with_limits(spec, make_history()).standalone.patch["app"].limits[resource] == 1.25 * trigger


@pytest.mark.parametrize(("container", "trigger"), [("", 0.7), ("app", 0.63)])
def test_an_hpas_trigger_counts_the_sidecars_that_it_reads(container, trigger):
    app, init = make_container((0.9, 1024)), make_container((0.5, 64), name="init", role="init")
    target = HpaTarget(hpa="api", resource="cpu", utilization=70, container=container)
    proposal = size(
        make_spec(init, app, running=(init, app, PROXY), hpa_targets=(target,)), make_history(0.36)
    ).standalone
    assert [change.average_value for change in proposal.hpa_changes] == [trigger]


def test_an_hpa_without_a_sidecars_request_is_reported_and_left_as_it_is():
    spec = make_spec(make_container(), make_container((None, 64), name="proxy"), hpa_targets=(HPA,))
    proposal = size(spec, make_history(), proxy=make_history()).standalone
    assert [each.recommended.requests.get("cpu") for each in proposal.containers] == [1, None]
    assert str(proposal.containers[0].why) == "HPADead: HPA api cannot scale: proxy has no cpu request"


@pytest.mark.parametrize("role", ["app", "sidecar"])
def test_an_injected_proxy_is_sized_but_not_patched_and_a_large_init_container_leaves_no_saving(role):
    init, app = make_container((2, 64), name="init", role="init"), make_container((0.05, 277))
    spec = make_spec(init, app, running=(make_container((0.1, 64), name="proxy", role=role), init, app), replicas=3)
    proposal = size(spec, make_history(0.01), proxy=make_history(0.01, 20)).standalone
    proxy, init, app = proposal.containers
    assert (proxy.why.reason, proxy.recommended.requests) == (Reason.INJECTED, amounts(0.011, 32))
    assert (init.why.reason, app.recommended.requests["cpu"]) == (Reason.NOT_ENOUGH_DATA, 0.011)
    assert (list(proposal.patch), proposal.freed.cpu) == (["app"], 0)
    assert Reason.INIT_DOMINATES in reasons(proposal)


def test_an_injected_proxy_is_sized_with_no_pod_running_and_a_removed_container_is_not():
    spec, old = make_spec(make_container((1, 1024), (1, 1024))), make_history(when=np.arange(STEPS) < STEPS - 12)
    proposal = size_with_limits(spec, make_history(), proxy=make_history(0.01, 20), removed=old).standalone
    _, proxy = proposal.containers
    assert (proxy.why.reason, proxy.recommended.requests) == (Reason.INJECTED, amounts(0.011, 32))
    assert (list(proposal.patch), proposal.qos_after) == (["app"], "Guaranteed")


def test_an_init_container_is_sized_by_its_own_runs():
    spec = make_spec(make_container((2, 64), name="init", role="init"), make_container((0.11, 277)), replicas=2)
    proposal = size(spec, make_history(), init=make_history(0.5, 20, when=np.arange(STEPS) % 300 == 0)).standalone
    assert (proposal.patch["init"].requests["cpu"], proposal.freed.cpu) == (0.55, pytest.approx(2.9))


def test_a_raised_request_does_not_scale_its_limit():
    new = size(make_spec(make_container((0.02, 277), (1,))), make_history(0.4545)).standalone.patch["app"]
    assert (new.requests["cpu"], new.limits["cpu"]) == (0.5, 1)


@pytest.mark.parametrize(
    ("bounds", "used", "cpu", "reason"),
    [
        ({"min": {"cpu": 0.25}}, 0.1, (0.25, 1), Reason.LIMIT_RANGE_MIN),
        ({"max": {"cpu": 4}}, 5, (4, 4), Reason.LIMIT_RANGE_MAX),
        ({"max_ratio": {"cpu": 4}}, 0.1, (0.25, 1), Reason.LIMIT_RANGE_RATIO),
        ({"type": "Pod", "min": {"cpu": 1.3}}, 0.1, (0.3, 1), Reason.LIMIT_RANGE_MIN),
        ({"type": "Pod", "max": {"cpu": 6}}, 5, (3, 3), Reason.LIMIT_RANGE_MAX),
        ({"type": "Pod", "max_ratio": {"cpu": 3.2}}, 0.1, (0.25, 1), Reason.LIMIT_RANGE_RATIO),
    ],
)
def test_a_limit_range_bounds_the_size_and_is_named(bounds, used, cpu, reason):
    containers = make_container((0.5, 277), (1,)), make_container((1, 64), (3,), name="other")
    spec = make_spec(*containers, limit_ranges=(LimitRange(name="caps", **bounds),))
    app = size(spec, make_history(used)).standalone.containers[0]
    assert (app.recommended.requests["cpu"], app.recommended.limits["cpu"]) == cpu
    assert app.why.reason == reason
    assert f"{bounds.get('type', 'Container').lower()} in LimitRange caps" in app.why.detail


def test_a_limit_ranges_defaults_count_as_the_current_size():
    defaults = LimitRange(name="defaults", default=amounts(2, 1024), default_request=amounts(0.5))
    app = size(make_spec(make_container(()), limit_ranges=(defaults,)), make_history()).standalone.containers[0]
    assert (app.current.requests, app.current.limits) == (amounts(0.5, 1024), amounts(2, 1024))


def test_a_limit_range_that_cannot_be_met_blocks_the_change():
    spec = make_spec(make_container(), PROXY, limit_ranges=(LimitRange(name="caps", min={"cpu": 0.2}),))
    assert size(spec, make_history()).standalone.blocked.reason == Reason.LIMIT_RANGE_MIN


@pytest.mark.parametrize("key", ["cpu", "requests.cpu", "limits.cpu"])
@pytest.mark.parametrize(("hard", "surge", "blocked"), [(10, 1, True), (12.5, 1, False), (10, 0, False)])
def test_a_raise_must_fit_the_quota_with_its_surge(key, hard, surge, blocked):
    quota = Quota("team", {key: hard}, {key: 8})
    spec = make_spec(make_container((2, 277), (2, 277)), replicas=4, surge=surge, quotas=(quota,))
    proposal = size(spec, make_history(2.272)).standalone
    assert proposal.containers[0].needed.requests["cpu"] == 2.5
    assert (proposal.patch == {}) == blocked
    if blocked:
        assert (proposal.blocked.reason, proposal.blocked.numbers["needed_cpu"]) == (Reason.QUOTA_EXCEEDED, 12.5)
        assert (proposal.freed, proposal.containers[0].why) == ((0, 0), proposal.blocked)


def test_a_cut_goes_ahead_in_a_full_quota():
    spec = make_spec(surge=1, quotas=(Quota("team", {"cpu": 1}, {"cpu": 1}),))
    assert size(spec, make_history()).standalone.freed.cpu == 0.89


@pytest.mark.parametrize(
    ("kind", "used", "blocked"), [("Deployment", 3, False), ("Deployment", 8, True), ("DaemonSet", 3, True)]
)
def test_a_grown_pod_must_fit_a_node(kind, used, blocked):
    nodes = (Amount(2, 64 * GIB), Amount(8, 8 * GIB), Amount(16, 100 * MIB))
    why = size(make_spec(kind=kind, node_sizes=nodes), make_history(used)).standalone.blocked
    assert (why and why.reason) == (Reason.FITS_NO_NODE if blocked else None)


@pytest.mark.parametrize(
    ("state", "reason"),
    [("rolling_out", Reason.ROLLOUT_IN_PROGRESS), ("pod_level_resources", Reason.POD_LEVEL_RESOURCES)],
)
def test_a_release_or_a_pod_level_size_blocks_the_change(state, reason):
    proposal = size(make_spec(**{state: True}), make_history()).standalone
    assert (proposal.blocked.reason, proposal.patch) == (reason, {})


def test_a_best_effort_pod_is_reported_but_not_patched():
    proposal = size(make_spec(make_container(())), make_history(0.1, 200)).standalone
    assert (proposal.patch, proposal.blocked.reason, proposal.qos_after) == ({}, Reason.QOS_KEPT, "BestEffort")
    assert proposal.containers[0].needed.requests == amounts(0.11, 277)


@pytest.mark.parametrize("annotated", [False, True])
def test_a_best_effort_pod_gets_requests_by_opt_in_and_its_new_class_is_shown(annotated):
    spec = make_spec(make_container(()), allow_qos_change=annotated)
    proposal = size(spec, make_history(0.1, 200), sizing={"allow_qos_change": not annotated}).standalone
    assert proposal.patch["app"].requests == amounts(0.11, 277)
    assert (proposal.qos_before, proposal.qos_after) == ("BestEffort", "Burstable")
    assert reasons(proposal) == {Reason.QOS_CHANGED}


def test_a_guaranteed_pod_changes_class_only_by_opt_in_and_that_is_shown():
    container, qos = make_container((), (1, 1024)), "Guaranteed"
    kept = size_with_limits(make_spec(container), make_history(np.arange(STEPS) % 2 / 10)).standalone
    assert (kept.qos_before, kept.qos_after, kept.containers[0].why.reason) == (qos, qos, Reason.QOS_KEPT)
    changed = size(make_spec(container, allow_qos_change=True), make_history()).standalone
    assert (changed.qos_after, reasons(changed)) == ("Burstable", {Reason.QOS_CHANGED})


def test_a_burstable_pod_does_not_become_guaranteed_by_chance():
    proposal = size_with_limits(make_spec(make_container((0.11, 512), (0.11, 1024))), make_history(0.099)).standalone
    assert (proposal.qos_after, proposal.patch["app"].requests) == ("Burstable", amounts(0.11, 276))


def test_a_request_that_passes_its_limit_takes_the_limit_along():
    new = size(make_spec(make_container((9, 277), (10,))), make_history(9), sizing={"rule": Rule.VPA}).standalone.patch[
        "app"
    ]
    assert 10 < new.requests["cpu"] <= new.limits["cpu"]


def random_workload(random):
    def maybe(*choices):
        return choices[random.integers(len(choices))]

    containers, histories, style = [], {}, maybe("any", "any", "any", "guaranteed")
    for name in ["app", "b", "c"][: maybe(1, 2, 3)]:
        requests = maybe(None, 0.05, 0.5, 1), maybe(None, 64, 500, 1000)
        limits = maybe(None, 1, 2), maybe(None, 1000, 2000)
        if style == "guaranteed":
            requests = limits = maybe(0.2, 1), maybe(200, 1000)
        containers.append(make_container(requests, limits, name, "app" if name == "app" else maybe("init", "sidecar")))
        cpu, memory = random.lognormal((-2, 5.5), 1.5)
        histories[name] = make_history(
            maybe(cpu, cpu, cpu, np.nan),
            memory,
            steps=8 * STEPS_PER_DAY,
            when=np.arange(8 * STEPS_PER_DAY) >= maybe(0, 0, 0, 6 * STEPS_PER_DAY),
            throttled=maybe(np.nan, 0, 0, 0.6),
            oom_kills=maybe((), (), (), (OomKill(NOW - maybe(1, 7.5) * DAY, 500 * MIB, "pod"),)),
            start_up=maybe(StartUp(), StartUp(cpu_peak=2, cpu_seconds=120)),
        )
    bounds = (
        LimitRange(name="each", min=amounts(0.05, 64), max=amounts(2, 2000)),
        LimitRange(name="ratio", default=amounts(1, 1000), max_ratio={"cpu": 3, "memory": 1.5}),
        LimitRange(name="pod", type="Pod", min=amounts(0.3, 300), max=amounts(4, 4000)),
        LimitRange(name="pod-ratio", type="Pod", max_ratio={"cpu": 2}),
    )
    target = HpaTarget(hpa="api", resource=maybe("cpu", "memory"), utilization=70, editable=maybe(True, False))
    process = Process(liveness_probe=maybe(None, Probe(60)), command_line=maybe("", "", "java", "-Xmx1g"))
    spec = make_spec(
        *containers,
        processes={"app": process},
        kept_requests=maybe({}, {}, {("app", maybe("cpu", "memory")): Why(Reason.DOWNWARD_API)}),
        sized_at=NOW - DAY,
        limit_ranges=tuple(each for each in bounds if random.random() < 0.3),
        hpa_targets=maybe((), (target,)),
        kind=maybe("Deployment", "StatefulSet"),
        with_cache=maybe(0, 300 * MIB, 900 * MIB),
    )
    regular = {"cpu_sizes": (0.1, 0.25, 0.5, 1), "memory_sizes": (128 * MIB, 512 * MIB, GIB)}
    return spec, histories, maybe({}, {}, regular)


@settings(max_examples=300)
@given(st.integers(0, 10**9), st.booleans())
def test_any_proposal_is_valid_keeps_the_qos_class_and_is_final(seed, limits):
    spec, histories, sizing = random_workload(np.random.default_rng(seed))
    proposal = size(spec, **histories, sizing=sizing | {"limits": limits}).standalone
    assert proposal.qos_after == proposal.qos_before
    for before, after in zip(proposal.containers, applied(spec, proposal).template, strict=True):
        if before.container in proposal.patch:
            assert after.requests.keys() >= before.current.requests.keys()
            assert after.limits.keys() >= before.current.limits.keys()
            assert all(0 < request <= after.limits.get(name, request) for name, request in after.requests.items())
            # Admission would fill a missing request from its limit.
            assert after.limits.keys() <= after.requests.keys()
            for _, resource in spec.kept_requests if after.name == "app" and proposal.qos_after != "Guaranteed" else ():
                assert after.requests.get(resource) == before.current.requests.get(resource)


def assert_no_limit_falls(before, after):
    assert after.limits.keys() == before.limits.keys()
    assert all(limit >= before.limits[resource] for resource, limit in after.limits.items())


@settings(max_examples=300)
@given(st.integers(0, 10**9), st.sampled_from(Rule), st.booleans())
def test_by_default_no_patch_adds_or_lowers_a_limit(seed, rule, any_class):
    spec, histories, sizing = random_workload(np.random.default_rng(seed))
    evidence = make_evidence({(spec.workload, name): each for name, each in histories.items()})
    options = AllSettings(sizing=SizingSettings(rule=rule, allow_qos_change=any_class, **sizing))
    for each in size_workloads([spec], evidence, options).workloads[0].standalone.containers:
        assert_no_limit_falls(each.current, each.recommended or each.current)


@settings(max_examples=300)
@given(st.integers(0, 10**9), st.floats(0, 4), st.floats(0, 4 * GIB), *[st.booleans()] * 4)
def test_no_live_size_adds_or_lowers_a_limit(seed, cpu, memory, exists, any_class, killed, crowded):
    spec, _, sizing = random_workload(np.random.default_rng(seed))
    containers = [container for container, _ in admitted(spec)]
    asked = {each.name: size_of(each) for each in containers}
    floor = LearnedFloor(asked=asked["app"], killed_at=NOW, request=memory, limit=memory, throttled_until=NOW + 1)
    bounds = SizingBounds(
        workload=spec.workload,
        resource_policy=ResourcePolicy(allow_qos_change=any_class),
        floors={"app": floor} if killed else {},
        hpa_targets=spec.hpa_targets,
        limit_ranges=spec.limit_ranges,
    )
    pod = Sizable(
        containers, asked, exists, room=Amount(0, MIB) if exists and crowded else UNBOUNDED, kept=spec.kept_requests
    )
    desired = TargetRequests({"cpu": cpu, "memory": memory}, Why(Reason.FOLLOWS_USE), settled=True)
    # The option is the plan's alone.
    sizes = fit(pod, desired, bounds, AllSettings(sizing=SizingSettings(limits=True, **sizing)), NOW).sizes
    for each in containers:
        assert_no_limit_falls(each, sizes[each.name])
