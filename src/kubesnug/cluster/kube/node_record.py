"""What an oversold node really has, kept in an annotation that changes in the same write as its allocatable."""

import math
from typing import Literal

import msgspec

from kubesnug.cluster.kube.schema import KubeNode, Part, Quantities
from kubesnug.core.notation import parse_quantity
from kubesnug.core.units import RESOURCES, Amount

ANNOTATION = "kubesnug.io/oversold"


class OversoldRecord(Part, frozen=True):
    """CPU and memory. `capacity` and `real` are in the kubelet's own words, so that they can be put back exactly."""

    version: Literal[1]
    capacity: Quantities
    real: Quantities
    advertised: Quantities

    @property
    def inflated(self) -> bool:
        return as_amount(self.advertised) != as_amount(self.real)

    def advertising(self, wanted: Amount) -> "OversoldRecord":
        words = f"{math.ceil(round(wanted.cpu * 1000, 6))}m", f"{math.ceil(wanted.memory / 1024)}Ki"
        advertised = {
            name: text if asked > real else self.real[name]
            for name, text, asked, real in zip(RESOURCES, words, wanted, as_amount(self.real), strict=True)
        }
        return msgspec.structs.replace(self, advertised=advertised)

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()


def as_amount(quantities: Quantities) -> Amount:
    return Amount(*(parse_quantity(quantities[name]) for name in RESOURCES))


def stored_record(node: KubeNode) -> OversoldRecord | None:
    """None also where it is damaged or of another version."""
    try:
        record = msgspec.json.decode(node.metadata.annotations[ANNOTATION], type=OversoldRecord)
        sizes = (*as_amount(record.capacity), *as_amount(record.real), *as_amount(record.advertised))
    except (KeyError, ValueError, RecursionError):
        return None
    return record if min(sizes) >= 0 else None


def current_record(node: KubeNode) -> OversoldRecord:
    """The record that fits the node's status, whether we or its kubelet wrote that last."""
    capacity = {name: node.status.capacity.get(name, "0") for name in RESOURCES}
    real = {name: node.status.allocatable.get(name, "0") for name in RESOURCES}
    advertised, stored = dict(real), stored_record(node)
    for name in RESOURCES:
        # A machine can grow to the very size that was advertised. Its capacity tells that from our own figure.
        if stored and _same(real, stored.advertised, name) and _same(capacity, stored.capacity, name):
            real[name] = stored.real[name]
        if stored and not _same(stored.real, stored.advertised, name):
            advertised[name] = stored.advertised[name]
        # No kubelet offers more than its machine has, so such a figure is ours and has lost its record.
        if 0 < parse_quantity(capacity[name]) < parse_quantity(real[name]):
            real[name] = capacity[name]
        advertised[name] = max(real[name], advertised[name], key=parse_quantity)
    return OversoldRecord(1, capacity, real, advertised)


def _same(ours: Quantities, theirs: Quantities, name: str) -> bool:
    return parse_quantity(ours[name]) == parse_quantity(theirs[name])
