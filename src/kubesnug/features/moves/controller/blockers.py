"""What stands in the way of an eviction: budgets, Deployments, Services and recent failures."""

import copy
from typing import Any, Self

from kubesnug.cluster.informers import SharedInformers
from kubesnug.cluster.kube.client import Kube
from kubesnug.cluster.kube.index import Index, by_namespace
from kubesnug.cluster.kube.kinds import SERVICES
from kubesnug.cluster.kube.moves import HASH_LABEL
from kubesnug.cluster.kube.schema import Service
from kubesnug.cluster.kube.watch import Watch

UNEXPECTED = "an unexpected error, which is in kubesnug's log"


class EvictionBlockers:
    """Its owner lists or follows the watches that it needs."""

    def __init__(self, kube: Kube, shared: SharedInformers, retry_after: float) -> None:
        self.budgets, self.deployments = shared.budgets, shared.deployments
        self.services = Index(kube, SERVICES, by_namespace, _if_selecting_by_hash)
        self.watches: list[Watch[Any]] = [self.budgets.watch, self.deployments.watch, self.services.watch]
        self._retry_after, self._clock = retry_after, kube.clock
        self._failures: dict[str, tuple[float, str]] = {}  # by uid, until when each counts; replaced and never edited

    @property
    def current(self) -> bool:
        return all(watch.current for watch in self.watches)

    def snapshot(self) -> Self:
        """For another thread to read."""
        twin = copy.copy(self)
        twin.budgets, twin.deployments = self.budgets.snapshot(), self.deployments.snapshot()
        twin.services = self.services.snapshot()
        return twin

    def note_failure(self, uid: str, cause: str, back_off: float = 0.0) -> None:
        """Other pods are tried for a while."""
        now = self._clock.monotonic()
        recent = {each: failure for each, failure in self._failures.items() if failure[0] > now}
        self._failures = recent | {uid: (now + max(self._retry_after, back_off), cause)}

    def failure(self, uid: str) -> str:
        end, cause = self._failures.get(uid, (0.0, ""))
        return cause if self._clock.monotonic() < end else ""


def _if_selecting_by_hash(service: Service) -> Service | None:
    return service if HASH_LABEL in service.spec.selector else None
