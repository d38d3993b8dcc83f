"""A cluster as the dashboard shows it, and the part of that which one viewer may see."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import polars as pl
from msgspec import Struct
from msgspec.structs import replace

from kubesnug.app.blockers.model import Blocker
from kubesnug.app.dashboard.savings import SavedMonth, Saving
from kubesnug.core.arrays import Floats
from kubesnug.core.objects import Workload
from kubesnug.core.reasons import Reason, Why
from kubesnug.core.sizes import SizeBlocker
from kubesnug.core.units import Amount
from kubesnug.features.billing.model.statement import Statement
from kubesnug.features.moves.decisions.disruption import MoveReason
from kubesnug.features.queues.model import BlockedJob, QueueReason, QueueSummary
from kubesnug.features.replicas.model import ReplicaReason
from kubesnug.features.sizing.model.records import SizeReason
from kubesnug.features.sleep.model import SleepReason, SleepRecord

NODE_REQUEST = "Request for a node"
# The detail and the numbers of any other reason may tell of nodes, or of other namespaces.
ONLY_ABOUT_ITSELF = {
    *SizeReason,
    *ReplicaReason,
    *(set(SleepReason) - {SleepReason.NETWORK_POLICY}),
    *(Reason.FOLLOWS_USE, Reason.OOM_KILLED, Reason.OOM_CEILING, Reason.THROTTLED, Reason.QOS_KEPT, Reason.WHOLE_CORES),
    *(Reason.HPA_CONVERTED, Reason.HPA_READS_IT, Reason.DOWNWARD_API, Reason.SIZES_MACHINE, Reason.POD_LEVEL_RESOURCES),
    *(Reason.LIMIT_RANGE_MIN, Reason.LIMIT_RANGE_MAX, Reason.LIMIT_RANGE_RATIO, Reason.QUOTA_EXCEEDED),
    *(MoveReason.PINNED, MoveReason.BUDGET, MoveReason.NEEDS_DOWNTIME, MoveReason.MOVED),
    *(QueueReason.NEVER_FITS, QueueReason.GANG_INCOMPLETE, QueueReason.GANG_UNDONE),
}


class Viewer(NamedTuple):
    name: str = ""  # empty without sign-in
    namespaces: frozenset[str] | None = None  # None for all
    nodes: bool = True

    @property
    def sees_all(self) -> bool:
        return self.nodes and self.namespaces is None

    def may_read(self, namespace: str) -> bool:
        return self.namespaces is None or namespace in self.namespaces


class ActionRecord(NamedTuple):
    time: float
    kind: str
    namespace: str  # empty for a node or a queue
    name: str
    why: Why
    workload: Workload | None = None


class Past(NamedTuple):
    start: float
    series: Mapping[str, Floats]  # [resource, step]; NaN where nothing is known


class Risk(NamedTuple):
    since: float
    overload: Amount  # percent of pod time
    budget: Amount


class SizeChange(NamedTuple):
    """The latest that kubesnug has made to any of a workload's pods."""

    time: float
    pod: str
    change: str  # with the old and the new values
    reasons: Mapping[str, str]  # a sentence by each code


class PageDetails(NamedTuple):
    """What only one workload's or node's page shows."""

    past: Past | None = None
    sizes: pl.DataFrame | None = None  # from a SizeHistory
    change: SizeChange | None = None
    kept: Sequence[SizeBlocker] = ()  # why its requests are above what its use calls for
    arrivals: Mapping[tuple[str, str], Why] = {}  # why a node's pods came, by namespace and name


class Trouble(NamedTuple):
    """Why the pages may be old or lack something."""

    what: str  # for every viewer
    cause: str = ""  # it may name anything in the cluster
    awaited_on: str | None = None  # the only page that it concerns, which reloads until it has passed


class Overview(Struct, frozen=True, kw_only=True):
    """What is None is not known yet, or is not for this viewer."""

    time: float
    mode: str
    currency: str
    # name, shape, state, holds, hourly, guessed, pods and fullness; allocatable_, requested_, load_ and line_ for
    # each resource.
    nodes: pl.DataFrame | None
    # namespace, kind, name, state, pods, sized_since, days_run, days_overloaded and overload; declared_, requested_,
    # used_ and freed_ likewise.
    workloads: pl.DataFrame
    # namespace, kind, workload, name, node, status and since; declared_, requested_, used_ and load_ likewise.
    pods: pl.DataFrame
    blockers: Sequence[Blocker]
    risk: Risk | None
    past: Past | None  # used online and offline, requested and allocatable
    saving: Saving | None = None  # at present
    months: Sequence[SavedMonth] = ()  # the oldest first
    actions: Sequence[ActionRecord] = ()  # the newest first
    queues: Sequence[QueueSummary] = ()  # each parent before its children
    blocked_jobs: Sequence[BlockedJob] = ()
    sleepers: Sequence[SleepRecord] = ()  # the apps that have opted in
    bills: Statement | None = None  # by namespace
    why_no_bill: str = ""
    troubles: Sequence[Trouble] = ()
    price_sources: str = ""  # in sentences

    def seen_by(self, viewer: Viewer) -> "Overview":
        """Pages are made from this alone. A sum over the whole cluster is for those who may see all of it."""
        if viewer.sees_all:
            return self
        readable = pl.lit(True) if viewer.namespaces is None else pl.col("namespace").is_in(list(viewer.namespaces))
        return Overview(
            time=self.time,
            mode=self.mode,
            currency=self.currency,
            nodes=self.nodes if viewer.nodes else None,
            price_sources=self.price_sources if viewer.nodes else "",
            workloads=self.workloads.filter(readable),
            pods=self.pods.filter(readable).with_columns(node=pl.when(viewer.nodes).then("node")),
            blockers=[
                replace(
                    each,
                    workloads=own,
                    fixes={key: each.fixes[key] for key in own if key in each.fixes},
                    nodes=0,
                    hourly=None,
                )
                for each in self.blockers
                if (own := tuple(workload for workload in each.workloads if viewer.may_read(workload.namespace)))
            ],
            risk=None,
            past=None,
            actions=[
                each if each.why.reason in ONLY_ABOUT_ITSELF else each._replace(why=Why(each.why.reason))
                for each in self.actions
                if (viewer.nodes if each.kind in ("Node", NODE_REQUEST) else viewer.may_read(each.namespace))
            ],
            queues=_own_queues(self.queues, viewer),
            blocked_jobs=[each for each in self.blocked_jobs if viewer.may_read(each.namespace)],
            sleepers=[
                replace(each, detail="") if each.reason is SleepReason.NETWORK_POLICY else each  # it may be another's
                for each in self.sleepers
                if viewer.may_read(each.workload.namespace)
            ],
            bills=self.bills and self.bills.of_namespaces(viewer.namespaces),
            why_no_bill=self.why_no_bill,
            troubles=[each._replace(cause="") for each in self.troubles],
        )


def _own_queues(queue_summaries: Sequence[QueueSummary], viewer: Viewer) -> list[QueueSummary]:
    """A queue's figures count the work of every namespace that is named on it, above it or below it."""
    if viewer.namespaces is None:
        return list(queue_summaries)
    users: dict[str, set[str]] = {"": set()}
    for queue in (each.queue for each in queue_summaries):
        users[queue.name] = users[queue.parent] | set(queue.namespaces)
    for queue in (each.queue for each in reversed(queue_summaries)):
        users[queue.parent] |= users[queue.name]
    return [each for each in queue_summaries if set() < users[each.queue.name] <= viewer.namespaces]
