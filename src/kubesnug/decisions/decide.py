"""The one entry to the decisions, for the live controller and the replay alike."""

import copy
from collections.abc import Iterable, Sequence

import numpy as np

from kubesnug.decisions.fleet.fleet import Fleet, remove_empty_nodes
from kubesnug.decisions.fleet.headroom import headroom
from kubesnug.decisions.forecast.forecaster import Forecaster
from kubesnug.decisions.forecast.probation import LARGEST_SHARE
from kubesnug.decisions.forecast.steering import Steering
from kubesnug.decisions.placement.admission import admit, hold
from kubesnug.decisions.placement.placer import Placer
from kubesnug.decisions.rebalance.consolidation import consolidate
from kubesnug.decisions.rebalance.relief import relieve
from kubesnug.decisions.rebalance.room_first import room_first
from kubesnug.decisions.sizing.requests import Sizes, resize, sizes
from kubesnug.model.actions import Action, Hold, Move, Place, Release, Verdict
from kubesnug.model.arrays import Floats
from kubesnug.model.cluster import Cluster
from kubesnug.model.columns import NOWHERE
from kubesnug.model.objects import Shape
from kubesnug.model.reasons import Reason, Why
from kubesnug.model.settings import Settings
from kubesnug.model.units import MINUTE, STEP

CONSOLIDATE_EVERY = 15 * MINUTE


class Planner:
    """Decides for one cluster, and books each decision in it. Pods are named by row, and time is passed in."""

    def __init__(
        self, cluster: Cluster, settings: Settings, catalog: Sequence[Shape] = (), steering: Steering | None = None
    ) -> None:
        self.cluster = cluster
        self._settings = settings
        self.fleet = Fleet(catalog, settings.fleet.spot)
        self._forecaster = Forecaster(cluster, settings)
        self.steering = steering or Steering(settings)
        self._model = self.steering.risk_model(cluster, self._forecaster.chances)
        self._consolidated_at = -np.inf

    def observe(self, now: float) -> None:
        """Take in the samples recorded since the last call. Call it on schedule even if none came."""
        self.steering.observe(self.cluster, now)
        self._forecaster.refresh(now, self._largest_room())
        self._model = self.steering.risk_model(self.cluster, self._forecaster.chances)

    def admit(self, rows: Iterable[int], now: float) -> list[Place | Hold | Release]:
        """Place, hold or release each of these waiting pods, on the nodes that exist and at the size that it has."""
        placer = self.placer(now)
        return [admit(placer, int(row)) for row in rows]

    def explain(self, row: int, now: float) -> list[Verdict]:
        """Every node's verdict on this pod, as though it were waiting; the best node first."""
        placer, host = self.placer(now), self.cluster.pods.node[row]
        self.cluster.unassign(row)
        verdicts = placer.explain(row)
        if host != NOWHERE:
            self.cluster.assign(row, host)
        return verdicts

    def decide(self, now: float) -> list[Action]:
        """A full pass: sizes, places for waiting pods, relief, consolidation and the nodes that all this needs."""
        placer = self.placer(now)
        resizes, places = resize(self.cluster, self.sizes(now), now), self._place_waiting(placer)
        self.count_resizes(len(resizes) - sum(isinstance(action, Place | Hold) for action in places))
        actions = [*resizes, *places, *self.relieve(now)]
        if now - self._consolidated_at >= CONSOLIDATE_EVERY:
            self._consolidated_at = now
            actions += self.consolidate(now)
        self.count_moves(sum(isinstance(action, Move) for action in actions))
        # A node that arrives before the next pass makes no pod wait.
        spare = headroom(placer, self.fleet, self._settings.fleet.arrival - STEP)
        kept = [*spare.kept, *(each.node for each in spare.added)]
        return [*actions, *spare.added, *remove_empty_nodes(self.cluster, kept)]

    def sizes(self, now: float) -> Sizes:
        """What every pod should request."""
        return sizes(
            self.cluster, self._settings, self.placer(now).model, self._largest_room(), self.steering.resizes.price
        )

    def relieve(self, now: float) -> list[Action]:
        return relieve(self.placer(now), self.fleet)

    def consolidate(self, now: float) -> list[Action]:
        price = self.steering.price_of_move(self.cluster.nodes)
        return consolidate(self.placer(now), self.fleet, price, self._forecaster.outlook.hours_to_rise())

    def count_moves(self, moves: int) -> None:
        """Charge moves that were really made to their budget."""
        self.steering.moves.charge(moves / max(self.cluster.online_count, 1))

    def count_resizes(self, resizes: int) -> None:
        """The same for running pods that were resized."""
        self.steering.resizes.charge(resizes / max(self.cluster.online_count, 1))

    def fork(self, catalog: Sequence[Shape] | None = None) -> "Planner":
        """A planner on a copy of the cluster, for proposals. Another thread may use it, but not `observe` with it."""
        twin = copy.copy(self)
        twin.cluster = self.cluster.fork()
        twin._forecaster = self._forecaster.fork(twin.cluster)
        if catalog is not None:
            twin.fleet = Fleet(catalog, self._settings.fleet.spot)
        return twin

    def _place_waiting(self, placer: Placer) -> list[Action]:
        pods, nodes = self.cluster.pods, self.cluster.nodes
        rows = np.flatnonzero(pods.managed & (pods.node == NOWHERE))
        if not len(rows):
            return []
        homeless = self.fleet.fill(placer, rows, closed=rows[:0])
        actions: list[Action] = [
            *room_first(placer, self.fleet, homeless, rows, self.steering.price_of_move(self.cluster.nodes))
        ]
        actions += self.fleet.buy_for(placer, homeless[pods.node[homeless] == NOWHERE], closed=rows[:0])
        for pod in rows.tolist():
            if pods.node[pod] == NOWHERE:
                actions.append(hold(placer, pod))
            else:
                pods.placed_at[pod] = placer.now
                actions.append(Place(pods[pod].uid, nodes[pods.node[pod]].name, Why(Reason.NOMINATED)))
        return actions

    def placer(self, now: float) -> Placer:
        if (self.cluster.pods.live & ~self.cluster.pods.forecast).any():
            self._forecaster.welcome(now, self._largest_room())
        return Placer(self.cluster, self._settings, self._model, now)

    def _largest_room(self) -> Floats:
        rooms = np.concatenate([self.cluster.nodes.allocatable, self.fleet.market.rooms])
        largest = np.array([rooms[:, 0].max(), rooms[:, 1].max()])
        return np.where(largest > 0, LARGEST_SHARE * largest, np.inf)
