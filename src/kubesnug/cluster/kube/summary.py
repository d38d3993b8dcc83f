"""Inodes and PIDs from the kubelets' summaries, through the API server."""

import asyncio
from collections.abc import Iterable

import numpy as np
from msgspec import field

from kubesnug.cluster.kube.client import Kube
from kubesnug.cluster.kube.schema import Part
from kubesnug.core.arrays import Floats
from kubesnug.core.counts import Counts
from kubesnug.core.errors import ServiceError

IN_FLIGHT = 16


class _Disk(Part, frozen=True):
    inodes: int | None = None
    inodes_used: int | None = None


class _Pids(Part, frozen=True):
    curproc: int | None = None
    maxpid: int | None = None


class _NodeStats(Part, frozen=True):
    fs: _Disk = _Disk()
    rlimit: _Pids = _Pids()


class _PodReference(Part, frozen=True):
    namespace: str
    name: str


class _Processes(Part, frozen=True, rename=None):
    process_count: int | None = None


class _PodStats(Part, frozen=True):
    pod_ref: _PodReference
    disk: _Disk = field(name="ephemeral-storage", default=_Disk())
    processes: _Processes = field(name="process_stats", default=_Processes())


class _Summary(Part, frozen=True):
    node: _NodeStats = _NodeStats()
    pods: tuple[_PodStats, ...] | None = None


async def read_summaries(kube: Kube, names: Iterable[str], now: float) -> Counts:
    """A kubelet that does not answer is left out. Raises ServiceError if none does."""
    nodes: dict[str, Floats] = {}
    pods: dict[tuple[str, str], Floats] = {}
    slots, errors = asyncio.Semaphore(IN_FLIGHT), list[ServiceError]()

    async def read(name: str) -> None:
        try:
            async with slots:
                summary = await kube.get(f"/api/v1/nodes/{name}/proxy/stats/summary", _Summary)
        except ServiceError as error:
            errors.append(error)
            return
        disk, pids = summary.node.fs, summary.node.rlimit
        nodes[name] = np.array([[None, disk.inodes_used, pids.curproc], [None, disk.inodes, pids.maxpid]], float)
        for pod in summary.pods or ():
            counts = [None, pod.disk.inodes_used, pod.processes.process_count]
            pods[pod.pod_ref.namespace, pod.pod_ref.name] = np.array(counts, float)

    await asyncio.gather(*map(read, names))
    if errors and not nodes:
        raise errors[0]
    return Counts(now, nodes, pods)
