"""Carries out moves in a simulated cluster: every destination is reserved before the first pod is touched."""

import math
from dataclasses import dataclass, field

import numpy as np

from kubesnug.cluster.simulated.cluster import SimulatedCluster
from kubesnug.core.actions import Move, MoveBatch
from kubesnug.core.arrays import Floats, Ints
from kubesnug.core.columns import NOWHERE
from kubesnug.core.constraints import UNCONSTRAINED
from kubesnug.core.reasons import Reason, Why
from kubesnug.core.snapshot import Snapshot
from kubesnug.core.units import NOTHING, STEP, Amount
from kubesnug.features.moves.decisions.consolidation import wastes_much
from kubesnug.features.moves.decisions.dispatch import MoveDispatcher
from kubesnug.features.moves.decisions.disruption import Allowance, EvictionFacts, Way, way_to_move
from kubesnug.features.moves.decisions.evacuation import LONGEST_DELAY
from kubesnug.features.moves.decisions.rebalancer import PATIENCE, Rebalancer
from kubesnug.features.moves.decisions.situation import MoveProposal, Situation
from kubesnug.features.moves.settings import MoveSettings
from kubesnug.features.nodes.decisions.fleet import named
from kubesnug.features.placement.decisions.placer import Placer
from kubesnug.features.placement.decisions.reconciler import PlacementReconciler, obstacle
from kubesnug.features.sizing.simulated import SimulatedSizing


class SimulatedEligibility:
    def __init__(
        self, simulated: SimulatedCluster, settings: MoveSettings, sizing: SimulatedSizing | None = None
    ) -> None:
        self.failed_at = np.full(len(simulated.templates), -np.inf)  # by replica
        self._simulated, self._sizing, self._settings = simulated, sizing, settings
        # Most replicas have nothing of their own that could keep them, and are judged together.
        parts = zip(simulated.templates, simulated.strategies, simulated.budgets, strict=True)
        self._plain = np.array(
            [
                strategy.surges and pod.managed and not (pod.pinned or pod.constraints.unjudged or budgets)
                for pod, strategy, budgets in parts
            ],
            np.bool_,
        )

    def obstacles(self, rows: Ints, *, frees_node: bool = False) -> dict[int, Why]:
        simulated, settings, replicas = self._simulated, self._settings, self._replicas(rows)
        free = self._plain & simulated.ready & (simulated.now - simulated.moved_at >= settings.cooldown)
        free &= simulated.now - self.failed_at >= settings.retry_after
        for replica in simulated.successors:
            free[simulated.siblings[replica]] = False
        doubtful = rows[~free[replicas] | (replicas == NOWHERE)].tolist()
        return {row: way for row in doubtful if isinstance(way := self.way(row, frees_node=frees_node), Why)}

    def replacement_requests(self, rows: Ints) -> Floats:
        if not self._sizing:
            return self._simulated.cluster.pods.requests[rows]
        return self._sizing.requests_at_admission(self._replicas(rows))

    def way(self, row: int, *, frees_node: bool) -> Way | Why:
        return way_to_move(self._simulated.cluster.pods[row], self.facts(row), self._settings, frees_node=frees_node)

    def facts(self, row: int) -> EvictionFacts:
        simulated, pods, now = self._simulated, self._simulated.cluster.pods, self._simulated.now
        pod, replica = pods[row], simulated.states[row].replica
        siblings, strategy = simulated.siblings[replica], simulated.strategies[replica]
        serving = (pods[simulated.current[each]].node for each in siblings if simulated.ready[each])
        successors = (simulated.successors[each] for each in siblings if each in simulated.successors)
        running = [each for each in siblings if simulated.current[each] != NOWHERE]
        going = {*simulated.interrupted, *simulated.drainer.since}
        return EvictionFacts(
            running=simulated.current[replica] == row and bool(simulated.ready[replica]),
            budgets=[
                Allowance(each.name, simulated.disruptions(each) > 0, each.keeps_one_ready(len(running)))
                for each in simulated.budgets[replica]
            ],
            failure="it was given up" * bool(now - self.failed_at[replica] < self._settings.retry_after),
            moved_ago=now - simulated.moved_at[replica],
            interrupted=pod.node in going,
            replicas=len(running),
            all_ready=bool(simulated.ready[running].all()),
            rolling_out=any(not pods[each].moved for each in successors),
            served_elsewhere=any(node != pod.node and node not in going for node in serving),
            one_copy="" if strategy.surges else "it cannot have two copies",
            may_stop=strategy.may_stop,
            stops_in=strategy.stops_in,
        )

    def _replicas(self, rows: Ints) -> Ints:
        """NOWHERE for a pod that is not its replica's current one."""
        current = self._simulated.current
        replicas = np.full(len(self._simulated.cluster.pods.live) + 1, NOWHERE)
        replicas[current] = np.arange(len(current))
        return replicas[rows]


@dataclass(eq=False)
class _Transfer:
    move: Move
    replica: int
    replacement: str
    turns: frozenset[object]  # moves that share one of these take turns


@dataclass
class _Run:
    batch: MoveBatch
    queued: list[_Transfer]
    started: dict[_Transfer, float] = field(default_factory=dict)
    done: int = 0


class SimulatedMoves:
    def __init__(
        self, simulated: SimulatedCluster, snapshot: Snapshot, placement: PlacementReconciler, sizing: SimulatedSizing
    ) -> None:
        self._simulated, self._cluster, self._snapshot = simulated, simulated.cluster, snapshot
        self._placement, self._sizing, self._settings = placement, sizing, snapshot.settings.of(MoveSettings)
        self.eligibility = SimulatedEligibility(simulated, self._settings, sizing)
        self._rebalancer = Rebalancer(self._settings, simulated.now)
        self._dispatcher = MoveDispatcher(simulated.cluster, snapshot.settings)
        self._runs: list[_Run] = []
        self._propose_at, self._proposed_at, self._unchanged_since = math.inf, -math.inf, math.inf
        self._reading, self._nodes, self._unfinished = -1, -1, False
        self._waiting: set[int] = set()
        self._cluster.making_room_for = frozenset()
        simulated.drainer.delayed = self._delayed
        for replica, row in list(simulated.successors.items()):
            if self._cluster.pods[row].moved:  # left by the controller before this one
                simulated.drop_successor(replica)

    @property
    def due(self) -> float:
        timeouts = (began + self._settings.timeout for run in self._runs for began in run.started.values())
        return min([self._propose_at, *timeouts])

    def reconcile(self) -> None:
        if not self._settings.enabled:
            return
        simulated, ended = self._simulated, self._follow_moves()
        if self._dispatcher.swapping:
            self._begin(self._dispatcher.finish_swap(self._under_way(), simulated.now))
        self._schedule_proposal(moves_ended=ended)
        if simulated.now >= self._propose_at:
            self._propose()

    def _delayed(self) -> dict[str, bool]:
        """As `Situation.drained` has them."""
        drainer, pods = self._simulated.drainer, self._cluster.pods
        if not (drainer.since and self._settings.enabled):
            return {}
        delaying = [name for name, at in drainer.since.items() if self._simulated.now < at + LONGEST_DELAY]
        rows = np.flatnonzero(named(self._cluster, delaying)[pods.node] & (pods.node != NOWHERE)).tolist()
        moving = {move.pod for move in self._under_way()}
        return {
            pods[row].uid: drainer.evicting
            for row in rows
            if pods[row].uid in moving or self.eligibility.way(row, frees_node=False) is Way.REPLACE_FIRST
        }

    def _schedule_proposal(self, *, moves_ended: bool) -> None:
        """A reconcile whose answer would be the last one's is skipped."""
        simulated, cluster, now, times = self._simulated, self._cluster, self._simulated.now, [self._propose_at]
        if cluster.usage.version != self._reading:
            # Use stays as it is until the next step, so only the reconcile that finds an overload sustained is needed.
            self._reading, self._unchanged_since = cluster.usage.version, now
            times.append(now + min(self._settings.sustained, STEP / 2) * (not simulated.interrupted))
        if cluster.nodes.version != self._nodes and (cluster.node_demand.unschedulable or simulated.interrupted):
            times.append(now)
        if moves_ended and not self._runs and (self._unfinished or now >= self._rebalancer.repack_at):
            times.append(now)
        if self._delayed().keys() - {move.pod for move in self._under_way()}:
            times.append(now)
        waiting = {*simulated.gated, *simulated.unschedulable}
        if waiting - self._waiting:
            times.append(now + PATIENCE * self._settings.interval)
        self._nodes, self._waiting = cluster.nodes.version, waiting
        self._propose_at = max(min(times), self._proposed_at + self._settings.interval)

    def _propose(self) -> None:
        simulated, cluster, rebalancer, now = self._simulated, self._cluster, self._rebalancer, self._simulated.now
        under_way = self._under_way()
        simulated.measure_again()
        situation = Situation(
            now,
            self.eligibility,
            waiting=rebalancer.waiting(cluster, now, lambda _: True) if self._waiting else (),
            moving={move.pod for move in under_way},
            resting=self._placement.resting_nodes(now),
            interrupted=set(simulated.interrupted),
            drained=self._delayed(),
            catalog=cluster.catalog,
            repacking=self._dispatcher.is_repacking(under_way),
            unchanged_since=self._unchanged_since,
            explain=False,
        )
        at_rest = rebalancer.comes_to_rest(self._snapshot, situation)
        proposal = MoveProposal() if at_rest else rebalancer.propose(self._snapshot.fork(), situation)
        self._dispatcher.publish(proposal)
        batches = self._dispatcher.accept(proposal, under_way, cluster.nodes.pod_count, now)
        self._unfinished = proposal.unfinished or len(batches) < len(proposal.batches) or bool(simulated.interrupted)
        self._unfinished |= any(batch.empties for batch in batches) and wastes_much(self._snapshot)
        self._begin(batches)
        if proposal.nodes:
            self._begin(self._dispatcher.finish_swap(under_way, now))
        # A repacking that falls due with a reading is seen to by that reading's reconcile.
        repack_at = rebalancer.repack_at if rebalancer.repack_at % STEP else math.inf
        self._propose_at = min((at for at in (rebalancer.sustained_at, repack_at) if at > now), default=math.inf)
        self._proposed_at, self._unchanged_since = now, math.inf

    def _under_way(self) -> list[Move]:
        return [move for run in self._runs for move in run.batch.moves]

    def _begin(self, batches: list[MoveBatch]) -> None:
        simulated, pods = self._simulated, self._cluster.pods
        for batch in batches:
            rows = np.array([pods.rows[move.pod] for move in batch.moves])
            replicas = [simulated.states[row].replica for row in rows.tolist()]
            if any(replica in simulated.successors for replica in replicas):
                continue  # a release has begun since they were chosen
            coming = [self._cluster.next_requests.get(pods[row].workload, NOTHING) for row in rows.tolist()]
            sizes = np.maximum(pods.requests[rows], coming).tolist()
            self._runs.append(run := _Run(batch, []))
            for move, replica, size in zip(batch.moves, replicas, sizes, strict=True):
                placeholder = pods[simulated.reserve(replica, move.node, Amount(*size))]
                turns = frozenset([placeholder.workload, *simulated.budgets[replica][:1]])
                run.queued.append(_Transfer(move, replica, placeholder.uid, turns))
            if batch.empties or batch.room_for:
                self._placement.resting[batch.moves[0].source] = math.inf
        if batches:
            self._follow_moves()

    def _follow_moves(self) -> bool:
        """Returns whether a batch has ended."""
        simulated, pods, runs = self._simulated, self._cluster.pods, self._runs
        if not runs:
            return False
        for run in runs:
            for transfer, began in list(run.started.items()):
                row = pods.rows.get(transfer.replacement)
                if row == simulated.current[transfer.replica] and simulated.ready[transfer.replica]:
                    del run.started[transfer]
                    run.done += 1
                elif row is None or simulated.now >= began + self._settings.timeout:
                    del run.started[transfer]
                    self._give_up(run, transfer)
        for run in runs:
            self._start_those_in_turn(run)
        self._runs = [run for run in runs if run.queued or run.started]
        self._cluster.making_room_for = {run.batch.room_for for run in self._runs if run.batch.room_for}
        for batch, done in ((run.batch, run.done) for run in runs if not (run.queued or run.started)):
            self._snapshot.count_moves(done)
            if batch.empties or batch.room_for:
                rest = self._settings.keep_empty * (batch.empties and done > 0)
                self._placement.resting[batch.moves[0].source] = simulated.now + rest
        return len(self._runs) < len(runs)

    def _start_those_in_turn(self, run: _Run) -> None:
        started = [transfer for each in self._runs for transfer in each.started]
        taken = set[object]().union(*(transfer.turns for transfer in started))
        free = self._settings.at_once - sum(each.move.why.reason == run.batch.moves[0].why.reason for each in started)
        for transfer in list(run.queued):
            waits = run.done < run.batch.risky and transfer.move not in run.batch.moves[: run.batch.risky]
            if free > 0 and not waits and taken.isdisjoint(transfer.turns):
                run.queued.remove(transfer)
                if not self._start(transfer):
                    self._give_up(run, transfer)
                    return
                run.started[transfer], free = self._simulated.now, free - 1
                taken |= transfer.turns

    def _start(self, transfer: _Transfer) -> bool:
        """The pod's rules and its room are checked again first."""
        simulated, cluster, pods, move = self._simulated, self._cluster, self._cluster.pods, transfer.move
        old, new = pods.rows.get(move.pod), pods.rows.get(transfer.replacement)
        frees_node = move.why.reason is Reason.CONSOLIDATION
        if old is None or new is None or not isinstance(way := self.eligibility.way(old, frees_node=frees_node), Way):
            return False
        nodes, node, evict_first = cluster.nodes, pods.node[new], way is Way.EVICT_FIRST
        fits = (nodes.requested[node] <= nodes.advertised[node] * (1 + 1e-9)).all() and nodes.pod_count[
            node
        ] <= nodes.slots[node]
        plain = fits and nodes.open[node] and nodes.pressure[node] < 1 and pods[new].constraints == UNCONSTRAINED
        if not plain and obstacle(Placer(self._snapshot, simulated.now), new, move.node, old if evict_first else None):
            return False
        requests, record = self._sizing.at_admission(transfer.replica)
        requests = Amount(*map(min, requests, pods.requests[new].tolist()))
        simulated.on_action(move)
        return simulated.take_reserved_room(transfer.replica, requests, record, evict_first=evict_first)

    def _give_up(self, run: _Run, failed: _Transfer) -> None:
        """The moves of its batch that have not begun are dropped with it."""
        simulated, rows = self._simulated, self._cluster.pods.rows
        self.eligibility.failed_at[failed.replica] = simulated.now
        for transfer in (failed, *run.queued):
            if simulated.successors.get(transfer.replica) == rows.get(transfer.replacement, NOWHERE):
                simulated.drop_successor(transfer.replica)
        run.queued = []
