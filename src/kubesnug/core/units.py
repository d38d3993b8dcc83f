"""Resources, units and how they are written for people."""

from enum import StrEnum
from typing import NamedTuple

CPU, MEMORY = 0, 1
RESOURCES = ("cpu", "memory")

MIB = 2**20
GIB = 2**30

MINUTE = 60
HOUR = 60 * MINUTE
DAY = 24 * HOUR

# History, forecasts and replays all run on this grid.
STEP = 5 * MINUTE
STEPS_PER_HOUR = HOUR // STEP
STEPS_PER_DAY = DAY // STEP


class Amount(NamedTuple):
    """Cores and bytes. Arrays keep the same order on their resource axis."""

    cpu: float = 0.0
    memory: float = 0.0


NOTHING = Amount()


def format_amount(resource: int, value: float) -> str:
    """Write cores or bytes in Kubernetes' notation, rounded for reading."""
    if resource == CPU:
        return f"{value * 1000:.0f}m" if abs(value) < 1 else f"{round(value, 2):g}"
    return f"{value / MIB:.0f}Mi" if abs(value) < GIB else f"{round(value / GIB, 2):g}Gi"


class Scarce(StrEnum):
    """What a node can run out of. Arrays keep this order, which begins like that of an Amount."""

    CPU = "cpu"
    MEMORY = "memory"
    FILE_DESCRIPTORS = "fileDescriptors"
    INODES = "inodes"
    PIDS = "pids"
