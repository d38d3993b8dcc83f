"""A copy of all that one reconcile reads, which another thread may work on."""

import copy
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass

from kubesnug.cluster.informers import InformerCache
from kubesnug.cluster.kube.budgets import Budget
from kubesnug.cluster.kube.enrolment import is_enrolled
from kubesnug.cluster.kube.listers import Listers
from kubesnug.cluster.kube.schema import KubePod
from kubesnug.core.objects import Node, Pod
from kubesnug.features.queues.annotations import is_ours_to_suspend, job_options, recorded_requests
from kubesnug.features.queues.controller.sources import Sources
from kubesnug.features.queues.decisions.tree import Tree
from kubesnug.features.queues.model import Resources
from kubesnug.features.queues.objects import KubeJob


@dataclass(frozen=True, kw_only=True)
class QueueState:
    now: float
    tree: Tree
    jobs: Sequence[KubeJob]
    pods: Sequence[tuple[KubePod, Pod]]
    nodes: Sequence[Node]
    listers: Listers
    priorities: Mapping[str, int]  # by class; the default's name is empty
    group_sizes: Mapping[str, int]  # by path
    budgets: Sequence[Budget]
    claiming_since: Mapping[str, float]  # as the queues' statuses have it
    evicted: Set[str]  # the uids of the pods that were evicted or preempted since the last snapshot, and their owners'
    kueue: bool  # it is installed
    # By Job's uid, what a pod requests after admission. None or no entry where that is not known.
    pod_sizes: Mapping[str, Resources | None]

    def queue_for(self, namespace: str, named: str) -> str | None:
        """The queue that this work asks for, usable or not. None where queues do not apply."""
        if not (self.tree.queues and is_enrolled(namespace, self.listers.labels_of(namespace))):
            return None
        return named or self.tree.default_for(namespace)

    def may_queue(self, job: KubeJob) -> bool:
        applies = not job.finished and self.queue_for(job.metadata.namespace, job_options(job).queue)
        return bool(applies) and is_ours_to_suspend(job, self.kueue)

    def unenrolled(self, namespaces: Sequence[str]) -> list[str]:
        return [each for each in namespaces if not is_enrolled(each, self.listers.labels_of(each))]


def take_snapshot(sources: Sources, cache: InformerCache, evicted: Set[str] = frozenset()) -> QueueState:
    """Its pod sizes are those on record, which tenants can write. A reconcile that changes anything needs its own."""
    claims = ((queue.metadata.name, queue.status.claiming_since) for queue in sources.queues.values())
    classes = sources.classes.values()
    pods = ((cache.pods[pod.uid], pod) for _, pod in cache.cluster.pods if pod.uid in cache.pods)
    return QueueState(
        now=cache.clock.now(),
        tree=sources.tree,
        jobs=sources.jobs,
        pods=[(source, pod) for source, pod in pods if sources.queues or source.spec.scheduling_gates],
        nodes=[node for _, node in cache.cluster.nodes],
        listers=Listers(**{name: copy.copy(store) for name, store in vars(cache.listers).items()}),
        priorities={name: c.value for c in classes for name in (c.metadata.name, *[""] * c.global_default)},
        group_sizes={group.metadata.path: group.spec.min_member for group in sources.groups.values()},
        budgets=sources.budgets.all(),
        claiming_since={name: since.timestamp() for name, since in claims if since},
        evicted=evicted,
        kueue=sources.kueue,
        pod_sizes={job.metadata.uid: recorded_requests(job.metadata) for job in sources.jobs},
    )
