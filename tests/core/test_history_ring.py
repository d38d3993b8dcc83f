import numpy as np
import pytest

from kubesnug.core.history import History

STEP, LENGTH = 60, 10


@pytest.mark.parametrize("seed", range(20))
def test_a_series_is_stored_as_its_samples_would_be_one_by_one(seed):
    random, whole, singly = np.random.default_rng(seed), History(STEP, LENGTH), History(STEP, LENGTH)
    whole.reserve(int(random.integers(20)))
    rows = np.array([whole.row(key) for key in "abc"])
    assert rows.tolist() == [singly.row(key) for key in "abc"]
    first = int(random.integers(1000))
    for _ in range(3):
        first += int(random.integers(LENGTH))
        usage = random.random((3, 2, int(random.integers(1, LENGTH + 1))), np.float32)
        usage[random.random(usage.shape) < 0.3] = np.nan
        whole.record_series(first * STEP, rows, usage)
        for slot in range(usage.shape[2]):
            singly.record((first + slot) * STEP, rows, usage[:, :, slot])
    for column in ("samples", "slots_filled", "first_at", "last_at"):
        assert np.array_equal(getattr(whole, column)[rows], getattr(singly, column)[rows], equal_nan=True), column
