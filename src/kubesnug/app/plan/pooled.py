"""The requests that `run` would set on today's nodes, by its own snapshot and its own sharing among containers."""

from collections import defaultdict
from functools import partial

import numpy as np
from msgspec.structs import replace

from kubesnug.app.plan.history import Histories
from kubesnug.app.plan.model import LiveWorkload
from kubesnug.app.plan.reading import PlanInput
from kubesnug.app.settings import AllSettings
from kubesnug.cluster.recording import record
from kubesnug.core.cluster import Cluster
from kubesnug.core.objects import Pod, Workload
from kubesnug.core.reasons import Reason, Why
from kubesnug.core.sizes import size_of
from kubesnug.core.snapshot import Snapshot
from kubesnug.core.units import MEMORY, NOTHING, RESOURCES, Amount
from kubesnug.features.sizing.decisions.containers.draft import admitted, as_pod
from kubesnug.features.sizing.decisions.live.blockers import find_kept_requests
from kubesnug.features.sizing.decisions.live.containers import Fit, Sizable
from kubesnug.features.sizing.decisions.live.lending import Lending, fit_within_loans, is_under_quota
from kubesnug.features.sizing.decisions.live.stateful import is_stateful, last_memory, next_memory
from kubesnug.features.sizing.decisions.live.targets import by_name
from kubesnug.features.sizing.decisions.live.terms import SizingBounds, TargetRequests
from kubesnug.features.sizing.decisions.requests import sizes
from kubesnug.features.sizing.kube.hpa_targets import hpa_blocker
from kubesnug.features.sizing.model.recommendations import PooledSizes
from kubesnug.features.sizing.model.records import ResourcePolicy
from kubesnug.features.sizing.settings import SizingSettings

BEYOND_ANY_NODE = Amount(1e4, 2.0**50)


def pooled_sizes(reading: PlanInput, settings: AllSettings) -> dict[Workload, PooledSizes]:
    """For each workload that `run` could size, once its namespace is enrolled."""
    now = reading.recent.time or reading.evidence.end
    workloads = [each for each in reading.inventory.workloads if each.example.managed]
    cluster = _snapshot(reading, settings, now)
    rows: defaultdict[Workload, list[int]] = defaultdict(list)
    for row, pod in cluster.pods:
        rows[pod.workload].append(row)
    snapshot = Snapshot(cluster, settings)
    for live in (each for each in workloads if each.spec.workload not in rows):
        stand_in = replace(live.example, uid="/".join(live.spec.workload), managed=False)
        rows[live.spec.workload] = [cluster.put_pod(stand_in, now)]
    snapshot.observe(now)
    by_pod, history, use = sizes(snapshot, now).wanted, cluster.usage.workloads, _use_by_container(reading)
    known = history.proven & ~np.isnan(history.ceiling).any(axis=1)
    pooled = {}
    for live in workloads:
        workload = live.spec.workload
        wanted = Amount(*by_pod[rows[workload]].max(axis=0).tolist())
        fitted = partial(_fitted, live, use[workload], settings, now, may_cut=not reading.evidence.partial)
        sized = fitted(wanted, wanted)
        if is_stateful(workload):  # the step that comes next is shown, and the cost counts on the last
            owners = as_pod(live.spec, (container for container, _ in admitted(live.spec))).requests.memory
            with_cache = reading.recent.with_cache.get(workload, 0.0)
            reached = cluster.pods.requests[rows[workload], MEMORY].min()
            step = max(reached, wanted.memory) if reached < owners else next_memory(owners, wanted.memory, with_cache)
            last = fitted(Amount(wanted.cpu, last_memory(owners, wanted.memory, with_cache)), wanted)
            sized = replace(fitted(Amount(wanted.cpu, step), wanted), kept=last.kept, bounds=last.bounds)
        pooled[workload] = sized if known[history.rows[workload]] else replace(sized, sizes={}, freed=NOTHING)
    return pooled


def _snapshot(reading: PlanInput, settings: AllSettings, now: float) -> Cluster:
    inventory, evidence, recent, *_ = reading
    cluster, histories = Cluster(), Histories(evidence)
    cluster.usage.workloads.reserve(len(histories.workloads | {pod.workload for pod in inventory.pods}))
    for node in inventory.nodes:
        cluster.put_node(node)
    for pod in inventory.pods:
        cluster.put_pod(pod, now)
    usage = cluster.usage
    for workload in sorted(histories.workloads):
        past = histories.of(workload)
        rows = np.array([usage.workloads.row(workload)])
        usage.workloads.record_series(histories.start, rows, np.array([[past.mean_cpu, past.top[:, MEMORY]]]))
    record(cluster, recent.readings, now, settings.metrics_max_age)
    return cluster


def _use_by_container(reading: PlanInput) -> defaultdict[Workload, dict[str, Amount]]:
    """The most that each uses now, in any replica."""
    use: defaultdict[Workload, dict[str, Amount]] = defaultdict(dict)
    for pod in reading.inventory.pods:
        for name, amount in reading.recent.readings.containers.get((pod.namespace, pod.name), {}).items():
            use[pod.workload][name] = Amount(*map(max, amount, use[pod.workload].get(name, amount)))
    return use


def _fitted(
    live: LiveWorkload,
    use: dict[str, Amount],
    settings: AllSettings,
    now: float,
    target: Amount,
    wanted: Amount,
    *,
    may_cut: bool,
) -> PooledSizes:
    spec, containers = live.spec, [container for container, _ in admitted(live.spec)]
    hpas = {each: hpa_blocker(each, containers, settings.of(SizingSettings)) for each in live.percentages}
    policy = replace(live.resource_policy, resize=live.resource_policy.resize and not spec.pod_level_resources)
    bounds = SizingBounds(
        workload=spec.workload,
        resource_policy=policy,
        hpa_targets=tuple(target for target, blocker in hpas.items() if blocker),
        limit_ranges=spec.limit_ranges,
        quotas=spec.quotas,
        replicas=max(spec.replicas, 1),
        use=use,
    )
    sizable = Sizable(containers, {each.name: size_of(each) for each in containers}, kept=spec.kept_requests)
    lending = {resource: Lending.NOTHING for resource in RESOURCES if is_under_quota(spec.quotas, resource)}
    own = replace(as_pod(spec, containers), pod_requests=live.example.pod_requests, pod_limits=live.example.pod_limits)

    def fit_to(requests: Amount) -> tuple[Pod, Fit]:
        desired = TargetRequests(by_name(requests), Why(Reason.FOLLOWS_USE), True, may_cut)
        fit = fit_within_loans(sizable, desired, bounds, lending, settings, now)
        sized = (replace(each, requests=fit.sizes[each.name].requests) for each in containers)
        return replace(own, containers=tuple(sized)), fit

    pod, (sizes, notes) = fit_to(target)
    kept = find_kept_requests(pod, wanted, notes, filter(None, hpas.values()), policy, settings)

    def least_and_most() -> ResourcePolicy:
        least = Amount(*map(max, fit_to(NOTHING)[0].requests, kept.least if kept else NOTHING))
        return ResourcePolicy(least=least, most=fit_to(BEYOND_ANY_NODE)[0].requests)

    return PooledSizes(
        sizes=sizes,
        freed=Amount(*(spec.replicas * np.subtract(own.requests, pod.requests)).tolist()),
        kept=kept,
        bounds=least_and_most,
    )
