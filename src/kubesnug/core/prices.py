"""What machines cost. A price that nobody stated is always marked as guessed."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from statistics import median
from typing import Literal, NamedTuple

from msgspec import Struct

from kubesnug.core.errors import InputError
from kubesnug.core.notation import quote
from kubesnug.core.objects import InstanceType, Node
from kubesnug.core.units import GIB, Amount

Rate = Literal["on_demand", "spot", "monthly", "yearly"]

PRICE_ANNOTATION = "kubesnug.io/hourly-price"
TYPE_LABELS = ("node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type")
REGION_LABEL, ZONE_LABEL = "topology.kubernetes.io/region", "topology.kubernetes.io/zone"
SPOT_LABELS = {
    "karpenter.sh/capacity-type": "spot",
    "eks.amazonaws.com/capacityType": "spot",
    "cloud.google.com/gke-spot": "true",
    "cloud.google.com/gke-preemptible": "true",
    "kubernetes.azure.com/priority": "spot",
    "kubernetes.azure.com/scalesetpriority": "spot",
}
RESERVED_LABELS = {"karpenter.sh/capacity-type": "reserved", "eks.amazonaws.com/capacityType": "capacity_block"}

# US dollars an hour, near Google Cloud's e2 machines in us-central1. A catalog rescales them to its own level.
CORE_HOUR, GIB_HOUR = 0.0218, 0.0029
SPOT_OVER_ON_DEMAND = 0.4
MOST_REGIONS_SHOWN = 8


class Price(NamedTuple):
    hourly: float
    guessed: bool
    basis: str  # where it comes from, in words


class ListedType(Struct, frozen=True, kw_only=True):
    """A catalog's row. Rates are per hour, and None where it states none. An empty region or zone means any."""

    name: str
    capacity: Amount
    allocatable: Amount
    slots: int = 110
    gpus: float = 0.0
    region: str = ""
    zone: str = ""
    on_demand: float | None = None
    spot: float | None = None
    monthly: float | None = None
    yearly: float | None = None


class PriceList:
    """With no offers, it guesses every price."""

    def __init__(self, offers: Iterable[ListedType] = (), currency: str = "", source: str = "the catalog") -> None:
        self.offers, self.source = tuple(offers), source
        self.currency = currency if self.offers else "USD"  # empty when a catalog does not say
        self._by_type: defaultdict[str, list[ListedType]] = defaultdict(list)
        for offer in self.offers:
            self._by_type[offer.name.lower()].append(offer)

    @cached_property
    def regions(self) -> list[str]:
        return sorted({offer.region for offer in self.offers} - {""})

    def check_region(self, region: str) -> None:
        """Refuse a region that the catalog lacks, or none where it has several."""
        shown = ", ".join(map(quote, self.regions[:MOST_REGIONS_SHOWN]))
        shown += ", ..." * (len(self.regions) > MOST_REGIONS_SHOWN)
        if not region and len(self.regions) > 1:
            raise InputError(self.source, f"has {len(self.regions)} regions, so one must be chosen: {shown}")
        if region and region.lower() not in self.regions and all(offer.region for offer in self.offers) and shown:
            raise InputError(self.source, f"has no region {quote(region)}; it has {shown}")

    def shapes(
        self, region: str = "", zone: str = "", rate: Rate = "on_demand", gpus: bool = False
    ) -> tuple[InstanceType, ...]:
        """What can be bought there at a stated rate. Where zones differ and none is named, the dearest counts."""
        self.check_region(region)
        found = (self._matching(name, region, zone, rate) for name in self._by_type)
        chosen = (max(offers, key=lambda offer: getattr(offer, rate)) for offers in found if offers)
        return tuple(
            InstanceType(offer.name, offer.allocatable, offer.slots, getattr(offer, rate))
            for offer in chosen
            if gpus or not offer.gpus
        )

    def listed(self, name: str, region: str = "", zone: str = "", rate: Rate = "on_demand") -> Price | None:
        """The catalog's rate for this type. It is a guess when it varies by a region or zone that is not given."""
        offers = self._matching(name, region, zone, rate)
        rates = {getattr(offer, rate) for offer in offers}
        if len(rates) > 1 or (not region and len(self.regions) > 1 and any(offer.region for offer in offers)):
            return Price(median(rates), True, "the median over the catalog's regions or zones")
        return Price(rates.pop(), False, "the catalog") if rates else None

    def price_of(self, node: Node, annotations: Mapping[str, str]) -> Price:
        """A real rate in the node's annotations comes first, then the catalog, then a guess."""
        if PRICE_ANNOTATION not in annotations:
            return self._by_labels(node)
        with suppress(ValueError):
            if 0 <= (stated := float(annotations[PRICE_ANNOTATION])) < math.inf:
                return Price(stated, False, "the node's annotation")
        price = self._by_labels(node)
        return Price(price.hourly, True, f"{price.basis}, since {PRICE_ANNOTATION} is not a number such as 0.134")

    def guess_spot(self, on_demand: float) -> Price:
        return Price(on_demand * self._spot_share, True, f"{self._spot_share:.0%} of the on-demand price")

    def _by_labels(self, node: Node) -> Price:
        name = next((node.labels[label] for label in TYPE_LABELS if label in node.labels), node.shape)
        region, zone = node.labels.get(REGION_LABEL, ""), node.labels.get(ZONE_LABEL, "")
        price = self.listed(name, region, zone) or self._guess(node, name)
        if is_spot(node):
            return self.listed(name, region, zone, "spot") or self.guess_spot(price.hourly)
        if _has_any(node, RESERVED_LABELS):
            return Price(price.hourly, True, "the on-demand price, though the node is reserved")
        return price

    def _guess(self, node: Node, name: str) -> Price:
        if elsewhere := self.listed(name):
            return Price(elsewhere.hourly, True, "the catalog's price in other regions or zones")
        capacity = Amount(node.allocatable.cpu + node.reserved.cpu, node.allocatable.memory + node.reserved.memory)
        return Price(self._level * _by_size(capacity), True, "its cores and memory")

    def _matching(self, name: str, region: str, zone: str, rate: Rate) -> list[ListedType]:
        """The rows with this rate that name the place most closely."""
        wanted = (zone.lower(), region.lower())
        ranked: defaultdict[tuple[int, ...], list[ListedType]] = defaultdict(list)
        for offer in self._by_type.get(name.lower(), ()):
            places = list(zip(wanted, (offer.zone, offer.region), strict=True))
            if getattr(offer, rate) and all(asked == has for asked, has in places if asked and has):
                ranked[tuple(asked == has for asked, has in places)].append(offer)
        return ranked[max(ranked)] if ranked else []

    @cached_property
    def _level(self) -> float:
        plain = [offer for offer in self.offers if not offer.gpus] or self.offers
        return median([offer.on_demand / _by_size(offer.capacity) for offer in plain if offer.on_demand] or [1.0])

    @cached_property
    def _spot_share(self) -> float:
        shares = [offer.spot / offer.on_demand for offer in self.offers if offer.spot and offer.on_demand]
        return median(shares or [SPOT_OVER_ON_DEMAND])


NO_CATALOG = PriceList()


def is_spot(node: Node | InstanceType) -> bool:
    return _has_any(node, SPOT_LABELS)


def _has_any(node: Node | InstanceType, labels: Mapping[str, str]) -> bool:
    return any(node.labels.get(label, "").lower() == value for label, value in labels.items())


def _by_size(capacity: Amount) -> float:
    return CORE_HOUR * capacity.cpu + GIB_HOUR * capacity.memory / GIB
