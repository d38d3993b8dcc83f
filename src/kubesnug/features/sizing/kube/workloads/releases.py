"""How many pods each kind of controller runs, and how it replaces them."""

import math

from kubesnug.cluster.kube.schema import Surge
from kubesnug.features.sizing.kube.workloads.schema import Controller
from kubesnug.features.sizing.model.workloads import BATCH_KINDS

USUAL_SURGE = "25%"


def replicas(kind: str, controller: Controller, pods: int) -> int:
    """Batch work holds requests only while it has pods."""
    if kind == "DaemonSet":
        return controller.status.desired_number_scheduled
    return pods if kind in BATCH_KINDS else controller.spec.replicas


def surge(kind: str, controller: Controller, count: int) -> int:
    strategy = controller.spec.strategy
    if kind == "Rollout":
        return count if strategy.blue_green is not None else _pods(strategy.canary or Surge(), USUAL_SURGE, count)
    if kind == "Deployment":
        return 0 if strategy.type == "Recreate" else _pods(strategy.rolling_update, USUAL_SURGE, count)
    return _pods(controller.spec.update_strategy.rolling_update, 0, count)


def rolling_out(controller: Controller) -> bool:
    """Pods of an older template still run, and the controller is to replace them.

    A release in which no pod is ready does not count: it has nothing to lose, and new sizes may be its cure.
    """
    status = controller.status
    if controller.spec.update_strategy.type == "OnDelete":
        return False
    return (
        (status.updated_replicas < status.replicas and status.ready_replicas > 0)
        or status.updated_number_scheduled < status.current_number_scheduled
        or status.stable_hash not in ("", status.current_pod_hash)
    )


def _pods(given: Surge, usual: int | str, count: int) -> int:
    text = str(usual if given.max_surge is None else given.max_surge)
    number = int(digits) if (digits := text.removesuffix("%")).isdecimal() else 0
    return math.ceil(count * number / 100) if text.endswith("%") else number
