"""The changes that kubesnug makes to pods. Each names the pod's uid, so none can hit a successor of the same name."""

import math
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import NamedTuple

from kubesnug.cluster.kube.client import JSON, STRATEGIC_MERGE, Kube
from kubesnug.cluster.kube.enrolment import GATE
from kubesnug.cluster.kube.kinds import pod_path
from kubesnug.cluster.kube.schema import Meta
from kubesnug.core.units import MIB

LONGEST_MESSAGE = 1024


class Write(NamedTuple):
    method: str
    path: str
    body: object = None
    content_type: str = JSON


async def nominate(kube: Kube, pod: Meta, node: str | None) -> None:
    await _patch(kube, pod, "/status", {"status": {"nominatedNodeName": node}})


async def lift_gate(kube: Kube, pod: Meta) -> None:
    await _patch(kube, pod, "", {"spec": {"schedulingGates": [{"$patch": "delete", "name": GATE}]}})


class Subject(NamedTuple):
    """What an Event is about."""

    meta: Meta
    kind: str = "Pod"
    api_version: str = "v1"


async def post_event(kube: Kube, about: Subject, reason: str, message: str, *, warning: bool) -> None:
    meta = about.meta
    now = timestamp(kube.clock.now())
    subject = {
        "apiVersion": about.api_version,
        "kind": about.kind,
        "namespace": meta.namespace,
        "name": meta.name,
        "uid": meta.uid,
    }
    event = {
        "metadata": {"generateName": "kubesnug-"},
        "involvedObject": subject,
        "reason": reason,
        "message": message[:LONGEST_MESSAGE],
        "type": "Warning" if warning else "Normal",
        "source": {"component": "kubesnug"},
        "reportingComponent": "kubesnug",
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    await kube.send("POST", f"/api/v1/namespaces/{meta.namespace or 'default'}/events", event)


async def _patch(kube: Kube, pod: Meta, subresource: str, changes: Mapping[str, object]) -> None:
    body = {"metadata": {"uid": pod.uid}, **changes}
    await kube.send("PATCH", pod_path(pod) + subresource, body, content_type=STRATEGIC_MERGE)


def timestamp(time: float) -> datetime:
    """In whole seconds, as Kubernetes keeps them."""
    return datetime.fromtimestamp(int(time), UTC)


def quantity(resource: str, amount: float) -> str:
    if amount % 1:
        return f"{math.floor(round(amount * 1000, 6))}m"
    return f"{int(amount) // MIB}Mi" if resource != "cpu" and amount and not amount % MIB else str(int(amount))
