"""Every rule behind one call."""

from collections.abc import Callable

import numpy as np

from kubesnug.core.arrays import Floats
from kubesnug.features.sizing.decisions.rules import ensemble, headroom, krr, moving_window, series, vpa
from kubesnug.features.sizing.settings import Rule

_RULES: dict[Rule, Callable[[Floats], Floats]] = {
    Rule.POOLED: headroom.recommend,
    Rule.PEAK: moving_window.peak,
    Rule.DECAYED_MEAN: moving_window.decayed_mean,
    Rule.DECAYED_PERCENTILE: moving_window.decayed_percentile,
    Rule.ENSEMBLE: ensemble.recommend,
    Rule.MEAN: series.mean,
    Rule.KRR: krr.recommend,
}


def recommend(rule: Rule, usage: Floats, containers_in_pod: Floats | float = 1.0) -> Floats:
    """Sizes, [row, resource], that do not count on pooling. NaN where the rule has no answer."""
    if rule is Rule.VPA:
        return vpa.recommend(usage, containers_in_pod).target
    return np.asarray(_RULES[rule](usage), np.float64)
