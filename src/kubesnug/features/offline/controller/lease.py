"""A Lease that tells `sweep` that a controller is holding offline pods at the gate on purpose."""

from collections.abc import Callable

from kubesnug.cluster.kube import kinds
from kubesnug.cluster.kube.client import APPLY, ApiError, Kube
from kubesnug.cluster.kube.convert import is_colocated
from kubesnug.cluster.kube.enrolment import is_enrolled
from kubesnug.cluster.kube.lease import API_VERSION, Lease, leases_in, micro_time
from kubesnug.cluster.kube.listers import Listers
from kubesnug.cluster.kube.schema import KubePod
from kubesnug.cluster.kube.watch import list_items
from kubesnug.cluster.kube.writes import Write
from kubesnug.core.offline_settings import ColocationSettings

NAME = "kubesnug-offline"


def renewal(home: str, time: float) -> Write:
    spec = {"renewTime": micro_time(time)}
    lease = {"apiVersion": API_VERSION, "kind": "Lease", "metadata": {"name": NAME}, "spec": spec}
    return Write("PATCH", f"{leases_in(home)}/{NAME}?fieldManager=kubesnug&force=true", lease, APPLY)


async def held_on_purpose(kube: Kube, settings: ColocationSettings, since: float) -> Callable[[KubePod], bool]:
    """True of offline pods, if a controller has shown life since that time. Without the right to ask, of no pod."""
    try:
        leases, _ = await list_items(kube, kinds.Kind(f"/apis/{API_VERSION}/leases", Lease, f"metadata.name={NAME}"))
        homes = {each.metadata.namespace for each in leases if (at := each.spec.renew_time) and at.timestamp() >= since}
        namespaces = (await list_items(kube, kinds.NAMESPACES))[0] if homes else []
    except ApiError:
        return lambda _: False
    listers = Listers({each.metadata.name: each for each in namespaces}, colocation=settings)
    alive = any(not is_enrolled(home, listers.labels_of(home)) for home in homes)
    return lambda pod: alive and is_colocated(pod, listers)
