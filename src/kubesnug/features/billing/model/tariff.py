"""What tenants are charged, and what nodes cost."""

from collections.abc import Mapping
from decimal import Decimal

from msgspec import Struct

PRICE_DECIMALS = 12
HIGHEST_PRICE = 10**7  # with PRICE_DECIMALS, it keeps any month's exact amounts within 128 bits

FREE = Decimal(0)


class Rates(Struct, frozen=True, kw_only=True, rename="camel"):
    core_hour: Decimal
    gib_hour: Decimal
    volume_gib_hour: Decimal = FREE
    sent_gib: Decimal = FREE
    received_gib: Decimal = FREE


class ServerlessRates(Struct, frozen=True, kw_only=True, rename="camel"):
    core_hour: Decimal
    gib_hour: Decimal


class Tariff(Struct, frozen=True, kw_only=True, rename="camel"):
    currency: str
    rates: Rates
    decimals: int = 2
    issuer: str = "kubesnug"
    serverless: ServerlessRates | None = None  # without them, the comparison uses `rates`
    tenant_label: str = ""  # of namespaces
    tenants: Mapping[str, tuple[str, ...]] = {}  # their namespaces; this comes before the label


GUESSED_TARIFF = Tariff(
    currency="USD",
    rates=Rates(core_hour=Decimal("0.04"), gib_hour=Decimal("0.005"), volume_gib_hour=Decimal("0.00014")),
)


class NodePrice(Struct, frozen=True):
    hourly: Decimal
    for_cpu: Decimal  # the rest is for memory
    guessed: bool
    basis: str


class BillingTerms(Struct, frozen=True, kw_only=True):
    """All that a month's statement depends on besides use. Closing the month stores them."""

    tariff: Tariff
    tariff_guessed: bool
    node_prices: Mapping[str, NodePrice]  # by the ledger's `machine`


class Closing(Struct, frozen=True):
    time: int
    terms: BillingTerms
    due_from: int  # time before this is no gap
