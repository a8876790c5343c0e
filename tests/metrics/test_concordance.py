import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import concordance, sample

from hazax.metrics import concordance_index


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize(("start", "strata", "weights"), [(0, 0, 0), (1, 1, 0), (0, 1, 1), (1, 0, 1)])
def test_concordance_counts_the_pairs(x64, traced, start, strata, weights):
    function = jax.jit(concordance_index) if traced else concordance_index
    for seed in range(8):
        data = sample(seed, tied=seed % 2, start=start, strata=strata, weights=weights)
        score, subject = data.X[:, 0].round(seed % 3), np.arange(40) % 9 if weights else None
        options = {"start": data.start, "strata": data.strata, "weights": data.weights, "subject_id": subject}
        assert_allclose(function(score, data.time, data.event, **options), concordance(data, score, subject))


def test_scores_equal_but_for_rounding_count_half():
    assert concordance_index([0.1 + 0.2, 0.3, -5], [1, 2, 3], [1, 0, 0]) == 0.75


def test_an_outlier_does_not_chain_close_scores_into_one_tie():
    score = np.append(1e9, -np.arange(2000) * 5e-4)
    assert concordance_index(score, np.arange(2001), np.ones(2001)) > 0.999


def test_no_comparable_pair_gives_one_half():
    assert concordance_index([1.0, 2, 3], [4, 4, 4], [1, 1, 1], weights=[0.1, 0.2, 0.7]) == 0.5


@pytest.mark.parametrize("start", [False, True])
@pytest.mark.parametrize("n_strata", [1, 3, 900])
def test_counting_agrees_with_weighing_on_many_rows(start, n_strata):
    """Unit weights are counted in integers, and other weights by another schedule."""
    data = sample(n_strata, 2500, tied=n_strata == 3, start=start)
    strata = np.maximum(np.arange(2500) % (2 * n_strata) - n_strata, 0)  # half of the rows share one
    kept, rows = np.arange(2500) % 7 > 0, (data.X[:, 0].round(2), data.time, data.event)
    counted, weighed = (concordance_index(*rows, start=data.start, strata=strata, weights=w * kept) for w in (1, 2.5))
    assert_allclose(counted, weighed, rtol=1e-12)
