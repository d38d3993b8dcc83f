"""Quantities, durations and percentages as people and Kubernetes write them. Bad text raises ValueError."""

import math
import re
from functools import lru_cache

from kubesnug.core.units import DAY, HOUR, MINUTE

_UNSIGNED = r"(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)"
_QUANTITY = re.compile(rf"([+-]?{_UNSIGNED})(?:([KMGTPE])i|([numkMGTPE])|[eE]([+-]?[0-9]{{1,9}}))?")
_POWERS_OF_TEN = {"n": -9, "u": -6, "m": -3, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}

_SECONDS = {"w": 7 * DAY, "d": DAY, "h": HOUR, "ms": 0.001, "m": MINUTE, "s": 1}
_DURATION_PART = re.compile(rf"({_UNSIGNED})({'|'.join(_SECONDS)}) ?")
_DURATION = re.compile(rf"(?:{_DURATION_PART.pattern})+")

_PERCENT = re.compile(rf"([+-]?{_UNSIGNED}(?:[eE][+-]?[0-9]+)?) ?%?")


@lru_cache(maxsize=4096)
def parse_quantity(text: str) -> float:
    """Read a Kubernetes quantity, such as 250m, 1e3 or 512Mi, in cores, bytes or pieces."""
    if match := _QUANTITY.fullmatch(text.strip()):
        number, binary, decimal, exponent = match.groups()
        # Scaling in the text gives the nearest float: 700m is exactly 0.7.
        value = float(f"{number}e{exponent or _POWERS_OF_TEN.get(decimal, 0)}")
        value *= 1024 ** ("KMGTPE".index(binary) + 1) if binary else 1
        if math.isfinite(value):
            return value
    raise ValueError(f"{quote(text)} is not a quantity such as 250m, 2, 512Mi or 1G")


def parse_duration(text: str) -> float:
    """Read a duration, such as 90s, 1h30m or 7d, in seconds. Only zero may go without a unit."""
    written = text.strip()
    if written == "0":
        return 0.0
    if _DURATION.fullmatch(written):
        seconds = sum(float(number) * _SECONDS[unit] for number, unit in _DURATION_PART.findall(written))
        if math.isfinite(seconds):
            return seconds
    raise ValueError(f"{quote(text)} is not a duration such as 90s, 3m, 1h30m or 7d")


def parse_percent(text: str) -> float:
    """Read 0.25 or 0.25% as 0.25."""
    if (match := _PERCENT.fullmatch(text.strip())) and math.isfinite(percent := float(match[1])):
        return percent
    raise ValueError(f"{quote(text)} is not a percentage such as 65 or 0.25%")


def format_duration(seconds: float) -> str:
    parts = []
    for unit in "dhm":
        count, seconds = divmod(seconds, _SECONDS[unit])
        if count:
            parts.append(f"{count:.0f}{unit}")
    return "".join(parts) + (f"{round(seconds, 3):g}s" if seconds or not parts else "")


def quote(text: str) -> str:
    """Users' text for a message: short, and with control characters escaped."""
    return repr(text if len(text) <= 60 else text[:60] + "...")
