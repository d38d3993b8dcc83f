"""The options that `plan`, `export` and `doctor` share."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from msgspec.structs import replace

from kubesnug.app.cli.cluster_options import duration
from kubesnug.app.cli.options import split
from kubesnug.app.settings import AllSettings
from kubesnug.core.errors import InputError
from kubesnug.core.notation import format_duration, quote
from kubesnug.core.units import HOUR
from kubesnug.features.sizing.settings import Rule

if TYPE_CHECKING:
    from kubesnug.app.plan.model import Filter
    from kubesnug.core.prices import PriceList

_NAMESPACE = re.compile("[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
_SHORT_KINDS = {
    **{"deploy": "deployment", "sts": "statefulset", "ds": "daemonset", "rs": "replicaset"},
    **{"cj": "cronjob", "ro": "rollout", "po": "pod"},
}
_SEVERAL = "Repeat it, or separate names with commas."

Namespaces = Annotated[
    list[str] | None, typer.Option("-n", "--namespace", metavar="NAME", help=f"Only this namespace. {_SEVERAL}")
]
AllNamespaces = Annotated[bool, typer.Option("-A", "--all-namespaces", help="All namespaces, as by default.")]
Kinds = Annotated[list[str] | None, typer.Option("--kind", metavar="KIND", help=f"Such as Deployment. {_SEVERAL}")]
Selector = Annotated[
    str | None, typer.Option("-l", "--selector", metavar="LABELS", help="Only workloads with these labels.")
]
Window = Annotated[str | None, typer.Option(metavar="DURATION", help="How much history counts.", show_default="14d")]
SizingRule = Annotated[
    Rule | None, typer.Option(case_sensitive=False, help="How a history becomes a size.", show_default="pooled")
]
Catalog = Annotated[Path | None, typer.Option(metavar="FILE", help="A price file, in place of the built-in prices.")]
Region = Annotated[str, typer.Option(metavar="NAME", help="The catalog's region, if the nodes' labels do not say.")]


def filter_of(
    namespaces: list[str] | None, everywhere: bool = False, kinds: list[str] | None = None, selector: str | None = None
) -> "Filter":
    from kubesnug.app.plan.model import Filter
    from kubesnug.features.sizing.kube.workloads.selector import parse_selector

    names = () if everywhere else split(namespaces)
    for name in names:
        if not _NAMESPACE.fullmatch(name):
            raise InputError("--namespace", f"{quote(name)} is not the name of a namespace")
    typed = [kind.partition(".")[0] for kind in split(kinds)]  # without the group of deployments.apps
    spelled = tuple(form for kind in typed for form in (_SHORT_KINDS.get(kind, kind), kind.removesuffix("s")))
    return Filter(names, spelled, parse_selector(selector or ""))


def with_sizing(settings: AllSettings, window: str | None, rule: Rule | None = None, **switches: bool) -> AllSettings:
    """A switch that is off leaves its setting as it is."""
    from kubesnug.app.plan.model import LONGEST_WINDOW

    sizing = settings.sizing
    seconds = sizing.window if window is None else duration(window, "--window")
    if not HOUR <= seconds <= LONGEST_WINDOW:
        source = "sizing.window" if window is None else "--window"
        raise InputError(source, f"must be between 1h and {format_duration(LONGEST_WINDOW)}")
    changes = {"window": seconds, "rule": rule or sizing.rule} | {name: True for name, on in switches.items() if on}
    return replace(settings, sizing=replace(sizing, **changes))


def prices_of(settings: AllSettings, catalog: Path | None, region: str = "") -> "PriceList":
    from kubesnug.formats.prices.load import load_prices

    prices = load_prices(catalog or settings.billing.prices, settings.billing.discount)
    if region:
        if not prices.has_catalog:
            raise InputError("--region", "needs --catalog")
        prices.check_region(region)
    return prices
