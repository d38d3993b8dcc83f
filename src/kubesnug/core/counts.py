"""The use of what a node has a fixed number of, beside CPU and memory."""

from collections.abc import Mapping
from enum import StrEnum

from msgspec import Struct

from kubesnug.core.arrays import Floats

FILE_DESCRIPTORS, INODES, PIDS = range(3)


class Counts(Struct, frozen=True):
    """Each array ends in an axis of file descriptors, inodes and PIDs, with NaN where one is not known."""

    time: float = 0.0
    nodes: Mapping[str, Floats] = {}  # two rows: what is in use, and the most that can be
    pods: Mapping[tuple[str, str], Floats] = {}  # by namespace and name


class Scarce(StrEnum):
    """What a node can run out of. Arrays keep this order, which begins like that of an Amount."""

    CPU = "cpu"
    MEMORY = "memory"
    FILE_DESCRIPTORS = "fileDescriptors"
    INODES = "inodes"
    PIDS = "pids"
