"""Rules that read only the node: its state, its taints and its labels."""

from functools import partial, reduce

import numpy as np

from kubesnug.core.arrays import Mask
from kubesnug.core.columns import Nodes
from kubesnug.core.constraints import Constraints, NodeTerm
from kubesnug.core.reasons import Reason, Why
from kubesnug.features.placement.decisions.constraints import taints
from kubesnug.features.placement.decisions.constraints.labels import nodes_with_fields, nodes_with_labels
from kubesnug.features.placement.decisions.memo import memo
from kubesnug.features.placement.decisions.refusal import Refusal


def node_refusals(nodes: Nodes, constraints: Constraints) -> list[Refusal]:
    return [
        Refusal(refused, partial(_why, reason, nodes, constraints))
        for reason, refused in memo(_refused, nodes, constraints)
    ]


def matches_term(nodes: Nodes, term: NodeTerm) -> Mask:
    if not (term.labels or term.fields):
        return np.zeros_like(nodes.live)
    return nodes_with_labels(nodes, term.labels) & nodes_with_fields(nodes, term.fields)


def matches_affinity(nodes: Nodes, constraints: Constraints) -> Mask:
    """The nodes that pass both the node selector and the required node affinity."""
    matching = nodes_with_labels(nodes, constraints.node_selector)
    if constraints.node_affinity is not None:
        matching &= _any(nodes, [matches_term(nodes, term) for term in constraints.node_affinity])
    return matching


def _reaches_volumes(nodes: Nodes, constraints: Constraints) -> Mask:
    reaching = nodes.live.copy()
    for terms in constraints.volume_affinity:
        # Kubernetes shows a volume's terms the node's labels alone, so matchFields there always passes.
        reaching &= _any(nodes, [nodes_with_labels(nodes, each.labels) for each in terms if each.labels or each.fields])
    return reaching


def _any(nodes: Nodes, masks: list[Mask]) -> Mask:
    return reduce(np.logical_or, masks, np.zeros_like(nodes.live))


def _refused(nodes: Nodes, constraints: Constraints) -> list[tuple[Reason, Mask]]:
    refused = {Reason.NODE_NOT_READY: ~nodes.derived("ready", lambda node: node.ready, np.bool_)}
    if not taints.tolerated(taints.CORDON, constraints.tolerations):
        refused[Reason.NODE_CORDONED] = nodes.derived("cordoned", lambda node: node.cordoned, np.bool_)
    if (counts := memo(taints.count_untolerated, nodes, constraints.tolerations, taints.REFUSING)) is not None:
        refused[Reason.UNTOLERATED_TAINT] = counts > 0
    refused[Reason.NODE_AFFINITY] = ~matches_affinity(nodes, constraints)
    refused[Reason.VOLUME_AFFINITY] = ~_reaches_volumes(nodes, constraints)
    found = [(reason, live) for reason, mask in refused.items() if (live := mask & nodes.live).any()]
    for _, shared in found:
        shared.flags.writeable = False
    return found


def _why(reason: Reason, nodes: Nodes, constraints: Constraints, row: int) -> Why:
    node = nodes[row]
    if reason is Reason.UNTOLERATED_TAINT:
        taint = taints.untolerated(node.taints, constraints.tolerations, taints.REFUSING)[0]
        return Why(reason, f"{taint.key}{'=' if taint.value else ''}{taint.value}:{taint.effect}")
    if reason is Reason.NODE_AFFINITY:
        unmet = [each.key for each in constraints.node_selector if not each.accepts(node.labels.get(each.key))]
        return Why(reason, f"node selector {unmet[0]}" if unmet else "no required term matches")
    return Why(reason)
