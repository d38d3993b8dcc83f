"""A real cluster's disruption budgets and release strategies, for its replay."""

from kubesnug.cluster.kube.budgets import Budget
from kubesnug.cluster.kube.constraints import to_selector
from kubesnug.cluster.kube.convert import allows_downtime, is_offline
from kubesnug.cluster.simulated.disruption import DisruptionBudget, Strategy
from kubesnug.core.objects import Workload
from kubesnug.features.sizing.kube.workloads import releases
from kubesnug.features.sizing.kube.workloads.listing import Listing
from kubesnug.features.sizing.model.workloads import BATCH_KINDS


def to_budget(budget: Budget) -> DisruptionBudget:
    meta, spec = budget.metadata, budget.spec
    return DisruptionBudget(
        meta.namespace, meta.name, to_selector(spec.selector), spec.min_available, spec.max_unavailable
    )


def strategies(listing: Listing) -> dict[Workload, Strategy]:
    deployments = {
        Workload(each.metadata.namespace, "Deployment", each.metadata.name): each
        for each in listing.controllers.get("Deployment", ())
    }
    found = {}
    for pod in listing.pods:
        deployment = deployments.get(workload := listing.listers.workload_of(pod.metadata))
        recreates = deployment and deployment.spec.strategy.type == "Recreate"
        found[workload] = Strategy(
            surges=bool(deployment and releases.surge("Deployment", deployment, 1)),
            may_stop=allows_downtime(pod) or is_offline(pod, listing.listers) or workload.kind in BATCH_KINDS,
            stops_in=pod.spec.termination_grace_period_seconds if recreates else 0,
        )
    return found
