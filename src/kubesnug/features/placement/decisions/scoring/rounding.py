"""The whole numbers that the original formulas work in."""

import numpy as np

from kubesnug.core.arrays import Floats

_UNITS = np.array([1000.0, 1.0])


def settled(values: Floats) -> Floats:
    """Shed the noise of 32-bit samples, which would tip a value that lies exactly on a boundary."""
    return np.round(values, 4)


def nearest(values: Floats) -> Floats:
    """Halves go up."""
    rounded: Floats = np.floor(settled(values) + 0.5)
    return rounded


def whole_units(amounts: Floats) -> Floats:
    """Millicores and bytes."""
    whole: Floats = np.rint(amounts * _UNITS)
    return whole


def weighted_mean(scores: Floats, weights: Floats) -> Floats:
    """Over the last axis, truncated."""
    return np.floor(settled(scores @ weights / weights.sum()))
