"""Registering webhooks, and the one that sends new pods and Jobs to kubesnug."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from kubesnug.cluster.kube.client import APPLY, Kube, decode, ignore_not_found
from kubesnug.cluster.kube.enrolment import ENROLMENT_LABEL, SYSTEM_NAMESPACES
from kubesnug.cluster.kube.schema import Part

NAME = "kubesnug"
CONFIGURATIONS = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
PATH = f"{CONFIGURATIONS}/{NAME}"
TIMEOUT_SECONDS = 2


class WebhookTarget(NamedTuple):
    """How the API server reaches the webhook."""

    host: str  # the name that it expects in the certificate
    client_config: dict[str, object]


class Webhook(NamedTuple):
    registration: str  # the name of its MutatingWebhookConfiguration
    fields: Mapping[str, object]  # its name, and what it is sent


class _Version(Part, frozen=True):
    uid: str
    generation: int


class _Registration(Part, frozen=True):
    metadata: _Version


def placement_webhook(spared: Iterable[str], *, jobs: bool) -> Webhook:
    never = sorted({*SYSTEM_NAMESPACES, *spared})
    fields = {
        "name": "placement.kubesnug.io",
        "rules": [
            {"operations": ["CREATE"], "apiGroups": [group], "apiVersions": ["v1"], "resources": [resource]}
            for group, resource in [("", "pods"), *([("batch", "jobs")] if jobs else [])]
        ],
        "namespaceSelector": {
            "matchLabels": {ENROLMENT_LABEL: "true"},
            "matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": never}],
        },
        # A later webhook may name a node, and the API refuses a pod that has both a node and a gate.
        "reinvocationPolicy": "IfNeeded",
    }
    return Webhook(NAME, fields)


async def register(kube: Kube, webhook: Webhook, target: WebhookTarget, certificate: bytes, receipt: str) -> str:
    """Make the registration, or put it right. Pass what it returns as the next call's `receipt`.

    The API server caches webhooks by name, and a change that meets a refill of that cache leaves the old address and
    certificate in use until the next change. The receipt makes one more after each, and then none.
    """
    common = {
        "clientConfig": {**target.client_config, "caBundle": certificate},
        "failurePolicy": "Ignore",
        "timeoutSeconds": TIMEOUT_SECONDS,
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    body = {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "MutatingWebhookConfiguration",
        "metadata": {"name": webhook.registration, "annotations": {"kubesnug.io/receipt": receipt}},
        "webhooks": [{**webhook.fields, **common}],
    }
    path = f"{CONFIGURATIONS}/{webhook.registration}"
    answer = await kube.send("PATCH", path, body, content_type=APPLY, query={"fieldManager": NAME, "force": "true"})
    version = decode(answer, _Registration, path).metadata
    return f"{version.uid}/{version.generation}"


async def unregister(kube: Kube) -> None:
    with ignore_not_found():
        await kube.send("DELETE", PATH)
