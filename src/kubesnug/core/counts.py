"""The use of what a node has a fixed number of, beside CPU and memory."""

from collections.abc import Mapping

from msgspec import Struct

from kubesnug.core.arrays import Floats

FILE_DESCRIPTORS, INODES, PIDS = range(3)


class Counts(Struct, frozen=True):
    """Each array ends in an axis of file descriptors, inodes and PIDs, with NaN where one is not known."""

    time: float = 0.0
    nodes: Mapping[str, Floats] = {}  # two rows: what is in use, and the most that can be
    pods: Mapping[tuple[str, str], Floats] = {}  # by namespace and name
