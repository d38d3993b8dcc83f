"""Inodes and PIDs, as a real kubelet reports them."""

import asyncio
from types import SimpleNamespace

import msgspec
import numpy as np

from kubesnug.cluster.kube.summary import read_summaries
from tests.kubelet.real_node import NAME, pod_spec
from tests.support.processes import wait_for


def test_the_counts_of_a_node_and_its_pods_are_read(api, node, elsewhere):
    async def get(_, kind):  # the API server cannot reach a kubelet that listens on loopback
        return msgspec.convert(node.summary(), kind)

    def counts():
        found = asyncio.run(read_summaries(SimpleNamespace(get=get), [NAME], 0))
        return found if np.all(found.pods.get((elsewhere, "idle"), np.zeros(3))[1:] > 0) else None

    api.pod(elsewhere, "idle", **pod_spec(cpu="100m"))
    used, most = wait_for(counts, "the pod's inodes and processes", timeout=90, every=0.5).nodes[NAME][:, 1:]
    assert np.all((used > 0) & (used < most))
