"""The CPU limit under which a container still starts in time."""

import math
from typing import NamedTuple

from kubesnug.core.reasons import Reason, Why
from kubesnug.core.units import MINUTE
from kubesnug.features.sizing.decisions.containers.budgets import runs_jvm
from kubesnug.features.sizing.decisions.containers.signals import Signals
from kubesnug.features.sizing.model.workloads import Process

_MARGIN = 1.25
_WITHOUT_A_PROBE = 5 * MINUTE  # half of a Deployment's default progress deadline


class StartUpLimit(NamedTuple):
    keep: float  # no limit is cut below this
    raise_to: float
    why: Why


def cpu_bounds(process: Process, signals: Signals) -> StartUpLimit:
    probe, work = process.startup_probe or process.liveness_probe, signals.startup_work
    if work is None:
        cause = "a probe times its start" if probe else "a JVM's start takes much CPU"
        why = Why(Reason.START_UP, f"{cause} and none was seen, so the CPU limit is not cut")
        return StartUpLimit(math.inf if probe or signals.jvm or runs_jvm(process) else 0, 0, why)
    seconds = probe.budget if probe else _WITHOUT_A_PROBE
    needed = _MARGIN * work / seconds
    why = Why(Reason.START_UP, "the CPU limit lets it start in time", {"core_seconds": work, "seconds": seconds})
    # More than a start has ever drawn would not speed it up.
    return StartUpLimit(needed, min(needed, _MARGIN * signals.startup_peak) if probe else 0, why)
