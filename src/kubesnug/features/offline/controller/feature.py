"""Reconciles running offline pods, and prepares offline Jobs at admission. Waiting pods are placed at the gate."""

import asyncio
import logging
from functools import partial

import msgspec
from msgspec.structs import replace

from kubesnug.cluster.guard import keep_going
from kubesnug.cluster.kube.convert import is_colocated
from kubesnug.cluster.kube.enrolment import RUN_TIME
from kubesnug.cluster.kube.listers import Listers
from kubesnug.cluster.tasks import loop_time, rest_after, together
from kubesnug.cluster.webhook.admission import Mutation, Review
from kubesnug.core.errors import KubesnugError
from kubesnug.core.offline_settings import ColocationSettings
from kubesnug.features.context import Context
from kubesnug.features.offline.controller.lease import renewal
from kubesnug.features.offline.controller.reconciler import OfflineController
from kubesnug.features.queues.objects import JOB_CONTROLLER, JobSpec, KubeJob

log = logging.getLogger(__name__)
RENEWALS_A_DEADLINE = 6
SHORTEST_PAUSE = 0.5

NAME = "colocation"
# Kubernetes accepts a failure policy only with this replacement policy.
EVICTIONS_ARE_NO_FAILURES = (
    {"op": "add", "path": "/spec/podReplacementPolicy", "value": "Failed"},
    {
        "op": "add",
        "path": "/spec/podFailurePolicy",
        "value": {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}]},
    },
)


async def run(context: Context) -> None:
    settings = context.settings.of(ColocationSettings)
    context.admission.jobs[NAME] = partial(prepare_job, context.cache.listers)
    controller = OfflineController(context, await context.seal())
    await controller.load()
    try:
        async with together() as parts:
            parts.create_task(keep_going(NAME, partial(keep_renewing_lease, context)))
            while True:
                began = loop_time()
                await asyncio.gather(*controller.reconcile())
                await rest_after(began, settings.interval)
    finally:
        context.cache.cluster.pods.yields[:] = False  # nothing may wait for an eviction that will not come


async def keep_renewing_lease(context: Context) -> None:
    failing = False
    while True:
        try:
            if context.placement.healthy and context.cache.cluster.pods.colocated.any():
                write = renewal(context.home, context.clock.now())
                await context.changes.write(write, even_paused=True)
                failing = False
        except KubesnugError as error:
            if not failing:
                log.warning(
                    "`kubesnug sweep` would release waiting offline pods, as a Lease cannot be renewed: %s", error
                )
            failing = True
        await asyncio.sleep(max(context.settings.release_after / RENEWALS_A_DEADLINE, SHORTEST_PAUSE))


def prepare_job(listers: Listers, review: Review) -> Mutation:
    job = msgspec.json.decode(review.object, type=KubeJob)
    if not is_colocated(replace(job, metadata=replace(job.metadata, namespace=review.namespace)).pod(), listers):
        return Mutation()
    # Only a Job's metadata is at hand when its pods are placed, so its deadline is copied there.
    deadline = job.spec.active_deadline_seconds
    annotations = {RUN_TIME: f"{deadline}s"} if deadline and RUN_TIME not in job.metadata.annotations else {}
    return Mutation(EVICTIONS_ARE_NO_FAILURES if _would_spend_retries(job.spec) else (), annotations)


def _would_spend_retries(spec: JobSpec) -> bool:
    """A Job with no retries must not run twice. One with a policy of its own has said what it wants."""
    retries = spec.backoff_limit if spec.backoff_limit_per_index is None else spec.backoff_limit_per_index
    takes_policy = spec.template.spec.restart_policy == "Never" and spec.managed_by == JOB_CONTROLLER
    return takes_policy and retries > 0 and spec.pod_failure_policy is None
