import numpy as np
import pytest
from numpy.testing import assert_array_equal

from hazax._core.numerics.sorting import with_order

SIZE = 70_000
RNG = np.random.default_rng(0)
VALUES = {
    "both signs": RNG.normal(size=SIZE),
    "apart in the last bits": 1 + np.finfo(float).eps * RNG.integers(0, 10**6, SIZE),
    "extremes": RNG.choice([-np.inf, -1.0, -5e-324, -0.0, 0.0, 5e-324, 1e308, np.inf], SIZE),
    "float32": RNG.normal(size=SIZE).astype(np.float32),
    "integers beyond float64": 2**60 + RNG.integers(0, 10**4, SIZE),
}


@pytest.mark.parametrize("kind", VALUES)
def test_a_long_vector_is_sorted_exactly(kind):
    values = VALUES[kind].copy()
    ordered, order = with_order(values)
    assert_array_equal(values, VALUES[kind])
    assert_array_equal(ordered, np.sort(values), strict=True)
    assert_array_equal(values[order], ordered)
    assert_array_equal(np.sort(order), np.arange(SIZE))
