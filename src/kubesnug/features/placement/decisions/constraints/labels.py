"""Labels as columns of codes, so that a selector that was never seen before is matched at array speed."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from kubesnug.core.arrays import Ints, Mask
from kubesnug.core.columns import Nodes, Profile, Profiles
from kubesnug.core.constraints import Requirement, Selector
from kubesnug.core.objects import Node
from kubesnug.core.table import Table
from kubesnug.features.placement.decisions.memo import memo

MISSING = 0


def code_of(value: object) -> int:
    """A 63-bit hash. Codes never leave the process, and two values are all but certain to differ."""
    return MISSING if value is None else hash(value) | 1


def _node_label(node: Node, key: str) -> str | None:
    return node.labels.get(key)


def _node_field(node: Node, key: str) -> str:
    return node.name if key == "metadata.name" else ""


def _profile_label(profile: Profile, key: str) -> str | None:
    return next((value for name, value in profile.labels if name == key), None)


def nodes_with_labels(nodes: Nodes, selector: Selector) -> Mask:
    return _selected(nodes, _node_label, selector)


def nodes_with_fields(nodes: Nodes, selector: Selector) -> Mask:
    return _selected(nodes, _node_field, selector)


def profiles_with_labels(profiles: Profiles, selector: Selector | None) -> Mask:
    return np.zeros_like(profiles.live) if selector is None else _selected(profiles, _profile_label, selector)


def _selected(table: Table[Any, Any], read: Callable[[Any, str], str | None], selector: Selector) -> Mask:
    selected = table.live.copy()
    for requirement in selector:
        selected &= _meets(table, read, requirement)
    return selected


def _meets(table: Table[Any, Any], read: Callable[[Any, str], str | None], requirement: Requirement) -> Mask:
    key, operator = requirement.key, requirement.operator
    if operator in ("Gt", "Lt"):
        return table.derived((read, requirement), lambda item: requirement.accepts(read(item, key)), np.bool_)
    codes = _codes(table, read, key)
    wanted = [code_of(value) for value in requirement.values] if operator in ("In", "NotIn") else [MISSING]
    found: Mask = codes == wanted[0] if len(wanted) == 1 else np.isin(codes, wanted)
    return found if operator in ("In", "DoesNotExist") else ~found


def _codes(table: Table[Any, Any], read: Callable[[Any, str], str | None], key: str) -> Ints:
    return table.derived((read, key), lambda item: code_of(read(item, key)), np.int64)


class Topology(NamedTuple):
    """The nodes, grouped by the value of one label."""

    domain: Ints  # by node; zero for a node without the label
    labelled: Mask
    size: int

    @classmethod
    def of(cls, nodes: Nodes, key: str) -> "Topology":
        return memo(_topology, nodes, key)

    def sums(self, by_node: Ints) -> Ints:
        """For each node, the sum over its domain; zero for a node that is in none."""
        by_domain = np.bincount(self.domain, by_node, self.size).astype(np.int64)
        by_domain[0] = 0
        return by_domain.take(self.domain)

    def domains_among(self, nodes: Mask) -> int:
        present = np.zeros(self.size, np.bool_)
        present[self.domain[nodes]] = True
        return int(np.count_nonzero(present[1:]))


def _topology(nodes: Nodes, key: str) -> Topology:
    codes = _codes(nodes, _node_label, key)
    labelled = nodes.live & (codes != MISSING)
    labelled.flags.writeable = False
    values, numbers = np.unique(codes, return_inverse=True)
    return Topology((numbers + 1) * labelled, labelled, len(values) + 1)
