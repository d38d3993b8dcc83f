"""Tables of a cluster's pods and workloads. Making one copies what it needs; any thread may then read it."""

from collections.abc import Callable, Collection, Mapping

import numpy as np
import polars as pl
from msgspec.structs import replace

from kubesnug.app.dashboard.savings import DemandByNode
from kubesnug.core.arrays import Floats, Ints, Mask
from kubesnug.core.columns import NOWHERE
from kubesnug.core.objects import Anchor, Pod, Workload
from kubesnug.core.snapshot import Snapshot
from kubesnug.core.units import RESOURCES

WAITING, NOT_ENROLLED, ON_PROBATION = "waiting for a node", "not enrolled", "on probation"


class PodTables:
    def __init__(self, snapshot: Snapshot, now: float, placeholders: Collection[str]) -> None:
        pods, nodes, history = snapshot.cluster.pods, snapshot.cluster.nodes, snapshot.cluster.usage.workloads
        live = pods.live.copy()
        live[[pods.rows[uid] for uid in placeholders if uid in pods.rows]] = False
        self._now, self._rows, self._by_row = now, np.flatnonzero(live), dict(iter(pods))
        self._keys, self._proven = dict(iter(history)), history.proven.copy()
        self._days = {"days_run": history.days_run.copy(), "days_overloaded": history.days_overloaded.copy()}
        self._node_of, self._of, self._since = pods.node[live], pods.workload[live], pods.placed_at[live]
        self._managed, self._colocated = pods.managed[live], pods.colocated[live]
        self._daemon, self._waiting = pods.daemon[live] & ~self._colocated, self._node_of == NOWHERE
        self._anchored, self._over_line = pods.anchor[live] >= Anchor.UNTIL_DRAINED, pods.over_line_at[live] > 0
        asked = np.column_stack([pods.derived(f"asked {name}", _asked(name), np.float64) for name in RESOURCES])[live]
        requests, chances = pods.requests[live], snapshot.model.chances
        self._amounts = {"declared": asked, "requested": requests, "used": pods.usage[live]}
        # A pod that waits holds nothing, and one that was declared larger than every node never could have. An offline
        # pod's request is cut so that it loses any contest for CPU, which frees nothing either.
        fits = (asked <= nodes.allocatable.max(axis=0)).all(axis=1)
        self._freed = (asked - requests) * (fits & ~self._waiting & ~self._colocated)[:, None]
        weights = (chances / chances.sum(axis=1, keepdims=True)).astype(np.float32)
        expected = np.einsum("prf,rf->pr", pods.futures, weights)[live]
        self._loads = np.where(nodes.stale[self._node_of, None], requests, expected) * ~self._colocated[:, None]

    def workloads(self) -> pl.DataFrame:
        rows, group = np.unique(self._of, return_inverse=True)
        keys = [self._keys[row] for row in rows.tolist()]

        def summed(values: Floats | Mask) -> Floats:
            return np.bincount(group, np.nan_to_num(values), len(rows)).astype(float)

        of_pods = self._amounts | {"freed": self._freed}
        amounts = {name: np.column_stack([summed(each) for each in both.T]) for name, both in of_pods.items()}
        amounts["used"][summed(~np.isnan(self._amounts["used"][:, 0])) == 0] = np.nan
        pinned = self._among(self._managed & self._anchored)
        causes = {pod.workload: f"pinned, because {pod.pinned}" for pod in pinned if pod.pinned}
        cases = {
            "offline, waiting for spare room": summed(self._colocated & self._waiting) > 0,
            "offline": summed(self._colocated) > 0,
            "belongs to its nodes": summed(self._daemon) > 0,
            NOT_ENROLLED: summed(self._managed) == 0,
            WAITING: summed(self._waiting) > 0,
            ON_PROBATION: ~self._proven[rows],
        }
        states = np.select(list(cases.values()), list(cases), "").tolist()
        texts = {field: [key[at] for key in keys] for at, field in enumerate(Workload._fields)}
        texts["state"] = [state or causes.get(key, "pooled") for key, state in zip(keys, states, strict=True)]
        untouched = (self._amounts["declared"] == self._amounts["requested"]).all(axis=1) & ~self._waiting
        since = np.full(len(rows), -np.inf)
        np.maximum.at(since, group, np.where(untouched, self._since.clip(max=self._now), self._now))
        numbers = {name: days[rows] for name, days in self._days.items()}
        numbers |= {"pods": summed(np.ones(len(group))), "sized_since": since}
        overload = 100 * pl.col("days_overloaded") / pl.col("days_run")
        return frame(texts, numbers, **amounts).with_columns(overload=overload.fill_nan(None))

    def pods(self, workloads: pl.DataFrame, node_names: Mapping[int, str]) -> pl.DataFrame:
        pods = [self._by_row[row] for row in self._rows.tolist()]
        flags = (each.tolist() for each in (self._waiting, self._anchored, self._over_line))
        texts = {"name": [pod.name for pod in pods], "status": list(map(_status, pods, *flags))}
        numbers = {"since": np.where(self._waiting, np.nan, self._since)}
        hosts = pl.Series(self._node_of).replace_strict(node_names, default=None, return_dtype=pl.String)
        owners = workloads.select("namespace", "kind", workload="name")[np.unique(self._of, return_inverse=True)[1]]
        own = frame(texts, numbers, **self._amounts, load=self._loads)
        return owners.hstack(own).with_columns(node=hosts.cast(pl.String))

    def demands(self, rows: list[int], size: int) -> tuple[DemandByNode, DemandByNode]:
        """On the nodes in these rows, of `size` in all: as declared, and as requested."""
        requests, others = self._amounts["requested"], ~self._daemon & ~self._colocated

        def by_node(amounts: Floats, pods: Mask) -> Floats:
            sums, pods = np.zeros((size, 3)), pods & ~self._waiting
            np.add.at(sums, self._node_of[pods], np.column_stack([amounts, np.ones(len(amounts))])[pods])
            return sums[rows]

        declared = requests + self._freed
        return (
            DemandByNode(by_node(declared, self._daemon), by_node(declared, others)),
            DemandByNode(by_node(requests, self._daemon), by_node(requests, others)),
        )

    def counts(self, size: int) -> Floats:
        return np.bincount(self._node_of[~self._waiting], minlength=size).astype(float)

    def hosts(self) -> tuple[Ints, Ints]:
        """Of offline pods, and of those that are a reason to keep a node."""
        return self._node_of[self._colocated], self._node_of[~self._daemon & ~self._colocated]

    def on_node(self, row: int) -> tuple[list[Pod], list[Pod]]:
        """As they are, and with their declared requests."""
        pods = self._among(self._node_of == row)
        asked = ((pod, (pod.asked or pod.requests)._asdict()) for pod in pods)
        return pods, [replace(pod, pod_requests=requests, overhead={}) for pod, requests in asked]

    def _among(self, chosen: Mask) -> list[Pod]:
        return [self._by_row[row] for row in self._rows[chosen].tolist()]


def _status(pod: Pod, waiting: bool, anchored: bool, over_line: bool) -> str:
    """Why it is where it is."""
    if waiting:
        return "It waits for a node."
    if pod.terminating:
        return "It is stopping."
    if pod.colocated:
        return "It is offline work, in the room that other pods leave."
    if pod.daemon:
        return "It belongs to its node, as a DaemonSet's pod or a static pod."
    if not pod.managed:
        return "It is not enrolled, or has another scheduler, so kubesnug neither places nor moves it."
    came = "kubesnug moved it to this node" if pod.moved else "It was started on this node"
    came += ", as none was under its load line" * over_line
    if pod.pinned and (anchored or not pod.soft_pins):
        return f"{came}. It is pinned, because {pod.pinned}."
    return f"{came}. It {'cannot be moved at present' if anchored else 'may be moved'}."


def frame(texts: dict[str, list[str]], numbers: dict[str, Floats], **amounts: Floats) -> pl.DataFrame:
    """Each of `amounts` becomes a column for each resource."""
    split = {f"{name}_{each}": both[:, at] for name, both in amounts.items() for at, each in enumerate(RESOURCES)}
    return pl.DataFrame(texts | numbers | split, schema_overrides=dict.fromkeys(texts, pl.String)).fill_nan(None)


def _asked(resource: str) -> Callable[[Pod], float]:
    return lambda pod: getattr(pod.asked or pod.requests, resource)
