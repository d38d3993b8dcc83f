"""Reading and writing an object that several replicas may write at once."""

from collections.abc import Mapping
from http import HTTPStatus

from kubesnug.cluster.kube.client import Answer, ApiError, Kube
from kubesnug.cluster.kube.schema import Object


async def find(kube: Kube, path: str, kind: type[Answer]) -> Answer | None:
    try:
        return await kube.get(path, kind)
    except ApiError as error:
        if error.status == HTTPStatus.NOT_FOUND:
            return None
        raise


async def put(
    kube: Kube,
    collection: str,
    name: str,
    read: Object | None,
    content: Mapping[str, object],
    annotations: Mapping[str, str] = {},
) -> None:
    """It fails with 409 if anyone has written since `read`, which is None where there was no object."""
    if read is None:
        await kube.send("POST", collection, {"metadata": {"name": name, "annotations": annotations}, **content})
        return
    was = read.metadata
    meta = {"name": name, "uid": was.uid, "resourceVersion": was.resource_version, "labels": was.labels}
    meta["annotations"] = {**was.annotations, **annotations}
    await kube.send("PUT", f"{collection}/{name}", {"metadata": meta, **content})
