"""`kubesnug explain`: judges one pod on a fresh, read-only copy of the cluster."""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec
from rich.console import Group
from rich.text import Text

from kubesnug.cluster.informers import InformerCache
from kubesnug.cluster.kube.access import Access
from kubesnug.cluster.kube.client import Kube
from kubesnug.cluster.kube.enrolment import gates
from kubesnug.cluster.kube.writes import timestamp
from kubesnug.cluster.metrics.endpoint import PrometheusEndpoint
from kubesnug.cluster.observer import Observer
from kubesnug.core.actions import NodeVerdict
from kubesnug.core.errors import InputError
from kubesnug.core.notation import quote
from kubesnug.core.objects import Pod
from kubesnug.core.offline_settings import ColocationSettings
from kubesnug.core.settings import Settings
from kubesnug.core.text import printable
from kubesnug.core.units import CPU, MEMORY, format_amount
from kubesnug.features.nodes.controller.marks import read_marks
from kubesnug.features.nodes.decisions.removable import RemovableNodes
from kubesnug.features.nodes.settings import FleetSettings
from kubesnug.features.placement.decisions.placer import Placer
from kubesnug.formats.pages.documents import table


class Explanation(NamedTuple):
    pod: Pod
    gates: list[str]
    time: float
    usage_from: str | None
    verdicts: list[NodeVerdict]  # the best node first
    has_prometheus: bool


async def explain_pod(
    access: Access, settings: Settings, prometheus: PrometheusEndpoint | None, namespace: str | None, name: str
) -> Explanation:
    async with Kube(access) as kube:
        cache = InformerCache(kube, settings.of(ColocationSettings))
        await cache.load()
        row = _find(cache, namespace or kube.credentials.namespace, name)
        async with Observer(kube, cache, settings, prometheus) as observer:
            await observer.try_history()
            await observer.poll()
    pod, now = cache.cluster.pods[row], cache.clock.now()
    RemovableNodes(cache.cluster, settings.of(FleetSettings)).observe(now, *read_marks(cache))
    verdicts = Placer(observer.snapshot(), now).explain(row)
    return Explanation(pod, gates(cache.pods[pod.uid]), now, observer.source, verdicts, prometheus is not None)


def _find(cache: InformerCache, namespace: str, name: str) -> int:
    namesakes = {pod.namespace: row for row, pod in cache.cluster.pods if pod.name == name}
    if namespace not in namesakes:
        hint = f"; there is one in {', '.join(sorted(namesakes))} (choose with -n)" if namesakes else ""
        raise InputError(quote(name), f"no such pod waits or runs in namespace {quote(namespace)}{hint}")
    return namesakes[namespace]


def as_record(explanation: Explanation) -> dict[str, object]:
    pod = explanation.pod
    record = {
        "namespace": pod.namespace,
        "pod": pod.name,
        "workload": {"kind": pod.workload.kind, "name": pod.workload.name},
        "time": timestamp(explanation.time),
        "requests": pod.requests._asdict(),
        "node": pod.node if pod.started is not None else None,
        "gates": explanation.gates,
        "managed": pod.managed,
        "unjudged": pod.constraints.unjudged or None,
        "usage_from": explanation.usage_from,
        "best": _best(explanation),
        "nodes": [
            msgspec.structs.asdict(each)
            | {"allowed": not each.refusals, "load": each.load._asdict(), "line": each.line._asdict()}
            for each in explanation.verdicts
        ],
    }
    return dict(msgspec.to_builtins(record, enc_hook=lambda number: number.item()))


def as_text(explanation: Explanation) -> Group:
    numbers = ["Score", "CPU\nload/line", "Memory\nload/line"]
    verdicts = table(["Node"], numbers, map(_row, explanation.verdicts), ["Verdict"])
    title, *notes = (printable(line) for line in _summary(explanation))
    footer = Text("\nLoad is the node's expected load with this pod on it.", "dim")
    nodes = (Text(), verdicts, footer) if explanation.verdicts else (Text("The cluster has no nodes."),)
    return Group(Text(title, "bold"), *map(Text, notes), *nodes)


def _summary(explanation: Explanation) -> Iterator[str]:
    pod, best = explanation.pod, _best(explanation)
    cpu, memory = (format_amount(at, pod.requests[at]) for at in (CPU, MEMORY))
    yield f"Pod {pod.namespace}/{pod.name} requests {cpu} of CPU and {memory} of memory"
    if pod.workload.kind != "Pod":
        yield f"It belongs to {pod.workload.kind} {pod.workload.name}."
    if pod.started is not None:
        yield f"It is on {pod.node}, and is judged here as though it were waiting."
    else:
        yield f"It waits for {', '.join(explanation.gates) or 'kube-scheduler'}."
    if not pod.managed or pod.daemon:
        yield "kubesnug does not place it: it is outside the enrolled namespaces, or placed by others."
    if pod.constraints.unjudged:
        yield f"kubesnug leaves it to kube-scheduler, which alone can judge its {pod.constraints.unjudged}."
    yield f"Current use is from {explanation.usage_from}." if explanation.usage_from else "No current use is known."
    if not explanation.has_prometheus:
        yield "Without --prometheus no history is known here, so loads can be far above the controller's."
    yield f"The best node now is {best}." if best else "No node is safe for it now."


def _row(verdict: NodeVerdict) -> list[str | Text]:
    loads = (f"{format_amount(at, verdict.load[at])}/{format_amount(at, verdict.line[at])}" for at in (CPU, MEMORY))
    return [verdict.node, "-" if verdict.score is None else f"{verdict.score:.1f}", *loads, _verdict(verdict)]


def _verdict(verdict: NodeVerdict) -> Text:
    scores = ", ".join(f"{name} {score:.0f}" for name, score in verdict.scores.items())
    lines = [str(why) for why in verdict.refusals] or [f"fits: {scores}"]
    lines += ["judged by requests"] * verdict.judged_by_requests
    return Text("\n".join(map(printable, lines)), "red" if verdict.refusals else "green")


def _best(explanation: Explanation) -> str | None:
    return next((each.node for each in explanation.verdicts if not each.refusals), None)
