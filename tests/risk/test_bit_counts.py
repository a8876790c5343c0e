import numpy as np
import pytest

from hazax.risk import bit_counts


@pytest.mark.parametrize("n_groups", [1, 5])
@pytest.mark.parametrize("n_bits", [1, 7, 8, 15])
@pytest.mark.parametrize("weights", [(1,), (-1, 0, 1)])
def test_the_count_is_that_of_all_the_pairs(monkeypatch, weights, n_bits, n_groups):
    monkeypatch.setattr(bit_counts, "_BLOCK", 256)
    rng, n = np.random.default_rng(n_bits), 901
    group, slot = np.sort(rng.integers(0, n_groups, n)), rng.integers(0, 2**n_bits, n)
    signs = rng.choice(weights, n).astype(np.int32)
    event = (rng.random(n) < 0.6) & (signs > 0)
    is_inverted = np.tri(n, k=-1) * (slot > slot[:, None]) * (group == group[:, None])
    keys = (2 * ((group << n_bits) + slot) + event).astype(np.int32)
    assert bit_counts.counted_inversions(keys, signs, n_bits) == event @ is_inverted @ signs
