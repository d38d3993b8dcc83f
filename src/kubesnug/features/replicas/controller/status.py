"""A policy's status."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

from kubesnug.cluster.kube.schema import Json
from kubesnug.core.reasons import Why
from kubesnug.features.replicas.model import ReplicaReason


class PolicyCondition(NamedTuple):
    holds: bool
    why: Why


@dataclass
class Report:
    """It is filled in during one update."""

    now: float
    fields: Json
    verdicts: dict[str, PolicyCondition] = field(
        default_factory=lambda: {"Valid": PolicyCondition(True, Why(ReplicaReason.VALID))}
    )

    def as_status(self, before: Json, generation: int) -> Json:
        since = {(each["type"], each["status"]): each["lastTransitionTime"] for each in before.get("conditions", ())}
        changed = f"{datetime.fromtimestamp(self.now, UTC):%Y-%m-%dT%H:%M:%SZ}"
        conditions = [
            {
                "type": name,
                "status": str(holds),
                "reason": str(why.reason),
                "message": why.message,
                "observedGeneration": generation,
                "lastTransitionTime": since.get((name, str(holds)), changed),
            }
            for name, (holds, why) in self.verdicts.items()
        ]
        return self.fields | {"conditions": conditions}


def other_controller(status: Json, generation: int) -> Why | None:
    """The one that this status of the present spec names. KEDA deletes its HPA for as long as it is paused."""
    for each in status.get("conditions", ()):
        if each["reason"] == ReplicaReason.OTHER_CONTROLLER and each.get("observedGeneration") == generation:
            return Why(ReplicaReason.OTHER_CONTROLLER, each["message"])
    return None
