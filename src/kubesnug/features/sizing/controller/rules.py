"""Follows the objects that bound pods' sizes. Any thread may read it."""

from collections.abc import Mapping
from typing import Any

import msgspec

from kubesnug.cluster.kube.client import Kube
from kubesnug.cluster.kube.hpa import HPAS, Hpa
from kubesnug.cluster.kube.index import Index, by_namespace, by_path, whole
from kubesnug.cluster.kube.kinds import Kind
from kubesnug.cluster.kube.listers import Listers
from kubesnug.cluster.kube.schema import Meta, Object
from kubesnug.cluster.kube.watch import follow_all
from kubesnug.cluster.tasks import all_of
from kubesnug.core.objects import Workload
from kubesnug.features.sizing.kube.resize import HOSTS, Support, read_support
from kubesnug.features.sizing.kube.resource_policy import read_resource_policy
from kubesnug.features.sizing.kube.workloads import listing
from kubesnug.features.sizing.kube.workloads.bounds import read_limit_range, read_quota
from kubesnug.features.sizing.model.records import ResourcePolicy
from kubesnug.features.sizing.model.workloads import LimitRange, Quota

OWNERS = ("Deployment", "StatefulSet", "DaemonSet", "CronJob")


class SizingListers:
    def __init__(self, kube: Kube, listers: Listers) -> None:
        self.support = Support()
        self.hpas = Index(kube, HPAS, lambda hpa: hpa.workload, whole)
        self.hosts = Index(kube, HOSTS, by_path, whole)
        self._kube, self._listers = kube, listers
        self._ranges = Index(kube, listing.LIMIT_RANGES, by_namespace, read_limit_range)
        # Scopes are not matched, so a raise must fit every quota of its namespace.
        self._quotas = Index(kube, listing.QUOTAS, by_namespace, read_quota)
        self._owners = {
            kind: Index(
                kube, Kind(listing.CONTROLLERS[kind].path, Object), by_path, lambda each: each.metadata.annotations
            )
            for kind in OWNERS
        }
        indexes: list[Index[Any, Any]] = [self.hpas, self.hosts, self._ranges, self._quotas, *self._owners.values()]
        self._watches = [index.watch for index in indexes]

    @property
    def current(self) -> bool:
        return all(watch.current for watch in self._watches)

    async def load(self) -> None:
        self.support = await read_support(self._kube)
        await all_of(watch.list() for watch in self._watches)

    async def follow(self) -> None:
        await follow_all(self._watches)

    def limit_ranges(self, namespace: str) -> tuple[LimitRange, ...]:
        return tuple(item for items in self._ranges[namespace] for item in items)

    def quotas(self, namespace: str) -> tuple[Quota, ...]:
        return tuple(self._quotas[namespace])

    def resource_policy(self, workload: Workload, pod: Meta, defaults: Mapping[str, str]) -> ResourcePolicy:
        """The workload's annotations win over its pods', as they can change without a roll-out. Raises ValueError."""
        listers, owner = self._listers, pod.controller
        if workload.kind in self._owners:
            own = list(self._owners[workload.kind][f"{workload.namespace}/{workload.name}"])
        elif owner:  # a Rollout copies its annotations to its ReplicaSet
            known = {"ReplicaSet": listers.replica_sets, "Job": listers.jobs}.get(owner.kind, {})
            own = [known.get(f"{workload.namespace}/{owner.name}", Object()).metadata.annotations]
        else:
            own = []
        namespace = listers.namespaces.get(workload.namespace, Object())
        return read_resource_policy(defaults, namespace.metadata.annotations, pod.annotations, *own)


def policy_sets_targets(hpa: Hpa) -> bool:
    """Whether a ReplicaPolicy writes this HPA's metrics. It would undo any change to them."""
    try:
        hold = hpa.hold
    except msgspec.DecodeError:
        return True
    return hold is not None and "metrics" in hold.applied
