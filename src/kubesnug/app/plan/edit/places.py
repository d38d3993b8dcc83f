"""Where a container's sizes are written, in files that may override each other."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from kubesnug.app.plan.edit.rewriting import Edit
from kubesnug.app.plan.edit.tree import YamlNode
from kubesnug.cluster.kube.writes import quantity
from kubesnug.core.errors import KubesnugError
from kubesnug.core.notation import parse_quantity
from kubesnug.core.objects import Container
from kubesnug.core.units import RESOURCES

Field = tuple[str, str]  # such as requests and cpu
FIELDS = [(side, resource) for side in ("requests", "limits") for resource in RESOURCES]


class UnmatchedError(KubesnugError):
    """Why nothing in the checkout is surely the thing to change."""


class Wanted(NamedTuple):
    container: Container  # as in the cluster's template
    changes: Mapping[Field, float]

    def now(self, field: Field) -> float | None:
        return (self.container.requests if field[0] == "requests" else self.container.limits).get(field[1])


class Stack(NamedTuple):
    """The files of one application of an object or a chart. Later layers override earlier ones."""

    layers: tuple[YamlNode, ...]
    origin: str


class EditTarget(NamedTuple):
    stack: Stack
    holder: Callable[[YamlNode], YamlNode | None]  # finds in a layer the map that has the key, or would have it
    key: str = "resources"

    def leaf(self, field: Field, layers: Sequence[YamlNode] | None = None) -> YamlNode | None:
        holders = filter(None, map(self.holder, reversed(self.stack.layers if layers is None else layers)))
        return next((node for each in holders if (node := each.get(self.key, *field)) and node.text is not None), None)

    @property
    def layer(self) -> YamlNode:
        """The one to write in."""
        holders = {layer: holder for layer in self.stack.layers if (holder := self.holder(layer))}
        return next((layer for layer in reversed(holders) if holders[layer].get(self.key)), next(iter(holders)))

    def agrees(self, wanted: Wanted, *, whole: bool) -> bool:
        """Whether each size is the cluster's or already the new one. Unless `whole`, some may be set elsewhere."""
        written = {field: amount_of(leaf) for field in FIELDS if (leaf := self.leaf(field))}
        if (whole or not written) and any(wanted.now(field) is not None for field in FIELDS if field not in written):
            return False
        return all(
            is_same(value, wanted.now(at)) or is_same(value, wanted.changes.get(at)) for at, value in written.items()
        )

    def edits(self, changes: Mapping[Field, float], stacks: Iterable[Stack]) -> list[Edit]:
        """`stacks` are all that may use the same files."""
        layer = self.layer
        due = {at: value for at, value in changes.items() if not is_same(amount_of(self.leaf(at)), value)}
        for other in (each for each in stacks if each != self.stack and layer in each.layers):
            above = other.layers[other.layers.index(layer) + 1 :]
            if any(self.leaf(field, above) is None for field in due):
                raise UnmatchedError(f"{layer.file} also sets the sizes of another workload, through {other.origin}")
        holder = self.holder(layer)
        assert holder
        return [Edit(holder, (self.key, *field), quantity(field[1], value)) for field, value in due.items()]


def the_one(places: Sequence[EditTarget]) -> EditTarget:
    if len(places) > 1:
        origins = " and ".join(sorted({each.stack.origin for each in places})[:3])
        raise UnmatchedError(f"it is declared more than once, by {origins}; name a folder that has only this cluster's")
    return places[0]


def amount_of(node: YamlNode | None) -> float:
    try:
        return parse_quantity((node and node.text) or "")
    except ValueError:
        return math.nan


def is_same(written: float, amount: float | None) -> bool:
    return amount is not None and math.isclose(written, amount, abs_tol=1e-6)
