"""One rule's answer for all nodes at once."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from kubesnug.core.arrays import Mask
from kubesnug.core.reasons import Why


class Refusal(NamedTuple):
    nodes: Mask  # the nodes that the rule refuses; free rows may hold anything
    why: Callable[[int], Why]  # called with a node's row, and only to explain


def passing(among: Mask, refusals: Iterable[Refusal]) -> Mask:
    """Those of these nodes that no rule refuses."""
    allowed = among.copy()
    for refusal in refusals:
        allowed &= ~refusal.nodes
    return allowed
