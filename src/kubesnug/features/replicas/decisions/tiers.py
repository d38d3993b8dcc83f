"""Stepped scaling: the floor stands on the tier above what is needed, so the HPA seldom has anything to do."""

import math

import numpy as np
from scipy.ndimage import maximum_filter1d

from kubesnug.core.arrays import Floats, Ints
from kubesnug.features.replicas.decisions.hpa import SLACK
from kubesnug.features.replicas.model import Load, Scaling


def tier_of(counts: Ints, scaling: Scaling) -> Ints:
    """The lowest tier that holds each count. The minimum and the maximum are tiers too."""
    inside = (count for count in scaling.tiers.counts if scaling.minimum < count < scaling.maximum)
    tiers = np.array([scaling.minimum, *inside, scaling.maximum])
    return tiers[np.searchsorted(tiers[:-1], counts)]


def stepped_floors(load: Load, scaling: Scaling, floors: Ints, targets: Floats) -> Ints:
    """A tier is left as soon as the load passes it, which is before the HPA's tolerance runs out."""
    needed = np.fmax(np.ceil(np.append(np.nan, load.values) / targets * (1 - SLACK)), floors)
    hold = max(math.ceil(scaling.tiers.hold / load.step), 1)
    held = maximum_filter1d(needed, hold, mode="nearest", origin=(hold - 1) // 2)
    return tier_of(held.clip(max=scaling.maximum).astype(np.int64), scaling)
