"""Carries out a reconcile. No start uses the room of a stop in the same one, so each goes by itself."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Set
from contextlib import suppress
from functools import partial
from http import HTTPStatus

from kubesnug.cluster.evictor import evict
from kubesnug.cluster.kube.client import ApiError, decode, is_gone
from kubesnug.cluster.kube.enrolment import gates
from kubesnug.cluster.kube.kinds import Item
from kubesnug.cluster.kube.schema import KubePod, Object
from kubesnug.cluster.tasks import until
from kubesnug.core.reasons import Why
from kubesnug.features.context import Context
from kubesnug.features.queues.annotations import QUEUE_GATE, STATE, STOPPING, BackOff, granting
from kubesnug.features.queues.controller.members import Member
from kubesnug.features.queues.controller.reconcile import QueuesReconcile, starting, stopping
from kubesnug.features.queues.controller.release import Patch, releases, ungating
from kubesnug.features.queues.controller.work import Work
from kubesnug.features.queues.decisions.allocate import ADMITTED
from kubesnug.features.queues.model import QueueReason
from kubesnug.features.queues.objects import subject_of

EXPECTATIONS_TIMEOUT = 10.0
# Work can reach us a moment before its namespace's label, or before its queue.
RELEASE_DELAY = 1.0
QUEUED = Why(QueueReason.QUEUED, "it waits for its turn")
RELEASED = Why(QueueReason.RELEASED, "no queue applies to it any more")


class QueueExecutor:
    def __init__(self, context: Context) -> None:
        self._changes, self._pods, self._jobs = context.changes, context.cache.pods, context.cache.listers.jobs
        self._expectations: list[Callable[[], bool]] = []
        self._unqueued_since: dict[str, float] = {}

    async def carry_out(self, reconciled: QueuesReconcile, unverified: Set[str]) -> None:
        """`unverified` holds the uids of Jobs that may not start or grow in this reconcile."""
        guard, changes = reconciled.state.guard, []
        for key, work in reconciled.works.items():
            tasks = reconciled.tasks_now(work)
            if any(member.uid in unverified for member in work.members):
                tasks = min(tasks, work.tasks)
            if tasks != work.tasks:
                step = stopping(key) if tasks < work.tasks else starting(key)
                changes.append(guard.call_async(step, self._bring, reconciled, work, tasks))
            elif not work.fixed and guard.call(f"the record of {key}", _is_outdated, reconciled, work):
                changes.append(guard.call_async(f"updating {key}", self._bring, reconciled, work, tasks))
        for each in self._due_releases(reconciled):
            changes.append(guard.call_async(f"releasing {each.write.path}", self._patch, each, RELEASED))
        await asyncio.gather(*changes)
        # A reconcile that did not see these changes would give the same room away again.
        await until(lambda: all(seen() for seen in self._expectations), EXPECTATIONS_TIMEOUT)
        self._expectations.clear()

    def _due_releases(self, reconciled: QueuesReconcile) -> list[Patch]:
        snapshot, queued = reconciled.snapshot, reconciled.unread.union(member.uid for member in reconciled.members)
        jobs = (job for job in snapshot.jobs if job.metadata.uid not in queued)
        pods = (pod for pod, _ in snapshot.pods if pod.metadata.uid not in queued)
        patches = {each.target.metadata.uid: each for each in releases(jobs, pods)}
        self._unqueued_since = {uid: self._unqueued_since.get(uid, snapshot.now) for uid in patches}
        return [patches[uid] for uid, since in self._unqueued_since.items() if snapshot.now - since >= RELEASE_DELAY]

    async def _bring(self, reconciled: QueuesReconcile, work: Work, tasks: int) -> None:
        why = reconciled.whys.get(work.job.key, ADMITTED if tasks else QUEUED)
        why = Why(why.reason, why.detail, {**why.numbers, "pods": tasks, "pods_before": work.tasks})
        back_off = reconciled.state.gangs.back_offs.get(work.job.key, BackOff())
        cuts = [(member, own) for member, own in work.split(tasks) if own < member.tasks]
        try:
            if not tasks and len(cuts) > 1:
                await self._stop_group([member for member, _ in cuts], back_off, why)
            else:
                await _all(self._cut(member, own, back_off, why) for member, own in cuts)
            await _all(self._patch(each, why) for each in _patches(work, tasks, back_off))
        except Exception:
            reconciled.state.not_carried_out(work)
            raise

    async def _stop_group(self, members: list[Member], back_off: BackOff, why: Why) -> None:
        """All or none. One member is marked first and stopped last, so that any later reconcile can finish the stop."""
        last, *others = sorted(members, key=lambda member: not member.stopping)
        if not last.stopping:
            await _all(self._cut(member, 0, back_off, None, dry_run=True) for member in members)
            mark = {"metadata": {"uid": last.uid, "annotations": {STATE: STOPPING}}}
            with suppress(ApiError):  # a member that cannot be marked does not save its group
                await self._changes.write(Patch(last.source, mark).write)
            if self._changes.paused:
                return
        await _all(self._cut(member, 0, back_off, why, finishing=True) for member in others)
        await self._cut(last, 0, back_off, why, finishing=True)

    async def _cut(
        self,
        member: Member,
        tasks: int,
        back_off: BackOff,
        why: Why | None,
        *,
        dry_run: bool = False,
        finishing: bool = False,
    ) -> None:
        """Where something that the tenant wrote refuses the usual request, a plainer one is sent."""
        source, meta = member.source, member.source.metadata
        if isinstance(source, KubePod):
            evicted = await evict(
                self._changes, meta, why, even_paused=finishing, despite_budgets=True, server_dry_run=dry_run
            )
            if evicted and not dry_run:
                self._expect(self._pods, meta.uid, lambda seen: bool(seen.metadata.deletion_timestamp))
        elif not member.objection and (body := granting(source, tasks, back_off, member.added_to)):
            send = partial(self._patch, why=why, dry_run=dry_run, even_paused=finishing)
            try:
                await send(Patch(source, body))
            except ApiError as error:
                if error.status != HTTPStatus.UNPROCESSABLE_ENTITY:  # its annotations may have no room for our record
                    raise
                await send(Patch(source, {"metadata": {"uid": meta.uid}, "spec": body["spec"]}))

    async def _patch(self, patch: Patch, why: Why | None, *, dry_run: bool = False, even_paused: bool = False) -> None:
        write = patch.write._replace(path=patch.write.path + "?dryRun=All" * dry_run)
        about = (subject_of(patch.target), why) if why else None
        if not (answer := await self._changes.write(write, about, even_paused=even_paused)) or dry_run:
            return
        if isinstance(patch.target, KubePod):
            self._expect(self._pods, patch.target.metadata.uid, lambda pod: QUEUE_GATE not in gates(pod))
        else:
            meta = decode(answer, Object, "a patch of a Job").metadata
            self._expect(
                self._jobs,
                meta.path,
                lambda job: job.metadata.uid != meta.uid or job.metadata.annotations == meta.annotations,
            )

    def _expect(self, store: Mapping[str, Item], key: str, shows: Callable[[Item], bool]) -> None:
        self._expectations.append(lambda: key not in store or shows(store[key]))


def _patches(work: Work, tasks: int, back_off: BackOff) -> Iterator[Patch]:
    """For the members that lose nothing."""
    for member, own in work.split(tasks):
        if isinstance(member.source, KubePod):
            if own > member.tasks:
                yield ungating(member.source)
        elif own >= member.tasks and not (member.objection and member.tasks):  # noqa: SIM102
            if body := granting(member.source, own, back_off, member.added_to):
                yield Patch(member.source, body)


def _is_outdated(reconciled: QueuesReconcile, work: Work) -> bool:
    return any(_patches(work, work.tasks, reconciled.state.gangs.back_offs.get(work.job.key, BackOff())))


async def _all(changes: Iterable[Awaitable[None]]) -> None:
    """Each runs to its end before the first failure is raised. What is gone needs no change."""
    for result in await asyncio.gather(*changes, return_exceptions=True):
        if result and not (isinstance(result, ApiError) and is_gone(result)):
            raise result
