"""What a pod's replacement will request. The pod itself may have been shrunk since it started."""

from typing import Any

import msgspec

from kubesnug.cluster.kube.convert import to_pod
from kubesnug.cluster.kube.listers import Listers
from kubesnug.cluster.kube.schema import KubePod, Meta, PodSpec
from kubesnug.cluster.webhook.admission import Hook, Review
from kubesnug.core.units import Amount


def requests_at_admission(meta: Meta, template: PodSpec, sizing: Hook | None) -> Amount:
    """The template's requests, as sizing would set them if the pod were created now."""
    pod = msgspec.json.encode(KubePod(meta, template))
    document: Any = msgspec.json.decode(pod)
    for operation in sizing(Review(meta.namespace, pod, dry_run=True)).patch if sizing else ():
        *steps, last = str(operation["path"]).split("/")[1:]
        part = document
        for step in steps:
            part = part[int(step) if isinstance(part, list) else step]
        part[last] = operation["value"]
    return to_pod(msgspec.convert(document, KubePod), Listers()).requests
