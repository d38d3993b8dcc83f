"""Asks the API server what a Job's pod would be after admission. Nothing is stored."""

from typing import Any

import msgspec
from msgspec.structs import replace

from kubesnug.cluster.kube.client import Kube, decode
from kubesnug.cluster.kube.schema import KubePod
from kubesnug.features.queues.kube.objects import KubeJob, job_path

# The API server gives each Job's template these.
OWN_LABELS = ("controller-uid", "job-name", "batch.kubernetes.io/controller-uid", "batch.kubernetes.io/job-name")
UNSIZED = {"kubesnug.io/resize": "false"}


def template_key(job: KubeJob) -> bytes:
    """The same for Jobs whose pods admission is taken to treat alike."""
    template = job.spec.template
    labels = {key: value for key, value in template.metadata.labels.items() if key not in OWN_LABELS}
    meta = replace(template.metadata, namespace=job.metadata.namespace, labels=labels)
    return msgspec.json.encode(replace(template, metadata=meta))


async def admitted_pod(kube: Kube, job: KubeJob) -> KubePod:
    """With default requests, a runtime's overhead and whatever webhooks add, but without kubesnug's own sizing."""
    meta = job.metadata
    # A KubeJob holds only the fields that are read, and admission may read any.
    template = (await kube.get(job_path(meta), dict[str, Any]))["spec"]["template"]
    template_meta = job.spec.template.metadata
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": meta.name, "uid": meta.uid, "controller": True}
    metadata = {
        "generateName": f"{meta.name}-",
        "labels": template_meta.labels,
        "annotations": template_meta.annotations | UNSIZED,
        "ownerReferences": [owner],
    }
    path = f"/api/v1/namespaces/{meta.namespace}/pods"
    answer = await kube.send("POST", path, {"metadata": metadata, "spec": template["spec"]}, query={"dryRun": "All"})
    return decode(answer, KubePod, path)
