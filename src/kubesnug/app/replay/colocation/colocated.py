"""kubesnug in a replay, with a backlog in the room that its online pods leave."""

import numpy as np

from kubesnug.app.replay.colocation.backlog import Backlog, OfflineLog
from kubesnug.app.replay.colocation.meter import OfflineMeter
from kubesnug.app.replay.product import Product
from kubesnug.app.replay.scenario import Scenario
from kubesnug.app.replay.world import World
from kubesnug.app.settings import AllSettings
from kubesnug.core.arrays import Floats, Mask
from kubesnug.core.offline_settings import ColocationSettings
from kubesnug.features.offline.model import OfflineFigures
from kubesnug.features.placement.decisions.placer import Placer
from kubesnug.features.placement.decisions.room import SpareRoom


class Colocated:
    def __init__(self, product: Product, batch: OfflineLog, scenario: Scenario, settings: AllSettings) -> None:
        self.backlog = Backlog(batch, scenario, settings)
        self._product, self._settings = product, settings.of(ColocationSettings)
        self._meter = OfflineMeter(len(scenario.workloads))
        self._begins, self._ends = scenario.time_of(scenario.first_scored), scenario.time_of(len(scenario.usage))
        # Offline pods give way before any online pod is moved.
        product.on_forecast = lambda time: self.backlog.give_way(self._room(time))

    def observe(self, time: int, usage: Floats) -> None:
        if time >= self._begins:
            nodes = self._product.simulated.cluster.nodes
            self.backlog.work(self._meter.step(nodes, self._product.hosts(), usage, self.backlog))
        self._product.observe(time, usage)

    def decide(self, time: int, running: Mask, world: World) -> None:
        nodes, backlog = self._product.simulated.cluster.nodes, self.backlog
        before = dict(nodes.rows)
        self._product.decide(time, running, world)
        removed = [row for name, row in before.items() if name not in nodes.rows]
        backlog.evict(np.flatnonzero(np.isin(backlog.node, removed)).tolist() if removed else [])
        room = self._room(time)
        backlog.give_way(room)
        backlog.start(room, time)

    def figures(self) -> OfflineFigures:
        return self._meter.figures(self.backlog, self._ends)

    def _room(self, time: int) -> SpareRoom:
        placer = Placer(self._product.snapshot, time)
        return SpareRoom(placer.cluster, placer.model, self._settings)
