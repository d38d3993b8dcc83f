"""What a whole pod should request while its workload's history cannot say."""

import numpy as np

from kubesnug.core.arrays import Floats, Mask
from kubesnug.core.cluster import Cluster
from kubesnug.core.forecast.risk import RiskModel, load_and_line, node_loads, pod_loads
from kubesnug.core.reasons import Reason, Why
from kubesnug.core.settings import Settings
from kubesnug.core.units import MEMORY, MIB, RESOURCES, Amount
from kubesnug.features.sizing.decisions.live.terms import TargetRequests
from kubesnug.features.sizing.model.records import SizeReason
from kubesnug.features.sizing.settings import LiveSizingSettings

# Well inside the line for placing, so that the pod still gets there when the load has moved a little.
TRIAL_STRAIN, TRIAL_SHARE = 0.15, 0.8
TRIAL_CANDIDATES = 16
ABOVE_USE = 1.1
# A request that comes from history is passed now and then by design.
FAR_OUTGROWN, NOISE = 1.25, 32 * MIB
# What the other replicas of a trial get, over the most that the first has used.
ABOVE_FIRST_READINGS = 2.0


def by_name(amount: Amount) -> dict[str, float]:
    return dict(zip(RESOURCES, amount, strict=True))


def generous(asked: Amount, largest_node: Amount, trial: Amount | None, settings: Settings) -> TargetRequests | None:
    """For a new pod on probation. Its load still counts as what it asked for, unless no node could hold that."""
    if np.greater(asked, largest_node).any():
        # Merely compressed, it might just fit, and no larger node would be bought for it.
        return trial and on_trial(asked, trial, settings)
    return TargetRequests(
        by_name(_compressed(asked, settings)), Why(SizeReason.COMPRESSED, "its workload is on probation")
    )


def on_trial(asked: Amount, room: Amount, settings: Settings) -> TargetRequests:
    why = Why(SizeReason.TRIAL, "it asks for more than any node has, so it starts in the most room that there is")
    requests, assumed = (Amount(*map(min, each, room)) for each in (_compressed(asked, settings), asked))
    return TargetRequests(by_name(requests), why, assumed=assumed)


def _compressed(asked: Amount, settings: Settings) -> Amount:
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


def outgrown(request: float, use: float, *, proven: bool) -> TargetRequests | None:
    """Memory that is in use must be reserved at once, or kube-scheduler would give it to others."""
    if not (is_far_outgrown(request, use) if proven else use > request):
        return None
    why = Why(Reason.FOLLOWS_USE, "", {"used_memory": use})
    return TargetRequests({"memory": ABOVE_USE * use}, why, settled=proven, may_cut=False)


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
    rooms = []
    for node in known[np.argsort(-idle)[:TRIAL_CANDIDATES]].tolist():
        load, line = load_and_line(model, node_loads(cluster), node, pod_loads(cluster), 0, 0.0, TRIAL_STRAIN)
        if (line - load >= settings.assumed_size).all():
            rooms.append(Amount(*(TRIAL_SHARE * np.minimum(line - load, free[node])).tolist()))
    return max(rooms, key=lambda room: room.memory, default=None)
