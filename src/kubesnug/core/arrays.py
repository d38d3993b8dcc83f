"""Names for the array types in signatures, and what NumPy lacks."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.signedinteger[Any]]
Mask = NDArray[np.bool_]


def highest_by(groups: Ints, values: Floats, count: int) -> Floats:
    """The largest value of each group, and at least zero."""
    highest = np.zeros(count)
    # NumPy is twenty times slower unless the type is its own object, which that of a cached kernel's result is not.
    np.maximum.at(highest, groups, np.asarray(values, np.float64).view(np.float64))
    return highest
