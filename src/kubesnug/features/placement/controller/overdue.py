"""The backstop that every replica keeps: no pod waits at the gate for long past its deadline, whatever leads."""

import asyncio
import logging
from collections.abc import Callable

from kubesnug.cluster.guard import Guard
from kubesnug.cluster.informers import InformerCache
from kubesnug.cluster.kube.client import Kube, is_gone
from kubesnug.cluster.kube.convert import is_colocated
from kubesnug.cluster.kube.enrolment import GATE, gates
from kubesnug.cluster.kube.schema import KubePod
from kubesnug.core.errors import KubesnugError
from kubesnug.features.placement.controller.executor import release

log = logging.getLogger(__name__)

LOOK_EVERY = 1.0
# A healthy leader may hold a pod a little longer, and then sizes it first. It gets twice the deadline and this.
LEADERS_GRACE = 10.0

_guard = Guard("deadline", unless=(KubesnugError,))


def awaits_deadline(pod: KubePod, cache: InformerCache) -> bool:
    return gates(pod) == [GATE] and not (pod.metadata.deletion_timestamp or is_colocated(pod, cache.listers))


async def lift_overdue_gates(kube: Kube, cache: InformerCache, deadline: float, attended: Callable[[], bool]) -> None:
    """Only the time for which this replica has watched a pod counts, so a wrong clock or a freeze lifts no gate."""
    waited: dict[str, float] = {}

    def notice(uid: str) -> None:
        pod = cache.pods.get(uid)
        if pod and awaits_deadline(pod, cache):
            waited.setdefault(uid, 0.0)
        else:
            waited.pop(uid, None)

    cache.listeners.append(notice)
    try:
        for uid in cache.pods:
            notice(uid)
        while True:
            await asyncio.sleep(LOOK_EVERY)
            for uid in waited:
                waited[uid] += LOOK_EVERY
            longest = 2 * deadline + LEADERS_GRACE if attended() else deadline
            for uid in [uid for uid, seconds in waited.items() if seconds > longest]:
                if uid in waited and cache.current:
                    waited[uid] = 0.0
                    await _lift(kube, cache.pods[uid], "no leader has done so in time")
    finally:
        cache.listeners.remove(notice)


async def lift_waiting_gates(kube: Kube, cache: InformerCache, cause: str) -> None:
    for pod in [pod for pod in cache.pods.values() if awaits_deadline(pod, cache)]:
        await _lift(kube, pod, cause)


async def _lift(kube: Kube, pod: KubePod, cause: str) -> None:
    try:
        with _guard.over(pod.metadata.path):
            await release(kube, pod)
            log.warning("%s: its gate is lifted, as %s", pod.metadata.path, cause)
    except KubesnugError as error:
        if not is_gone(error):
            log.warning("%s is overdue at the gate: %s", pod.metadata.path, error)
