"""A real cluster's disruption budgets and release strategies, for its replay."""

from kubesnug.app.plan.services import Services
from kubesnug.cluster.kube import schema
from kubesnug.cluster.kube.budgets import Budget
from kubesnug.cluster.kube.constraints import to_selector
from kubesnug.cluster.kube.convert import allows_downtime, is_offline
from kubesnug.cluster.kube.schema import KubePod
from kubesnug.cluster.simulated.disruption import DisruptionBudget, ReplacementStrategy
from kubesnug.core.objects import Workload
from kubesnug.features.sizing.kube.workloads.listing import Listing


def to_budget(budget: Budget) -> DisruptionBudget:
    meta, spec = budget.metadata, budget.spec
    return DisruptionBudget(
        meta.namespace, meta.name, to_selector(spec.selector), spec.min_available, spec.max_unavailable
    )


def strategies(listing: Listing, services: Services) -> dict[Workload, ReplacementStrategy]:
    deployments = {
        Workload(each.metadata.namespace, "Deployment", each.metadata.name): each
        for each in listing.controllers.get("Deployment", ())
    }
    found = {}
    for pod in listing.pods:
        deployment = deployments.get(workload := listing.listers.workload_of(pod.metadata))
        strategy = deployment.spec.strategy if deployment else None
        found[workload] = to_strategy(pod, workload, strategy, offline=is_offline(pod, listing.listers))
        if services.select_by_hash(workload.namespace, pod.metadata.labels):  # a detached pod would leave it
            found[workload] = found[workload]._replace(surges=False)
    return found


def to_strategy(
    pod: KubePod, workload: Workload, of_deployment: schema.Strategy | None, *, offline: bool
) -> ReplacementStrategy:
    recreates = of_deployment and of_deployment.type == "Recreate"
    return ReplacementStrategy(
        surges=bool(of_deployment and of_deployment.surges),
        may_stop=allows_downtime(pod) or offline or workload.is_batch,
        stops_in=pod.spec.termination_grace_period_seconds if recreates else 0,
    )
