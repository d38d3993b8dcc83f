"""Moves in place of a purchase, where they cost less."""

from kubesnug.decisions.fleet.fleet import Fleet
from kubesnug.decisions.placement.placer import Placer
from kubesnug.decisions.rebalance.defragmentation import defragment
from kubesnug.model.actions import Move
from kubesnug.model.arrays import Ints
from kubesnug.model.columns import NOWHERE
from kubesnug.model.settings.fleet import FleetSettings
from kubesnug.model.settings.moves import MoveSettings
from kubesnug.model.units import HOUR

# Room is found for a few pods at most, and the search is dear.
MOST_PODS = 8


def room_first(placer: Placer, fleet: Fleet, homeless: Ints, new: Ints, price_of_move: float) -> list[Move]:
    """Book all the homeless pods by moving others than the `new` ones, or change nothing."""
    cluster, settings, pods = placer.cluster, placer.settings, placer.cluster.pods
    if not (settings.of(MoveSettings).defragment and 0 < len(homeless) <= MOST_PODS and len(cluster.nodes)):
        return []
    purchases = fleet.market.cheapest(cluster, placer.model, homeless)
    # A node can be emptied again once its pods may move, so that long is what the moves save.
    hours = (settings.of(FleetSettings).arrival + settings.move_cooldown + settings.of(FleetSettings).removal) / HOUR
    saving = hours * sum(each.shape.price for each in purchases) if purchases else float("inf")
    if price_of_move >= saving:
        return []
    hosts, placed_at, movable = pods.node.copy(), pods.placed_at.copy(), pods.movable.copy()
    pods.movable &= placer.now - placed_at >= settings.move_cooldown
    pods.movable[new] = False
    moves = [action for action in defragment(placer, homeless) if isinstance(action, Move)]
    pods.movable[:] = movable
    if (pods.node[homeless] != NOWHERE).all() and len(moves) * price_of_move < saving:
        return moves
    for pod in homeless.tolist():
        cluster.unassign(pod)
    for move in moves:
        cluster.assign(row := pods.rows[move.pod], hosts[row])
    pods.placed_at[:] = placed_at
    return []
