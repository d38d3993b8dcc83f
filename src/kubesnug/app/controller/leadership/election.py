"""Chooses one leader by a Lease. No clock is compared with another: each replica times what it sees by its own."""

import asyncio
import logging
import math
import secrets
import socket
from collections.abc import Callable
from http import HTTPStatus

from kubesnug.cluster.kube.client import ApiError, Kube
from kubesnug.cluster.kube.lease import Lease, read_lease, write_lease
from kubesnug.core.errors import KubesnugError

log = logging.getLogger(__name__)

# Shares of the lease's duration. The time after ACTS_FOR lets writes that are under way land before a takeover.
ACTS_FOR, LONGEST_TRY, TRIES_EVERY = 2 / 3, 1 / 2, 2 / 15


class Election:
    def __init__(self, kube: Kube, home: str, duration: float) -> None:
        self._kube, self._home, self._duration, self._clock = kube, home, duration, kube.clock
        self._identity = f"{socket.gethostname()}_{secrets.token_hex(4)}"
        self._seen: Lease | None = None
        self._changed_at = self._leads_until = self._trusts_until = -math.inf

    @property
    def leading(self) -> bool:
        return self._clock.monotonic() < self._leads_until

    @property
    def another_gates(self) -> bool:
        """Another replica has lately been seen to renew the lease, and says that it lets pods through."""
        return self._clock.monotonic() < self._trusts_until

    async def run(self, stands: Callable[[], bool], gating: Callable[[], bool]) -> None:
        trouble = ""
        while True:
            try:
                async with asyncio.timeout(LONGEST_TRY * self._duration):
                    await (self._try(gating) if stands() else self._release())
                trouble = ""
            except (KubesnugError, TimeoutError) as error:
                outrun = isinstance(error, ApiError) and error.status == HTTPStatus.CONFLICT
                if not outrun and trouble != (trouble := str(error) or "Kubernetes did not answer in time"):
                    log.warning("cannot read or renew the Lease: %s", trouble)
            await asyncio.sleep(TRIES_EVERY * self._duration)

    async def resign(self) -> None:
        try:
            async with asyncio.timeout(LONGEST_TRY * self._duration):
                await self._release()
        except (KubesnugError, TimeoutError) as error:
            log.warning("the Lease is left to expire: %s", error)

    async def _try(self, gating: Callable[[], bool]) -> None:
        lease = await read_lease(self._kube, self._home)
        if lease and lease != self._seen:
            self._note(lease)
        # The holder of a deleted Lease acts until it notices, so what was last seen still counts.
        if self._seen and self._seen.spec.holder_identity not in ("", self._identity):
            self._leads_until = -math.inf
            if self._clock.monotonic() - self._changed_at < self._seen.spec.lease_duration_seconds:
                return
        asked = self._clock.monotonic()
        await write_lease(
            self._kube, self._home, lease, self._identity, self._duration, self._clock.now(), gating=gating()
        )
        self._leads_until, self._trusts_until = asked + ACTS_FOR * self._duration, -math.inf

    def _note(self, lease: Lease) -> None:
        # The first sight is no sign of life: the holder may have died long ago.
        alive = self._seen is not None and lease.gating and lease.spec.holder_identity != self._identity
        self._seen, self._changed_at = lease, self._clock.monotonic()
        self._trusts_until = self._changed_at + ACTS_FOR * lease.spec.lease_duration_seconds if alive else -math.inf

    async def _release(self) -> None:
        self._leads_until = self._trusts_until = -math.inf
        while (lease := await read_lease(self._kube, self._home)) and lease.spec.holder_identity == self._identity:
            try:
                await write_lease(self._kube, self._home, lease, "", self._duration, self._clock.now())
                return
            except ApiError as error:
                if error.status != HTTPStatus.CONFLICT:  # with our own last renewal, which was still on its way
                    raise
