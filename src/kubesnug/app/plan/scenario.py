"""A cluster's history as a replay scenario, in which each replica is a workload."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from kubesnug.app.blockers.model import NEVER_ENROLLED, NOT_ENROLLED
from kubesnug.app.plan.autoscaler import catalog_of, rules_of
from kubesnug.app.plan.history import Histories, PodHistory
from kubesnug.app.plan.model import Filter, Inventory
from kubesnug.app.replay.scenario import RealCluster, Scenario
from kubesnug.core.errors import KubesnugError
from kubesnug.core.objects import Container, Pod, SoftPin, Workload
from kubesnug.core.prices import PriceList
from kubesnug.core.units import DAY, NOTHING, RESOURCES, STEPS_PER_DAY
from kubesnug.features.nodes.decisions.pools import Machine
from kubesnug.features.sizing.model.workloads import BATCH_KINDS

MOST_SCORED = 7 * STEPS_PER_DAY
MOST_POD_STEPS = 100_000_000
STATELESS = ("Deployment", "ReplicaSet", "Rollout")


class ScenarioInput(NamedTuple):
    """What a scenario is made from."""

    inventory: Inventory
    histories: Histories
    machines: Sequence[Machine]
    chosen: Filter
    prices: PriceList
    region: str


def make_scenario(ground: ScenarioInput, *, as_today: bool) -> Scenario:
    """The last half is scored, up to a week.

    With `as_today`, every service that runs today runs throughout, and pods outside the filters stay as they are.
    Without it, pods outside the filters are left out.
    """
    histories, fleet = ground.histories, [each for each in ground.machines if not each.fixed]
    # The histories are worked out twice, since keeping them would double the memory.
    pods = [pod for replicas, _ in _workloads(ground, as_today) for pod in replicas]
    if len(pods) * histories.steps > MOST_POD_STEPS:
        raise KubesnugError(f"a replay holds at most {MOST_POD_STEPS:,} pod-steps; choose a shorter --window")
    usage, first = np.empty((histories.steps, len(pods), 2), np.float32), 0
    for replicas, history in _workloads(ground, as_today):
        usage[:, first : first + len(replicas)] = history.by_pod(replicas[0].asked or replicas[0].requests)
        first += len(replicas)
    return Scenario(
        name="this cluster",
        workloads=tuple(pod.uid for pod in pods),
        declared=np.array([pod.requests for pod in pods]).reshape(-1, 2),
        usage=usage,
        start=histories.start,
        first_scored=histories.steps - max(min(histories.steps // 2, MOST_SCORED), 1),
        catalog=catalog_of(ground.inventory, fleet, pods, ground.prices, ground.region),
        real=RealCluster(
            pods=tuple(pods),
            nodes=tuple(each.at_start(histories.start - DAY) for each in fleet),
            namespaces=ground.inventory.namespace_labels,
            budgets=ground.inventory.budgets,
            strategies=ground.inventory.strategies,
            autoscaler=rules_of(ground.inventory),
        ),
    )


def _workloads(ground: ScenarioInput, as_today: bool) -> Iterator[tuple[list[Pod], PodHistory]]:
    bound: defaultdict[Workload, list[Pod]] = defaultdict(list)
    for pod in (pod for each in ground.machines if not each.fixed for pod in each.pods):
        bound[pod.workload].append(pod)
    elsewhere = Counter(pod.workload for each in ground.machines if each.fixed for pod in each.pods)
    daemons = {pod.workload for pod in ground.inventory.pods if pod.daemon}
    live = {each.spec.workload: each for each in ground.inventory.workloads}
    for workload in sorted((bound.keys() | ground.histories.workloads) - daemons):
        known, today = live.get(workload), sorted(bound[workload], key=lambda pod: (not pod.pinned, pod.name))
        chosen = ground.chosen.passes(workload, known.labels if known else {})
        if workload.kind == "DaemonSet" or (elsewhere[workload] and not today) or not (chosen or as_today):
            continue
        history = ground.histories.of(workload)
        history = history._replace(pods=(history.pods - elsewhere[workload]).clip(0))
        example = today[-1] if today else known.example if known else _gone(workload, history)
        held = "" if chosen and example.managed else NOT_ENROLLED if example.managed else NEVER_ENROLLED
        lasting = len(today) if workload.kind not in BATCH_KINDS or not history.measured else 0
        history = history.steady(lasting, throughout=as_today) if lasting else history
        staying = lasting if held and as_today else 0
        history = history._replace(pods=history.pods.clip(staying))
        if count := int(history.pods.max()):
            replicas = [*today, *[replace(example, node=None)] * count][:count]
            since = ground.histories.start - DAY
            yield [_replayed(pod, at, since, held, at >= staying) for at, pod in enumerate(replicas)], history


def _replayed(pod: Pod, number: int, since: float, held: str, managed: bool) -> Pod:
    """A pod that comes and goes must be placed by someone, so it is managed even where it is held."""
    unjudged = "only kube-scheduler can judge its volumes or devices" if pod.constraints.unjudged else ""
    # A pod that is not managed stays anyway. Its own pins say what would keep it with the setting, or once enrolled.
    as_it_is = not managed and (SoftPin.KUBE_SYSTEM in pod.soft_pins or held == NOT_ENROLLED)
    return replace(
        pod,
        uid="/".join([*pod.workload, str(number)]),
        ends_at=np.inf,
        created=since,
        started=since if pod.node else None,
        managed=managed,
        pinned=pod.pinned if as_it_is else held or pod.pinned or unjudged,
        soft_pins=pod.soft_pins if as_it_is or not held else (),
    )


def _gone(workload: Workload, history: PodHistory) -> Pod:
    """Nothing is known of it but its use."""
    container = Container("", requests=dict(zip(RESOURCES, history.level(NOTHING), strict=True)))
    pinned = "" if workload.kind in STATELESS else "it may not have been movable"
    return Pod(uid="", name=workload.name, workload=workload, containers=(container,), pinned=pinned)
