"""Why pods cannot move even while all are Ready, by the rules of moves, and what would let them."""

import json
import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace as with_fields
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from kubesnug.app.blockers.model import NEVER_ENROLLED, NOT_ENROLLED, Block, Blocker
from kubesnug.app.blockers.replay import Remedy, Start
from kubesnug.cluster.kube.convert import ALLOW_DOWNTIME, DO_NOT_DISRUPT, SAFE_TO_EVICT, Pin
from kubesnug.cluster.kube.enrolment import ENROLMENT_LABEL, SYSTEM_NAMESPACES
from kubesnug.cluster.simulated.disruption import DisruptionBudget, usual_strategy
from kubesnug.core.objects import Pod, SoftPin, Workload
from kubesnug.core.reasons import Why
from kubesnug.core.usage import Workloads
from kubesnug.features.moves.decisions.disruption import EvictionFacts, MoveReason, Way, way_to_move
from kubesnug.features.moves.settings import MoveSettings
from kubesnug.features.moves.simulated import SimulatedEligibility

# In words, and the annotations of the pod template that it sets or removes.
Fix = tuple[str, Mapping[str, str | None]]

SETTINGS = {
    "scratch_volumes": ("Their emptyDir volumes are not taken for scratch", "moves.scratchVolumes"),
    "budgeted_lone_replicas": ("Lone replicas whose disruption budget keeps one Ready", "moves.budgetedLoneReplicas"),
    "stateful_sets": ("StatefulSets are not moved", "moves.statefulSets"),
    "allow_downtime": ("Lone replicas that would be down while they move", "moves.allowDowntime"),
    "kube_system": ("Deployments in kube-system are not moved", "moves.kubeSystem"),
}
MAY_LOSE_DATA: Fix = "if that data may be lost, annotate the pods as safe to evict", {SAFE_TO_EVICT: "true"}
MAY_STOP: Fix = "if a pod may stop before its replacement starts, annotate it so", {ALLOW_DOWNTIME: "true"}
FIXES: dict[str, Fix] = {
    Pin.MARKED: ("remove the mark", dict.fromkeys((*DO_NOT_DISRUPT, SAFE_TO_EVICT))),
    Pin.NO_OWNER: ("run it under a Deployment", {}),
    Pin.CRITICAL: ("give it a priority class that is not a system one", {}),
    Pin.HOST_PATH: MAY_LOSE_DATA,
    Pin.EPHEMERAL_VOLUME: MAY_LOSE_DATA,
    SoftPin.EMPTY_DIR: MAY_LOSE_DATA,
    SoftPin.SCRATCH: MAY_LOSE_DATA,
    SoftPin.SINGLE_WRITER: MAY_STOP,
    SoftPin.STATEFUL_SET: ("give it a PodDisruptionBudget with maxUnavailable: 1", {}),
}
TEMPLATED = ("Deployment", "StatefulSet", "Rollout", "ReplicaSet")


class _Cause(NamedTuple):
    detail: str
    fix: str
    setting: str = ""  # of moves, where that is the fix


def remedies(start: Start) -> Iterator[Remedy]:
    found: defaultdict[_Cause, dict[Workload, str]] = defaultdict(dict)
    with start.simulation(Workloads(length=1)) as simulated:  # the rules read no history
        eligibility, rows = SimulatedEligibility(simulated, start.settings.moves), simulated.current
        obstacles = eligibility.obstacles(rows, frees_node=True)
        for pod, row, budgets in zip(start.real.pods, rows.tolist(), simulated.budgets, strict=True):
            if row in obstacles:
                cause, command = _cause(pod, obstacles[row], eligibility.facts(row), budgets, start.settings.moves)
                found[cause].setdefault(pod.workload, command)
    for cause, commands in found.items():
        fixes = {workload: command for workload, command in commands.items() if command}
        blocker = Blocker(reason=Block.PINNED, detail=cause.detail, workloads=(*commands,), fix=cause.fix, fixes=fixes)
        if cause.setting:
            yield Remedy(blocker, partial(_with_setting, cause.setting))
        else:
            yield Remedy(blocker, partial(_enrolled if cause is _NOT_ENROLLED else _movable, set(commands)))


_NOT_ENROLLED = _Cause("Not enrolled, or outside the filters, so neither resized nor moved", "enrol the namespace")


def _cause(
    pod: Pod, why: Why, facts: EvictionFacts, budgets: Sequence[DisruptionBudget], settings: MoveSettings
) -> tuple[_Cause, str]:
    """With the command that lifts it, where there is one."""
    for name, (detail, setting) in SETTINGS.items():
        if isinstance(way_to_move(pod, facts, replace(settings, **{name: True}), frees_node=True), Way):
            return _Cause(detail, f"set {setting} to true", name), ""
    if pod.namespace in SYSTEM_NAMESPACES or pod.pinned == NEVER_ENROLLED:
        return _Cause(f"Pinned, because {NEVER_ENROLLED}", "keep such pods together, on nodes of their own"), ""
    if NOT_ENROLLED in (pod.pinned, why.detail) or not pod.managed:
        return _NOT_ENROLLED, shlex.join(["kubectl", "label", "namespace", pod.namespace, f"{ENROLMENT_LABEL}=true"])
    if why.reason is MoveReason.BUDGET:
        if len(budgets) > 1:
            return _Cause("Kubernetes evicts no pod that has two disruption budgets", "select it by one alone"), ""
        patch = _patch(pod.namespace, "pdb", budgets[0].name, {"minAvailable": None, "maxUnavailable": 1})
        return _Cause("A disruption budget allows no disruption", "let it allow one"), patch
    if why.reason is MoveReason.NEEDS_DOWNTIME:
        detail, (fix, annotations) = "it has no replica on another node, and cannot have two copies", MAY_STOP
    else:
        detail, (fix, annotations) = why.detail, FIXES.get(why.detail, ("", {}))
    unpinned = way_to_move(replace(pod, pinned="", soft_pins=()), facts, settings)
    if annotations and isinstance(unpinned, Why) and unpinned.reason is MoveReason.NEEDS_DOWNTIME:
        annotations = {**annotations, **MAY_STOP[1]}
    namespace, kind, name = pod.workload
    patch = _patch(namespace, kind.lower(), name, {"template": {"metadata": {"annotations": annotations}}})
    return _Cause(f"Pinned, because {detail}", fix), patch if annotations and kind in TEMPLATED else ""


def _patch(namespace: str, kind: str, name: str, spec: Mapping[str, object]) -> str:
    patch = json.dumps({"spec": spec}, separators=(",", ":"))
    return shlex.join(["kubectl", "-n", namespace, "patch", f"{kind}/{name}", "--type", "merge", "-p", patch])


def _with_setting(name: str, start: Start) -> Start:
    return with_fields(start, settings=replace(start.settings, moves=replace(start.settings.moves, **{name: True})))


def _enrolled(workloads: set[Workload], start: Start) -> Start:
    def enrolled(pod: Pod) -> Pod:
        return replace(pod, managed=True, pinned="" if pod.pinned == NOT_ENROLLED else pod.pinned)

    return start.with_real(pods=tuple(enrolled(pod) if pod.workload in workloads else pod for pod in start.real.pods))


def _movable(workloads: set[Workload], start: Start) -> Start:
    """Whatever else would keep them is lifted too."""
    real, examples = start.real, {pod.workload: pod for pod in start.real.pods if pod.workload in workloads}
    by_namespace = defaultdict(list)
    for pod in examples.values():
        by_namespace[pod.namespace].append(pod)

    def movable(pod: Pod) -> Pod:
        return replace(pod, managed=True, pinned="", soft_pins=(), constraints=replace(pod.constraints, unjudged=""))

    strategies = {key: real.strategies.get(key) or usual_strategy(pod) for key, pod in examples.items()}
    return start.with_real(
        pods=tuple(movable(pod) if pod.workload in workloads else pod for pod in real.pods),
        budgets=tuple(each for each in real.budgets if not any(map(each.covers, by_namespace[each.namespace]))),
        strategies={
            **real.strategies,
            **{key: each._replace(may_stop=True, stops_in=0) for key, each in strategies.items()},
        },
    )
