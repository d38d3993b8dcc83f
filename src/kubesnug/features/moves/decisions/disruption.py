"""Which pods may be moved now, in what way, and which of them are missed least."""

from collections.abc import Sequence
from enum import Enum, StrEnum, auto
from typing import NamedTuple

import numpy as np

from kubesnug.core.arrays import Ints
from kubesnug.core.columns import Pods
from kubesnug.core.forecast.risk import sizes_of
from kubesnug.core.objects import Pod
from kubesnug.core.reasons import Why
from kubesnug.core.units import MINUTE

# The longest that a replacement is held at the gate for the pod that it must not run beside.
LONGEST_STOP = MINUTE


class MoveReason(StrEnum):
    """Users' alerts and scripts match these values, so they never change."""

    # Why a pod moves, beside Relief and Consolidation.
    DEFRAGMENTATION = "Defragmentation"
    # How a move ends.
    MOVED = "Moved"
    UNDONE = "MoveUndone"
    FAILED = "MoveFailed"
    # Why a pod stays.
    PINNED = "Pinned"
    BUDGET = "DisruptionBudget"
    COOLING_DOWN = "CoolingDown"
    ROLLING_OUT = "RolloutInProgress"
    NOT_RUNNING = "NotRunning"
    NEEDS_DOWNTIME = "NeedsDowntime"
    NO_DESTINATION = "NoDestination"
    NO_WEBHOOK = "NoWebhook"


class Way(Enum):
    EVICT_FIRST = auto()
    REPLACE_FIRST = auto()


class Allowance(NamedTuple):
    """A disruption budget that covers a pod."""

    name: str
    allows: bool


class EvictionFacts(NamedTuple):
    """What the model does not know of a pod."""

    running: bool = True
    budgets: Sequence[Allowance] = ()
    failure: str = ""  # why a move or an eviction of it has just failed
    stays_for: float = 0.0  # seconds of cool-down that are left
    rolling_out: bool = False
    served_elsewhere: bool = False  # another replica is Ready on another node
    one_copy: str = ""  # why its replacement cannot start beside it, if so
    may_stop: bool = False  # downtime is allowed
    stops_in: float = 0.0  # the seconds for which its replacement may have to wait until it has stopped


def bar_to_eviction(pod: Pod, standing: EvictionFacts) -> Why | None:
    """What keeps a pod on its node, whatever the purpose and wherever there is room."""
    if pod.pinned:
        return Why(MoveReason.PINNED, pod.pinned)
    if len(standing.budgets) > 1:
        return Why(MoveReason.BUDGET, "Kubernetes evicts no pod that has more than one budget")
    if standing.budgets and not standing.budgets[0].allows:
        return Why(MoveReason.BUDGET, f"disruption budget {standing.budgets[0].name} allows no disruption")
    if standing.failure:
        return Why(MoveReason.COOLING_DOWN, f"the last attempt failed: {standing.failure}")
    return None


def way_to_move(pod: Pod, standing: EvictionFacts) -> Way | Why:
    """The way, or why the pod stays."""
    if bar := bar_to_eviction(pod, standing):
        return bar
    if pod.constraints.unjudged:
        return Why(MoveReason.PINNED, f"no node can be reserved for a pod with {pod.constraints.unjudged}")
    if standing.stops_in > LONGEST_STOP:
        return Why(MoveReason.PINNED, "its strategy is Recreate, and it may take over a minute to stop")
    if not standing.running:
        return Why(MoveReason.NOT_RUNNING, "it is starting or stopping")
    if standing.stays_for > 0:
        return Why(MoveReason.COOLING_DOWN, "a move brought it here", {"seconds": standing.stays_for})
    if standing.rolling_out:
        return Why(MoveReason.ROLLING_OUT, "its workload is being rolled out or scaled")
    if not (standing.served_elsewhere or standing.one_copy):
        return Way.REPLACE_FIRST
    if standing.served_elsewhere or standing.may_stop:
        return Way.EVICT_FIRST
    return Why(MoveReason.NEEDS_DOWNTIME, f"no replica is Ready on another node, and {standing.one_copy}")


def least_missed_first(pods: Pods, rows: Ints) -> Ints:
    """Offline pods, then those of low priority, and the quiet before the busy."""
    load = pods.futures[rows, :, 0]
    priorities = np.array([pods[row].priority for row in rows])
    return rows[np.lexsort((sizes_of(load), priorities, ~pods.offline[rows]))]
