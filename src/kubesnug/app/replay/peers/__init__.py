"""Other tools' default rules, as baselines."""

from kubesnug.app.replay.peers.baseline import MakeRule
from kubesnug.app.replay.peers.by_requests import Declared, Krr, VpaRule
from kubesnug.app.replay.peers.thresholds import Thresholds

PEERS: dict[str, MakeRule] = {"declared": Declared, "vpa": VpaRule, "krr": Krr, "thresholds": Thresholds}
