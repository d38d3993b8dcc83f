"""A tariff from a YAML file. Prices go from text to decimals, never through a float."""

import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any

from kubesnug.core.errors import InputError
from kubesnug.core.notation import quote
from kubesnug.features.billing.model.statement import IDLE_NAME
from kubesnug.features.billing.model.tariff import HIGHEST_PRICE, PRICE_DECIMALS, Rates, ServerlessRates, Tariff
from kubesnug.formats.yaml.convert import convert
from kubesnug.formats.yaml.document import Value, read_document

Reader = Callable[[Value], Any]

_PRICE = r"\+?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,3})?"
_NAMESPACE = r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"


def read_tariff(path: Path) -> Tariff:
    document = read_document(path)
    if document.data is None:
        raise InputError(path, "is empty; a tariff needs a currency and rates")
    readers: dict[str, Reader] = {
        "currency": lambda value: _text(value, "[A-Za-z]{3}", "a currency's code such as USD or EUR").upper(),
        "decimals": lambda value: int(_text(value, "[0-6]", "a number of decimals from 0 to 6")),
        "issuer": lambda value: _text(value, ".{1,200}", "a name of one line"),
        "rates": partial(_group, kind=Rates),
        "serverless": partial(_group, kind=ServerlessRates),
        "tenant_label": lambda value: _text(value, r"[\w./-]{1,317}", "a label's key"),
        "tenants": _tenants,
    }
    tariff: Tariff = _group(document, Tariff, readers)
    return tariff


def _group(value: Value, kind: type, readers: Mapping[str, Reader] = {}) -> Any:
    """A field without a reader is a price."""
    return convert(value, kind, hook=lambda name, entry: readers.get(name, _price)(entry))


def _text(value: Value, pattern: str, what: str) -> str:
    text = value.text().strip()
    if not (text.isprintable() and re.fullmatch(pattern, text)):
        raise value.error(f"{quote(text)} is not {what}")
    return text


def _price(value: Value) -> Decimal:
    price = Decimal(_text(value, _PRICE, "a price such as 0.035, with a decimal point and no sign or symbol"))
    if price > HIGHEST_PRICE or price != round(price, PRICE_DECIMALS):
        raise value.error(f"a price is at most {HIGHEST_PRICE:,}, with at most {PRICE_DECIMALS} decimals")
    return price


def _tenants(value: Value) -> dict[str, tuple[str, ...]]:
    tenants, owners = {}, dict[str, str]()
    for name, entry in value.entries().items():
        if name in ("", IDLE_NAME) or not name.isprintable():
            raise entry.error(f"{quote(name)} cannot be a tenant's name")
        items = [entry] if isinstance(entry.data, str) else entry.items()
        tenants[name] = tuple(_text(item, _NAMESPACE, "a namespace's name; list several as [a, b]") for item in items)
        for namespace in tenants[name]:
            if owners.setdefault(namespace, name) != name:
                raise entry.error(f"{namespace} already belongs to {quote(owners[namespace])}")
    return tenants
