"""An app, the ways to it while it sleeps, and what is recorded of it."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Literal, NamedTuple

from msgspec import Struct

from kubesnug.core.objects import Workload
from kubesnug.core.reasons import ReasonCode, Why
from kubesnug.core.units import NOTHING, Amount


class SleepReason(ReasonCode):
    """Users' alerts and scripts match these values, so they never change."""

    # Why an app sleeps or wakes.
    IDLE = "Idle"
    SCHEDULE = "Schedule"
    REQUESTED = "Requested"
    EXPECTED = "RequestExpected"
    CHANGED = "Changed"
    PAUSED = "Paused"
    NOT_OPTED_IN = "NotOptedIn"
    # Why it stays up for now.
    IN_USE = "InUse"
    NO_DATA = "NoData"
    ROLLOUT = "RolloutInProgress"
    NO_ACTIVATOR = "NoActivator"
    NO_PORT = "NoPort"
    STOPPED = "Stopped"
    # Why it stays up until something is changed.
    OPEN_CONNECTIONS = "OpenConnections"
    OWN_WORK = "OwnWork"
    NO_SERVICE = "NoService"
    HEADLESS = "HeadlessService"
    NOT_TCP = "NotTCP"
    SHARED_SERVICE = "SharedService"
    LOCAL_TRAFFIC = "LocalTrafficPolicy"
    DIRECT_TO_PODS = "DirectToPods"
    NETWORK_POLICY = "NetworkPolicy", "a network policy keeps it from sleeping"
    MESH = "Mesh"
    GITOPS = "GitOps"
    OTHER_CONTROLLER = "OtherController"
    LOCAL_DATA = "LocalData"
    DO_NOT_DISRUPT = "DoNotDisrupt"


class SleepState(StrEnum):
    AWAKE = "Awake"
    FALLING_ASLEEP = "FallingAsleep"
    ASLEEP = "Asleep"
    WAKING = "Waking"


class RoutePort(Struct, frozen=True, omit_defaults=True):
    """One port of a Service."""

    name: str
    number: int
    target: int | str  # on a pod, by number or by name
    app_protocol: str | None = None
    listen: int = 0  # the activators' port for it, which is all that tells them whose a connection is


class Route(Struct, frozen=True):
    """A Service that leads to the activators while its app sleeps."""

    service: str
    uid: str
    families: tuple[str, ...]  # IPv4, IPv6
    selector: Mapping[str, str]
    ports: tuple[RoutePort, ...]


class App(Struct, frozen=True, kw_only=True):
    """A Deployment, StatefulSet or CronJob, and how it may sleep."""

    workload: Workload
    replicas: int  # while it is awake
    opted_in: bool
    by_idleness: bool  # and not only by schedule
    with_namespace: bool  # its schedule is that of its whole namespace
    services: tuple[Route, ...]  # all that select its pods
    routes: tuple[Route, ...]  # those that an activator may stand in for
    pinned: Why | None  # why it may not be scaled to zero at all
    unwakeable: Why | None  # why some request would not wake it
    despite: frozenset[str]  # the reasons that its owner has waived, in lower case

    @property
    def obstacle(self) -> Why | None:
        """To sleep by idleness."""
        return self.pinned or self.unwakeable

    @property
    def follows(self) -> bool:
        """Out of hours it wakes with the others of its namespace, which may need it."""
        return self.with_namespace and self.unwakeable is not None and self.workload.kind != "CronJob"


class ActivityForecast(NamedTuple):
    """What the readings say of one app."""

    read_until: float  # the end of the last minute with a reading
    last_request: float  # the end of the last minute with a counted request
    stay_up: bool  # the forecast, if it is awake
    wake_up: bool  # and if it is asleep
    own_work: bool
    open_connections: bool
    uncounted_traffic: bool = False  # it has received more than its quiet level, with no counted request


class SleepRecord(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The leader writes it, and the activators, the dashboard and `sleep status` read it."""

    version: Literal[1]
    workload: Workload
    state: SleepState = SleepState.AWAKE
    since: float = 0.0
    reason: SleepReason = SleepReason.NO_DATA
    detail: str = ""
    routes: tuple[Route, ...] = ()  # kept while it is awake, so that its ports are given to no other app
    follows: bool = False
    generation: int = 0  # of the workload as it was put to sleep
    pod_requests: Amount = NOTHING  # of one replica
    on_tainted_nodes: bool = False  # so the room that is kept for wake-ups would not serve it
    uncounted_traffic: bool = False  # ever
    requested: bool = False  # a connection has woken it, so its traffic does come through its Services
    woken_at: float = 0.0  # the last time that it was woken, or kept from falling asleep
    woken_by: SleepReason | None = None
    wake_ups: int = 0
    wake_seconds: float | None = None  # until a pod was Ready, the last time
