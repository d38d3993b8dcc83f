"""Short ways to make loads and the rules for scaling them."""

import numpy as np

from kubesnug.features.replicas.backtest import MONDAY
from kubesnug.features.replicas.model import Load, Scaling


def make_load(values, step=60, start=MONDAY):
    return Load(start, step, np.asarray(values, np.float32))


def make_scaling(**fields):
    return Scaling(**{"minimum": 2, "maximum": 30, "target": 0.7, "capacity": 1.0, "startup": 300.0} | fields)


def noisy(values, noise=0.03, seed=0):
    return values * np.random.default_rng(seed).normal(1, noise, len(values))


def office_hours(days, per_day=288, low=3.0, high=15.0):
    hour = np.arange(days * per_day) % per_day * 24 / per_day
    return np.where((hour >= 9) & (hour < 17), high, low)
