"""Follows the objects that bound pods' sizes. Any thread may read it."""

from collections.abc import Mapping
from typing import Any

import msgspec

from kubesnug.adapters.kube.client import Kube
from kubesnug.adapters.kube.hpa import HOLD, Hold
from kubesnug.adapters.kube.index import Index, by_namespace, by_path, whole
from kubesnug.adapters.kube.kinds import Kind
from kubesnug.adapters.kube.schema import Meta, Object
from kubesnug.adapters.kube.sizes.hpa_targets import LIVE_HPAS, LiveHpa
from kubesnug.adapters.kube.sizes.resize import HOSTS, Support, read_support
from kubesnug.adapters.kube.sizes.wishes import read_wishes
from kubesnug.adapters.kube.surroundings import Surroundings
from kubesnug.adapters.kube.watch import follow_all
from kubesnug.adapters.kube.workloads import listing
from kubesnug.adapters.kube.workloads.bounds import read_limit_range, read_quota
from kubesnug.adapters.tasks import all_of
from kubesnug.model.objects import Workload
from kubesnug.model.resizing import Wishes
from kubesnug.model.sizing import LimitRange, Quota

OWNERS = ("Deployment", "StatefulSet", "DaemonSet", "CronJob")


class Rules:
    def __init__(self, kube: Kube, around: Surroundings) -> None:
        self.support = Support()
        self.hpas = Index(kube, LIVE_HPAS, lambda hpa: hpa.workload, whole)
        self.hosts = Index(kube, HOSTS, by_path, whole)
        self._kube, self._around = kube, around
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

    def wishes(self, workload: Workload, pod: Meta, defaults: Mapping[str, str]) -> Wishes:
        """The workload's annotations win over its pods', as they can change without a roll-out. Raises ValueError."""
        around, owner = self._around, pod.controller
        if workload.kind in self._owners:
            own = list(self._owners[workload.kind][f"{workload.namespace}/{workload.name}"])
        elif owner:  # a Rollout copies its annotations to its ReplicaSet
            known = {"ReplicaSet": around.replica_sets, "Job": around.jobs}.get(owner.kind, {})
            own = [known.get(f"{workload.namespace}/{owner.name}", Object()).metadata.annotations]
        else:
            own = []
        namespace = around.namespaces.get(workload.namespace, Object())
        return read_wishes(defaults, namespace.metadata.annotations, pod.annotations, *own)


def policy_sets_targets(hpa: LiveHpa) -> bool:
    """Whether a ReplicaPolicy writes this HPA's metrics. It would undo any change to them."""
    try:
        text = hpa.metadata.annotations.get(HOLD)
        hold = None if text is None else msgspec.json.decode(text, type=Hold)
    except (msgspec.DecodeError, RecursionError):
        return True
    return hold is not None and "metrics" in hold.applied
