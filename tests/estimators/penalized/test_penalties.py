import io
import pickle

import numpy as np
import pytest
import reference
import scipy.sparse
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, ShuffleSplit, StratifiedKFold, TimeSeriesSplit

from hazax import CoxFitNumericalError, CoxPH, CoxPHCV, PenalizedCoxPH, PenalizedCoxPHCV
from hazax.data.arguments import gather
from hazax.data.reading import read_cohort
from hazax.estimators.penalized.folds import make_folds
from hazax.estimators.progress import progress_bar

FORMULA = "Surv(time, event) ~ age + dose + arm + strata(site)"
GRID = [1e5, 0.01, 10.0]


@pytest.fixture
def data():
    return reference.sample(1, 150, 6)


def arrays(data):
    return data.X, data.time, data.event


def test_the_ridge_grid_spans_no_shrinkage_to_total_whatever_the_units(data):
    data.X *= 10 ** np.linspace(-3, 3, 6)
    model = CoxPHCV(n_penalties=20).fit(*arrays(data))
    grid = model.cv_results_["penalties"]
    plain, least, most = (CoxPH(penalty=value).fit(*arrays(data)) for value in (0, grid.min(), grid.max()))
    assert np.abs((least.coef_ - plain.coef_) / plain.bse_).max() < 0.05
    assert (data.X @ most.coef_).std() < 0.01 * (data.X @ plain.coef_).std()
    assert model.cv_results_["fold_scores"].shape == (5, 20)
    assert model.penalty_ == grid[model.cv_results_["mean_score"].argmax()] == model.estimator_.penalty
    assert_allclose(model.bse_, CoxPH(penalty=model.penalty_).fit(*arrays(data)).bse_)
    assert model.penalty_selection_adjusted_ is False
    assert "conditional on the penalty" in str(model.summary())


def test_a_best_penalty_at_an_end_warns(data):
    with pytest.warns(ConvergenceWarning, match="smallest of the penalties"):
        CoxPHCV([1e3, 1e4, 1e5]).fit(*arrays(data))


@pytest.mark.parametrize("cov_type", ["nonrobust", "hc0"])
def test_a_wide_ridge_fit_keeps_no_matrix_over_its_columns(cov_type):
    data = reference.sample(2, 40, 400)
    model = CoxPH(penalty=30.0, cov_type=cov_type).fit(*arrays(data))
    _, score, information = reference.derivatives(data, model.coef_, "breslow")
    assert_allclose(score, 60 * model.coef_, atol=1e-7)
    inverse, residuals = np.linalg.inv(information + 60 * np.eye(400)), model.residuals(*arrays(data), kind="score")
    expected = inverse @ (information if cov_type == "nonrobust" else residuals.T @ residuals) @ inverse
    assert_allclose(model.covariance_, expected, atol=1e-10)
    assert_allclose(model.bse_, np.diag(expected) ** 0.5, rtol=1e-6)
    assert_allclose(model.residuals(*arrays(data), kind="dfbeta"), residuals @ inverse, atol=1e-9)
    lower, upper, _ = model.predict_survival_interval(data.X[:2])
    assert (lower <= model.predict_survival(data.X[:2])[0]).all()
    assert (lower < upper).any()
    assert len(pickle.dumps(model)) < 8 * 400**2 / 4
    assert not model.wald_test_available_


@pytest.mark.parametrize("penalty", ["l1", "mcp"])
def test_sparse_fold_scores_are_those_of_separate_fits(data, penalty):
    data.X *= 10 ** np.linspace(-3, 3, 6)
    folds, alphas = list(KFold(3).split(data.X)), [0.1, 1.0, 0.001, 0.05]
    model = PenalizedCoxPHCV(penalty, alphas, cv=folds, ties="efron").fit(*arrays(data))
    for (train, test), scores in zip(folds, model.cv_results_["fold_scores"], strict=True):
        coefs = PenalizedCoxPH(penalty, ties="efron").path(*arrays(reference.subset(data, train)), alphas=alphas).coefs
        assert_allclose(
            scores, [reference.derivatives(reference.subset(data, test), b, "efron")[0] for b in coefs], 1e-8
        )
    assert_allclose(model.coef_, clone(model.estimator_).fit(*arrays(data)).coef_, atol=1e-12)


def test_the_one_standard_error_rule(data):
    best, careful = (PenalizedCoxPHCV(n_alphas=30, rule=rule).fit(*arrays(data)) for rule in ("best", "1se"))
    scores, alphas = best.cv_results_["fold_scores"], best.cv_results_["alphas"]
    top = scores[:, scores.mean(0).argmax()]
    assert careful.alpha_ == alphas[scores.mean(0) >= top.mean() - top.std(ddof=1) / 5**0.5].max() > best.alpha_


def test_without_a_penalty_it_predicts_as_coxph_does(frame):
    frame.loc[3, "age"] = np.nan
    options = {"formula": FORMULA, "data": frame, "sample_weight": "w"}
    sparse, plain = PenalizedCoxPH(alpha=0, ties="efron").fit(**options), CoxPH(ties="efron").fit(**options)
    assert_allclose(sparse.coef_, plain.coef_, rtol=1e-7)
    assert_allclose(sparse.predict_survival(frame[5:9])[0], plain.predict_survival(frame[5:9])[0], rtol=1e-7)
    assert_allclose(
        [sparse.log_likelihood_, sparse.score(data=frame)], [plain.log_likelihood_, plain.concordance_index_]
    )
    assert sparse.n_dropped_ == 1
    assert not hasattr(sparse, "bse_")


def test_factors_by_name_and_an_empty_model(frame):
    model = PenalizedCoxPH(alpha=10, penalty_factor={"arm": 0}).fit(formula=FORMULA, data=frame)
    alone = CoxPH().fit(formula="Surv(time, event) ~ arm + strata(site)", data=frame)
    assert_allclose(model.coef_, [0, 0, *alone.coef_], rtol=1e-7)
    assert list(model.summary().table.index) == alone.coef_names_
    empty = PenalizedCoxPH(alpha=10).fit(formula=FORMULA, data=frame)
    null = CoxPH().fit(formula="Surv(time, event) ~ strata(site)", data=frame)
    assert_allclose(empty.predict_survival(frame[:3])[0], null.predict_survival(frame[:3])[0])
    with pytest.raises(ValueError, match="'weight', which is not a column"):
        PenalizedCoxPH(penalty_factor={"weight": 0}).fit(formula=FORMULA, data=frame)


def test_unpenalised_columns_are_checked_as_coxph_checks_them(data):
    data.X[:, 1] = 2 * data.X[:, 0]
    with pytest.raises(ValueError, match="'x0', 'x1' are collinear"):
        PenalizedCoxPH(penalty_factor=[0, 0, 1, 1, 1, 1]).fit(*arrays(data))
    data.X[:, 1] = ~data.event
    with pytest.warns(ConvergenceWarning, match="Separation in 'x1'"):
        assert not PenalizedCoxPH(penalty_factor=[0, 0, 1, 1, 1, 1]).fit(*arrays(data)).converged_


def test_sparse_matrices_fit_and_predict_as_dense_ones(data):
    data.X[np.abs(data.X) < 0.8], data.X[:, 5] = 0, 1e9
    X, weights = scipy.sparse.coo_matrix(data.X), np.arange(150) % 4
    dense, sparse = (
        PenalizedCoxPHCV(n_alphas=10).fit(values, data.time, data.event, sample_weight=weights)
        for values in (data.X, X)
    )
    assert_allclose(sparse.cv_results_["fold_scores"], dense.cv_results_["fold_scores"], rtol=1e-8)
    assert_allclose(sparse.predict_survival(X)[0], dense.predict_survival(data.X)[0], atol=1e-8)
    assert sparse.score(X, data.time, data.event) == dense.score(*arrays(data))
    X.data[0] = np.nan
    with pytest.raises(ValueError, match="must not be missing"):
        PenalizedCoxPH().fit(X, data.time, data.event)


def test_candidates_that_fail_are_excluded_and_none_left_publishes_nothing(data):
    data.X[:, 1] = data.X[:, 0]
    assert CoxPHCV([0, *GRID]).fit(*arrays(data)).cv_results_["converged"].tolist() == [False, True, True, True]
    model = CoxPHCV([0.0])
    with pytest.raises(CoxFitNumericalError, match="none can be chosen"):
        model.fit(*arrays(data))
    with pytest.raises(NotFittedError):
        _ = model.penalty_
    with pytest.warns(ConvergenceWarning, match="2 of 3 alphas"):
        assert PenalizedCoxPH(max_iter=0).path(*arrays(data), n_alphas=3).converged.tolist() == [True, False, False]


def test_folds_that_cannot_be_scored_are_left_out(data):
    rows, censored = np.arange(150), np.flatnonzero(~data.event)
    folds = [(rows[:100], rows[100:]), (np.setdiff1d(rows, censored[:9]), censored[:9]), (rows[50:], rows[:50])]
    results = CoxPHCV(GRID, cv=folds).fit(*arrays(data)).cv_results_
    assert results["fold_status"].tolist() == ["scored", "no events in test", "scored"]
    assert_allclose(results["mean_score"], results["fold_scores"][[0, 2]].mean(0))
    with pytest.raises(ValueError, match="cv_score='difference'"):
        CoxPHCV(GRID, cv=150).fit(*arrays(data))
    assert CoxPHCV(GRID, cv=150, cv_score="difference").fit(*arrays(data)).penalty_ == 10


def folds_of(cv, data, **labels):
    return make_folds(cv, read_cohort(gather(data.X, time=data.time, event=data.event, **labels)), 0, 150)


def test_automatic_folds_keep_units_whole_and_balance_events(data):
    assert np.ptp(folds_of(5, data)[1] @ (data.event * 1)) <= 1
    pairs, triples = np.arange(150) // 2, np.arange(150) // 3
    for labels in [
        {"subject_id": pairs, "cluster": triples},
        {"strata": pairs},
        {"strata": triples, "subject_id": np.arange(150)},
    ]:
        train, test = folds_of(3, data, **labels)
        assert (test.sum(0) == 1).all()
        assert not any(set(codes[train[0]]) & set(codes[test[0]]) for codes in labels.values())


@pytest.mark.parametrize("cv", [StratifiedKFold(3), TimeSeriesSplit(3), ShuffleSplit(4, random_state=0)])
def test_splitters_number_the_callers_rows(data, cv):
    kept = np.arange(150) != 7
    test = folds_of(cv, data, sample_weight=kept * 1.0)[1]
    for mask, (_, rows) in zip(test, cv.split(data.X, data.event * kept), strict=True):
        assert set(np.flatnonzero(kept)[mask[:149]]) == set(rows) - {7}


@pytest.mark.parametrize(
    ("cv", "message"),
    [
        ([([0, 1.5], [4])], "must be integers"),
        ([([0, 1], [150])], "out of range"),
        ([([0, -1], [4])], "out of range"),
        ([([0, 1], [1, 4])], "overlap"),
        ([([0, 1], [])], "empty"),
        ([([0, 0], [4])], "repeated"),
        ([([0, 1, 2], [3])], "leaks a subject"),
        (KFold(4), "leaks a subject"),
        ([], "no folds"),
        (1, "at least 2"),
    ],
)
def test_bad_folds_are_refused(data, cv, message):
    with pytest.raises(ValueError, match=message):
        CoxPHCV(cv=cv).fit(*arrays(data), subject_id=np.arange(150) // 2)


def test_they_are_scikit_learn_estimators(data):
    y = np.column_stack([data.time, data.event])
    assert GridSearchCV(PenalizedCoxPH(), {"alpha": [0.05, 5.0]}, cv=2).fit(data.X, y).best_params_ == {"alpha": 0.05}
    for model in (CoxPHCV([0, *GRID], cv=GroupKFold(3)), PenalizedCoxPHCV(n_alphas=10, cv=GroupKFold(3))):
        model = clone(model).fit(data.X, y, cluster=np.arange(150) // 2)
        assert_allclose(pickle.loads(pickle.dumps(model)).predict(data.X), model.estimator_.predict(data.X), rtol=0)


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_shows_only_in_a_terminal(monkeypatch, is_terminal):
    stream = type("Stream", (io.StringIO,), {"isatty": lambda self: is_terminal})()
    monkeypatch.setattr("sys.stderr", stream)
    with progress_bar("Sweeping") as bar:
        bar.update(0.5)
        bar.refresh()
    assert ("Sweeping:  50%" in stream.getvalue()) == is_terminal


def test_rounding_noise_is_no_direction_of_wide_data():
    data = reference.sample(0, 60, 300, tied=False)
    data.X[:, 20:60] = 0
    model = CoxPHCV(n_penalties=10).fit(*arrays(data))
    assert model.cv_results_["converged"].all()
    assert (model.pvalues_[20:60] == 1).all()
