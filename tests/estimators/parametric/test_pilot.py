"""A long fit starts from a sample of its rows, which must change nothing but the number of steps."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning

from hazax import AFTRegression
from hazax.models.estimation import pilot


@pytest.fixture
def rows():
    rng, n = np.random.default_rng(0), 80_000
    X = rng.normal(size=(n, 3))
    return X, rng.weibull(1.5, n) * np.exp(X @ [0.5, -0.3, 0]), rng.random(n) < 0.7


def test_it_ends_where_a_cold_start_does_in_fewer_steps(rows, monkeypatch):
    warm = AFTRegression("weibull").fit(*rows)
    monkeypatch.setattr(pilot, "_FEWEST_ROWS", np.inf)
    cold = AFTRegression("weibull").fit(*rows)
    assert warm.n_iter_ < cold.n_iter_
    assert_allclose([warm.coef_, warm.bse_], [cold.coef_, cold.bse_], atol=1e-8)
    assert_allclose(warm.likelihood_ratio_test_.statistic, cold.likelihood_ratio_test_.statistic, rtol=1e-9)


@pytest.mark.parametrize("censored", [False, True])
def test_a_group_that_the_sample_misses(rows, censored):
    X, time, event = rows
    X[:, 2] = np.isin(np.arange(len(X)), [1, 2])
    event[1:3] = not censored
    if censored:
        with pytest.warns(ConvergenceWarning, match="x2"):
            AFTRegression("weibull").fit(X, time, event)
    else:
        assert AFTRegression("weibull").fit(X, time, event).converged_


def test_an_outlier_that_the_sample_misses(rows, monkeypatch):
    X, time, event = rows
    X[1, 0] = -3000
    warm = AFTRegression("weibull").fit(X, time, event)
    monkeypatch.setattr(pilot, "_FEWEST_ROWS", np.inf)
    assert warm.converged_
    assert_allclose(warm.coef_, AFTRegression("weibull").fit(X, time, event).coef_, atol=1e-8)
