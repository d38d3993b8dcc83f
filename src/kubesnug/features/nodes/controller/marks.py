"""Marks the nodes that the node autoscaler must not remove, and takes the marks off again."""

from collections.abc import Set
from http import HTTPStatus

import numpy as np

from kubesnug.cluster.informers import InformerCache
from kubesnug.cluster.kube.client import ApiError
from kubesnug.cluster.kube.writes import Subject
from kubesnug.core.reasons import FleetReason, Why
from kubesnug.features.context import Context
from kubesnug.features.nodes.decisions.fleet import named
from kubesnug.features.nodes.decisions.needs import misjudged_nodes
from kubesnug.features.nodes.kube import requests
from kubesnug.features.nodes.settings import FleetSettings


def read_marks(cache: InformerCache) -> tuple[set[str], set[str]]:
    """The nodes that anybody has marked, and those that somebody else has."""
    metas = [node.metadata for node in cache.nodes.values()]
    marked = [meta for meta in metas if any(meta.annotations.get(mark) == "true" for mark in requests.MARKS)]
    return {meta.name for meta in marked}, {meta.name for meta in marked if requests.is_kept_by_others(meta)}


async def keep_nodes_marked(context: Context, needed_soon: Set[str]) -> None:
    cluster, sources = context.cache.cluster, context.cache.nodes
    marked = {name: node.metadata for name, node in sources.items() if requests.KEPT in node.metadata.annotations}
    busy = {cluster.nodes[row].name for row in np.flatnonzero(misjudged_nodes(cluster, named(cluster, marked)))}
    wanted = (busy | needed_soon) & sources.keys() if context.settings.of(FleetSettings).keep_busy else set()
    changes = [
        (meta, requests.let_go, Why(FleetReason.RELEASED)) for name, meta in marked.items() if name not in wanted
    ]
    for name in sorted(wanted - marked.keys()):
        cause = "its pods need more room than requests show" if name in busy else "it is needed soon"
        changes.append((sources[name].metadata, requests.keep, Why(FleetReason.KEPT, cause)))
    for meta, change, why in changes:
        try:
            await context.changes.write(change(meta), (Subject(meta, "Node"), why))
        except ApiError as error:
            if error.status not in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):  # the next look sees what changed
                raise
