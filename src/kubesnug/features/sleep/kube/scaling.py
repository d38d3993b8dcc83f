"""Brings a workload to zero and back. Each write is on the version that was read, so an owner's change always wins."""

import asyncio
from collections.abc import Callable, Mapping
from http import HTTPStatus

from kubesnug.cluster.changes import Changes
from kubesnug.cluster.kube.client import JSON_PATCH, MERGE_PATCH, ApiError, Kube, decode, find
from kubesnug.cluster.kube.schema import Json
from kubesnug.cluster.kube.writes import Write
from kubesnug.core.objects import Workload
from kubesnug.core.reasons import Why
from kubesnug.features.sleep.kube.objects import ASLEEP, SCALABLES, Scalable, workload_path

MANAGER, ACTIVATOR = "kubesnug-sleep", "kubesnug-activator"  # as field managers
ATTEMPTS, FIRST_PAUSE = 8, 0.01


async def put_to_sleep(changes: Changes, found: Scalable, why: Why) -> Scalable | None:
    """The count to return to is saved in the same write. None where nothing was sent."""
    write = _patch(found, found.running(0), str(found.spec.replicas))
    answer = await changes.write(write, (found.subject, Why(why.reason, f"put to sleep, as {why.detail}")))
    return decode(answer, type(found), write.path) if answer else None


async def wake(kube: Kube, changes: Changes, workload: Workload, least: int = 1) -> Scalable | None:
    """And remove every mark of sleep. It returns the workload as it was, or None if there was nothing to do."""

    def woken(found: Scalable) -> Write | None:
        spec = found.running(max(found.replicas_awake, least)) if found.asleep else {}
        return _patch(found, spec, None) if found.marked else None

    before = await _insist(kube, changes, workload, woken)
    await give_up_fields(kube, changes, workload)
    return before


async def scale_up(kube: Kube, changes: Changes, workload: Workload) -> bool:
    """All that an activator may do. The leader removes the marks."""

    def scaled(found: Scalable) -> Write | None:
        path, version = f"{workload_path(workload)}/scale?fieldManager={ACTIVATOR}", found.metadata.resource_version
        body = {"metadata": {"resourceVersion": version}, "spec": {"replicas": found.replicas_awake}}
        return Write("PATCH", path, body, MERGE_PATCH) if found.asleep else None

    return await _insist(kube, changes, workload, scaled) is not None


def is_claimed(found: Scalable) -> bool:
    """While kubesnug manages the count, Helm's next server-side apply would meet a conflict."""
    return any(each.manager in (MANAGER, ACTIVATOR) for each in found.metadata.managed_fields)


async def give_up_fields(kube: Kube, changes: Changes, workload: Workload) -> None:
    def released(found: Scalable) -> Write | None:
        meta = found.metadata
        ours = [at for at, each in enumerate(meta.managed_fields) if each.manager in (MANAGER, ACTIVATOR)]
        patch: list[Mapping[str, object]] = [
            {"op": "replace", "path": "/metadata/resourceVersion", "value": meta.resource_version},
            *({"op": "remove", "path": f"/metadata/managedFields/{at}"} for at in reversed(ours)),
        ]
        if len(ours) == len(meta.managed_fields):  # an empty list would be taken as no change
            patch[1:] = [{"op": "replace", "path": "/metadata/managedFields", "value": [{}]}]
        return Write("PATCH", f"{workload_path(workload)}?fieldManager={MANAGER}", patch, JSON_PATCH) if ours else None

    await _insist(kube, changes, workload, released)


async def read_scalable(kube: Kube, workload: Workload) -> Scalable | None:
    return await find(kube, workload_path(workload), SCALABLES[workload.kind].item)


async def _insist(
    kube: Kube, changes: Changes, workload: Workload, change: Callable[[Scalable], Write | None]
) -> Scalable | None:
    """Its own controller writes its status meanwhile, so conflicts are usual."""
    for attempt in range(1, ATTEMPTS + 1):
        if not ((found := await read_scalable(kube, workload)) and (write := change(found))):
            return None
        try:
            await changes.write(write, even_paused=True)
            break
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT or attempt == ATTEMPTS:
                raise
        await asyncio.sleep(FIRST_PAUSE * 2 ** (attempt - 1))  # after a change of scale they come in a run
    return found


def _patch(found: Scalable, spec: Json, mark: str | None) -> Write:
    meta = {"resourceVersion": found.metadata.resource_version, "annotations": {ASLEEP: mark}}
    path = f"{workload_path(found.workload)}?fieldManager={MANAGER}"
    return Write("PATCH", path, {"metadata": meta, "spec": spec}, MERGE_PATCH)
