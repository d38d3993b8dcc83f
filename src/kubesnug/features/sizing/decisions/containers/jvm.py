"""The memory limit of a JVM, whose heap may grow far beyond what it uses today."""

import re
from typing import NamedTuple

from kubesnug.core.evidence import Jvm
from kubesnug.core.reasons import Reason
from kubesnug.core.units import MIB
from kubesnug.features.sizing.decisions.containers.draft import Draft

_START = r"""(?<![^\s"'=,])"""
_END = r"""(?![^\s"';,])"""
_BYTES = rf"([0-9]{{1,15}})([kKmMgGtT]?){_END}"
_JAVA = re.compile(rf"""(?<![^\s"'/])java{_END}|{_START}-(?:XX:|Xm[sx][0-9]|javaagent:)""")
_HEAP = re.compile(rf"{_START}-(?:Xmx|XX:MaxHeapSize=){_BYTES}")
_RAM = re.compile(rf"{_START}-XX:MaxRAM={_BYTES}")
_DIRECT = re.compile(rf"{_START}-XX:MaxDirectMemorySize={_BYTES}")
_METASPACE = re.compile(rf"{_START}-XX:MaxMetaspaceSize={_BYTES}")
_PERCENTAGE = re.compile(rf"{_START}-XX:MaxRAMPercentage=([0-9]{{1,3}}(?:\.[0-9]*)?){_END}")
_FRACTION = re.compile(rf"{_START}-XX:MaxRAMFraction=([1-9][0-9]{{0,3}}){_END}")

_DEFAULT_HEAP_SHARE = 0.25
# Metaspace, code, stacks and the collector's own tables.
_LEAST_ROOM = 256 * MIB
_ROOM_SHARE = 0.25
_MARGIN = 1.25


class Flags(NamedTuple):
    """Zero stands for what the flags do not say."""

    heap: float = 0.0
    heap_share: float = 0.0  # of the container's limit
    off_heap: float = 0.0  # what they allow beyond the usual room


def parse_flags(command_line: str) -> Flags | None:
    """None when it does not run a JVM."""
    if not _JAVA.search(command_line):
        return None
    shares = [0.0, *(1 / int(each) for each in _FRACTION.findall(command_line))]
    shares += [float(each) / 100 for each in _PERCENTAGE.findall(command_line)]
    heap = _last(_HEAP, command_line) or _last(_RAM, command_line) * (shares[-1] or _DEFAULT_HEAP_SHARE)
    off_heap = _last(_DIRECT, command_line) + max(_last(_METASPACE, command_line) - _LEAST_ROOM / 2, 0)
    return Flags(heap, shares[-1], off_heap)


def memory_limit(draft: Draft, command_line: str, metrics: Jvm | None, by_use: float) -> float | None:
    """The limit that a container's use and its heap, if it has one, call for. None leaves the limit as it is."""
    found = parse_flags(command_line)
    if found is None and metrics is None:
        return by_use
    flags, metrics, current = found or Flags(), metrics or Jvm(), draft.limits.get("memory", 0)

    def holding(heap: float) -> float:
        # An unknown figure is NaN, which max() passes over when it comes last.
        return heap + max(_LEAST_ROOM, _ROOM_SHARE * heap, _MARGIN * metrics.non_heap_used) + flags.off_heap

    # Flags can hide in an image, but a heap beyond the limit cannot be a share of it.
    if flags.heap or (current and metrics.heap_limit > current and not flags.heap_share):
        heap = flags.heap or metrics.heap_limit
        if holding(heap) > by_use:
            draft.note(Reason.JVM_HEAP, "the limit holds the largest heap and the JVM's other memory", heap_memory=heap)
        return max(by_use, holding(heap)) if flags.heap else holding(heap)
    if current and flags.heap_share and metrics.heap_used > 0:
        detail = "the heap follows the limit, and still holds its peak"
        draft.note(Reason.JVM_HEAP, detail, heap_peak_memory=metrics.heap_used)
        heap = _MARGIN * metrics.heap_used
        # Such a heap fills whatever it is given, so use alone never raises the limit.
        return min(max(by_use, heap / flags.heap_share, holding(heap)), current)
    draft.note(Reason.JVM_HEAP, "the heap may follow the limit, so the limit stays")
    return None


def _last(flag: re.Pattern[str], command_line: str) -> float:
    number, unit = (flag.findall(command_line) or [("0", "")])[-1]
    return float(int(number) * 1024 ** " kmgt".index(unit.lower() or " "))
