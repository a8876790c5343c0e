import jax
import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose

from hazax import Status, cox, risk_sets

PENALTIES = np.array([0.5, 200.0, 0.0, 8.0])


def index(data):
    return risk_sets(data.time, data.event, data.start, data.strata)


def three_folds(n):
    test = np.arange(n) % 3 == np.arange(3)[:, None]
    return ~test & (np.arange(n) > 3), test


def separate_fit(data, rows, ties, penalty):
    part = reference.subset(data, rows)
    return cox.fit(part.X, index(part), ties=ties, penalty=penalty, weights=part.weights, offset=part.offset).coef


@pytest.mark.parametrize(
    ("ties", "cv_score"), [("breslow", "held_out"), ("efron", "difference"), ("exact", "held_out")]
)
def test_every_fold_fit_equals_a_separate_fit(ties, cv_score):
    data = reference.sample(1, 90, 3, start=True, strata=True, weights=ties != "exact", offset=True)
    data.X *= [1e-3, 1, 1e3]
    train, test = three_folds(90)
    options = {"ties": ties, "weights": data.weights, "offset": data.offset, "cv_score": cv_score}
    result = cox.cross_validate(data.X, index(data), train, test, PENALTIES, **options)
    assert result.converged.all()
    for fold, k in [(0, 0), (0, 1), (0, 2), (0, 3), (2, 0)]:
        coef = separate_fit(data, train[fold], ties, PENALTIES[k])
        assert_allclose(result.coefs[fold, k] * [1e-3, 1, 1e3], coef * [1e-3, 1, 1e3], atol=1e-8)
        held_out, both, own = (
            reference.derivatives(reference.subset(data, rows), coef, ties)[0]
            for rows in (test[fold], test[fold] | train[fold], train[fold])
        )
        assert_allclose(result.scores[fold, k], held_out if cv_score == "held_out" else both - own, rtol=1e-8)


def test_a_small_workspace_changes_nothing():
    data = reference.sample(2, 60)
    whole, chunked = (
        cox.cross_validate(data.X, index(data), *three_folds(60), PENALTIES, workspace_mib=size) for size in (512, 0.01)
    )
    assert_allclose(chunked.coefs, whole.coefs, atol=1e-8)


def test_wide_data_is_fitted_in_the_span_of_its_rows():
    data, (train, test) = reference.sample(3, 45, 300), three_folds(45)
    data.X *= 10 ** np.linspace(-3, 3, 300)

    def sweep(penalties):
        return cox.cross_validate(data.X, index(data), train, test, penalties)

    coef = separate_fit(data, train[1], "breslow", 1e5)
    assert_allclose(data.X @ sweep([1e7, 1e5]).coefs[1, 1], data.X @ coef, atol=1e-7)
    assert "300,300" not in str(jax.make_jaxpr(sweep)(np.ones(2)))


def test_scores_are_differentiable_in_the_penalties(x64):
    data, folds = reference.sample(2, 60), three_folds(60)
    penalties = np.array([0.5, 200.0, 1.0, 8.0])

    def scores(penalties):
        return cox.cross_validate(data.X, index(data), *folds, penalties, tol=1e-12).scores.sum(axis=0)

    expected = (scores(penalties * 1.0001) - scores(penalties * 0.9999)) / (2e-4 * penalties)
    assert_allclose(jax.jit(jax.grad(lambda values: scores(values).sum()))(penalties), expected, rtol=1e-6)


def test_bad_folds_raise_or_set_a_status():
    data, (train, test) = reference.sample(2, 60), three_folds(60)
    with pytest.raises(ValueError, match="overlap"):
        cox.cross_validate(data.X, index(data), train | test, test, PENALTIES)
    with pytest.raises(ValueError, match="masks of shape"):
        cox.cross_validate(data.X, index(data), np.arange(40), np.arange(40, 60), PENALTIES)
    result = jax.jit(lambda train: cox.cross_validate(data.X, index(data), train, test, PENALTIES))(train | test)
    assert (result.status == Status.BAD_WEIGHTS).all()
    assert np.isnan(result.scores).all()


def test_an_index_that_a_float32_jit_closed_over_still_serves_float64():
    data = reference.sample(1, 60, tied=False)
    risk = index(data)
    single = jax.jit(lambda penalty: cox.fit(data.X, risk, penalty=penalty).coef)
    assert_allclose(single(1.0), cox.fit(data.X, risk, penalty=1.0).coef, atol=1e-4)
