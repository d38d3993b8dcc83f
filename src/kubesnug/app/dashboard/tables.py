"""Tables of a cluster's nodes, and its overview. Making one copies what it needs; any thread may then read it."""

from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cached_property

import numpy as np
import polars as pl

from kubesnug.app.blockers.model import Block, Blocker
from kubesnug.app.dashboard.overview import Overview, PageDetails
from kubesnug.app.dashboard.pod_tables import ON_PROBATION, PodTables, frame
from kubesnug.app.dashboard.savings import saving_of
from kubesnug.app.dashboard.totals import ClusterTotals, unrolled
from kubesnug.core.arrays import Mask
from kubesnug.core.cluster import Cluster
from kubesnug.core.forecast.risk import PodLoads, loads_and_lines, node_loads, pod_loads
from kubesnug.core.objects import Node, Workload
from kubesnug.core.prices import Price, sources
from kubesnug.core.reasons import Why
from kubesnug.core.snapshot import Snapshot
from kubesnug.core.text import counted
from kubesnug.core.units import NOTHING
from kubesnug.features.nodes.decisions.pools import Machine

UNDER_LINE, OVER_LINE, NO_METRICS, CLOSED = NODE_STATES = ("under its line", "over its line", "no metrics", "closed")
# A reason, what is the matter with some nodes, and what lifts it.
EMPTY = (
    "EmptyNodes",
    "with nothing but DaemonSets",
    "let your node autoscaler remove empty nodes, and lower its minimum",
)
ONLY_OFFLINE = "OnlyOfflineWork", "with only offline work", "wait until that ends or gives way"
UNMEASURED = "NoMetrics", "without current metrics, and so packed by requests", "run kubesnug doctor"
# By reason, the words of a search that finds those nodes.
NODE_SEARCHES = {EMPTY[0]: "empty", ONLY_OFFLINE[0]: "only offline work", UNMEASURED[0]: NO_METRICS}
MOST_FULLNESS = 9.99  # a line can be at zero


class NodeTable:
    def __init__(self, snapshot: Snapshot, now: float) -> None:
        cluster = snapshot.cluster
        snapshot.forecast_new_pods(now)
        self._model = snapshot.model
        self._loads = node_loads(cluster).copy()
        self._no_pod = PodLoads._make(column[:1].copy() for column in pod_loads(cluster))
        self._nodes, self._open = dict(iter(cluster.nodes)), cluster.nodes.open.copy()
        self._live = cluster.nodes.live.copy()

    @cached_property
    def nodes(self) -> pl.DataFrame:
        rows, loads = list(self._nodes), self._loads
        load, line = (each[rows] for each in loads_and_lines(self._model, loads, self._no_pod, self._live))
        fullness = (load / line.clip(1e-9)).max(axis=1).clip(0, MOST_FULLNESS)
        cases = [~self._open[rows], loads.stale[rows], fullness > 1]
        texts = {
            "name": [node.name for node in self._nodes.values()],
            "shape": [node.shape for node in self._nodes.values()],
            "state": np.select(cases, [CLOSED, NO_METRICS, OVER_LINE], UNDER_LINE).tolist(),
        }
        return frame(texts, {"fullness": fullness}, allocatable=loads.allocatable[rows], load=load, line=line)


class ClusterTables(NodeTable):
    def __init__(
        self, snapshot: Snapshot, totals: ClusterTotals, now: float, placeholders: Collection[str] = ()
    ) -> None:
        """`placeholders` are the uids of kubesnug's own pods that only ask for a node or hold room."""
        super().__init__(snapshot, now)
        self._now, self._risk, self._past = now, totals.risk(), totals.past()
        self._pods = PodTables(snapshot, now, placeholders)

    def overview(self, mode: str, currency: str, price_of: Callable[[Node], Price]) -> Overview:
        rows, pods, size = list(self._nodes), self._pods, len(self._open)
        machines, by_pod = [], []
        for row, node in self._nodes.items():
            price = price_of(node)
            charged, as_declared = pods.on_node(row) if price.per_pod else ((), ())
            machines.append(Machine(node, price.with_pods(charged), NOTHING, 0, ()))
            by_pod.append(price.with_pods(as_declared).hourly)
        figures = {"hourly": np.array([each.price.hourly for each in machines]), "pods": pods.counts(size)[rows]}
        has_offline, in_use = (np.isin(rows, hosts) for hosts in pods.hosts())
        cases = {EMPTY: ~in_use & ~has_offline, ONLY_OFFLINE: ~in_use & has_offline}
        holds = np.select(list(cases.values()), [NODE_SEARCHES[reason] for reason, *_ in cases], "").tolist()
        more = frame({"holds": holds}, figures, requested=self._loads.requested[rows])
        guessed = pl.Series([each.price.guessed for each in machines], dtype=pl.Boolean)
        nodes, workloads = self.nodes.hstack(more).with_columns(guessed=guessed), pods.workloads()
        return Overview(
            time=self._now,
            mode=mode,
            currency=currency,
            price_sources=sources((each.type, each.price) for each in machines),
            nodes=nodes,
            workloads=workloads,
            pods=pods.pods(workloads, {row: node.name for row, node in self._nodes.items()}),
            blockers=[
                *_node_blockers(machines, cases | {UNMEASURED: self._loads.stale[rows]}),
                *_on_probation(workloads),
            ],
            saving=saving_of(machines, *pods.demands(rows, size), by_pod),
            risk=self._risk,
            past=self._past,
        )


def _node_blockers(machines: list[Machine], cases: dict[tuple[str, str, str], Mask]) -> Iterator[Blocker]:
    for (reason, detail, fix), chosen in cases.items():
        if prices := [machines[at].price.hourly for at in np.flatnonzero(chosen) if not machines[at].fixed]:
            hourly = None if reason == UNMEASURED[0] else sum(prices)
            detail = f"{counted(len(prices), 'node')} {detail}"
            yield Blocker(reason=reason, detail=detail, fix=fix, nodes=len(prices), hourly=hourly)


def details_of(cluster: Cluster, subject: Workload | str, arrivals: Mapping[str, Why] = {}) -> PageDetails:
    """Of a workload, or of the node with this name. `arrivals` are by a pod's uid."""
    if isinstance(subject, str):
        if (row := cluster.nodes.rows.get(subject)) is None:
            return PageDetails()
        day, pods = cluster.usage.node_day, (cluster.pods[each] for each in cluster.pods_on(row))
        came = {(pod.namespace, pod.name): arrivals[pod.uid] for pod in pods if pod.uid in arrivals}
        return PageDetails(unrolled(day.newest, {"used": day.samples[day.rows[subject]]}), arrivals=came)
    history, kept = cluster.usage.workloads, cluster.kept_requests.get(subject)
    row = history.rows.get(subject)
    past = None if row is None else unrolled(history.newest, {"used": history.samples[row]})
    return PageDetails(past, kept=kept.blockers if kept else ())


def _on_probation(workloads: pl.DataFrame) -> list[Blocker]:
    found = workloads.filter(state=ON_PROBATION).sort("requested_cpu", descending=True).select(Workload._fields)
    names, detail = [*map(Workload._make, found.iter_rows())], "On probation, so counted as large"
    return Blocker.of_any(names, Block.NO_HISTORY, detail, "wait until they have been measured for long enough")
