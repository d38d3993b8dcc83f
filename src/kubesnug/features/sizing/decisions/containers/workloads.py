"""Size every workload of a plan."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from msgspec.structs import replace

from kubesnug.core.evidence import Evidence
from kubesnug.core.objects import Container, Workload
from kubesnug.core.reasons import Reason, Why
from kubesnug.core.settings import Settings
from kubesnug.core.units import RESOURCES, Amount
from kubesnug.features.sizing.decisions.containers import room, rounding
from kubesnug.features.sizing.decisions.containers.observed import observe
from kubesnug.features.sizing.decisions.containers.proposal import block, propose
from kubesnug.features.sizing.model.recommendations import Proposal, Sizing, WorkloadSizing
from kubesnug.features.sizing.model.workloads import WorkloadSpec
from kubesnug.features.sizing.settings import SizingSettings


def size_workloads(
    specs: Iterable[WorkloadSpec], evidence: Evidence, settings: Settings, *, unrequested: Amount | None = None
) -> Sizing:
    """Stand-alone sizes. `unrequested` is the room left on all nodes, beyond which requests may not grow in sum."""
    ordered, quotas = sorted(specs, key=lambda spec: spec.workload), room.Quotas()
    observed, strays = observe(ordered, evidence, settings.of(SizingSettings)), _strays(ordered, evidence)
    observed_strays = observe(list(strays.values()), evidence, settings.of(SizingSettings))

    def proposal(spec: WorkloadSpec) -> Proposal:
        own = propose(spec, observed[spec.workload], settings, quotas)
        if spec.workload not in strays:
            return own
        more = propose(strays[spec.workload], observed_strays[spec.workload], settings, quotas)
        return replace(own, containers=own.containers + more.containers)

    workloads = tuple(
        WorkloadSizing(
            workload=spec.workload, patch_target=spec.template_owner or spec.workload, standalone=proposal(spec)
        )
        for spec in ordered
    )
    sizing = Sizing(workloads=workloads)
    return sizing if unrequested is None else _within(sizing, unrequested)


def _strays(specs: Sequence[WorkloadSpec], evidence: Evidence) -> dict[Workload, WorkloadSpec]:
    """Injected containers that only a workload's latest samples show, as between a CronJob's runs.

    Their requests are unknown, so they are sized apart from the pod, whose QoS class and HPA they would confuse.
    """
    last_step: defaultdict[Workload, dict[str, int]] = defaultdict(dict)
    for (workload, name), history in evidence.containers.items():
        last_step[workload][name] = np.flatnonzero(~np.isnan(history.replicas)).max(initial=-1)
    strays = {}
    for spec in specs:
        last, known = last_step[spec.workload], {each.name for each in (*spec.template, *spec.running)}
        # One that ended earlier was removed. With no known one beside it, it may have been renamed.
        latest = max((last[name] for name in known & last.keys()), default=np.inf)
        if found := tuple(Container(name) for name in sorted(last.keys() - known) if last[name] >= latest - 1):
            strays[spec.workload] = WorkloadSpec(workload=spec.workload, template=(), running=found, window=spec.window)
    return strays


def _within(sizing: Sizing, unrequested: Amount) -> Sizing:
    """Where the net growth of a resource is beyond the nodes, block every workload that adds to it."""
    for index, resource in enumerate(RESOURCES):
        if rounding.exceeds(growth := -sizing.freed[index], max(unrequested[index], 0)):
            numbers = {f"net_growth_{resource}": growth, f"unrequested_{resource}": unrequested[index]}
            why = Why(Reason.CLUSTER_FULL, f"the plan's {resource} requests no longer fit the nodes", numbers)
            workloads = tuple(
                replace(each, standalone=block(each.standalone, why)) if each.standalone.freed[index] < 0 else each
                for each in sizing.workloads
            )
            # What is blocked no longer frees the other resource either.
            return _within(replace(sizing, workloads=workloads), unrequested)
    return sizing
