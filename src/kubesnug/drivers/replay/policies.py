"""The policies that a replay can run, by name."""

from collections.abc import Sequence

from msgspec.structs import replace

from kubesnug.drivers.replay.peers import PEERS
from kubesnug.drivers.replay.product import Product
from kubesnug.drivers.replay.world import Policy
from kubesnug.drivers.settings import AllSettings
from kubesnug.model.arrays import Floats
from kubesnug.model.objects import Shape
from kubesnug.model.prices import is_spot
from kubesnug.model.scenario import RealCluster
from kubesnug.model.scoring import POLICIES as SCORING_POLICIES

DEFAULT_POLICY = "pooled"
POLICIES = (DEFAULT_POLICY, *PEERS, *(name for name in SCORING_POLICIES if name != DEFAULT_POLICY))


def make_policy(
    name: str,
    workloads: Sequence[str],
    declared: Floats,
    catalog: Sequence[Shape],
    settings: AllSettings,
    real: RealCluster | None = None,
) -> Policy:
    """`pooled` is kubesnug as configured. A scoring policy is kubesnug with that score alone choosing the nodes."""
    if name in PEERS:
        return PEERS[name](declared, [shape for shape in catalog if not is_spot(shape)])
    if name != DEFAULT_POLICY:
        configured = next((each for each in settings.scoring if each.name == name), None)
        settings = replace(settings, scoring=(configured or SCORING_POLICIES[name](),))
    return Product(workloads, declared, catalog, settings, real)
