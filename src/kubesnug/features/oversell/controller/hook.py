"""The webhook's answer to an update of a node's status.

A kubelet writes its real allocatable back every ten seconds. The answer restores what the node's own record says and
reads nothing else, so it is right in any replica and from the first moment after a start.
"""

from collections.abc import Mapping

import msgspec

from kubesnug.cluster.kube.node_record import ANNOTATION, current_record, stored_record
from kubesnug.cluster.kube.schema import KubeNode
from kubesnug.core.units import RESOURCES


def hold_allocatable(proposed: bytes) -> list[Mapping[str, object]]:
    """JSON Patch operations for the node as it is about to be stored."""
    node = msgspec.json.decode(proposed, type=KubeNode)
    allocatable = node.status.allocatable
    if stored_record(node) is None or not allocatable.keys() >= set(RESOURCES):
        return []
    try:
        record = current_record(node)
    except ValueError:
        return []
    return [
        {"op": "add", "path": "/status/allocatable", "value": allocatable | record.advertised},
        {"op": "add", "path": f"/metadata/annotations/{ANNOTATION.replace('/', '~1')}", "value": record.encode()},
    ]
