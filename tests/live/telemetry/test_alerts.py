"""Each alert's condition on a real Prometheus, over three days of one healthy cluster and one sick cluster for each."""

import json
import time
from urllib.parse import urlencode

import numpy as np
import yaml

from kubesnug.core.units import DAY, HOUR, MINUTE
from tests.support.chart import CHART
from tests.support.prometheus import Series, running_prometheus

AGO = np.arange(3 * DAY, -1, -MINUTE, dtype=float)


def counter(rate, lately=0.0):
    """`lately` is added to the rate in the last hour."""
    return np.cumsum((rate + lately * (AGO < HOUR)) * MINUTE)


# By metric and label: the value on both replicas, or the leader's and the standby's.
HEALTHY = {
    "leading": (1, 0),
    "gating": (1, 0),
    "dry_run": 0,
    "paused": 0,
    "gate_longest_wait_seconds": 200,
    "gate_deadline_seconds": 180,
    "webhook_duration_seconds_bucket le=0.5": counter(0.995),
    "webhook_duration_seconds_bucket le=2": counter(1),
    "webhook_duration_seconds_bucket le=+Inf": counter(1),
    "webhook_duration_seconds_count": counter(1),
    "missed_pods_total": (counter(0.01), 0),
    "metrics_age_seconds": (20, np.inf),
    "pod_seconds_total": counter(1000),
    "overloaded_pod_seconds_total resource=cpu": counter(2),
    "overloaded_pod_seconds_total resource=memory": 0,
    "risk_budget_ratio resource=cpu": 0.0025,
    "risk_budget_ratio resource=memory": 0.00005,
    "nodes state=under_line": 19,
    "nodes state=over_line": 2,
    "feature_errors_total feature=moves": counter(1 / HOUR),
}
SICK = {
    "KubesnugAbsent": {},  # its samples end an hour ago
    "KubesnugNotPlacing": {"gating": 0},
    "KubesnugSeveralLeaders": {"leading": 1},
    "KubesnugPodsStuckAtGate": {"gate_longest_wait_seconds": 250},
    "KubesnugWebhookSlow": {"webhook_duration_seconds_bucket le=0.5": counter(0.98)},
    "KubesnugWebhookMissed": {"missed_pods_total": (counter(0.5), 0)},
    "KubesnugMetricsStale": {"metrics_age_seconds": np.inf},
    "KubesnugRiskBudgetBurning": {"overloaded_pod_seconds_total resource=memory": counter(0, lately=1.5)},
    "KubesnugRiskBudgetOverspent": {"overloaded_pod_seconds_total resource=cpu": counter(3)},
    "KubesnugNodesOverLine": {"nodes state=over_line": 3},
    "KubesnugFeatureFailing": {"feature_errors_total feature=moves": (counter(1 / 30), 0)},
    "KubesnugLeftPaused": {"paused": 1},
}


def series_of(cluster, figures, now):
    scraped = (HOUR if cluster == "KubesnugAbsent" else 0) <= AGO
    for key, values in figures.items():
        metric, *labels = key.split()
        for pod, value in zip("ab", values if isinstance(values, tuple) else (values, values), strict=True):
            own = dict(each.split("=") for each in labels) | {"cluster": cluster, "pod": pod}
            yield Series(f"kubesnug_{metric}", own, now - AGO[scraped], np.broadcast_to(value, AGO.shape)[scraped])


def test_each_alert_names_its_own_sick_cluster_and_no_other(tmp_path):
    now, (group,) = int(time.time()), yaml.safe_load((CHART / "files/alerts.yaml").read_text())["groups"]
    with running_prometheus(tmp_path) as prometheus:

        def clusters(query):
            found = json.loads(prometheus.get(f"/api/v1/query?{urlencode({'query': query, 'time': now})}"))
            return {each["metric"].get("cluster") for each in found["data"]["result"]}

        assert [rule["alert"] for rule in group["rules"] if clusters(rule["expr"])] == ["KubesnugAbsent"]
        for cluster, faults in {"healthy": {}, **SICK}.items():
            prometheus.write(series_of(cluster, HEALTHY | faults, now))
        assert {rule["alert"]: clusters(rule["expr"]) for rule in group["rules"]} == {name: {name} for name in SICK}
