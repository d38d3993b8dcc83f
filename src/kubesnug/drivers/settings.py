"""Everything that a user can set: the shared settings, and each feature's section under its key in the file."""

from typing import Annotated

from kubesnug.model.fields import about
from kubesnug.model.settings import Settings
from kubesnug.model.settings.billing import BillingSettings
from kubesnug.model.settings.colocation import ColocationSettings
from kubesnug.model.settings.dashboard import DashboardSettings
from kubesnug.model.settings.fleet import FleetSettings
from kubesnug.model.settings.leadership import LeadershipSettings
from kubesnug.model.settings.moves import MoveSettings
from kubesnug.model.settings.overcommit import LiveSizingSettings
from kubesnug.model.settings.oversell import OversellSettings
from kubesnug.model.settings.queues import QueueSettings
from kubesnug.model.settings.replicas import ReplicaSettings
from kubesnug.model.settings.sizing import SizingSettings


class OvercommitSettings(LiveSizingSettings, frozen=True, kw_only=True, rename="camel"):
    oversell: OversellSettings = OversellSettings()


class AllSettings(Settings, frozen=True, kw_only=True, rename="camel"):
    sizing: Annotated[SizingSettings, about("Containers' sizes in a plan.")] = SizingSettings()
    overcommit: OvercommitSettings = OvercommitSettings()
    moves: MoveSettings = MoveSettings()
    fleet: FleetSettings = FleetSettings()
    billing: BillingSettings = BillingSettings()
    replicas: ReplicaSettings = ReplicaSettings()
    queues: QueueSettings = QueueSettings()
    colocation: ColocationSettings = ColocationSettings()
    dashboard: DashboardSettings = DashboardSettings()
    leadership: LeadershipSettings = LeadershipSettings()


def switched_off(settings: Settings) -> set[str]:
    """Features, by the names that the controller, `doctor` and the chart's rules share."""
    switches = {
        "sizes": settings.of(LiveSizingSettings).enabled,
        "oversell": settings.of(OversellSettings).enabled,
        "moves": settings.of(MoveSettings).enabled,
        "fleet": settings.of(FleetSettings).enabled,
        "keepBusy": settings.of(FleetSettings).keep_busy,
        "replicas": settings.of(ReplicaSettings).enabled,
        "queues": settings.of(QueueSettings).enabled,
        "colocation": settings.of(ColocationSettings).enabled,
        "metering": settings.of(BillingSettings).enabled,
        "signIn": settings.of(DashboardSettings).enabled and settings.of(DashboardSettings).sign_in,
    }
    return {name for name, on in switches.items() if not on}
