"""Checks of Prometheus: that it answers, and how much of the cluster it has seen."""

from collections.abc import AsyncIterator, Iterator

import numpy as np

from kubesnug.adapters.metrics.oom_kills import EVENTS
from kubesnug.adapters.metrics.owners import POD_OWNER
from kubesnug.adapters.metrics.promql import CPU_SECONDS, WORKING_SET
from kubesnug.adapters.metrics.reader import Prometheus
from kubesnug.adapters.metrics.service_proxy import find_endpoint
from kubesnug.decisions.sizing.containers.observed import FULL_WEEK
from kubesnug.drivers.doctor.findings import Finding, Patient, Status
from kubesnug.drivers.plan.reading import read_evidence
from kubesnug.model.errors import KubesnugError
from kubesnug.model.evidence import Evidence
from kubesnug.model.notation import format_duration
from kubesnug.model.plan import Inventory
from kubesnug.model.settings.sizing import SizingSettings
from kubesnug.model.units import CPU, DAY, MEMORY, MINUTE, STEP

SLOWEST_SCRAPE = 2 * MINUTE
LATELY = 15 * MINUTE
MOST_NAMED = 3
KEEP = "Scrape the kubelets' /metrics/cadvisor, and see that no relabelling drops this metric or its container label."
FIXES = {POD_OWNER: "Install kube-state-metrics, and scrape it.", EVENTS: f"Install kube-state-metrics. Or: {KEEP}"}


async def prometheus(patient: Patient) -> AsyncIterator[Finding]:
    if patient.kube:
        try:
            endpoint = await find_endpoint(patient.prometheus, patient.kube, patient.now)
        except KubesnugError as error:
            if patient.prometheus.url:
                raise
            fix = "`plan` needs one. Without it, `run` starts with no history and reads the metrics API."
            yield Finding("prometheus", Status.WARNING, str(error), fix)
            return
    elif patient.prometheus.url:
        endpoint = patient.prometheus.endpoint()
    else:
        return
    async with Prometheus(endpoint) as server:
        await server.check(patient.now)
        version = await server.version()
    patient.endpoint = endpoint
    yield Finding("prometheus", Status.OK, f"{endpoint}, version {version or 'not stated'}")


async def coverage(patient: Patient) -> AsyncIterator[Finding]:
    if not (patient.endpoint and patient.inventory):
        return
    evidence = await read_evidence(
        patient.endpoint, patient.inventory, patient.settings.of(SizingSettings).window, patient.now
    )
    for finding in (*_history(evidence), *_series(evidence), *_running(evidence, patient.inventory)):
        yield finding


def _history(evidence: Evidence) -> Iterator[Finding]:
    days = f"samples for {evidence.covered / DAY:.1f} of the last {(evidence.end - evidence.start) / DAY:.3g} days"
    if evidence.covered < FULL_WEEK:
        fix = "Keep at least a week (--storage.tsdb.retention.time and .size), or read from a long-term store."
        yield Finding("history", Status.WARNING, f"{days}, so no limit or stand-alone request is cut", fix)
    else:
        yield Finding("history", Status.OK, days)
    interval = f"a sample every {format_duration(round(evidence.interval))}"
    if evidence.interval > SLOWEST_SCRAPE:
        yield Finding("resolution", Status.WARNING, f"{interval} hides short peaks", "Scrape cAdvisor every minute.")
    else:
        yield Finding("resolution", Status.OK, interval)
    for warning in evidence.partial:
        yield Finding("history", Status.FAILURE, f"partial data: {warning}", "Bring back the store that it names.")


def _series(evidence: Evidence) -> Iterator[Finding]:
    needed = {CPU_SECONDS: CPU, WORKING_SET: MEMORY}
    for metric, query, consequence in evidence.missing:
        absent = metric in needed and not any(each.covered(needed[metric]) for each in evidence.containers.values())
        detail = f"nothing found for {query}: {consequence}"
        yield Finding("metrics", Status.FAILURE if absent else Status.WARNING, detail, FIXES.get(metric, KEEP))
    if not evidence.missing:
        yield Finding("metrics", Status.OK, "CPU, memory, throttling, OOM kills and owners are all recorded")


def _running(evidence: Evidence, inventory: Inventory) -> Iterator[Finding]:
    """Workloads with a pod that has run for a while, beside those with a recent sample."""
    running = {pod.workload for pod in inventory.pods if pod.started and pod.started < evidence.end - LATELY}
    recent = (key for key, each in evidence.containers.items() if not np.isnan(each.replicas[-LATELY // STEP :]).all())
    unseen = sorted(running - {workload for workload, _ in recent})
    detail = f"{len(running) - len(unseen):,} of {len(running):,} running workloads have recent samples"
    if unseen:
        names = ", ".join(f"{each.namespace}/{each.name}" for each in unseen[:MOST_NAMED])
        fix = "See that the kubelets of their nodes are scraped, and that no relabelling drops their namespaces."
        yield Finding("coverage", Status.WARNING, f"{detail}; those without include {names}", fix)
    elif running:
        yield Finding("coverage", Status.OK, detail)
