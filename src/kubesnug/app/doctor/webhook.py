"""Whether new pods come to the gate. The webhook fails open, so nothing else shows that it cannot be reached."""

from collections.abc import AsyncIterator

from kubesnug.app.doctor.findings import CheckContext, CheckStatus, Finding
from kubesnug.cluster.kube import kinds
from kubesnug.cluster.kube.client import ApiError, Kube, decode, find
from kubesnug.cluster.kube.enrolment import GATE, gates, is_enrolled
from kubesnug.cluster.kube.schema import KubePod, Object
from kubesnug.cluster.kube.watch import list_items
from kubesnug.cluster.webhook import configuration
from kubesnug.core.settings import PlaceholderSettings

FIX = (
    "See that a replica is Ready and has logged `ready:`, and that no firewall or NetworkPolicy keeps the API server "
    "from its webhook's port, 8443 in the Helm chart."
)


async def gating(context: CheckContext) -> AsyncIterator[Finding]:
    if not (kube := context.kube):
        return
    try:
        registered = await find(kube, configuration.PATH, Object)
        namespaces = [each.metadata for each in (await list_items(kube, kinds.NAMESPACES))[0]]
    except ApiError:  # who may only read workloads is not checking an installation
        return
    names = [each.name for each in namespaces if is_enrolled(each.name, each.labels) and not each.deletion_timestamp]
    names = [name for name in names if not context.namespaces or name in context.namespaces]
    if registered and names:
        yield await _try_pod(kube, names[0], context.settings.of(PlaceholderSettings).placeholder_image)
    elif registered:
        yield Finding("webhook", CheckStatus.OK, "registered, but not tried until a namespace is enrolled")
    elif names:
        detail = f"{names[0]} is enrolled, but no webhook is registered"
        yield Finding("webhook", CheckStatus.WARNING, detail, "Install kubesnug, or read the log of its leader.")


async def _try_pod(kube: Kube, namespace: str, image: str) -> Finding:
    """A dry run passes admission, and stores nothing. The pod suits the strictest Pod Security Standard and quotas."""
    size = {"cpu": "100m", "memory": "128Mi"}
    security = {
        "runAsNonRoot": True,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    container = {"name": "probe", "image": image, "resources": {"limits": size}, "securityContext": security}
    pod = {"metadata": {"generateName": "kubesnug-doctor-"}, "spec": {"containers": [container]}}
    path = f"/api/v1/namespaces/{namespace}/pods"
    try:
        made = decode(await kube.send("POST", path, pod, query={"dryRun": "All"}), KubePod, path)
    except ApiError as error:
        fix = "Run `kubesnug doctor` as someone who may create pods there, or name another namespace with -n."
        detail = f"registered, but not tried: a pod's dry run in {namespace} is refused with {error.status}"
        return Finding("webhook", CheckStatus.WARNING, detail, fix)
    if GATE in gates(made):
        return Finding("webhook", CheckStatus.OK, f"a pod's dry run in {namespace} came to the gate")
    return Finding("webhook", CheckStatus.FAILURE, f"a pod's dry run in {namespace} was not gated", FIX)
