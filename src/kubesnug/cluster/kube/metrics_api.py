"""Current use from metrics.k8s.io, which metrics-server serves."""

from collections.abc import Iterator
from datetime import datetime

from msgspec import field

from kubesnug.cluster.kube.client import Kube
from kubesnug.cluster.kube.kinds import Kind
from kubesnug.cluster.kube.schema import Meta, Object, Part, Quantities
from kubesnug.cluster.kube.watch import list_items
from kubesnug.core.notation import parse_quantity
from kubesnug.core.readings import Reading, Readings
from kubesnug.core.units import RESOURCES, Amount


class _ContainerUsage(Part, frozen=True):
    name: str = ""
    usage: Quantities = field(default_factory=dict)


class _Metrics(Object, frozen=True):
    timestamp: datetime | None = None
    usage: Quantities = field(default_factory=dict)  # of a node
    containers: tuple[_ContainerUsage, ...] = ()  # of a pod


_NODES = Kind("/apis/metrics.k8s.io/v1beta1/nodes", _Metrics)
_PODS = Kind("/apis/metrics.k8s.io/v1beta1/pods", _Metrics)


async def read_metrics_api(kube: Kube) -> Readings:
    nodes, _ = await list_items(kube, _NODES)
    pods, _ = await list_items(kube, _PODS)
    of_pods = [((meta.namespace, meta.name), reading, parts) for meta, reading, parts in _readings(pods)]
    return Readings(
        pods={pod: reading for pod, reading, _ in of_pods},
        nodes={meta.name: reading for meta, reading, _ in _readings(nodes)},
        containers={pod: parts for pod, _, parts in of_pods if len(parts) > 1},
    )


def _readings(items: list[_Metrics]) -> Iterator[tuple[Meta, Reading, dict[str, Amount]]]:
    for item in items:
        written = item.containers or (_ContainerUsage(usage=item.usage),)
        try:
            parts = [Amount(*(parse_quantity(each.usage[name]) for name in RESOURCES)) for each in written]
        except (KeyError, ValueError):  # part of a sample would understate the use
            continue
        usage = Amount(*map(sum, zip(*parts, strict=True)))
        if item.timestamp and all(part.cpu >= 0 and part.memory > 0 for part in parts):
            by_name = {each.name: part for each, part in zip(written, parts, strict=True)}
            yield item.metadata, Reading(item.timestamp.timestamp(), usage), by_name
