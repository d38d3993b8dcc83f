"""Leases, and the one that names the leader."""

import math
from datetime import UTC, datetime

from kubesnug.cluster.kube.client import Kube, find, put
from kubesnug.cluster.kube.schema import Object, Part

NAME = "kubesnug"
API_VERSION = "coordination.k8s.io/v1"
GATING = "kubesnug.io/gating"


class _LeaseSpec(Part, frozen=True):
    holder_identity: str = ""
    lease_duration_seconds: int = 0
    renew_time: datetime | None = None


class Lease(Object, frozen=True):
    spec: _LeaseSpec = _LeaseSpec()

    @property
    def gating(self) -> bool:
        """Its holder would let a newly gated pod through."""
        return self.metadata.annotations.get(GATING) == "true"


async def read_lease(kube: Kube, home: str) -> Lease | None:
    return await find(kube, f"{leases_in(home)}/{NAME}", Lease)


async def write_lease(
    kube: Kube, home: str, read: Lease | None, holder: str, duration: float, now: float, *, gating: bool = False
) -> None:
    """With no holder, this releases it."""
    spec = {"holderIdentity": holder, "leaseDurationSeconds": math.ceil(duration), "renewTime": micro_time(now)}
    await put(kube, leases_in(home), NAME, read, {"spec": spec}, {GATING: str(gating).lower()})


def leases_in(home: str) -> str:
    return f"/apis/{API_VERSION}/namespaces/{home}/leases"


def micro_time(time: float) -> str:
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
