"""From containers' histories to their workload's."""

from collections.abc import Iterable

import numpy as np

from kubesnug.core.evidence import ContainerEvidence
from kubesnug.core.units import STEP
from kubesnug.features.replicas.model import Load


def total_cpu(start: float, containers: Iterable[ContainerEvidence]) -> Load:
    """Over all replicas. Pass at least one container."""
    each = np.array([container.cpu_mean * container.replicas for container in containers], np.float32)
    return Load(int(start), STEP, np.where(np.isnan(each).all(axis=0), np.float32(np.nan), np.nansum(each, axis=0)))
