"""What a check is given, and what it reports."""

from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from kubesnug.app.plan.model import Inventory
from kubesnug.cluster.kube.client import Kube
from kubesnug.cluster.metrics.access import PrometheusAccess
from kubesnug.cluster.metrics.endpoint import PrometheusEndpoint
from kubesnug.core.prices import PriceList
from kubesnug.core.settings import Settings


class CheckStatus(StrEnum):
    OK = "ok"
    WARNING = "warning"  # kubesnug works, but does less
    FAILURE = "failure"


class Finding(NamedTuple):
    check: str
    status: CheckStatus
    detail: str
    fix: str = ""


@dataclass
class CheckContext:
    """Checks fill in the last fields for later ones. A check that lacks what it needs reports nothing."""

    prometheus: PrometheusAccess
    settings: Settings
    prices: PriceList
    namespaces: tuple[str, ...]
    now: float
    kube: Kube | None = None
    inventory: Inventory | None = None
    endpoint: PrometheusEndpoint | None = None


class Check(NamedTuple):
    name: str
    run: Callable[[CheckContext], AsyncIterator[Finding]]
    fix: str  # for the failure that a KubesnugError from `run` becomes
