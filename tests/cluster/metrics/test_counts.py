import numpy as np

from kubesnug.cluster.metrics.client import Client
from kubesnug.cluster.metrics.counts import read_counts
from tests.support.builders import make_node
from tests.support.prometheus import Series
from tests.support.series import container, relabelled, sandbox
from tests.support.store import NOW, TIMES

NODES = [make_node("node-1", addresses=("10.0.0.1",)), make_node("silent")]


def exported(metrics, **labels):
    return [Series(name, {"instance": "10.0.0.1:9100", **labels}, TIMES, value) for name, value in metrics.items()]


def disk(mountpoint, files, free, readonly=0):
    metrics = {"node_filesystem_files": files, "node_filesystem_files_free": free, "node_filesystem_readonly": readonly}
    return exported(metrics, mountpoint=mountpoint)


async def read(store, pods_from):
    client = Client(store.access().endpoint())
    try:
        return await read_counts(client, NODES, NOW, pods_from)
    finally:
        await client.close()


async def test_a_node_is_read_against_its_tightest_limit_and_its_fullest_disk_for_pods(store):
    limits = {"node_filefd_maximum": 1000, "node_processes_max_threads": 500, "node_processes_max_processes": 9000}
    store.add(exported({"node_filefd_allocated": 900, "node_processes_threads": 50, **limits}))
    store.add(
        disk("/", 10, 0, readonly=1), disk("/boot", 10, 0), disk("/var", 100, 90), disk("/var/lib/kubelet", 80, 20)
    )
    counts = await read(store, 0.95)
    assert {name: each.tolist() for name, each in counts.nodes.items()} == {"node-1": [[900, 60, 50], [1000, 80, 500]]}


async def test_pods_are_read_only_near_a_threshold_and_each_container_counts_once(store):
    store.add(exported({"node_filefd_allocated": 900, "node_filefd_maximum": 1000}))
    for own in (container("web", TIMES), container("web", TIMES, name="proxy"), sandbox("web", TIMES)):
        counted = [Series("container_file_descriptors", own[0].labels, TIMES, 100)]
        store.add(own, *(relabelled(counted, replica=replica) for replica in "ab"))
    assert not (await read(store, 0.95)).pods
    counts = await read(store, 0.85)
    np.testing.assert_equal(counts.pods, {("shop", "web"): [200, np.nan, np.nan]})
    np.testing.assert_equal(counts.nodes["node-1"][0], [900, np.nan, np.nan])
