"""Tries gangs and claimants on a copy of the cluster, so that nothing starts or is stopped in vain."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Mapping
from itertools import count

import numpy as np
from msgspec.structs import replace

from kubesnug.cluster.guard import Guard
from kubesnug.core.columns import NOWHERE
from kubesnug.core.objects import Pod
from kubesnug.core.snapshot import Snapshot
from kubesnug.features.placement.decisions.constraints import required
from kubesnug.features.placement.decisions.offline_pods import offline_pods_of, unrequested
from kubesnug.features.placement.decisions.placer import Placer
from kubesnug.features.queues.controller.snapshot import QueueSnapshot
from kubesnug.features.queues.controller.work import Work


class SchedulingSimulation:
    """The allocator's `Placement`. Make it on the event loop, and call it from a worker thread."""

    def __init__(
        self, fork: Callable[[], Snapshot], release_after: float, snapshot: QueueSnapshot, guard: Guard
    ) -> None:
        self._fork, self._release_after, self._loop = fork, release_after, asyncio.get_running_loop()
        self._queues, self._now, self._guard = snapshot.tree.queues, snapshot.now, guard
        self._names = count()

    def begin(self, works: Mapping[str, Work], tasks: Mapping[str, int]) -> None:
        """Call it before each pass."""
        self.victims: dict[str, list[str]] = {}  # by claimant
        self._works = works
        self._forked: Snapshot | None = None
        self._tasks: defaultdict[str, int] = defaultdict(int, tasks)  # as the allocator has granted them
        self._stale = dict.fromkeys(works)  # the jobs whose rows do not show that yet
        self._rows: dict[str, list[int]] = {}  # a row for each task, the one that would go first at the end

    def finds_nodes(self, job: str, tasks: int, gone: Mapping[str, int]) -> bool:
        if not gone and (self._tasks[job] or self._works[job].quorum == 1):
            return True  # a lone pod that has to wait for a node holds up nothing
        self._forked = self._forked or asyncio.run_coroutine_threadsafe(self._fork_on_loop(), self._loop).result()
        return self._try(self._forked, job, tasks, gone)

    def assume(self, job: str, tasks: int, gone: Mapping[str, int]) -> None:
        self.victims.setdefault(job, []).extend(gone)
        for key, change in {**{key: -lost for key, lost in gone.items()}, job: tasks}.items():
            self._tasks[key] += change
            self._stale[key] = None

    async def _fork_on_loop(self) -> Snapshot:
        return self._fork()

    def _try(self, fork: Snapshot, key: str, tasks: int, gone: Mapping[str, int]) -> bool:
        cluster, have = fork.cluster, self._tasks[key]
        self._catch_up(fork)
        leaving = (row for victim, lost in gone.items() for row in self._rows[victim][self._tasks[victim] - lost :])
        lifted = {row: cluster.pods.node[row] for row in leaving}
        for row in lifted:
            cluster.unassign(row)
        # Like any pod, a gang waits for room under the load line only until the release deadline.
        may_wait = not gone and self._now - self._works[key].job.submitted < self._release_after
        added, all_placed = self._add(fork, key, have, have + tasks, may_wait=may_wait)
        for row in added:
            cluster.drop_pod(cluster.pods[row].uid)
        for row, node in lifted.items():
            if node != NOWHERE:
                cluster.assign(row, node)
        return all_placed

    def _catch_up(self, fork: Snapshot) -> None:
        """Take away the pods that are on their way out, and then add those that are on their way in."""
        cluster, stale, self._stale = fork.cluster, self._stale, {}
        for key in stale:
            if key not in self._rows:
                pods = sorted((pod for pod in self._works[key].pods if pod.node), key=lambda pod: pod.terminating)
                self._rows[key] = [cluster.pods.rows[pod.uid] for pod in pods if pod.uid in cluster.pods.rows]
            rows = self._rows[key]
            while rows and (len(rows) > self._tasks[key] or cluster.pods[rows[-1]].terminating):
                cluster.unassign(rows.pop())
        for key in stale:
            added, _ = self._add(fork, key, len(self._rows[key]), self._tasks[key], may_wait=False)
            self._rows[key] += added

    def _add(self, fork: Snapshot, key: str, start: int, stop: int, *, may_wait: bool) -> tuple[list[int], bool]:
        """Place the job's tasks from one count to another, the largest first, as far as they find nodes.

        Returns their rows, and whether all did. Those that only kube-scheduler can judge are taken to.
        """
        work, rows, all_placed = self._works[key], [], True
        under_line = may_wait or (work.offline and not self._queues[work.job.queue].buy_nodes)
        counts = zip(work.split(stop), work.split(start), strict=True)
        more = [(member.template, own - had) for (member, own), (_, had) in counts]
        for template, tasks in sorted(more, key=lambda each: each[0].requests, reverse=True):
            for _ in range(tasks):
                row = self._guard.call(f"placing {key}", self._place, fork, template, under_line=under_line)
                if row is None:
                    all_placed &= bool(template.constraints.unjudged)
                    break
                rows.append(row)
        return rows, all_placed

    def _place(self, fork: Snapshot, template: Pod, *, under_line: bool) -> int | None:
        cluster, pod = fork.cluster, replace(template, uid=f"simulated-{next(self._names)}", node=None, started=None)
        row = cluster.put_pod(pod, self._now)
        placer = Placer(fork, self._now)
        if (node := placer.choose(row)) == NOWHERE and not under_line:
            node = _first_by_requests(placer, row)
        if node == NOWHERE:
            cluster.drop_pod(pod.uid)
            return None
        return cluster.put_pod(replace(pod, node=cluster.nodes[node].name, started=self._now), self._now)


def _first_by_requests(placer: Placer, pod: int) -> int:
    """A node that kube-scheduler would accept. Offline pods make way for an online pod, but not for one another."""
    cluster = placer.cluster
    staying = cluster.placed_offline_pods() if cluster.pods.colocated[pod] else np.zeros(0, np.int64)
    free = unrequested(cluster, offline_pods_of(cluster, staying, placer.settings, placer.now))
    roomy = cluster.nodes.live & (free >= np.append(cluster.pods.requests[pod], 1)).all(axis=1)
    for refusal in required.refusals(cluster, pod):
        roomy &= ~refusal.nodes
    return int(np.argmax(roomy)) if roomy.any() else NOWHERE
