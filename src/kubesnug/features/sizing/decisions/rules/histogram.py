"""Weighted histograms whose buckets grow by a constant ratio, one for each row."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kubesnug.core.arrays import Floats, Ints


@dataclass(frozen=True)
class Buckets:
    first: float  # the width of bucket 0
    ratio: float = 1.05
    count: int = 176

    @cached_property
    def tops(self) -> Floats:
        """Each bucket's upper edge."""
        return self.first * (self.ratio ** np.arange(1, self.count + 1) - 1) / (self.ratio - 1)

    def index(self, values: Floats) -> Ints:
        """NaN goes to bucket 0, so it must be given no weight."""
        position = np.log1p(np.fmax(values, 0) * ((self.ratio - 1) / self.first)) / math.log(self.ratio)
        return np.minimum(position, self.count - 1).astype(np.intp)

    def add(self, histogram: Floats, values: Floats, weights: Floats | float) -> None:
        """Count values, [row, sample], into the histogram, [row, bucket]."""
        cells = self.index(values) + np.arange(len(values))[:, None] * self.count
        np.add.at(histogram.reshape(-1), cells.ravel(), np.where(np.isnan(values), 0.0, weights).ravel())

    def percentiles(self, histogram: Floats, shares: Sequence[float]) -> Floats:
        """The top of the bucket in which each share of the weight is reached, [share, row]. NaN for an empty row."""
        below = histogram.cumsum(axis=1)
        total = below[:, -1:]
        reached = np.array([(below >= share * total).argmax(axis=1) for share in shares])
        return np.where(total.T > 0, self.tops[reached], np.nan)
