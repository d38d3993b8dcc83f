"""Short ways to make sizing's inputs, and to apply its results."""

import numpy as np
from msgspec.structs import replace

from kubesnug.app.settings import AllSettings
from kubesnug.core.evidence import ContainerEvidence, Evidence
from kubesnug.core.objects import Container, Workload
from kubesnug.core.units import MIB, STEP, STEPS_PER_DAY
from kubesnug.features.sizing.decisions.containers.workloads import size_workloads
from kubesnug.features.sizing.model.workloads import WorkloadSpec
from kubesnug.features.sizing.settings import SizingSettings
from tests.support.builders import NOW

STEPS = 14 * STEPS_PER_DAY


def amounts(cpu=None, memory=None):
    """From cores and mebibytes."""
    both = {"cpu": cpu, "memory": None if memory is None else memory * MIB}
    return {name: amount for name, amount in both.items() if amount is not None}


def make_container(requests=(1, 1024), limits=(), name="app", role="app"):
    return Container(name, role=role, requests=amounts(*requests), limits=amounts(*limits))


def make_spec(*containers, name="api", kind="Deployment", **fields):
    return WorkloadSpec(workload=Workload("shop", kind, name), template=containers or (make_container(),), **fields)


def make_history(cpu=0.1, memory=200, *, steps=STEPS, when=True, throttled=np.nan, steady_cpu=None, **fields):
    """From cores and mebibytes, each one number or one for each step. It runs in the steps that `when` marks."""

    def series(values):
        return np.where(when, np.broadcast_to(values, steps), np.nan).astype(np.float32)

    return ContainerEvidence(
        cpu_mean=series(fields.pop("cpu_mean", cpu)),
        cpu_max=series(cpu),
        memory=series(memory * MIB),
        steady_cpu=series(cpu if steady_cpu is None else steady_cpu),
        replicas=series(1),
        throttled=series(throttled),
        **fields,
    )


def make_evidence(histories, **fields):
    steps = max((len(each.memory) for each in histories.values()), default=STEPS)
    span = steps * STEP
    return Evidence(start=NOW - span, steps=steps, containers=histories, interval=60, covered=span, **fields)


def size(spec, app=None, *, sizing=None, partial=(), **histories):
    """Size one workload from its containers' histories, and check that a second run would change nothing."""
    histories = {(spec.workload, name): each for name, each in {"app": app, **histories}.items() if each}
    evidence, settings = make_evidence(histories, partial=partial), AllSettings(sizing=SizingSettings(**sizing or {}))

    def run(spec):
        return size_workloads([spec], evidence, settings).workloads[0]

    first = run(spec)
    second = run(applied(spec, first.standalone)).standalone
    assert (second.patch, second.hpa_changes) == ({}, ())
    return first


def size_with_limits(spec, app=None, *, sizing=None, **options):
    return size(spec, app, sizing={"limits": True, **(sizing or {})}, **options)


def applied(spec, proposal):
    """The workload once the proposal has rolled out."""
    if not (patch := proposal.patch):
        return spec

    def patched(containers):
        return tuple(
            replace(each, requests=new.requests, limits=new.limits) if (new := patch.get(each.name)) else each
            for each in containers
        )

    values = {change.target: change.average_value for change in proposal.hpa_changes}
    targets = tuple(
        replace(each, utilization=None, average_value=values[each]) if each in values else each
        for each in spec.hpa_targets
    )
    return replace(
        spec, template=patched(spec.template), running=patched(spec.running), hpa_targets=targets, sized_at=NOW
    )


def reasons(subject):
    return {note.reason for note in subject.notes}
