"""Clocks for parts that are tested without a cluster."""

import time
from types import SimpleNamespace

from kubesnug.cluster.clock import SYSTEM_CLOCK

NO_KUBE = SimpleNamespace(clock=SYSTEM_CLOCK)


def ahead_by(seconds):
    return SimpleNamespace(now=lambda: time.time() + seconds, monotonic=time.monotonic)
