"""Everything that a user can set, with its default.

A field's line here is all that the settings file and docs/settings.md need; `fields.py` has the types. A group of
settings is a nested Struct with `rename="camel"`. Checks across fields raise ValueError in `__post_init__`.
"""

from typing import Annotated

from msgspec import Struct

from kubesnug.model.fields import Duration, OpenPercent, Rate, about
from kubesnug.model.scoring import Pooled, ScoringPolicy
from kubesnug.model.settings.billing import BillingSettings
from kubesnug.model.settings.colocation import ColocationSettings
from kubesnug.model.settings.dashboard import DashboardSettings
from kubesnug.model.settings.fleet import FleetSettings
from kubesnug.model.settings.leadership import LeadershipSettings
from kubesnug.model.settings.moves import MoveSettings
from kubesnug.model.settings.overcommit import OvercommitSettings
from kubesnug.model.settings.queues import QueueSettings
from kubesnug.model.settings.replicas import ReplicaSettings
from kubesnug.model.settings.sizing import SizingSettings
from kubesnug.model.units import GIB, HOUR, MIB, MINUTE, Amount


class Settings(Struct, frozen=True, kw_only=True, rename="camel"):
    cpu_risk: Annotated[OpenPercent, about("The share of pod time that may be spent on a node short of CPU.")] = 0.25
    memory_risk: Annotated[OpenPercent, about("The same for memory, whose overload kills.")] = 0.005
    scoring: Annotated[tuple[ScoringPolicy, ...], about("The policies that rank the safe nodes.")] = (Pooled(),)
    release_after: Annotated[Duration, about("The longest that a pod which waits for a node stays at the gate.")] = (
        3 * MINUTE
    )
    metrics_max_age: Annotated[Duration, about("A node whose last sample is older is judged by requests.")] = 3 * MINUTE
    assumed_size: Annotated[Amount, about("The least that a workload on probation is taken to use.")] = Amount(
        0.25, GIB / 2
    )
    probation: Annotated[Duration, about("For how much measured time a workload counts as what it declares.")] = (
        2 * HOUR
    )
    probation_when_waiting: Annotated[Duration, about("The same while its replicas wait for room.")] = 2 * MINUTE
    min_requests: Annotated[Amount, about("No request is set below this.")] = Amount(0.001, 4 * MIB)
    moves_a_day: Annotated[Rate, about("The moves that an average pod may bear in a day.")] = 0.6
    resizes_a_day: Annotated[Rate, about("The same for changes of its requests.")] = 4.0
    move_cooldown: Annotated[Duration, about("How long a pod stays before it may move to save money.")] = 15 * MINUTE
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

    @property
    def switched_off(self) -> set[str]:
        """Features, by the names that the controller, `doctor` and the chart's rules share."""
        switches = {
            "sizes": self.overcommit.enabled,
            "oversell": self.overcommit.oversell.enabled,
            "moves": self.moves.enabled,
            "fleet": self.fleet.enabled,
            "keepBusy": self.fleet.keep_busy,
            "replicas": self.replicas.enabled,
            "queues": self.queues.enabled,
            "colocation": self.colocation.enabled,
            "metering": self.billing.enabled,
            "signIn": self.dashboard.enabled and self.dashboard.sign_in,
        }
        return {name for name, on in switches.items() if not on}

    def __post_init__(self) -> None:
        names = [policy.name for policy in self.scoring]
        if twice := sorted({name for name in names if names.count(name) > 1}):
            raise ValueError(f"scoring names {twice[0]} twice")
        if not any(policy.weight for policy in self.scoring):
            raise ValueError("scoring needs a policy with a weight above 0")
