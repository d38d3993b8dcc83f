"""Keeps what kubesnug has changed in an HPA when its owner applies it again.

The records on the HPA are all that this needs, so it also works in a pause and on a standby. A dry run gets the same
answer, which is why a tool that diffs on the server sees no drift.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress

import msgspec

from kubesnug.cluster.hpa_writes import Patch, managers_patch
from kubesnug.cluster.kube.hpa import FIELD_MANAGER, Hpa
from kubesnug.features.replicas.controller.hpa_patches import keep_held
from kubesnug.features.sizing.kube.hpa_targets import forget_adopted, keep_converted


def admit_hpa(old: Hpa | None, new: Hpa, manager: str, hooks: Iterable[Callable[[Hpa], Hpa]]) -> Patch:
    if manager == FIELD_MANAGER:
        return managers_patch(old) if old and new.claimed else []
    kept = new
    if old is None or old.spec.get("metrics") != new.spec.get("metrics"):
        kept = keep_converted(old, kept) if old else kept
        for hook in hooks:
            kept = hook(kept)
    if old and new.has_metrics_from(manager):
        kept = forget_adopted(kept, new)
    with suppress(msgspec.DecodeError):  # the policy reports a record that cannot be read
        kept = keep_held(old, kept) if old else kept
    values = {"/spec": kept.spec, "/metadata/annotations": kept.metadata.annotations}
    return [] if kept == new else [{"op": "add", "path": path, "value": value} for path, value in values.items()]
