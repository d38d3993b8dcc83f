"""A generated load: a clinic's booking service, with a rush each morning and another on Friday afternoons."""

import numpy as np

from kubesnug.core.arrays import Ints
from kubesnug.core.units import DAY, MINUTE
from kubesnug.features.replicas.model import Load

MONDAY = 1_767_571_200  # 2026-01-05, UTC
RUSH, DAYTIME, NIGHT = 18, 8, 2


def generated_load(days: int, seed: int = 0, noise: float = 0.04) -> tuple[Load, Ints]:
    """The load in replicas at their trigger, and the replicas needed. The last replica is half used, before noise."""
    day, minute = np.divmod(np.arange(days * DAY // MINUTE), DAY // MINUTE)
    hour = minute / 60
    rush = ((hour >= 8) & (hour < 10)) | ((day % 7 == 4) & (hour >= 15) & (hour < 15.5))
    needed = np.select([rush, (hour >= 10) & (hour < 20)], [RUSH, DAYTIME], NIGHT)
    values = (needed - 0.5) * np.random.default_rng(seed).normal(1, noise, len(needed))
    return Load(MONDAY, MINUTE, values.astype(np.float32)), needed
