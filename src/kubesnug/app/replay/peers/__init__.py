"""Other tools' default rules, as baselines."""

from collections.abc import Callable, Sequence

from kubesnug.app.replay.peers.by_requests import Declared, Krr, Vpa
from kubesnug.app.replay.peers.thresholds import Thresholds
from kubesnug.app.replay.world import Policy
from kubesnug.core.arrays import Floats
from kubesnug.core.objects import InstanceType

# Each is made from the declared requests, [workload, resource], and the catalog.
PEERS: dict[str, Callable[[Floats, Sequence[InstanceType]], Policy]] = {
    "declared": Declared,
    "vpa": Vpa,
    "krr": Krr,
    "thresholds": Thresholds,
}
