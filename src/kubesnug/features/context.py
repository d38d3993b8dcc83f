"""What each feature of the live controller is given."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

from kubesnug.cluster.changes import Changes
from kubesnug.cluster.events import Events
from kubesnug.cluster.informers import InformerCache
from kubesnug.cluster.kube.client import Kube
from kubesnug.cluster.kube.size_records import Seal, ensure_seal, new_seal
from kubesnug.cluster.metrics.endpoint import PrometheusEndpoint
from kubesnug.cluster.observer import Observer
from kubesnug.cluster.webhook.admission import Admission
from kubesnug.cluster.webhook.registration import WebhookRegistration
from kubesnug.core.clock import Clock
from kubesnug.core.settings import Settings
from kubesnug.features.placement.controller.executor import GateExecutor
from kubesnug.features.placement.controller.feature import PlacementController


@dataclass(frozen=True, kw_only=True)
class Context:
    kube: Kube  # for reading; writes go through `changes`
    clock: Clock
    cache: InformerCache
    observer: Observer
    changes: Changes
    events: Events
    admission: Admission
    placement: PlacementController
    settings: Settings
    prometheus: PrometheusEndpoint | None
    state_dir: Path  # of the embedded store; made by whoever first writes there
    cluster_id: str  # the uid of kube-system, as several clusters may share a store
    home: str  # the namespace of kubesnug's own records
    registration: WebhookRegistration | None = None  # the webhook's address and certificate
    executor: GateExecutor | None = None  # a standby has none

    async def seal(self) -> Seal:
        """For records of original sizes, which the cache believes from then on. A dry run's own seals nothing."""
        if self.changes.dry_run:
            return new_seal()
        self.cache.trust(seal := await ensure_seal(self.kube, self.home))
        return seal


# Runs until it is cancelled. It starts once the cache is loaded and current use has been asked for.
Feature = Callable[[Context], Awaitable[None]]
