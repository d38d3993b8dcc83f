"""Short ways to ask the decisions."""

from functools import cached_property

from kubesnug.decisions.fleet.fleet import Fleet
from kubesnug.decisions.forecast.snapshot import Snapshot
from kubesnug.decisions.placement import admission
from kubesnug.decisions.placement.placer import Placer
from kubesnug.decisions.rebalance.consolidation import consolidate
from kubesnug.decisions.rebalance.relief import relieve
from kubesnug.decisions.sizing.requests import sizes
from kubesnug.drivers.replay.passes import Passes
from kubesnug.drivers.settings import AllSettings
from kubesnug.model.objects import Shape
from kubesnug.model.units import GIB, Amount
from tests.support.builders import NOW

CATALOG = tuple(Shape(f"size-{cores}", Amount(cores, 4 * cores * GIB), 110, 0.03 * cores) for cores in (2, 4, 8, 16))


class Planner(Snapshot):
    """A snapshot with each feature's decision as a method."""

    def placer(self, now):
        return Placer(self, now)

    def admit(self, rows, now):
        placer = self.placer(now)
        return [admission.admit(placer, int(row)) for row in rows]

    def explain(self, row, now):
        return self.placer(now).explain(row)

    def sizes(self, now):
        return sizes(self, now)

    def relieve(self, now):
        return relieve(self.placer(now), Fleet(self))

    def consolidate(self, now):
        return consolidate(self.placer(now), Fleet(self))

    def decide(self, now):
        return self._passes.decide(now)

    @cached_property
    def _passes(self):
        return Passes(self)


def make_planner(cluster, catalog=(), now=NOW, **settings):
    planner = Planner(cluster, AllSettings(**settings), catalog)
    planner.observe(now)
    return planner


def admit(planner, pod, now=NOW):
    return planner.admit([planner.cluster.put_pod(pod, now)], now)[0]


def only(kind, actions):
    return [action for action in actions if isinstance(action, kind)]
