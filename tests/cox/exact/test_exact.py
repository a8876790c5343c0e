import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import derivatives, event_sets, predictor, sample, subset_distribution
from scipy.stats import nchypergeom_fisher

from hazax import Status, cox, risk_sets
from hazax.cox.exact.plan import plan_for

COEF = np.array([0.6, -0.4, 0.2])


def small(seed, start):
    data = sample(seed, n=18, start=start, strata=True, offset=True)
    data.time, data.start = np.ceil(data.time / 4), None if data.start is None else np.floor(data.start / 4)
    data.weights, data.offset = 1.0 * (np.arange(18) != seed), data.offset * 10.0 ** (seed % 4)
    return data


@pytest.mark.parametrize(("start", "workspace_mib"), [(False, 512), (False, 1e-3), (True, 512)])
def test_exact_ties_match_enumeration(x64, start, workspace_mib):
    @jax.jit
    def computed(X, time, event, start, strata, weights, offset):
        risk = risk_sets(time, event, start, strata)
        options = {"ties": "exact", "weights": weights, "workspace_mib": workspace_mib}
        derivatives = (function(COEF, X, risk, offset=offset, **options) for function in (cox.score, cox.information))
        residuals = cox.residuals(COEF, X, risk, kind="score", offset=offset, **options)
        return cox.log_likelihood(X @ COEF + offset, risk, **options), *derivatives, residuals

    for seed in range(16):
        data = small(seed, start)
        eta, residuals = predictor(data, COEF), np.zeros((18, 3))
        for _, _, rows, dead in event_sets(data):
            subsets, _, shares, _ = subset_distribution(data.X, eta, rows, len(dead))
            failing = np.bincount(subsets.ravel(), np.repeat(shares, len(dead)), 18)
            residuals += (np.isin(np.arange(18), dead) - failing)[:, None] * (data.X - failing @ data.X / len(dead))
        for got, expected in zip(computed(**vars(data)), (*derivatives(data, COEF, "exact"), residuals), strict=True):
            assert_allclose(got, expected, atol=1e-9)


@pytest.mark.parametrize(("n", "deaths"), [(200, 15), (200, 199), (6000, 2500)])
def test_a_two_by_two_table_is_noncentral_hypergeometric(n, deaths):
    exposed, event = np.arange(n) % 3 == 0, np.arange(n) < deaths
    law, risk = nchypergeom_fisher(n, exposed.sum(), deaths, np.exp(0.3)), risk_sets(np.ones(n), event)
    for workspace_mib in (512, 1e-3):
        options = {"ties": "exact", "workspace_mib": workspace_mib}
        assert_allclose(cox.score([0.3], exposed[:, None], risk, **options), (exposed & event).sum() - law.mean(), 1e-6)
        assert_allclose(cox.information([0.3], exposed[:, None], risk, **options), law.var(), rtol=1e-5)


def test_the_recurrence_and_the_integral_agree_across_tie_sizes():
    data = sample(0, n=1500)
    data.time = np.ceil(data.time * 4 * np.random.default_rng(0).uniform(0.5, 1, 1500))
    risk, budgets = risk_sets(data.time, data.event), (512, 0.1)
    assert plan_for(risk, None, budgets[0] * 2**20).depth > 16
    assert plan_for(risk, None, budgets[1] * 2**20).depth == 1
    a, b = (cox.information(COEF, data.X, risk, ties="exact", workspace_mib=budget) for budget in budgets)
    assert_allclose(a, b, atol=1e-11 * a.max())


def test_robust_errors_are_breslows_without_ties(x64):
    data = sample(1, tied=False)

    @jax.jit
    def exact(time):  # traced, so that the exact likelihood cannot be skipped
        return cox.robust_covariance(COEF, data.X, risk_sets(time, data.event), ties="exact")

    assert_allclose(exact(data.time), cox.robust_covariance(COEF, data.X, risk_sets(data.time, data.event)))


def test_exceeding_max_ties_is_reported():
    data = sample(2)
    with pytest.raises(ValueError, match="max_ties=2"):
        cox.fit(data.X, risk_sets(data.time, data.event), ties="exact", max_ties=2)
    fit = jax.jit(lambda time: cox.fit(data.X, risk_sets(time, data.event), ties="exact", max_ties=2))(data.time)
    assert fit.status == Status.TOO_MANY_TIES
    assert np.isnan(fit.coef).all()


def test_the_information_is_carried_across_blocks_of_rows(x64):
    data = sample(4, n=1501, p=25, tied=False, strata=True)
    risk, coef = risk_sets(np.arange(1501) // 4, data.event, strata=data.strata), np.linspace(-0.1, 0.1, 25)
    assert plan_for(risk, None, 2**29).chunks == 0
    slopes = jax.jacfwd(lambda coef: cox.score(coef, data.X, risk, ties="exact"))(coef)
    assert_allclose(cox.information(coef, data.X, risk, ties="exact"), -slopes, atol=1e-10 * np.abs(slopes).max())
