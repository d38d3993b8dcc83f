"""File descriptors, inodes and PIDs: of nodes from node-exporter, and of pods from cAdvisor."""

from collections import defaultdict
from collections.abc import Collection

import numpy as np

from kubesnug.cluster.metrics.answers import AnswerSeries
from kubesnug.cluster.metrics.batches import Batches
from kubesnug.cluster.metrics.client import Client
from kubesnug.cluster.metrics.grid import Grid
from kubesnug.cluster.metrics.nodes import NodeNames
from kubesnug.cluster.metrics.promql import Selection
from kubesnug.cluster.metrics.reader import RECENT
from kubesnug.cluster.metrics.sources import Source, find_sources, require_one_cluster
from kubesnug.cluster.tasks import all_of
from kubesnug.core.arrays import Floats
from kubesnug.core.counts import FILE_DESCRIPTORS, INODES, PIDS, Counts
from kubesnug.core.objects import Node
from kubesnug.core.units import MINUTE

# Where pods' files are kept. The root of some node images is a small, full and read-only disk, which is left out.
_MOUNTS = 'mountpoint=~"/|/var|/var/lib|/var/lib/(kubelet|containerd|containers|docker)|/mnt/stateful_partition"'
# Each is what is in use and the most that can be, with the same labels. Of several for a node, the fullest counts.
_OF_NODES = (
    (FILE_DESCRIPTORS, "node_filefd_allocated{%(all)s}", "node_filefd_maximum{%(all)s}"),
    (PIDS, "node_processes_threads{%(all)s}", "node_processes_max_threads{%(all)s}"),
    (PIDS, "node_processes_threads{%(all)s}", "node_processes_max_processes{%(all)s}"),
    (
        INODES,
        "node_filesystem_files{%(disks)s} - node_filesystem_files_free{%(disks)s}"
        " unless node_filesystem_readonly{%(disks)s} == 1",
        "node_filesystem_files{%(disks)s}",
    ),
)
_OF_CONTAINERS = {FILE_DESCRIPTORS: "container_file_descriptors", PIDS: "container_threads"}


async def read_counts(client: Client, nodes: Collection[Node], now: float, pods_from: float) -> Counts:
    """Pods are asked about only when some node has used the share `pods_from` of something."""
    batches = Batches(client)
    of_nodes = await _of_nodes(batches, nodes, now)
    if not any((used >= pods_from * most).any() for used, most in of_nodes.values()):
        return Counts(now, of_nodes)
    of_pods: defaultdict[tuple[str, str], Floats] = defaultdict(lambda: np.full(3, np.nan))
    for source in (await find_sources(batches, Grid.before(now + MINUTE, RECENT, MINUTE))).sources:
        for kind, metric in _OF_CONTAINERS.items():
            for each in await _pod_sums(batches, source, metric, now):
                of_pods[source.layout.place(each.labels)[:2]][kind] = each.values[0]
    return Counts(now, of_nodes, dict(of_pods))


async def _of_nodes(batches: Batches, nodes: Collection[Node], now: float) -> dict[str, Floats]:
    async def ask(query: str) -> list[AnswerSeries]:
        def filled(part: Selection) -> str:
            return query % {"all": ",".join(part.matchers), "disks": ",".join((*part.matchers, _MOUNTS))}

        return await batches.instant(filled, batches.cluster, now)

    names = NodeNames(nodes, batches.endpoint.label_names.get("node"))
    counts: defaultdict[str, Floats] = defaultdict(lambda: np.full((2, 3), np.nan))
    for kind, *queries in _OF_NODES:
        used, limits = await all_of(map(ask, queries))
        require_one_cluster(batches, [each.labels for each in used])
        most = {_identity(each): each.values[0] for each in limits if each.values[0] > 0}
        for each in used:
            if (node := names.find(each.labels)) and (limit := most.get(_identity(each))):
                known = counts[node.name][:, kind]
                if not known[0] / known[1] >= each.values[0] / limit:
                    known[:] = each.values[0], limit
    return dict(counts)


async def _pod_sums(batches: Batches, source: Source, metric: str, now: float) -> list[AnswerSeries]:
    def query(part: Selection) -> str:
        return f"sum by ({','.join(source.layout[:2])}) (max by ({','.join(source.layout)}) ({part.of(metric)}))"

    return await batches.instant(query, source.selection, now)


def _identity(series: AnswerSeries) -> frozenset[tuple[str, str]]:
    return frozenset(each for each in series.labels.items() if each[0] != "__name__")
