"""Makes room for a pod that fits on no node, by moving a few others to room that is too small for it."""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from kubesnug.core.actions import Action, Move, Place
from kubesnug.core.arrays import Floats, Ints, Mask
from kubesnug.core.columns import NOWHERE
from kubesnug.core.forecast.risk import pod_loads
from kubesnug.core.objects import Pod
from kubesnug.core.reasons import Reason, Why
from kubesnug.core.units import MINUTE
from kubesnug.features.moves.decisions.disruption import MoveReason, least_missed_first
from kubesnug.features.placement.decisions.constraints.node_rules import node_refusals
from kubesnug.features.placement.decisions.placer import Placer
from kubesnug.features.placement.decisions.pooled import largest_first
from kubesnug.features.placement.decisions.use import by_node

MOST_MOVES = 4  # for one waiting pod
MOST_NODES = 8  # that are tried for it
MOST_TRIES = 12  # of pods on one node
ROOMIEST = 16  # the nodes, for each resource, that a pod is first held against
# Moving a pod that ends this soon would throw its work away, and its room is about to come free anyway.
ENDS_SOON = 15 * MINUTE
TINY = 1e-9


class _Room(NamedTuple):
    """By CPU, memory, pod slots, the other resources that the waiting pod asks for, and last peak CPU and memory."""

    takes: Floats  # [pod, column]
    free: Floats  # [node, column]
    short: Floats  # [node, column]: what the waiting pod lacks there


def defragment(placer: Placer, waiting_rows: Iterable[int]) -> list[Action]:
    """A Place for each of these pods that gets a node, after the Moves that make its room. All are booked.

    No move uses room that another frees, so they can be made in any order.
    """
    pods, nodes = placer.cluster.pods, placer.cluster.nodes
    rows = largest_first(pod_loads(placer.cluster), np.fromiter(waiting_rows, np.int64)).tolist()
    movable = pods.movable & (pods.node != NOWHERE) & (pods.ends_at - placer.now > ENDS_SOON)
    destinations = nodes.live.copy()
    hopeless: set[tuple[object, ...]] = set()
    actions: list[Action] = []
    for pod in sorted(rows, key=lambda row: -pods[row].priority):
        alike = pods.profile[pod], *pods.requests[pod], *pods[pod].extended_requests.items()
        if alike in hopeless or pods[pod].constraints.unjudged:
            continue
        node, plan = placer.choose(pod), dict[int, int]()
        if node == NOWHERE:
            node, plan = _best_plan(placer, pod, movable, destinations)
        if node == NOWHERE:
            hopeless.add(alike)
            continue
        name, why = (
            nodes[node].name,
            Why(MoveReason.DEFRAGMENTATION, f"room for {pods[pod].namespace}/{pods[pod].name}"),
        )
        for other, destination in plan.items():
            placer.book(other, destination)
            movable[other] = destinations[node] = False
            actions.append(Move(pods[other].uid, name, nodes[destination].name, why))
        placer.book(pod, node)
        actions.append(Place(pods[pod].uid, name, Why(Reason.NOMINATED, name, placer.load_numbers(node))))
    return actions


def _best_plan(placer: Placer, pod: int, movable: Mask, destinations: Mask) -> tuple[int, dict[int, int]]:
    """The node that is cleared with the fewest moves, and where its pods go."""
    pods, nodes, room = placer.cluster.pods, placer.cluster.nodes, _room_for(placer, pod)
    movable = movable & _might_fit_elsewhere(room, pods.node, movable, destinations & nodes.open)
    freed = by_node(placer.cluster, room.takes * movable[:, None])
    possible = nodes.live & (nodes.pressure < 1) & (freed >= room.short - TINY).all(axis=1) & freed.any(axis=1)
    for refusal in node_refusals(nodes, pods[pod].constraints):
        possible &= ~refusal.nodes
    rows = np.flatnonzero(possible)
    lacking = (room.short[rows] / (room.takes[pod] + TINY)).sum(axis=1)
    best: tuple[int, dict[int, int]] = NOWHERE, {}
    for node in rows[np.argsort(lacking, kind="stable")][:MOST_NODES].tolist():
        if most := len(best[1]) - 1 if best[1] else MOST_MOVES:
            others = least_missed_first(pods, np.flatnonzero(movable & (pods.node == node)))
            if plan := _clear(placer, pod, node, others, room, destinations, most):
                best = node, plan
    return best


def _room_for(placer: Placer, pod: int) -> _Room:
    pods, nodes = placer.cluster.pods, placer.cluster.nodes
    names = list(pods[pod].extended_requests)
    asks = [pods.derived(("asks", name), partial(Pod.request, resource=name), float) for name in names]
    offers = [
        [nodes[row].extended.get(name, 0.0) if live else 0.0 for row, live in enumerate(nodes.live)] for name in names
    ]
    takes = np.column_stack([pods.requests, pods.live, *asks])
    free = np.column_stack([nodes.advertised, nodes.slots, *offers]) - by_node(placer.cluster, takes)
    headroom = np.where(nodes.stale[:, None], np.inf, nodes.allocatable - nodes.futures[:, :, 0])
    takes, free = np.hstack([takes, pods.futures[:, :, 0]]), np.hstack([free, headroom])
    return _Room(takes, free, (takes[pod] - free).clip(0) * (takes[pod] > 0))


def _might_fit_elsewhere(room: _Room, hosts: Ints, movable: Mask, among: Mask) -> Mask:
    """A quick guess from the roomiest nodes alone, which keeps the search away from pods that can go nowhere."""
    rows, fits = np.flatnonzero(movable), np.zeros_like(movable)
    free, takes = room.free[among].clip(0), room.takes[rows]
    typical = takes.sum(axis=0) / max(len(rows), 1) + TINY
    roominess = np.column_stack([free, (free / typical).min(axis=1), (free / typical)[:, :2].min(axis=1)])
    for place in np.unique(np.argsort(-roominess, axis=0, kind="stable")[:ROOMIEST]):
        fits[rows] |= (takes <= free[place] + TINY).all(axis=1) & (hosts[rows] != np.flatnonzero(among)[place])
    return fits


def _clear(
    placer: Placer, pod: int, node: int, others: Ints, room: _Room, destinations: Mask, most: int
) -> dict[int, int]:
    """Moves after which the pod is safe on the node, or none. The cluster is left as it was."""
    cluster, here = placer.cluster, np.arange(len(destinations)) == node
    plan: dict[int, int] = {}
    short, fits = room.short[node], False
    for _ in range(min(MOST_TRIES, len(others))):
        # The least missed pod that is enough, or else the one that helps most.
        left = ((short - room.takes[others]).clip(0) / (short + TINY)).sum(axis=1)
        other = int(others[np.argmin(left.round(6))])
        others = others[others != other]
        cluster.unassign(other)
        destination = placer.choose(other, destinations & ~here)
        cluster.assign(other, node if destination == NOWHERE else destination)
        if destination == NOWHERE:
            continue
        plan[other] = destination
        if fits := placer.choose(pod, here) == node:
            break
        if not short.any():
            # A rule or the load line is in the way, and this pod was not the cause.
            cluster.assign(other, node)
            del plan[other]
        elif len(plan) == most:
            break
        short = (short - room.takes[other]).clip(0)
    for other in plan:
        cluster.assign(other, node)
    return plan if fits else {}
