"""Weighing several guesses by how well they have done so far."""

import numpy as np

from kubesnug.core.arrays import Floats

REFITS_PER_DAY = 4  # with one, the recorded series were overloaded 13% more; more take longer
HALF_LIFE_DAYS = 7  # shorter follows a change sooner, and gives noisier weights


def blend(guesses: Floats, truth: Floats, delay: int, per_day: int, ridge: float) -> Floats:
    """Ridge regression of `truth` on [guess, place], refitted as it goes. A truth is known `delay` places later."""
    (count, length), block = guesses.shape, per_day // REFITS_PER_DAY
    fits = -(-length // block)
    # Shifted, so that each block holds what has become known since the fit before.
    rows = np.zeros((count + 1, block + delay + length))
    known = rows[:, block + delay - 1 :][:, : len(truth)]
    known[:count], known[count] = guesses[:, : len(truth)], truth
    known[:, np.isnan(truth)] = 0
    blocks = rows[:, : fits * block].reshape(count + 1, fits, block).transpose(1, 0, 2)
    # Later blocks weigh more, which gives the same weights as letting earlier ones fade.
    newness = np.exp2(np.arange(fits) / (REFITS_PER_DAY * HALF_LIFE_DAYS))[:, None, None]
    sums = np.cumsum(blocks[:, :count] @ blocks.transpose(0, 2, 1) * newness, axis=0)
    # The ridge pulls towards equal weights, and keeps the equations solvable.
    pull = ridge * np.trace(sums, axis1=1, axis2=2)[:, None, None] / count + 1e-30
    weights = np.linalg.solve(sums[..., :count] + pull * np.eye(count), sums[..., count:] + pull / count)
    blended: Floats = (weights[..., 0].T.astype(np.float32).repeat(block, axis=1)[:, :length] * guesses).sum(axis=0)
    return blended
