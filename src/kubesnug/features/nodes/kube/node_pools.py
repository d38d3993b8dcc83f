"""Karpenter's NodePools and NodeClaims, from its version 1.0 on."""

import math
from http import HTTPStatus

from msgspec import field

from kubesnug.cluster.kube.client import ApiError, Kube
from kubesnug.cluster.kube.kinds import Kind
from kubesnug.cluster.kube.schema import Condition, Meta, Object, Part
from kubesnug.cluster.kube.watch import list_items
from kubesnug.core.constraints import Requirement, Taint
from kubesnug.core.notation import parse_duration, parse_quantity
from kubesnug.core.units import RESOURCES, Amount
from kubesnug.features.nodes.decisions.node_pools import NodePool


class _Budget(Part, frozen=True):
    nodes: str = "10%"
    reasons: tuple[str, ...] = ()
    schedule: str = ""


class _Disruption(Part, frozen=True):
    consolidation_policy: str = "WhenEmptyOrUnderutilized"
    consolidate_after: str = "0s"
    budgets: tuple[_Budget, ...] = ()

    def allows(self, reason: str) -> bool:
        """At some time."""
        lasting = (each for each in self.budgets if not each.schedule and reason in (each.reasons or (reason,)))
        return self.consolidate_after != "Never" and all(each.nodes.strip("0%") for each in lasting)


class _TemplateSpec(Part, frozen=True):
    requirements: tuple[Requirement, ...] = ()
    taints: tuple[Taint, ...] = ()


class _Template(Part, frozen=True):
    metadata: Meta = Meta()
    spec: _TemplateSpec = _TemplateSpec()


class _PoolSpec(Part, frozen=True):
    template: _Template = _Template()
    disruption: _Disruption = _Disruption()
    limits: dict[str, str | int] = field(default_factory=dict)
    weight: int = 0
    replicas: int | None = None  # of a static pool


class _NodePoolStatus(Part, frozen=True):
    conditions: tuple[Condition, ...] = ()
    resources: dict[str, str | int] = field(default_factory=dict)
    node_name: str = ""


class KubeNodePool(Object, frozen=True):
    spec: _PoolSpec = _PoolSpec()
    status: _NodePoolStatus = _NodePoolStatus()


class NodeClaim(Object, frozen=True):
    status: _NodePoolStatus = _NodePoolStatus()


NODE_POOLS = Kind("/apis/karpenter.sh/v1/nodepools", KubeNodePool)
NODE_CLAIMS = Kind("/apis/karpenter.sh/v1/nodeclaims", NodeClaim)


async def list_node_pools(kube: Kube) -> list[NodePool]:
    """None in a cluster without Karpenter."""
    try:
        return [to_node_pool(each) for each in (await list_items(kube, NODE_POOLS))[0]]
    except ApiError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise
        return []


def to_node_pool(pool: KubeNodePool) -> NodePool:
    spec, used = pool.spec, pool.status.resources
    left = {
        name: parse_quantity(str(most)) - parse_quantity(str(used.get(name, 0))) for name, most in spec.limits.items()
    }
    labels = (Requirement(key, "In", (value,)) for key, value in spec.template.metadata.labels.items())
    ready = all(each.status == "True" for each in pool.status.conditions if each.type == "Ready")
    dynamic, wait = spec.replicas is None, spec.disruption.consolidate_after
    return NodePool(
        name=pool.metadata.name,
        requirements=(*map(_exclusive, spec.template.spec.requirements), *labels),
        taints=spec.template.spec.taints,
        weight=spec.weight,
        room=Amount(*(left.get(name, math.inf) for name in RESOURCES)),
        grows=dynamic and ready and not pool.metadata.deletion_timestamp and left.get("nodes", 1) >= 1,
        removes_empty=dynamic and spec.disruption.allows("Empty"),
        drains=dynamic
        and spec.disruption.consolidation_policy != "WhenEmpty"
        and spec.disruption.allows("Underutilized"),
        consolidate_after=math.inf if wait == "Never" else parse_duration(wait),
    )


def drifted_node(claim: NodeClaim) -> str | None:
    """Karpenter wants to replace such a node, as for a new machine image."""
    drifted = any((each.type, each.status) == ("Drifted", "True") for each in claim.status.conditions)
    return claim.status.node_name if drifted else None


def _exclusive(requirement: Requirement) -> Requirement:
    """Karpenter has Gte and Lte beside Kubernetes' own operators."""
    if step := {"Gte": -1, "Lte": 1}.get(requirement.operator):
        return Requirement(requirement.key, requirement.operator[:2], (str(int(requirement.values[0]) + step),))
    return requirement
