"""Moves in place of a purchase, where they cost less."""

from kubesnug.core.actions import Move
from kubesnug.core.arrays import Ints
from kubesnug.core.columns import NOWHERE
from kubesnug.core.units import HOUR
from kubesnug.features.moves.decisions.defragmentation import defragment
from kubesnug.features.moves.settings import MoveSettings
from kubesnug.features.nodes.decisions.fleet import Fleet
from kubesnug.features.nodes.settings import FleetSettings
from kubesnug.features.placement.decisions.placer import Placer

# Room is found for a few pods at most, and the search is dear.
MOST_PODS = 8


def room_first(placer: Placer, fleet: Fleet, unschedulable: Ints, new: Ints, price_of_move: float) -> list[Move]:
    """Book all the unschedulable pods by moving others than the `new` ones, or change nothing."""
    cluster, settings, pods = placer.cluster, placer.settings, placer.cluster.pods
    if not (settings.of(MoveSettings).defragment and 0 < len(unschedulable) <= MOST_PODS and len(cluster.nodes)):
        return []
    purchases = fleet.market.cheapest(cluster, placer.model, unschedulable)
    # A node can be emptied again once its pods may move, so that long is what the moves save.
    hours = (settings.of(FleetSettings).arrival + settings.move_cooldown + settings.of(FleetSettings).removal) / HOUR
    saving = hours * sum(each.shape.price for each in purchases) if purchases else float("inf")
    if price_of_move >= saving:
        return []
    hosts, placed_at, movable = pods.node.copy(), pods.placed_at.copy(), pods.movable.copy()
    pods.movable &= placer.now - placed_at >= settings.move_cooldown
    pods.movable[new] = False
    moves = [action for action in defragment(placer, unschedulable) if isinstance(action, Move)]
    pods.movable[:] = movable
    if (pods.node[unschedulable] != NOWHERE).all() and len(moves) * price_of_move < saving:
        return moves
    for pod in unschedulable.tolist():
        cluster.unassign(pod)
    for move in moves:
        cluster.assign(row := pods.rows[move.pod], hosts[row])
    pods.placed_at[:] = placed_at
    return []
