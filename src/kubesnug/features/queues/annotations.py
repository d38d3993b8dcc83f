"""The labels and annotations by which work joins a queue, and those in which kubesnug keeps its record.

Tenants can write all of them, so none decides how much a job is charged or gives it a claim on another queue.
"""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Annotated, NamedTuple

import msgspec

from kubesnug.cluster.kube.enrolment import RUN_TIME, stated_run_time
from kubesnug.cluster.kube.schema import Meta
from kubesnug.features.queues.model import LARGEST_AMOUNT, Resources
from kubesnug.features.queues.objects import JOB_CONTROLLER, KubeJob

QUEUE_GATE = "kubesnug.io/queue"
QUEUE = "kubesnug.io/queue"
GANG = "kubesnug.io/gang"
LEAST = ("kubesnug.io/min-parallelism", "kueue.x-k8s.io/job-min-parallelism")
MOST = ("kubesnug.io/max-parallelism",)
GROUP_NAMES = (
    "kubesnug.io/pod-group",
    "scheduling.x-k8s.io/pod-group",
    "pod-group.scheduling.sigs.k8s.io/name",
    "pod-group.scheduling.sigs.k8s.io",
    "kueue.x-k8s.io/pod-group-name",
    "gang.scheduling.koordinator.sh/name",
    "scheduling.k8s.io/group-name",
    "scheduling.volcano.sh/group-name",
)
GROUP_SIZES = (
    "kubesnug.io/pod-group-size",
    "pod-group.scheduling.sigs.k8s.io/min-available",
    "kueue.x-k8s.io/pod-group-total-count",
    "gang.scheduling.koordinator.sh/min-available",
    "scheduling.volcano.sh/group-min-member",
)
KUEUE = "kueue.x-k8s.io/queue-name"
# Their controllers keep a Job's `suspend` equal to their own.
SUSPENDING_OWNERS = ("JobSet", "MPIJob")

STATE, WAITING, ADMITTED = "kubesnug.io/queue-state", "waiting", "admitted"
STOPPING = "stopping"  # the state of one Job or pod of a group while that group is being stopped
POD_REQUESTS = "kubesnug.io/pod-requests"  # as JSON, where admission adds to the template's; only ever shown
PARALLELISM = "kubesnug.io/parallelism"  # "GRANTED of DECLARED", while the two differ
BACK_OFF = "kubesnug.io/back-off"  # "ATTEMPTS until UNIX-TIME"

_Requests = dict[str, Annotated[float, msgspec.Meta(ge=0, le=LARGEST_AMOUNT)]]


class BackOff(NamedTuple):
    attempts: int = 0
    until: float = 0.0


class QueueOptions(NamedTuple):
    queue: str
    group: str
    size: int  # of the group; like `least` and `most`, zero when not given
    gang: bool
    least: int
    most: int
    run_time: float
    faults: tuple[str, ...]  # the annotations that cannot be read


def read_options(*metas: Meta) -> QueueOptions:
    """Each may be a label or an annotation. The first object that has one decides."""
    found = {key: value for meta in reversed(metas) for key, value in (meta.annotations | meta.labels).items()}
    faults = []

    def first(keys: Iterable[str]) -> str:
        return next((found[key].strip() for key in keys if key in found), "")

    def count(keys: tuple[str, ...]) -> int:
        if re.fullmatch("[0-9]{1,9}", text := first(keys) or "0"):
            return int(text)
        faults.append(next(key for key in keys if key in found))
        return 0

    try:
        run_time = stated_run_time(*metas)
    except ValueError:
        run_time = math.inf
        faults.append(RUN_TIME)

    return QueueOptions(
        queue=first([QUEUE]),
        group=first(GROUP_NAMES),
        size=count(GROUP_SIZES),
        gang=first([GANG]).lower() == "true",
        least=count(LEAST),
        most=count(MOST),
        run_time=run_time,
        faults=tuple(faults),
    )


def job_options(job: KubeJob) -> QueueOptions:
    return read_options(job.metadata, job.spec.template.metadata)


def asks_for_queue(pod: Meta, kueue: bool) -> bool:
    """A Job's pods are governed through their Job. Kueue's label counts only where Kueue is installed."""
    marked = any(key in pod.labels or key in pod.annotations for key in (QUEUE, *GROUP_NAMES))
    return marked and not (kueue and KUEUE in pod.labels) and not (pod.controller and pod.controller.kind == "Job")


def is_ours_to_suspend(job: KubeJob, kueue: bool) -> bool:
    """Not where another controller sets `suspend`, nor where the owner has. A queue's name asks us to take over."""
    meta, owner = job.metadata, job.metadata.controller
    if job.spec.managed_by != JOB_CONTROLLER or (owner and owner.kind in SUSPENDING_OWNERS):
        return False
    if kueue and KUEUE in meta.labels:
        return False
    state = meta.annotations.get(STATE)
    return not job.spec.suspend or state == WAITING or (state is None and bool(job_options(job).queue))


def declared_parallelism(job: KubeJob) -> int:
    """What the owner asked for. An edit of theirs replaces our record."""
    record = re.fullmatch("([0-9]{1,9}) of ([0-9]{1,9})", job.metadata.annotations.get(PARALLELISM, ""))
    return int(record[2]) if record and int(record[1]) == job.spec.parallelism else job.spec.parallelism


def back_off_of(job: Meta) -> BackOff:
    record = re.fullmatch("([0-9]{1,9}) until ([0-9]{1,12})", job.annotations.get(BACK_OFF, ""))
    return BackOff(int(record[1]), int(record[2])) if record else BackOff()


def recorded_requests(job: Meta) -> Resources:
    try:
        return msgspec.json.decode(job.annotations.get(POD_REQUESTS, "{}"), type=_Requests)
    except msgspec.DecodeError:
        return {}


def granting(
    job: KubeJob, tasks: int, back_off: BackOff, requests: Resources | None = None
) -> dict[str, object] | None:
    """The merge patch that makes the Job run this many pods, or None if it does."""
    declared = declared_parallelism(job)
    parallelism = declared if tasks in (0, job.pods_at(declared)) else tasks
    record = {
        STATE: ADMITTED if tasks else WAITING,
        PARALLELISM: None if parallelism == declared else f"{parallelism} of {declared}",
        BACK_OFF: f"{back_off.attempts} until {back_off.until:.0f}" if back_off.attempts else None,
        POD_REQUESTS: msgspec.json.encode(requests, order="sorted").decode() if requests else None,
    }
    return _patch(job, record, not tasks, parallelism)


def releasing(job: KubeJob) -> dict[str, object] | None:
    """The merge patch that leaves the Job as its owner made it, or None if nothing is held back."""
    waits, declared = job.metadata.annotations.get(STATE) == WAITING, declared_parallelism(job)
    if job.finished or not (waits or declared != job.spec.parallelism):
        return None
    suspend = job.spec.suspend and not waits
    record = {STATE: ADMITTED if suspend else None, PARALLELISM: None, BACK_OFF: None, POD_REQUESTS: None}
    return _patch(job, record, suspend, declared)


def _patch(job: KubeJob, record: Mapping[str, str | None], suspend: bool, parallelism: int) -> dict[str, object] | None:
    """Only what changes is sent, so that an edit made meanwhile by the owner stays."""
    spec: dict[str, object] = {"suspend": suspend} if suspend != job.spec.suspend else {}
    spec |= {"parallelism": parallelism} if parallelism != job.spec.parallelism else {}
    annotations = {key: value for key, value in record.items() if job.metadata.annotations.get(key) != value}
    if not (spec or annotations):
        return None
    return {"metadata": {"uid": job.metadata.uid, "annotations": annotations}, "spec": spec}
