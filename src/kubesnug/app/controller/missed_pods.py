"""The webhook fails open, so an API server that cannot reach it shows only in pods that come without the gate."""

import asyncio
import logging
from collections.abc import Callable

from kubesnug.app.controller.telemetry.instruments import MISSED
from kubesnug.cluster.informers import InformerCache
from kubesnug.cluster.kube.enrolment import GATE, gates, is_enrolled, may_gate

log = logging.getLogger(__name__)

TIME_TO_LOAD = 2.0  # for the API server to take up a registration
WARN_EVERY = 60.0


async def report_misses(cache: InformerCache, home: str, gating: Callable[[], bool]) -> None:
    await asyncio.sleep(TIME_TO_LOAD)
    seen, quiet_until = set(cache.pods), 0.0

    def notice(uid: str) -> None:
        nonlocal quiet_until
        if (pod := cache.pods.get(uid)) is None:
            seen.discard(uid)
        elif uid not in seen:
            seen.add(uid)
            namespace = pod.metadata.namespace
            ours = may_gate(pod) and namespace != home and is_enrolled(namespace, cache.listers.labels_of(namespace))
            missed = ours and GATE not in gates(pod) and gating()
            MISSED.inc(missed)
            if missed and cache.clock.monotonic() >= quiet_until:
                quiet_until = cache.clock.monotonic() + WARN_EVERY
                log.warning(
                    "%s came without the gate, as the API server did not reach the webhook in time;"
                    " if that goes on, check the webhook's address and any firewall or NetworkPolicy before it",
                    pod.metadata.path,
                )

    cache.listeners.append(notice)
    try:
        await asyncio.Future()
    finally:
        cache.listeners.remove(notice)
