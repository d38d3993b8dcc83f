"""What each feature of the live controller is given."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path

from kubesnug.adapters.kube.client import Kube
from kubesnug.adapters.kube.sizes.originals import Seal, ensure_seal, new_seal
from kubesnug.adapters.metrics.endpoint import Endpoint
from kubesnug.drivers.control.changes import Changes
from kubesnug.drivers.control.events import Events
from kubesnug.drivers.control.fleet.board import Board
from kubesnug.drivers.control.gate.executor import Executor
from kubesnug.drivers.control.gate.gatekeeper import Gatekeeper
from kubesnug.drivers.control.state.mirror import Mirror
from kubesnug.drivers.control.state.observer import Observer
from kubesnug.drivers.control.webhook.admission import Admission
from kubesnug.drivers.control.webhook.doorway import Doorway
from kubesnug.model.settings import Settings


@dataclass(frozen=True, kw_only=True)
class Context:
    kube: Kube  # for reading; writes go through `changes`
    mirror: Mirror
    observer: Observer
    changes: Changes
    events: Events
    admission: Admission
    gatekeeper: Gatekeeper
    settings: Settings
    board: Board = field(default_factory=Board)
    prometheus: Endpoint | None
    state_dir: Path  # of the embedded store; made by whoever first writes there
    cluster_id: str  # the uid of kube-system, as several clusters may share a store
    home: str  # the namespace of kubesnug's own records
    doorway: Doorway | None = None  # the webhook's address and certificate
    executor: Executor | None = None  # a standby has none

    async def seal(self) -> Seal:
        """For records of original sizes, which the mirror believes from then on. A dry run's own seals nothing."""
        if self.changes.dry_run:
            return new_seal()
        self.mirror.trust(seal := await ensure_seal(self.kube, self.home))
        return seal


# Runs until it is cancelled. It starts once the mirror is loaded and current use has been asked for.
Feature = Callable[[Context], Awaitable[None]]
