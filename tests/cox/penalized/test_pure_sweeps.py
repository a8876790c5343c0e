"""Penalties for each column or as a matrix, more columns than rows, and sparse folds."""

import jax
import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

import hazax
from hazax import Status, cox

DATA = reference.sample(4, 80)
RISK = hazax.risk_sets(DATA.time, DATA.event)
DIFFERENCES = np.diff(np.eye(3), axis=0)
TEST = np.arange(80) % 3 == np.arange(3)[:, None]
ALPHAS = np.array([0.02, 0.15, 0.06])


def assert_slope(function, at, rtol=1e-5):
    direction = np.random.default_rng(0).uniform(0.5, 1, np.shape(at))
    difference = (function(at + 1e-5 * direction) - function(at - 1e-5 * direction)) / 2e-5
    assert_allclose(np.vdot(jax.jit(jax.grad(function))(at), direction), difference, rtol=rtol)


@pytest.mark.parametrize("penalty", [np.array([0.5, 7.0, 2.0]), 5 * DIFFERENCES.T @ DIFFERENCES + np.eye(3)])
def test_a_quadratic_penalty_is_ridge_on_other_columns(x64, penalty):
    root = np.linalg.inv(np.linalg.cholesky(np.diag(penalty) if penalty.ndim == 1 else penalty)).T
    fit, plain = cox.fit(DATA.X, RISK, penalty=penalty), cox.fit(DATA.X @ root, RISK, penalty=1.0)
    assert_allclose(fit.coef, root @ plain.coef, rtol=1e-7)
    assert_allclose(fit.covariance, root @ plain.covariance @ root.T, rtol=1e-7)
    assert_slope(lambda penalty: cox.fit(DATA.X, RISK, penalty=penalty).coef[0], penalty)


def test_what_a_penalty_leaves_free_is_still_checked():
    X = np.c_[-DATA.time, DATA.X[:, :2]] + 1e-3 * np.c_[DATA.event, np.zeros((80, 2))]
    risk = hazax.risk_sets(-X[:, 0] + 1, DATA.event)
    assert cox.fit(X, risk, penalty=[0.0, 1.0, 1.0]).status == Status.SEPARATION
    assert cox.fit(X, risk, penalty=[1.0, 0.0, 0.0]).converged
    assert cox.fit(DATA.X[:, [0, 0, 1]], RISK, penalty=np.diag([0.0, 0, 1])).status == Status.SINGULAR
    fused = cox.fit(DATA.X, RISK, penalty=1e8 * DIFFERENCES.T @ DIFFERENCES)
    assert_allclose(fused.coef, cox.fit(DATA.X.sum(axis=1, keepdims=True), RISK).coef[[0] * 3], rtol=1e-4)
    for penalty, message in [(np.eye(3) - 1, "semi-definite"), ([1, -1, 0], "not negative"), ([1, 1], "shape")]:
        with pytest.raises(ValueError, match=message):
            cox.fit(DATA.X, RISK, penalty=penalty)


def test_more_columns_than_rows_give_the_whole_problems_answer_and_derivatives(x64):
    rng = np.random.default_rng(0)
    X, penalty = rng.normal(size=(20, 260)), rng.uniform(1, 9, 260)
    X[1] = X[0]  # a change to X then raises its rank
    risk = hazax.risk_sets(DATA.time[:20], DATA.event[:20])
    whole = cox.fit(X, risk, penalty=np.diag(penalty), ties="efron")
    for fit in (
        cox.fit(X, risk, penalty=penalty, ties="efron"),
        jax.jit(lambda X: cox.fit(X, risk, penalty=penalty, ties="efron"))(X),
    ):
        for got, wanted in zip(fit[:4], whole[:4], strict=True):
            assert_allclose(got, wanted, atol=1e-9)

    def summary(arguments):
        fit = cox.fit(arguments[1:], risk, penalty=arguments[0, 0] ** 2 + 2)
        return fit.coef[:5].sum() + 100 * fit.covariance[0, 1] + fit.log_likelihood

    assert_slope(summary, np.r_[X[:1], X])


@pytest.mark.filterwarnings("ignore:The best score is at an end")
@pytest.mark.parametrize("options", [{"penalty": "l1"}, {"penalty": "mcp", "gamma": 8.0, "cv_score": "difference"}])
def test_sparse_folds_score_each_folds_own_path(x64, options):
    def folds(X, alphas):
        return cox.cross_validate(X, RISK, ~TEST, TEST, alphas, **options)

    splits = [(np.flatnonzero(~test), np.flatnonzero(test)) for test in TEST]
    model = hazax.PenalizedCoxPHCV(alphas=ALPHAS, cv=splits, **options).fit(DATA.X, DATA.time, DATA.event)
    penalty = {name: value for name, value in options.items() if name != "cv_score"}
    paths = [
        cox.path(DATA.X[~test], hazax.risk_sets(DATA.time[~test], DATA.event[~test]), ALPHAS, **penalty)
        for test in TEST
    ]
    order = [model.cv_results_["alphas"].tolist().index(alpha) for alpha in ALPHAS]
    for found in (folds(DATA.X, ALPHAS), folds(csr_array(DATA.X), ALPHAS), jax.jit(folds)(DATA.X, ALPHAS)):
        assert_allclose(found.coefs, [path.coefs for path in paths], atol=1e-7)
        assert_allclose(found.scores, model.cv_results_["fold_scores"][:, order], rtol=1e-8)
        assert np.all(found.converged)
    if options["penalty"] == "l1":
        assert_slope(lambda both: folds(both[1:], both[0]).scores.sum(), np.r_[ALPHAS[None], DATA.X], rtol=1e-4)


def test_a_sparse_fold_without_events_says_so_and_ridge_takes_no_sparse_option():
    train = np.stack([~TEST[0] & ~DATA.event.astype(bool), ~TEST[1]])
    found = cox.cross_validate(DATA.X, RISK, train, TEST[:2], ALPHAS, penalty="l1")
    assert found.status.tolist() == [[Status.NO_EVENTS] * 3, [Status.CONVERGED] * 3]
    with pytest.raises(ValueError, match="no meaning for penalty='ridge'"):
        cox.cross_validate(DATA.X, RISK, ~TEST, TEST, ALPHAS, standardize=True)


@pytest.mark.parametrize("scale", [1e4, 1e6])
def test_one_large_column_among_many_costs_float32_no_digits(scale):
    X = np.random.default_rng(0).normal(size=(50, 300)) * np.r_[scale, np.ones(299)]
    risk = hazax.risk_sets(DATA.time[:50], DATA.event[:50])

    def answers(X, penalty):
        fit = cox.fit(X, risk, penalty=penalty)
        return fit.coef[:3], fit.covariance.diagonal()[:3]

    here, above = (np.array(answers(X, np.eye(300) * penalty)) for penalty in (1, 1 + 1e-5))
    found, slopes = jax.jit(lambda X: jax.jvp(lambda penalty: answers(X, penalty), (1.0,), (1.0,)))(X)
    assert_allclose(found, here, rtol=0.02)
    assert_allclose(slopes[0], (above - here)[0] / 1e-5, rtol=0.02)


def test_a_float32_matrix_is_judged_by_its_own_rounding():
    assert cox.fit(DATA.X, RISK, penalty=np.float32(0.1 * DIFFERENCES.T @ DIFFERENCES)).converged
