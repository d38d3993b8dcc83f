"""Prepares an offline Job at admission."""

import msgspec
from msgspec.structs import replace

from kubesnug.cluster.kube.convert import is_colocated
from kubesnug.cluster.kube.enrolment import RUN_TIME
from kubesnug.cluster.kube.listers import Listers
from kubesnug.cluster.webhook.admission import Mutation, Review
from kubesnug.features.queues.kube.objects import JOB_CONTROLLER, JobSpec, KubeJob

# Kubernetes accepts a failure policy only with this replacement policy.
EVICTIONS_ARE_NO_FAILURES = (
    {"op": "add", "path": "/spec/podReplacementPolicy", "value": "Failed"},
    {
        "op": "add",
        "path": "/spec/podFailurePolicy",
        "value": {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}]},
    },
)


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
