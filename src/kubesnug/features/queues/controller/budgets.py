"""What disruption budgets protect. It goes last in its queue, but a budget never keeps another queue's share."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain

from kubesnug.cluster.kube.schema import KubePod
from kubesnug.features.queues.controller.state import QueueState
from kubesnug.features.queues.controller.work import Work


def protected_by_budgets(works: Iterable[Work], snapshot: QueueState) -> dict[str, int]:
    """The tasks to be kept, by work. What a shared budget allows goes to the newest work that can use it."""
    left = {budget.metadata.uid: budget.disruptions for budget in snapshot.budgets}
    covered = list(_covered(works, snapshot))
    for work, ready, counts, _ in covered:
        for budget, count in counts.items():  # pods that were told to stop, and that the budget still counts
            left[budget] = max(left[budget] - min(count, max(ready - work.tasks, 0)), 0)
    kept = {}
    for work, ready, counts, evictable in sorted(covered, key=lambda each: -each[0].job.submitted):
        may_go = ready = min(ready, work.tasks)
        if not evictable:
            kept[work.job.key], may_go = work.tasks, 0
        elif any(min(count, ready) > left[budget] for budget, count in counts.items()):
            kept[work.job.key] = ready - min(left[budget] for budget in counts)
            may_go = max(ready - max(kept[work.job.key], work.job.least), 0)
        for budget, count in counts.items():
            left[budget] -= min(count, may_go)
    return kept


def _covered(works: Iterable[Work], snapshot: QueueState) -> Iterator[tuple[Work, int, Counter[str], bool]]:
    """Each with its Ready pods, how many of those each budget covers, and whether they can be evicted at all.

    Other pods can go at no cost. Kubernetes evicts none that has two budgets.
    """
    budgets = defaultdict(list)
    for budget in snapshot.budgets:
        budgets[budget.metadata.namespace].append(budget)
    ready = {pod.uid for source, pod in snapshot.pods if pod.namespace in budgets and source.ready}
    for work in works if ready else ():
        pods = [pod for pod in work.pods if pod.uid in ready]
        found = [[each.metadata.uid for each in budgets[pod.namespace] if each.covers(pod.labels)] for pod in pods]
        if not work.fixed and (counts := Counter(chain(*found))):
            by_eviction = any(isinstance(member.source, KubePod) for member in work.members)
            yield work, len(pods), counts, not by_eviction or max(map(len, found)) == 1
