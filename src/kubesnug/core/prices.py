"""What machines cost. A price that nobody stated is always marked as guessed."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from functools import cached_property
from statistics import median
from typing import NamedTuple, Self

from msgspec import Struct

from kubesnug.core.errors import InputError
from kubesnug.core.notation import quote
from kubesnug.core.objects import InstanceType, Node, Pod
from kubesnug.core.pod_prices import (
    ACCELERATOR,
    ECI,
    GKE_AUTOPILOT,
    POD_PRICE_LABELS,
    VIRTUAL_NODE,
    PodRates,
    pod_rates_of,
)
from kubesnug.core.rates import CloudRates, MachineSize, Rate, TypeName
from kubesnug.core.text import counted
from kubesnug.core.units import GIB, NOTHING, Amount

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
OS_LABEL = "kubernetes.io/os"
PRICE_LABELS = (*TYPE_LABELS, REGION_LABEL, ZONE_LABEL, *SPOT_LABELS, *RESERVED_LABELS, OS_LABEL, *POD_PRICE_LABELS)
GPU_RESOURCES = ("nvidia.com/gpu", "amd.com/gpu", "gpu.intel.com/i915", "aws.amazon.com/neuron", "habana.ai/gaudi")

# US dollars an hour, near Google Cloud's e2 machines in us-central1. Guesses rescale them to the prices that are known.
CORE_HOUR, GIB_HOUR = 0.0218, 0.0029
# A general-purpose machine of 4 cores and 16 GiB costs 0.192 at AWS and Azure, and this much more with a T4.
GENERAL_PURPOSE, GPU_HOUR = 0.192 / (4 * CORE_HOUR + 16 * GIB_HOUR), 0.334
# Google Cloud sells these apart from the machine.
ATTACHED_GPUS = {"nvidia-tesla-t4": 0.35, "nvidia-tesla-p4": 0.6, "nvidia-tesla-p100": 1.46, "nvidia-tesla-v100": 2.48}
LEAST_GPU_SHARE = 0.1
SPOT_OVER_ON_DEMAND = 0.4
PER_DOLLAR = {"USD": 1.0, "CNY": 7.1}  # rough, so what is converted is a guess
MOST_SHOWN = 8
IN_CATALOG, WITH_USUAL_GPUS = "the catalog", "and a usual price for its GPUs"


class Price(NamedTuple):
    hourly: float
    guessed: bool
    basis: str  # where it comes from, in words
    per_pod: PodRates | None = None  # the node is then free, and its pods are not

    def with_pods(self, pods: Iterable[Pod]) -> "Price":
        if not (rates := self.per_pod):
            return self
        charged = (pod for pod in pods if not (pod.daemon and pod.namespace == "kube-system"))
        return self._replace(hourly=sum(rates.hourly(pod.requests) for pod in charged))

    def times(self, factor: float, doubt: str = "") -> "Price":
        """A doubt makes it a guess."""
        rates = self.per_pod
        rates = rates and rates._replace(core_hour=factor * rates.core_hour, gib_hour=factor * rates.gib_hour)
        basis = f"{self.basis}, {doubt}" if doubt else self.basis
        return Price(round(factor * self.hourly, 12), self.guessed or bool(doubt), basis, rates)


class Shares(NamedTuple):
    """Of a node's price. They add up to 1."""

    cpu: float
    memory: float
    gpu: float


class ListedType(Struct, frozen=True, kw_only=True):
    """A catalog's row. Rates are per hour, and None where it states none. An empty region or zone means any."""

    name: str
    capacity: Amount = NOTHING  # some lists give no sizes
    allocatable: Amount = NOTHING
    slots: int = 110
    gpus: float = 0.0
    region: str = ""
    zone: str = ""
    on_demand: float | None = None
    spot: float | None = None
    monthly: float | None = None
    yearly: float | None = None
    three_year: float | None = None


class NodeRows(NamedTuple):
    """A catalog's prices for single nodes and for GPUs. Values and regions are in lower case."""

    nodes: Mapping[str, Mapping[tuple[str, str], float]] = {}  # by field, such as metadata.name; then value and region
    gpus: Mapping[tuple[str, str], float] = {}  # by a node label and its value; on top of the node's price

    def of(self, node: Node, annotations: Mapping[str, str]) -> float | None:
        for field, rows in self.nodes.items():
            value = _field(node, annotations, field).lower()
            for key in ((value, _place(node)[0]), (value, "")):
                if key in rows:
                    return rows[key]
        return None

    def of_gpus(self, node: Node) -> float:
        each = (price for (key, value), price in self.gpus.items() if node.labels.get(key, "").lower() == value)
        return next(each, 0.0) * gpus_of(node.extended)


class PriceMetrics(NamedTuple):
    """What a cluster's Prometheus knows."""

    opencost: Mapping[str, float] = {}  # by node
    karpenter: Mapping[tuple[str, str, bool], float] = {}  # by type, zone, and whether it is spot

    def of(self, node: Node) -> Price | None:
        if node.name in self.opencost:
            return Price(self.opencost[node.name], False, "OpenCost's metrics")
        hourly = self.karpenter.get((type_of(node), _place(node)[1], is_spot(node)))
        return Price(hourly, False, "Karpenter's metrics") if hourly else None


class PriceList:
    """All that is known of prices: a catalog, the cluster's metrics and the clouds' rates. With none, it guesses."""

    def __init__(
        self,
        offers: Iterable[ListedType] = (),
        currency: str = "",
        source: str = IN_CATALOG,
        *,
        rows: NodeRows | None = None,
        basis: str = IN_CATALOG,
        clouds: Mapping[str, CloudRates] | None = None,
    ) -> None:
        self.offers, self.source, self._basis, self._rows = tuple(offers), source, basis, rows or NodeRows()
        self.has_catalog = bool(self.offers or self._rows.nodes)
        self.currency = currency if self.has_catalog else "USD"  # empty when a catalog does not say
        self._clouds, self._metrics, self._discount = clouds or {}, PriceMetrics(), 0.0
        self._by_type: defaultdict[str, list[ListedType]] = defaultdict(list)
        for offer in self.offers:
            self._by_type[offer.name.lower()].append(offer)
        sized = [offer for offer in self.offers if offer.on_demand and any(offer.capacity)]
        plain = [offer for offer in sized if not offer.gpus] or sized
        self._level = median([(offer.on_demand or 0) / _by_size(offer.capacity) for offer in plain] or [0.0])

    def with_rates(self, clouds: Mapping[str, CloudRates], discount: float = 0.0) -> Self:
        """The discount is a percentage."""
        return self._with(_clouds=clouds, _discount=discount)

    def with_metrics(self, metrics: PriceMetrics) -> Self:
        return self._with(_metrics=metrics)

    def without_offers(self) -> Self:
        return self._with(offers=(), regions=[], _by_type={})

    def in_currency(self, currency: str) -> Self:
        """A catalog keeps its own."""
        return self if self.has_catalog else self._with(currency=currency)

    def for_fleet(self, nodes: Iterable[Node], currency: str = "") -> Self:
        """In this currency, or else that of these nodes' cloud, and guessing at the level of their prices."""
        kinds = list({(type_of(node), _place(node)[0], is_spot(node)): node for node in nodes}.values())
        prices = self.in_currency(currency or self.currency_of(map(type_of, kinds)))
        plain = [node for node in kinds if not (is_spot(node) or gpus_of(node.extended)) and all(node.allocatable)]
        known = [(next(prices._known(node, {}, None), None), _by_size(_capacity(node))) for node in plain]
        levels = [price.hourly / size for price, size in known if price]
        return prices._with(_level=self._level or median(levels or [0.0]))

    def currency_of(self, types: Iterable[str]) -> str:
        clouds = Counter(cloud[0].currency for name in types if (cloud := self._cloud(name)))
        return clouds.most_common(1)[0][0] if clouds else "USD"

    @cached_property
    def regions(self) -> list[str]:
        return sorted({offer.region for offer in self.offers} - {""})

    def check_region(self, region: str) -> None:
        """Refuse a region that the catalog lacks, or none where it has several."""
        shown = _some(list(map(quote, self.regions)))
        if not region and len(self.regions) > 1:
            raise InputError(self.source, f"has {len(self.regions)} regions, so one must be chosen: {shown}")
        if region and region.lower() not in self.regions and all(offer.region for offer in self.offers) and shown:
            raise InputError(self.source, f"has no region {quote(region)}; it has {shown}")

    def shapes(
        self, region: str = "", zone: str = "", rate: Rate = "on_demand", gpus: bool = False
    ) -> tuple[InstanceType, ...]:
        """What the catalog sells there at a stated rate. Where zones differ and none is named, the dearest counts."""
        if not self._sized:
            return ()
        self.check_region(region)
        found = (self._matching(name, region, zone, rate) for name in self._by_type)
        chosen = (max(offers, key=lambda offer: getattr(offer, rate)) for offers in found if offers)
        return tuple(
            InstanceType(offer.name, offer.allocatable, offer.slots, getattr(offer, rate) * (1 - self._discount / 100))
            for offer in chosen
            if (gpus or not offer.gpus) and all(offer.allocatable)
        )

    def of_type(self, name: str, region: str = "", zone: str = "", rate: Rate = "on_demand") -> Price | None:
        """A catalog's type has only the rates that the catalog states."""
        listed = self._listed(name, region, zone, rate)
        price = listed if name.lower() in self._by_type else self._built_in(name, region.lower(), zone, rate)
        return price and self._discounted(price)

    def price_of(self, node: Node, annotations: Mapping[str, str], recorded: Price | None = None) -> Price:
        """`recorded` is what `of_this_node` gave when the node still ran."""
        with suppress(KeyError, ValueError):
            if 0 <= (stated := float(annotations[PRICE_ANNOTATION])) < math.inf:
                return Price(stated, False, "the node's annotation")
        price = self._discounted(self._per_pod(node) or self._by_node(node, annotations, recorded))
        unreadable = f"since {PRICE_ANNOTATION} is not a number such as 0.134"
        return price.times(1, unreadable) if PRICE_ANNOTATION in annotations else price

    def of_this_node(self, node: Node, annotations: Mapping[str, str]) -> Price | None:
        """A price that the node's type and place would not give again later. It is before the discount."""
        hourly = self._rows.of(node, annotations)
        return self._metrics.of(node) if hourly is None else Price(hourly + self._rows.of_gpus(node), False, IN_CATALOG)

    def guess_spot(self, on_demand: float, name: str = "", region: str = "") -> Price:
        cloud = None if self._spot_share else self._cloud(name)
        usual = cloud and cloud[0].share(cloud[1], region.lower(), "spot")
        share = self._spot_share or (usual.value if usual else SPOT_OVER_ON_DEMAND)
        return Price(on_demand * share, True, f"{share:.0%} of the on-demand price")

    def shares_of(self, node: Node, hourly: float) -> Shares:
        """GPUs take what the node costs above a general-purpose machine with its cores and memory."""
        capacity, gpus, gpu = _capacity(node), gpus_of(node.extended), 0.0
        if gpus:
            plain = GENERAL_PURPOSE * _by_size(capacity)
            whole = max(hourly / PER_DOLLAR.get(self.currency, 1), plain + gpus * GPU_HOUR)
            if found := self._cloud(type_of(node)):
                (cloud, name), region = found, _place(node)[0]
                family = cloud.families.get(name.family)
                if family and family.gpu and (size := family.size_of(name)):
                    estimate = cloud.on_demand(name, region)
                    plain, whole = cloud.plain(size, region), estimate.value if estimate else whole
            gpu = max(1 - plain / whole, LEAST_GPU_SHARE)
        cpu = (1 - gpu) * CORE_HOUR * capacity.cpu / _by_size(capacity) if capacity.cpu else 0.0
        return Shares(cpu, 1 - gpu - cpu, gpu)

    def _with(self, **fields: object) -> Self:
        changed = copy(self)
        vars(changed).update(fields)
        return changed

    def _by_node(self, node: Node, annotations: Mapping[str, str], recorded: Price | None) -> Price:
        guess = None
        for price in self._known(node, annotations, recorded):
            if not price.guessed:
                reserved = _has_any(node, RESERVED_LABELS)
                return price.times(1, "on demand, though the node is reserved") if reserved else price
            guess = guess or price
        return guess or self._guess(node)

    def _known(self, node: Node, annotations: Mapping[str, str], recorded: Price | None) -> Iterator[Price]:
        """The best source first."""
        name, (region, zone), spot = type_of(node), _place(node), is_spot(node)
        own = recorded or self.of_this_node(node, annotations)
        if own and own.basis == IN_CATALOG:
            yield own
        if listed := self._listed(name, region, zone, "spot" if spot else "on_demand"):
            yield self._with_gpus(listed, node)
        if own:
            yield self._converted(own, self.currency_of([name]))
        if spot and (on_demand := self._listed(name, region, zone)):
            yield self.guess_spot(self._with_gpus(on_demand, node).hourly, name, region)
        if not spot and (elsewhere := self._listed(name)):
            yield Price(elsewhere.hourly, True, "the catalog's price in other regions or zones")
        if built_in := self._built_in(name, region, zone, "spot" if spot else "on_demand", node):
            yield built_in.times(1, "without Windows' licence" * (node.labels.get(OS_LABEL) == "windows"))

    def _with_gpus(self, listed: Price, node: Node) -> Price:
        """A list's price for a type leaves out the GPUs that are attached to it."""
        if stated := self._rows.of_gpus(node):
            return listed._replace(hourly=listed.hourly + stated)
        if usual := ATTACHED_GPUS.get(node.labels.get(ACCELERATOR, ""), 0) * gpus_of(node.extended):
            return listed._replace(hourly=listed.hourly + usual).times(1, WITH_USUAL_GPUS)
        return listed

    def _guess(self, node: Node) -> Price:
        name, dollar, gpus = type_of(node), PER_DOLLAR.get(self.currency, 1), gpus_of(node.extended)
        level = self._level or dollar * (GENERAL_PURPOSE if name.lower().startswith("standard_") else 1)
        price = self._listed(name) or self._built_in(name, *_place(node), "on_demand", node)
        hourly = level * _by_size(_capacity(node)) + dollar * GPU_HOUR * gpus
        basis = "its cores, memory and GPUs" if gpus else "its cores and memory"
        price = price or Price(hourly, True, basis + ", in USD" * (not self._level and self.currency not in PER_DOLLAR))
        return self.guess_spot(price.hourly) if is_spot(node) else price

    def _per_pod(self, node: Node) -> Price | None:
        if not (rates := pod_rates_of(node)):
            return None
        region = _place(node)[0]
        if rates is VIRTUAL_NODE and (region.startswith("cn-") or self.currency == ECI.currency):
            rates = ECI
        price = Price(0.0, True, f"its pods' requests, at the usual rates of {rates.provider}", rates)
        spot = rates is GKE_AUTOPILOT and is_spot(node)
        return self._converted(price.times(SPOT_OVER_ON_DEMAND if spot else 1), rates.currency)

    def _built_in(self, name: str, region: str, zone: str, rate: Rate, node: Node | None = None) -> Price | None:
        if not (found := self._cloud(name)):
            return None
        (cloud, parsed), gpus = found, gpus_of(node.extended) if node else 0.0
        region, family = cloud.place(region, zone), cloud.families.get(parsed.family)
        # Names such as m1.large and a1-big are used outside these clouds too.
        if not family and region not in cloud.regions:
            return None
        capacity = MachineSize(_capacity(node).cpu, _capacity(node).memory / GIB, gpus) if node else None
        if not ((estimate := cloud.on_demand(parsed, region, capacity)) and estimate.value):
            return None
        price = Price(round(estimate.value, 6), False, f"{cloud.name} list prices of {cloud.date}")
        if node and gpus and not (family and family.gpu):
            each = ATTACHED_GPUS.get(node.labels.get(ACCELERATOR, ""), GPU_HOUR) * PER_DOLLAR[cloud.currency]
            price = price._replace(hourly=price.hourly + gpus * each).times(1, WITH_USUAL_GPUS)
        price = price.times(1, estimate.doubt)
        if rate != "on_demand":
            if not (share := cloud.share(parsed, region, rate)):
                return None
            price = price.times(*share)
        return self._converted(price, cloud.currency)

    def _cloud(self, name: str) -> tuple[CloudRates, TypeName] | None:
        parsed = TypeName.parse(name)
        return (self._clouds[parsed.cloud], parsed) if parsed and parsed.cloud in self._clouds else None

    def _converted(self, price: Price, currency: str) -> Price:
        if currency == self.currency:
            return price
        if self.currency not in PER_DOLLAR:
            return price.times(1, f"in {currency}")
        factor = PER_DOLLAR[self.currency] / PER_DOLLAR[currency]
        return price.times(factor, f"at {factor:.3g} {self.currency} for 1 {currency}")

    def _discounted(self, price: Price) -> Price:
        if not self._discount:
            return price
        return price.times(1 - self._discount / 100)._replace(basis=f"{price.basis}, less {self._discount:g}%")

    def _listed(self, name: str, region: str = "", zone: str = "", rate: Rate = "on_demand") -> Price | None:
        """The catalog's rate for this type. It is a guess when it varies by a region or zone that is not given."""
        offers = self._matching(name, region, zone, rate)
        rates = {getattr(offer, rate) for offer in offers}
        if len(rates) > 1 or (not region and len(self.regions) > 1 and any(offer.region for offer in offers)):
            return Price(median(rates), True, "the median over the catalog's regions or zones")
        return Price(rates.pop(), False, self._basis) if rates else None

    def _matching(self, name: str, region: str, zone: str, rate: Rate) -> list[ListedType]:
        """The rows with this rate that name the place most closely."""
        wanted = (zone.lower(), region.lower())
        ranked: defaultdict[tuple[int, ...], list[ListedType]] = defaultdict(list)
        for offer in self._by_type.get(name.lower(), ()):
            places = list(zip(wanted, (offer.zone, offer.region), strict=True))
            if getattr(offer, rate) and all(asked == has for asked, has in places if asked and has):
                ranked[tuple(asked == has for asked, has in places)].append(offer)
        return ranked[max(ranked)] if ranked else []

    @property
    def _sized(self) -> bool:
        return any(all(offer.allocatable) for offer in self.offers)

    @cached_property
    def _spot_share(self) -> float:
        return median([offer.spot / offer.on_demand for offer in self.offers if offer.spot and offer.on_demand] or [0])


NO_CATALOG = PriceList()


def sources(priced: Iterable[tuple[str, Price]]) -> str:
    """Where these nodes' prices come from, and which types' are guesses. Each node is given by its type."""
    types: defaultdict[tuple[bool, str], list[str]] = defaultdict(list)
    for name, price in priced:
        types[price.guessed, price.basis].append(name)
    return " ".join(
        f"The price is guessed for {counted(len(names), 'node')} ({_some(sorted(set(names)))}), from {basis}."
        if guessed
        else f"The price of {counted(len(names), 'node')} is from {basis}."
        for (guessed, basis), names in sorted(types.items())
    )


def is_spot(node: Node | InstanceType) -> bool:
    return _has_any(node, SPOT_LABELS)


def type_of(node: Node) -> str:
    return next((node.labels[label] for label in TYPE_LABELS if label in node.labels), node.shape)


def gpus_of(resources: Mapping[str, float]) -> float:
    return sum(resources.get(name, 0.0) for name in GPU_RESOURCES)


def _has_any(node: Node | InstanceType, labels: Mapping[str, str]) -> bool:
    return any(node.labels.get(label, "").lower() == value for label, value in labels.items())


def _place(node: Node) -> tuple[str, str]:
    return node.labels.get(REGION_LABEL, "").lower(), node.labels.get(ZONE_LABEL, "").lower()


def _capacity(node: Node) -> Amount:
    return Amount(node.allocatable.cpu + node.reserved.cpu, node.allocatable.memory + node.reserved.memory)


def _by_size(capacity: Amount) -> float:
    return CORE_HOUR * capacity.cpu + GIB_HOUR * capacity.memory / GIB


def _field(node: Node, annotations: Mapping[str, str], field: str) -> str:
    """As OpenCost reads it."""
    if field == "spec.providerID":
        on_aws = node.provider_id.startswith("aws://")
        return node.provider_id.rpartition("/")[2] if on_aws else node.provider_id.removeprefix("azure://")
    _, part, key = f"{field}.".split(".", 2)
    return {"name": {"": node.name}, "labels": node.labels, "annotations": annotations}[part].get(key[:-1], "")


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:MOST_SHOWN]) + ", ..." * (len(names) > MOST_SHOWN)
