"""Lists what a plan reads, as far as the user may."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import quote

from kubesnug.cluster.kube import kinds
from kubesnug.cluster.kube.budgets import BUDGETS, Budget
from kubesnug.cluster.kube.client import ApiError, Kube
from kubesnug.cluster.kube.hpa import HPAS, Hpa
from kubesnug.cluster.kube.kinds import Item, Kind
from kubesnug.cluster.kube.listers import Listers
from kubesnug.cluster.kube.schema import KubeNode, Object, Service
from kubesnug.cluster.kube.watch import is_not_installed, list_items
from kubesnug.cluster.tasks import all_of, together
from kubesnug.features.sizing.kube.vpas import VPAS, Vpa
from kubesnug.features.sizing.kube.workloads.schema import Controller, KubeLimitRange, KubeQuota, RunPod

CONTROLLERS = {
    "Deployment": Kind("/apis/apps/v1/deployments", Controller),
    "StatefulSet": Kind("/apis/apps/v1/statefulsets", Controller),
    "DaemonSet": Kind("/apis/apps/v1/daemonsets", Controller),
    "Job": Kind("/apis/batch/v1/jobs", Controller),
    "CronJob": Kind("/apis/batch/v1/cronjobs", Controller),
    "Rollout": Kind("/apis/argoproj.io/v1alpha1/rollouts", Controller),
}
PODS = Kind(kinds.PODS.path, RunPod, kinds.PODS.field_selector)
LIMIT_RANGES = Kind("/api/v1/limitranges", KubeLimitRange)
QUOTAS = Kind("/api/v1/resourcequotas", KubeQuota)
AT_ONCE = 8


class Listing(NamedTuple):
    controllers: dict[str, list[Controller]]  # by kind
    pods: list[RunPod]
    nodes: list[KubeNode]
    hpas: list[Hpa]
    limit_ranges: list[KubeLimitRange]
    quotas: list[KubeQuota]
    listers: Listers
    forbidden: frozenset[str]  # resources, by their plural names
    budgets: Sequence[Budget] = ()
    vpas: Sequence[Vpa] = ()
    services: Sequence[Service] = ()


async def list_objects(kube: Kube, namespaces: Sequence[str]) -> Listing:
    """Without `namespaces`, all are listed."""
    lister = _Lister(kube, namespaces)
    async with together() as group:
        pods, nodes = group.create_task(lister.namespaced(PODS)), group.create_task(lister.all(kinds.NODES))
        controllers = group.create_task(all_of(map(lister.namespaced, CONTROLLERS.values())))
        hpas, quotas = group.create_task(lister.namespaced(HPAS)), group.create_task(lister.namespaced(QUOTAS))
        limit_ranges = group.create_task(lister.namespaced(LIMIT_RANGES))
        budgets, vpas = group.create_task(lister.namespaced(BUDGETS)), group.create_task(lister.namespaced(VPAS))
        services = group.create_task(lister.namespaced(kinds.SERVICES))
        listers = group.create_task(lister.listers())
    by_kind = dict(zip(CONTROLLERS, controllers.result(), strict=True))
    listers.result().jobs.update(_by_path(by_kind["Job"]))
    return Listing(
        controllers=by_kind,
        pods=pods.result(),
        nodes=nodes.result(),
        hpas=hpas.result(),
        limit_ranges=limit_ranges.result(),
        quotas=quotas.result(),
        listers=listers.result(),
        forbidden=frozenset(lister.forbidden),
        budgets=budgets.result(),
        vpas=vpas.result(),
        services=services.result(),
    )


class _Lister:
    def __init__(self, kube: Kube, namespaces: Sequence[str]) -> None:
        self._kube, self._namespaces = kube, [quote(name, safe="") for name in namespaces]
        self._turns = asyncio.Semaphore(AT_ONCE)
        self.forbidden: set[str] = set()

    async def listers(self) -> Listers:
        async with together() as group:
            namespaces = group.create_task(self._namespace_objects())
            replica_sets = group.create_task(self.namespaced(kinds.REPLICA_SETS))
            claims = await self.namespaced(kinds.CLAIMS)
            volumes = await self.all(kinds.VOLUMES) if claims else []
        found = _by_path(namespaces.result()), _by_path(replica_sets.result())
        return Listers(*found, claims=_by_path(claims), volumes=_by_path(volumes))

    async def namespaced(self, kind: Kind[Item]) -> list[Item]:
        root, _, plural = kind.path.rpartition("/")
        paths = [f"{root}/namespaces/{name}/{plural}" for name in self._namespaces] or [kind.path]
        return [item for found in await all_of(self.all(replace(kind, path=path)) for path in paths) for item in found]

    async def all(self, kind: Kind[Item]) -> list[Item]:
        async with self._turns:
            try:
                return (await list_items(self._kube, kind))[0]
            except ApiError as error:
                if not await is_not_installed(self._kube, kind, error):
                    self._excuse(error, kind.path.rpartition("/")[2])
                return []

    async def _namespace_objects(self) -> list[Object]:
        if not self._namespaces:
            return await self.all(kinds.NAMESPACES)
        found = []
        for name in self._namespaces:
            try:
                found.append(await self._kube.get(f"{kinds.NAMESPACES.path}/{name}", Object))
            except ApiError as error:
                self._excuse(error, "namespaces")
        return found

    def _excuse(self, error: ApiError, plural: str) -> None:
        if error.status == HTTPStatus.FORBIDDEN:
            self.forbidden.add(plural)
        elif error.status != HTTPStatus.NOT_FOUND:
            raise error


def _by_path(items: Sequence[Item]) -> dict[str, Item]:
    return {item.metadata.path: item for item in items}
