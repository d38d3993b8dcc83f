"""What the meter needs and the cache does not keep: claims' sizes and nodes' stated prices."""

from contextlib import suppress

from kubesnug.cluster.kube import kinds
from kubesnug.cluster.kube.client import Kube
from kubesnug.cluster.kube.kinds import Kind
from kubesnug.cluster.kube.schema import Object
from kubesnug.cluster.kube.watch import list_items
from kubesnug.core.notation import parse_quantity
from kubesnug.core.prices import PRICE_ANNOTATION


async def read_claim_sizes(kube: Kube) -> dict[tuple[str, str], float]:
    """The bytes that each bound claim asks for, by namespace and name."""
    claims, _ = await list_items(kube, kinds.CLAIMS)
    sizes = {}
    for claim in claims:
        with suppress(KeyError, ValueError):
            if claim.status.phase == "Bound":
                meta = claim.metadata
                sizes[meta.namespace, meta.name] = parse_quantity(claim.spec.resources.requests["storage"])
    return sizes


async def read_price_annotations(kube: Kube) -> dict[str, dict[str, str]]:
    nodes, _ = await list_items(kube, Kind(kinds.NODES.path, Object))
    prices = {node.metadata.name: node.metadata.annotations.get(PRICE_ANNOTATION) for node in nodes}
    return {name: {PRICE_ANNOTATION: price} for name, price in prices.items() if price is not None}
