"""A workload's range and target, or its fixed count, from a replay of its history."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from kubesnug.core.arrays import Floats, Ints, Mask
from kubesnug.core.evidence import ContainerEvidence, Evidence
from kubesnug.core.notation import format_duration
from kubesnug.core.objects import Container, Workload
from kubesnug.core.reasons import Why
from kubesnug.core.settings import Settings
from kubesnug.core.units import DAY, HOUR, MINUTE, STEP, Amount
from kubesnug.features.replicas.decisions.hpa import figures_of, overloaded, replay_plain
from kubesnug.features.replicas.decisions.steering import replay_steered
from kubesnug.features.replicas.decisions.windows import suggest_windows
from kubesnug.features.replicas.model import (
    POLICY_API,
    POLICY_KIND,
    TOLERANCE,
    Load,
    ReplicaAdvice,
    ReplicaFigures,
    ReplicaReason,
    Scaling,
    replicas_for,
)
from kubesnug.features.replicas.settings import ReplicaSettings
from kubesnug.features.sizing.model.recommendations import Proposal, WorkloadSizing
from kubesnug.features.sizing.model.workloads import HpaTarget, WorkloadSpec

INTERCHANGEABLE = frozenset({"Deployment", "ReplicaSet", "Rollout"})
LEAST_HISTORY = 7 * DAY  # less would miss the week's busiest day
TARGETS = (0.9, 0.8, 0.7, 0.6, 0.5)  # of a replica's capacity
ROOM_TO_GROW = 1.5  # the maximum over the peak: more serves a larger surge, and lets a runaway cost more
# Scaling must save this share of a fixed count's replica-hours.
LEAST_SAVING = 0.15
Manifest = dict[str, Any]

HPA = "autoscaling/v2", "HorizontalPodAutoscaler"
API_VERSIONS = {"Rollout": "argoproj.io/v1alpha1"}


def advise_replicas(
    spec: WorkloadSpec, sizing: WorkloadSizing, evidence: Evidence, settings: Settings
) -> ReplicaAdvice | Why:
    """The advice, or why there is none."""
    containers = [each for each in spec.running or spec.template if each.role != "init"]
    histories = [found for each in containers if (found := evidence.containers.get((spec.workload, each.name)))]
    if why := _out_of_scope(spec, containers):
        return why
    covered = max((each.covered(0) for each in histories), default=0)
    if covered < 0.9 * LEAST_HISTORY or evidence.partial:
        return Why(ReplicaReason.SHORT_HISTORY, "advice needs a complete week", {"days": covered / DAY})
    trigger = max((_trigger(each, containers) for each in spec.hpa_targets), default=0)
    if not (capacity := _capacity(sizing.standalone, trigger)) or sizing.standalone.blocked:
        return Why(ReplicaReason.NO_SIZE, "no CPU request is advised, so what one replica can serve is not known")

    risk, startup = settings.of(ReplicaSettings).risk / 100, settings.of(ReplicaSettings).startup
    load, ran = total_cpu(evidence.start, histories), np.fmax.reduce([each.replicas for each in histories])
    least = min(2, max(int(np.nanmin(ran)), 1))  # a pair stays a pair, and nothing goes to zero
    peak = float(np.nanquantile(load.values, 1 - risk))
    count = max(least, min(replicas_for(peak, capacity), int(np.nanmax(ran))))
    base = Scaling(minimum=least, maximum=count, target=capacity, capacity=capacity, startup=startup, predict=False)
    counts = np.full(len(load.values), count)
    scaling, replayed = replace(base, minimum=count), _figures(load, counts, overloaded(load, base, counts))
    why = Why(ReplicaReason.FIXED_IS_ENOUGH, "scaling would save too little, or be overloaded too often")
    # An HPA that is there stays: it also guards against more load than the history shows.
    if count > least or trigger:
        scaled, figures, safe = _best_scaling(load, base, trigger, risk)
        if trigger or (safe and figures.replica_hours < (1 - LEAST_SAVING) * replayed.replica_hours):
            hours = {"replica_hours": round(figures.replica_hours), "when_fixed": round(replayed.replica_hours)}
            scaling, replayed, why = scaled, figures, Why(ReplicaReason.SCALING_PAYS, numbers=hours)
            # A lower maximum would save nothing, and would serve less of a surge than its owner has planned for.
            scaling = replace(scaling, maximum=max(scaling.maximum, spec.max_replicas))
    return _advice(spec, sizing.standalone, load, ran, scaling, replayed, why)


def _out_of_scope(spec: WorkloadSpec, containers: Sequence[Container]) -> Why | None:
    """Little CPU does not show that a worker behind a queue, or a store that holds data, has replicas to spare."""
    targets = spec.hpa_targets
    if spec.other_metrics or any(each.resource != "cpu" or each.container or not each.editable for each in targets):
        return Why(ReplicaReason.OTHER_SIGNAL, "its HPA reads more than whole pods' CPU, or another controller's")
    if any(not _trigger(each, containers) for each in targets):
        return Why(ReplicaReason.NO_CPU_TARGET, "its HPA cannot scale, as a container has no CPU request")
    if not (spec.workload.kind in INTERCHANGEABLE or (spec.workload.kind == "StatefulSet" and targets)):
        return Why(ReplicaReason.NOT_SCALABLE, f"the pods of a {spec.workload.kind} do not stand in for each other")
    return Why(ReplicaReason.NOT_SCALABLE, "it is scaled to zero") if not spec.replicas else None


def _trigger(target: HpaTarget, containers: Sequence[Container]) -> float:
    if target.utilization is None:
        return target.average_value or 0
    requests = [each.requests.get("cpu") for each in containers]
    return 0 if None in requests else sum(filter(None, requests)) * target.utilization / 100


def _capacity(standalone: Proposal, trigger: float) -> float:
    """The advised stand-alone request, or as much as its HPA lets a pod take on today, within the advised limit."""
    sizes = [each.recommended for each in standalone.containers if each.role != "init" and each.recommended]
    limit = sum(size.limits.get("cpu", math.inf) for size in sizes)
    return round(min(max(sum(size.requests.get("cpu", 0) for size in sizes), trigger / (1 - TOLERANCE)), limit), 3)


def _best_scaling(load: Load, base: Scaling, trigger: float, risk: float) -> tuple[Scaling, ReplicaFigures, bool]:
    """The cheapest within the risk, or else the safest. No target lies below today's, which would add replicas."""
    low, high = map(float, np.nanquantile(load.values, [0.05, 0.999]))
    allowed = risk * int(np.count_nonzero(~np.isnan(load.values))) * STEP / MINUTE
    tried = []
    for target in sorted({max(round(max(share * base.capacity, trigger), 3), 0.001) for share in TARGETS}):
        minimum = max(base.minimum, int(low / target))
        maximum = max(replicas_for(ROOM_TO_GROW * high, target), minimum + 1)
        scaling = replace(base, minimum=minimum, maximum=maximum, target=target)
        tried.append((scaling, _figures(load, *replay_plain(load, scaling))))

    def rank(trial: tuple[Scaling, ReplicaFigures]) -> tuple[float, float]:
        return max(trial[1].overloaded_minutes, allowed), trial[1].replica_hours

    predicting = replace(min(tried, key=rank)[0], predict=True)
    asked, short, prediction = replay_steered(load, predicting)
    if prediction.why.reason is ReplicaReason.BEATS_HPA:
        tried.append((predicting, _figures(load, asked, short)))
    scaling, figures = min(tried, key=rank)
    return scaling, figures, figures.overloaded_minutes <= allowed


def _figures(load: Load, asked: Ints, short: Mask) -> ReplicaFigures:
    """Of the time with samples, like the replica-hours that it is compared with."""
    sampled = ~np.isnan(load.values)
    return figures_of(load.step, asked[sampled], short[sampled])


def _advice(
    spec: WorkloadSpec, sizes: Proposal, load: Load, ran: Floats, scaling: Scaling, replayed: ReplicaFigures, why: Why
) -> ReplicaAdvice:
    workload, sampled = spec.workload, ran[~np.isnan(load.values)]
    past = float(sampled.sum(dtype=np.float64)) * STEP / HOUR
    spared = (past - replayed.replica_hours) / (len(sampled) * STEP / HOUR)
    scales, request = scaling.minimum < scaling.maximum, sizes.pod_after.cpu
    name = spec.hpa_targets[0].hpa if spec.hpa_targets else workload.name
    fixed = _object(_api_version(workload), workload.kind, workload, {"replicas": scaling.minimum})
    return ReplicaAdvice(
        workload=workload,
        why=why,
        minimum=scaling.minimum,
        maximum=scaling.maximum,
        target=scaling.target if scales else None,
        utilization=100 * scaling.target / request if scales and request else None,
        predict=scaling.predict,
        past_replica_hours=past,
        replayed=replayed,
        saving=Amount(*(spared * amount for amount in sizes.pod_after)),
        windows=suggest_windows(load, scaling.target, scaling.minimum) if scales else (),
        manifest=_policy(workload, scaling) if scales else fixed,
        hpa=_object(*HPA, workload._replace(name=name), _spec(workload, scaling)) if scales else None,
    )


def total_cpu(start: float, containers: Iterable[ContainerEvidence]) -> Load:
    """Over all replicas. Pass at least one container."""
    each = np.array([container.cpu_mean * container.replicas for container in containers], np.float32)
    return Load(int(start), STEP, np.where(np.isnan(each).all(axis=0), np.float32(np.nan), np.nansum(each, axis=0)))


def _policy(workload: Workload, scaling: Scaling) -> Manifest:
    prediction = {"enabled": scaling.predict, "capacity": _millicores(scaling.capacity)}
    spec = _spec(workload, scaling) | {"startup": format_duration(scaling.startup), "prediction": prediction}
    return _object(POLICY_API, POLICY_KIND, workload, spec | {"schedule": {"timeZone": "UTC"}})


def _spec(workload: Workload, scaling: Scaling) -> Manifest:
    """The target is absolute, so it holds whatever request a pod has."""
    target = {"type": "AverageValue", "averageValue": _millicores(scaling.target)}
    return {
        "scaleTargetRef": {"apiVersion": _api_version(workload), "kind": workload.kind, "name": workload.name},
        "minReplicas": scaling.minimum,
        "maxReplicas": scaling.maximum,
        "metrics": [{"type": "Resource", "resource": {"name": "cpu", "target": target}}],
    }


def _object(version: str, kind: str, named: Workload, spec: Manifest) -> Manifest:
    metadata = {"namespace": named.namespace, "name": named.name}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}


def _api_version(workload: Workload) -> str:
    return API_VERSIONS.get(workload.kind, "apps/v1")


def _millicores(cores: float) -> str:
    return f"{round(cores * 1000)}m"
