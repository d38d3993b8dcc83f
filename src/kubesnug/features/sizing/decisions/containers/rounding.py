"""Sizes that people can write down, and that stay put while use barely changes."""

import math

from kubesnug.core.units import MIB
from kubesnug.features.sizing.settings import SizingSettings

CLOSE_ABOVE = 1.02  # well inside every rule's margin
_NOISE = 1e-6  # samples have single precision


def grains(resource: str, amount: float) -> float:
    return amount * 1000 if resource == "cpu" else amount / MIB


def of_grains(resource: str, count: int) -> float:
    return count / 1000 if resource == "cpu" else float(count * MIB)


def up(resource: str, amount: float) -> float:
    """To whole millicores or mebibytes, and at least one."""
    return of_grains(resource, max(math.ceil(grains(resource, amount) * (1 - _NOISE)), 1))


def down(resource: str, amount: float) -> float:
    return of_grains(resource, math.floor(grains(resource, amount) + _NOISE))


def exceeds(amount: float, bound: float) -> bool:
    """Ignores the error of adding floats."""
    return amount > bound * (1 + 1e-12) + 1e-9


def regular(resource: str, amount: float, settings: SizingSettings) -> float:
    """The next regular size, where there is one."""
    amount = up(resource, amount)
    sizes = settings.cpu_sizes if resource == "cpu" else settings.memory_sizes
    return min((size for size in sizes if size >= amount), default=amount)


def settle(resource: str, current: float | None, wanted: float, settings: SizingSettings, *, may_cut: bool) -> float:
    """The wanted size, unless the current one is close enough to it or may not be cut."""
    wanted = regular(resource, wanted, settings)
    if not current:
        return wanted
    close = current * (1 - settings.tolerance / 100) < wanted <= current * CLOSE_ABOVE
    irregular = regular(resource, current, settings) != up(resource, current)
    return current if (close and not irregular) or (wanted < current and not may_cut) else wanted
