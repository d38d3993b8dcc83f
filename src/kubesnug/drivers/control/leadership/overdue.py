"""The backstop that every replica keeps: no pod waits at the gate for long past its deadline, whatever leads."""

import asyncio
import logging
from collections.abc import Callable

from kubesnug.adapters.kube.client import Kube, is_gone
from kubesnug.adapters.kube.convert import is_guest
from kubesnug.adapters.kube.enrolment import GATE, gates
from kubesnug.adapters.kube.schema import KubePod
from kubesnug.drivers.control.faults import Guard
from kubesnug.drivers.control.gate.executor import release
from kubesnug.drivers.control.state.mirror import Mirror
from kubesnug.model.errors import KubesnugError

log = logging.getLogger(__name__)

LOOK_EVERY = 1.0
# A healthy leader may hold a pod a little longer, and then sizes it first. It gets twice the deadline and this.
LEADERS_GRACE = 10.0

_guard = Guard("deadline", unless=(KubesnugError,))


def awaits_deadline(pod: KubePod, mirror: Mirror) -> bool:
    return gates(pod) == [GATE] and not (pod.metadata.deletion_timestamp or is_guest(pod, mirror.around))


async def lift_overdue_gates(kube: Kube, mirror: Mirror, deadline: float, attended: Callable[[], bool]) -> None:
    """Only the time for which this replica has watched a pod counts, so a wrong clock or a freeze lifts no gate."""
    waited: dict[str, float] = {}

    def notice(uid: str) -> None:
        pod = mirror.pods.get(uid)
        if pod and awaits_deadline(pod, mirror):
            waited.setdefault(uid, 0.0)
        else:
            waited.pop(uid, None)

    mirror.listeners.append(notice)
    try:
        for uid in mirror.pods:
            notice(uid)
        while True:
            await asyncio.sleep(LOOK_EVERY)
            for uid in waited:
                waited[uid] += LOOK_EVERY
            longest = 2 * deadline + LEADERS_GRACE if attended() else deadline
            for uid in [uid for uid, seconds in waited.items() if seconds > longest]:
                if uid in waited and mirror.current:
                    waited[uid] = 0.0
                    await _lift(kube, mirror.pods[uid], "no leader has done so in time")
    finally:
        mirror.listeners.remove(notice)


async def lift_waiting_gates(kube: Kube, mirror: Mirror, cause: str) -> None:
    for pod in [pod for pod in mirror.pods.values() if awaits_deadline(pod, mirror)]:
        await _lift(kube, pod, cause)


async def _lift(kube: Kube, pod: KubePod, cause: str) -> None:
    try:
        with _guard.over(pod.metadata.path):
            await release(kube, pod)
            log.warning("%s: its gate is lifted, as %s", pod.metadata.path, cause)
    except KubesnugError as error:
        if not is_gone(error):
            log.warning("%s is overdue at the gate: %s", pod.metadata.path, error)
