"""The Prometheus metrics. Every label's values are listed in the source: none names a node, a namespace or a pod."""

import logging

from prometheus_client import Counter, Gauge, Histogram, disable_created_metrics

from kubesnug.app.controller.telemetry.logs import why_of

disable_created_metrics()  # type: ignore[no-untyped-call]

LEADING = Gauge("kubesnug_leading", "1 on the replica that acts.")
PAUSED = Gauge("kubesnug_paused", "1 while changes are paused.")
DRY_RUN = Gauge("kubesnug_dry_run", "1 in a dry run.")
GATING = Gauge("kubesnug_gating", "1 while this replica would let a newly gated pod through.")
REFRESHED = Gauge("kubesnug_refreshed_timestamp_seconds", "When these figures were last worked out.")

DEADLINE = Gauge("kubesnug_gate_deadline_seconds", "The setting releaseAfter.")
WEBHOOK = Histogram(
    "kubesnug_webhook_duration_seconds",
    "How long the webhook took over a review.",
    buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2),
)
MISSED = Counter("kubesnug_missed_pods", "Pods that should have come to the gate, and did not.")

DECISIONS = Counter("kubesnug_decisions", "Actions and refusals, as they are logged.", ["reason"])
WARNINGS = Counter("kubesnug_warnings", "Warnings and errors in the log, by the part that wrote them.", ["part"])

POD_SECONDS = Counter("kubesnug_pod_seconds", "Pod time on nodes whose use was known.")
OVERLOADED = Counter("kubesnug_overloaded_pod_seconds", "The part of it on a node short of a resource.", ["resource"])
BUDGET = Gauge("kubesnug_risk_budget_ratio", "The share of pod time that may be overloaded.", ["resource"])
SPENT = Gauge("kubesnug_risk_budget_spent_ratio", "Overload since the start, over its budget.", ["resource"])

NODES = Gauge("kubesnug_nodes", "Nodes, by how they stand.", ["state"])
CAPACITY = {
    "cpu": Gauge("kubesnug_cluster_cpu_cores", "CPU summed over the nodes.", ["figure"]),
    "memory": Gauge("kubesnug_cluster_memory_bytes", "Memory summed over the nodes.", ["figure"]),
}
FULLEST = Gauge("kubesnug_fullest_node_ratio", "The highest load over line of any node.")
METRICS_AGE = Gauge("kubesnug_metrics_age_seconds", "The age of the newest sample of any node; +Inf without one.")


class LogCounter(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if why := why_of(record):
            DECISIONS.labels(why.reason).inc()
        if record.levelno >= logging.WARNING:
            WARNINGS.labels(record.name.split(".")[:3][-1]).inc()  # such as the feature in kubesnug.features.moves
