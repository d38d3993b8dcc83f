"""What a whole pod should request while its workload's history cannot say."""

import numpy as np

from kubesnug.core.arrays import Floats, Mask
from kubesnug.core.cluster import Cluster
from kubesnug.core.columns import NOWHERE
from kubesnug.core.forecast.risk import RiskModel, loads_and_lines, node_loads, pod_loads
from kubesnug.core.reasons import Reason, Why
from kubesnug.core.settings import Settings
from kubesnug.core.units import MEMORY, MIB, RESOURCES, Amount
from kubesnug.features.placement.decisions.constraints.census import sum_by_node
from kubesnug.features.sizing.decisions.live.terms import TargetRequests
from kubesnug.features.sizing.model.records import SizeReason
from kubesnug.features.sizing.settings import LiveSizingSettings

# Well inside the line for placing, so that the pod still gets there when the load has moved a little.
TRIAL_STRAIN, TRIAL_SHARE = 0.15, 0.8
TRIAL_CANDIDATES = 16
ABOVE_USE = 1.1
# A request that comes from history is passed now and then by design.
FAR_OUTGROWN, NOISE, CPU_NOISE = 1.25, 32 * MIB, 0.03
# What the other replicas of a trial get, over the most that the first has used.
ABOVE_FIRST_READINGS = 2.0
# Shares of the pod's memory request, and of the node's allocatable memory.
NEARLY_NOTHING, MUCH_OF_REQUEST, MUCH_OF_NODE = 0.01, 0.5, 0.1


def by_name(amount: Amount) -> dict[str, float]:
    return dict(zip(RESOURCES, amount, strict=True))


def on_probation(asked: Amount, expected: Amount, settings: Settings) -> TargetRequests:
    """For a new pod. `expected` is what evidence shows that it will use, and infinite without any."""
    allowed = np.less(settings.of(LiveSizingSettings).compression, 100)
    requests = np.minimum(compressed(asked, settings), np.where(allowed, expected, np.inf))
    return TargetRequests(
        by_name(Amount(*requests.tolist())), Why(SizeReason.COMPRESSED, "its workload is on probation")
    )


def on_trial(asked: Amount, room: Amount, settings: Settings) -> TargetRequests:
    why = Why(SizeReason.TRIAL, "it asks for more than any node has, so it starts in the most room that there is")
    requests, assumed = (Amount(*map(min, each, room)) for each in (compressed(asked, settings), asked))
    return TargetRequests(by_name(requests), why, assumed=assumed)


def compressed(asked: Amount, settings: Settings) -> Amount:
    kept = np.multiply(asked, settings.of(LiveSizingSettings).compression) / 100
    return Amount(*np.minimum(asked, np.maximum(kept, settings.assumed_size)).tolist())


def like_first_replica(asked: Amount, highest: Floats) -> TargetRequests:
    """For the replicas that wait while the first is on trial."""
    size = Amount(*np.minimum(asked, ABOVE_FIRST_READINGS * highest).tolist())
    return TargetRequests(
        by_name(size), Why(SizeReason.TRIAL, "it is sized by the readings of the first replica"), assumed=size
    )


def is_far_outgrown(request: Floats | float, use: Floats | float) -> Mask | bool:
    return use > FAR_OUTGROWN * request + NOISE


def outgrown(request: float, use: float, *, proven: bool, least: float = 0.0) -> TargetRequests | None:
    """Memory that is in use must be reserved at once, or kube-scheduler would give it to others."""
    if not (is_far_outgrown(request, use) if proven else use > request):
        return None
    why = Why(Reason.FOLLOWS_USE, "", {"used_memory": use})
    return TargetRequests({"memory": max(ABOVE_USE * use, least)}, why, settled=proven, may_cut=False)


def busier_than_expected(request: float, use: float, usual: float) -> TargetRequests | None:
    """It was given less CPU than is `usual` on probation, and so would lose against its neighbours."""
    if request >= usual or use <= FAR_OUTGROWN * request + CPU_NOISE:
        return None
    return TargetRequests({"cpu": usual}, Why(Reason.FOLLOWS_USE, "", {"used_cpu": use}), may_cut=False)


def no_longer_kept_off(requests: Floats, asked: Floats, highest: Floats) -> TargetRequests | None:
    """A running pod does not need the request that kept it off full nodes, and need not wait out its probation."""
    needed = max(asked[MEMORY], ABOVE_USE * highest[MEMORY])
    return (
        TargetRequests({"memory": needed}, Why(Reason.FOLLOWS_USE))
        if requests[MEMORY] > FAR_OUTGROWN * needed + NOISE
        else None
    )


def trial_room(cluster: Cluster, model: RiskModel, settings: Settings, among: Mask) -> Amount | None:
    """The most that one of these nodes can safely take now, if that is at least what any new pod is assumed to need."""
    nodes = cluster.nodes
    free = nodes.allocatable - nodes.requested
    known = np.flatnonzero(among & nodes.open & ~nodes.stale & (free >= settings.min_requests).all(axis=1))
    idle = np.minimum(free[known, MEMORY], nodes.allocatable[known, MEMORY] - nodes.futures[known, MEMORY, 0])
    tried = np.zeros_like(nodes.live)
    tried[known[np.argsort(-idle)[:TRIAL_CANDIDATES]]] = True
    load, line = loads_and_lines(model, node_loads(cluster), pod_loads(cluster), tried, strain=TRIAL_STRAIN)
    rooms = TRIAL_SHARE * np.minimum(line - load, free)[tried & (line - load >= settings.assumed_size).all(axis=1)]
    return max(map(Amount._make, rooms.tolist()), key=lambda room: room.memory, default=None)


def doubtful_readings(cluster: Cluster) -> Mask:
    """The pods that read as using nearly no memory, on nodes where much of what they request is used by no pod."""
    pods, nodes = cluster.pods, cluster.nodes
    use, request = pods.usage[:, MEMORY], pods.requests[:, MEMORY]
    unexplained = (nodes.usage - nodes.reserved)[:, MEMORY] - sum_by_node(cluster, np.nan_to_num(use))
    much = np.maximum(MUCH_OF_REQUEST * request, MUCH_OF_NODE * nodes.allocatable[pods.node, MEMORY])
    return np.asarray((pods.node != NOWHERE) & (use < NEARLY_NOTHING * request) & (unexplained[pods.node] > much))
