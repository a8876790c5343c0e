import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import derivatives, sample, subset

from hazax import cox, risk_sets


def influences(data, coef, ties):
    """Per row, the slope of the score in the log of its weight, by finite differences of the definition."""

    def score(row, step):
        moved = subset(data, slice(None))
        moved.weights = data.weights * np.exp(step * (np.arange(len(data.time)) == row))
        return derivatives(moved, coef, ties)[1]

    return np.array([(score(row, 1e-5) - score(row, -1e-5)) / 2e-5 for row in range(len(data.time))])


def with_trend(data):
    """The rows split at every time, with x · t as further columns, and the row that each piece came from."""
    row = np.repeat(np.arange(len(data.time)), data.time.astype(int))
    pieces = subset(data, row)
    pieces.time = np.concatenate([np.arange(1, time + 1) for time in data.time])
    pieces.start, pieces.event = pieces.time - 1, pieces.event & (pieces.time == data.time[row])
    pieces.X = np.c_[pieces.X, pieces.X * pieces.time[:, None]]
    return pieces, row


@pytest.mark.parametrize("ties", ["breslow", "efron"])
def test_the_sandwich_sums_each_rows_influence_by_cluster(x64, ties):
    data, cluster = sample(0, start=True, strata=True, weights=True), np.arange(40) % 7 * 100
    coef, risk = np.array([0.3, 0.1, -0.2]), risk_sets(data.time, data.event, data.start, data.strata)
    inverse = np.linalg.inv(derivatives(data, coef, ties)[2] + 3 * np.eye(3))
    dfbeta = influences(data, coef, ties) @ inverse
    sums = np.array([dfbeta[cluster == label].sum(axis=0) for label in set(cluster)])
    options = {"ties": ties, "weights": data.weights, "penalty": 1.5}
    assert_allclose(cox.residuals(coef, data.X, risk, kind="dfbeta", **options), dfbeta, atol=1e-8)
    covariance = jax.jit(lambda cluster: cox.robust_covariance(coef, data.X, risk, cluster=cluster, **options))
    assert_allclose(covariance(cluster), sums.T @ sums, atol=1e-8)


@pytest.mark.parametrize("ties", ["efron", "exact"])
def test_the_ph_test_is_the_score_test_for_a_trend(x64, ties):
    data = sample(1, n=20, p=2, strata=True)
    coef = cox.fit(data.X, risk_sets(data.time, data.event, strata=data.strata), ties=ties).coef
    _, score, information = derivatives(with_trend(data)[0], np.append(coef, [0, 0]), ties)
    test = jax.jit(
        lambda *outcome: cox.ph_test(coef, data.X, *outcome, strata=data.strata, ties=ties, transform="identity")
    )
    expected = [
        score[at] @ np.linalg.solve(information[at][:, at], score[at]) for at in ([0, 1, 2], [0, 1, 3], [0, 1, 2, 3])
    ]
    assert_allclose(test(data.time, data.event).chisq, expected, rtol=1e-6)


def test_the_robust_ph_test_is_the_sandwich_score_test():
    data, cluster = sample(2, n=20, p=2, weights=True), np.arange(20) // 2
    options = {"ties": "efron", "weights": data.weights}
    coef = cox.fit(data.X, risk_sets(data.time, data.event), **options).coef
    (pieces, row), enlarged = with_trend(data), np.append(coef, [0, 0])
    information, parts = derivatives(pieces, enlarged, "efron")[2], influences(pieces, enlarged, "efron")
    efficient = parts[:, 2:] - parts[:, :2] @ np.linalg.solve(information[:2, :2], information[:2, 2:])
    sums = np.array([efficient[cluster[row] == label].sum(axis=0) for label in range(10)])
    test = cox.ph_test(coef, data.X, data.time, data.event, transform="identity", cluster=cluster, **options)
    assert_allclose(test.chisq[-1], sums.sum(axis=0) @ np.linalg.solve(sums.T @ sums, sums.sum(axis=0)), rtol=1e-6)


def test_a_single_event_time_cannot_be_tested():
    data = sample(3, n=20, p=2)
    assert np.isnan(cox.ph_test([0.1, 0.2], data.X, np.full(20, 0.1), data.event, transform="log").chisq).all()
