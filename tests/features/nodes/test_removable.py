import pytest

from kubesnug.core.units import MINUTE
from kubesnug.features.nodes.decisions.removable import RemovableNodes
from kubesnug.features.nodes.settings import FleetSettings
from tests.support.builders import NOW, make_cluster, make_node, make_pod


@pytest.mark.parametrize(
    ("emptied", "last_seen", "scales_down"),
    [
        (["b"], {}, True),
        ([], {}, False),
        (["b"], {"cordoned": True}, False),
        (["b"], {"ready": False}, False),
    ],
    ids=["emptied", "lost with its pods", "removed by hand", "failed"],
)
def test_a_node_that_is_emptied_and_removed_between_two_reconciles_shows_an_autoscaler(emptied, last_seen, scales_down):
    cluster = make_cluster([make_node("a"), make_node("b", **last_seen)], [make_pod(at, node=at) for at in "ab"])
    removable = RemovableNodes(cluster, FleetSettings())

    def observe(minutes):
        removable.follow_emptied(emptied)
        removable.observe(NOW + minutes * MINUTE, set(), set())
        return cluster.scales_down

    assert not observe(0)
    cluster.drop_pod("b")
    cluster.drop_node("b")
    assert [observe(1), observe(2)] == [scales_down] * 2
