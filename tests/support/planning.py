"""Short ways to ask the decisions."""

from functools import cached_property

from kubesnug.app.replay.passes import Passes
from kubesnug.app.settings import AllSettings
from kubesnug.core.objects import InstanceType
from kubesnug.core.snapshot import Snapshot
from kubesnug.core.units import GIB, Amount
from kubesnug.features.moves.decisions.consolidation import consolidate
from kubesnug.features.moves.decisions.relief import relieve
from kubesnug.features.nodes.decisions.fleet import Fleet
from kubesnug.features.placement.decisions import admission
from kubesnug.features.placement.decisions.placer import Placer
from kubesnug.features.sizing.decisions.requests import sizes
from tests.support.builders import NOW

CATALOG = tuple(
    InstanceType(f"size-{cores}", Amount(cores, 4 * cores * GIB), 110, 0.03 * cores) for cores in (2, 4, 8, 16)
)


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
