"""What steering has learned, in the form in which it outlasts a process."""

from typing import Annotated

from msgspec import Meta, Struct

from kubesnug.core.objects import Workload

_Amount = Annotated[float, Meta(ge=0, le=1e12)]


class Balances(Struct, frozen=True, kw_only=True, rename="camel"):
    debts: dict[str, float]  # by account, in days of its budget; credit is negative
    days_seen: _Amount
    mean_demand: _Amount  # cores, over those days
    workloads: list[tuple[Workload, _Amount, _Amount]]  # pod-days run and overloaded, the unluckiest first
