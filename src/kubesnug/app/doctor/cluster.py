"""Checks of Kubernetes: its version, what the user may read, and its nodes' prices."""

import re
from collections.abc import AsyncIterator

from msgspec import Struct

from kubesnug.app.doctor.findings import CheckContext, CheckStatus, Finding, some_of
from kubesnug.app.plan.gaps import unreadable
from kubesnug.app.plan.inventory import read_inventory
from kubesnug.cluster.kube.client import ApiError
from kubesnug.cluster.metrics.reader import Prometheus
from kubesnug.core.prices import PRICE_ANNOTATION, sources, type_of
from kubesnug.features.sizing.decisions.live.blockers import SWITCH_VPA_OFF

# Each version with what an older one lacks, the oldest first.
NEEDS = (
    ((1, 23), CheckStatus.FAILURE, "autoscaling/v2, so HPAs are not seen"),
    ((1, 30), CheckStatus.WARNING, "stable scheduling gates, which `run` needs"),
    ((1, 33), CheckStatus.WARNING, "in-place resize by default, so running pods keep their sizes"),
)
METRICS_API = "/apis/metrics.k8s.io/v1beta1"


class _ServerVersion(Struct, rename="camel"):
    git_version: str


class _ApiGroup(Struct):
    name: str


class _ApiGroups(Struct):
    groups: list[_ApiGroup] = []


async def version(context: CheckContext) -> AsyncIterator[Finding]:
    if not (kube := context.kube):
        return
    context.kube = None  # until it answers
    context.version = (await kube.get("/version", _ServerVersion)).git_version
    groups = (await kube.get("/apis", _ApiGroups)).groups
    context.kube, context.api_groups = kube, frozenset(each.name for each in groups)
    yield judge_version(context.version)


def judge_version(text: str) -> Finding:
    number = tuple(map(int, re.findall("[0-9]{1,9}", text)[:2]))
    for least, status, lack in NEEDS:
        if number < least:
            return Finding("kubernetes", status, f"{text} lacks {lack}", f"Upgrade to {least[0]}.{least[1]} or newer.")
    return Finding("kubernetes", CheckStatus.OK, text)


async def access(context: CheckContext) -> AsyncIterator[Finding]:
    if not context.kube:
        return
    inventory = context.inventory = await read_inventory(context.kube, context.namespaces)
    counts = f"{len(inventory.workloads):,} workloads, {len(inventory.pods):,} pods and {len(inventory.nodes):,} nodes"
    yield Finding("access", CheckStatus.OK, f"read {counts}")
    used = {each.spec.workload.namespace for each in inventory.workloads}
    if empty := [name for name in context.namespaces if name not in used]:
        detail = f"there is no workload in {', '.join(empty)}"
        yield Finding("access", CheckStatus.WARNING, detail, "Check the name that -n gives.")
    if inventory.scope and not context.namespaces:
        detail = f"only the namespace {inventory.scope[0]} can be read, so there are sizes but no cost"
        yield Finding("access", CheckStatus.WARNING, detail, "Bind the ClusterRole `view` with a ClusterRoleBinding.")
    for resource in sorted(inventory.forbidden):
        yield Finding("access", CheckStatus.WARNING, unreadable(resource), f"Grant `get` and `list` on {resource}.")
    for problem in inventory.problems:
        yield Finding("workloads", CheckStatus.WARNING, problem, "Correct that object.")
    if inventory.vpas:
        detail = f"`run` does not size the pods of these VPAs: {some_of(inventory.vpas)}"
        yield Finding("workloads", CheckStatus.WARNING, detail, f"To have them sized, {SWITCH_VPA_OFF}.")


async def prices(context: CheckContext) -> AsyncIterator[Finding]:
    if not (inventory := context.inventory) or not inventory.nodes:
        return
    known = context.prices
    if context.endpoint:
        async with Prometheus(context.endpoint) as prometheus:
            known = known.with_metrics(await prometheus.prices(inventory.nodes, context.now))
    known = known.for_fleet(inventory.nodes)
    priced = [
        (type_of(node) or "no type", known.price_of(node, inventory.node_annotations[node.name]))
        for node in inventory.nodes
    ]
    if any(price.guessed for _, price in priced):
        fix = f"Give a price file with --catalog, or annotate nodes with {PRICE_ANNOTATION}."
        yield Finding("prices", CheckStatus.WARNING, sources(priced), fix)
    else:
        yield Finding("prices", CheckStatus.OK, sources(priced))


async def metrics_api(context: CheckContext) -> AsyncIterator[Finding]:
    if not context.kube:
        return
    try:
        await context.kube.send("GET", METRICS_API)
    except ApiError as error:
        fix = "Install or repair metrics-server, or give `run` --prometheus. `plan` does not need it."
        status = CheckStatus.WARNING if context.endpoint or context.prometheus.url else CheckStatus.FAILURE
        yield Finding("metrics-api", status, f"{METRICS_API} answers {error.status}", fix)
    else:
        yield Finding("metrics-api", CheckStatus.OK, "served")
