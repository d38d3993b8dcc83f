"""A bare HTTP server stands in for the API server's proxy, with a summary shaped like a real kubelet's."""

import numpy as np
import pytest
from aiohttp import web

from kubesnug.cluster.kube.summary import read_summaries
from kubesnug.core.errors import ServiceError
from tests.cluster.kube.test_client import answering

SUMMARY = {
    "node": {"fs": {"inodes": 1000, "inodesFree": 600, "inodesUsed": 400}, "rlimit": {"maxpid": 500, "curproc": 50}},
    "pods": [
        {
            "podRef": {"name": "web", "namespace": "shop", "uid": "1"},
            "ephemeral-storage": {"inodes": 1000, "inodesUsed": 15},
            "process_stats": {"process_count": 2},
        },
        {"podRef": {"name": "starting", "namespace": "shop", "uid": "2"}},
    ],
}


async def test_inodes_and_pids_are_read_and_what_is_missing_is_not_zero(tmp_path):
    async with answering(tmp_path, web.json_response(SUMMARY), web.Response(status=503)) as kube:
        counts = await read_summaries(kube, ["a", "b"], 0.0)
    np.testing.assert_equal(list(counts.nodes.values()), [[[np.nan, 400, 50], [np.nan, 1000, 500]]])
    np.testing.assert_equal(counts.pods, {("shop", "web"): [np.nan, 15, 2], ("shop", "starting"): [np.nan] * 3})


async def test_a_missing_permission_is_reported(tmp_path):
    async with answering(tmp_path, web.Response(status=403)) as kube:
        with pytest.raises(ServiceError, match="403"):
            await read_summaries(kube, ["a"], 0.0)
