import pickle
import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from reference import concordance, cumulative_hazard, derivatives, predictor, sample
from scipy import stats
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from hazax import CoxFitNumericalError, CoxPH, compare

DATA = sample(0, n=60)
X, TIME, EVENT = DATA.X, DATA.time, DATA.event


def changed(values, row, value):
    values = np.array(values, object if isinstance(value, str) else float)
    values[row] = value
    return values


def test_fitted_attributes_follow_their_definitions():
    data = sample(1, n=60, start=True, strata=True, offset=True)
    model = CoxPH(ties="efron").fit(**{name: value for name, value in vars(data).items() if value is not None})
    value, score, information = derivatives(data, model.coef_, "efron")
    error = np.sqrt(np.diag(np.linalg.inv(information)))
    assert_allclose(score, 0, atol=1e-7)
    assert_allclose(model.bse_, error)
    assert_allclose(model.pvalues_, 2 * stats.norm.sf(np.abs(model.coef_) / error))
    assert_allclose(model.conf_int_.T, stats.norm.interval(0.95, model.coef_, error))
    assert_allclose([model.aic_, model.bic_], [6 - 2 * value, 3 * np.log(data.event.sum()) - 2 * value])
    assert_allclose(model.wald_test_.pvalue, stats.chi2.sf(model.coef_ @ information @ model.coef_, 3))
    assert_allclose(model.concordance_index_, concordance(data, predictor(data, model.coef_)))
    assert (model.termination_reason_, model.effective_device_) == ("kkt_converged", "cpu")
    assert (model.n_samples_, model.n_events_, model.n_features_in_) == (60, data.event.sum(), 3)


def test_a_penalty_withholds_what_it_invalidates():
    model = CoxPH(penalty=1.0).fit(np.c_[X[:, :2], np.ones(60)], TIME, EVENT)
    assert (model.inference_method_, model.penalty_selection_adjusted_) == ("m_estimation", False)
    assert [model.aic_, model.bic_, model.score_test_, model.likelihood_ratio_test_] == [None] * 4
    assert (model.coef_[2], model.wald_test_available_) == (0, False)
    assert "conditional on the penalty" in str(model.summary())


def test_the_tests_are_against_zero_wherever_the_solver_starts():
    cold, warm = (CoxPH().fit(X, TIME, EVENT, init_coef=init) for init in (None, [1, 1, 1]))
    assert_allclose([warm.score_test_, warm.likelihood_ratio_test_], [cold.score_test_, cold.likelihood_ratio_test_])


@pytest.mark.parametrize(
    "arguments",
    [
        (X.tolist(), TIME.tolist(), EVENT.tolist()),
        (np.asfortranarray(X), np.c_[TIME, EVENT]),
        (X.astype(object), np.rec.fromarrays([EVENT, TIME], names="status,days")),
        (pd.DataFrame(X).astype("Float64"), pd.Series(TIME).astype("Int64"), pd.Series(EVENT).astype("boolean")),
        (pl.DataFrame(X), pl.DataFrame({"time": TIME, "event": EVENT})),
        (X, TIME.astype(np.uint8)[:, None], pd.Categorical(EVENT * 1)),
    ],
)
def test_every_form_of_the_data_gives_one_fit(arguments):
    assert_allclose(CoxPH().fit(*arguments).coef_, CoxPH().fit(X, TIME, EVENT).coef_, rtol=1e-12)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"event": EVENT + 1}, r"event must be 0 or 1.*row 1 holds 2.*status == 2"),
        ({"event": changed(EVENT, 4, "dead")}, "event must hold numbers"),
        ({"event": changed(EVENT, 4, np.nan)}, "event must not be missing.*row 4"),
        ({"event": np.zeros(60)}, "no events"),
        ({"sample_weight": 1.0 * ~EVENT}, "no events"),
        ({"time": changed(TIME, 7, -1)}, "time must not be negative.*row 7"),
        ({"time": changed(TIME, 7, np.inf), "sample_weight": np.arange(60) > 2}, "time must not be.*row 7"),
        ({"time": pd.to_timedelta(TIME, "D")}, "need a unit"),
        ({"time": TIME[1:]}, "time has length 59, but there are 60 rows"),
        ({"time": pd.Series(TIME)[::-1], "event": pd.Series(EVENT)}, "different orders"),
        ({"start": changed(0 * TIME, 3, TIME[3])}, "start must come before.*row 3"),
        ({"start": 0 * TIME, "entry": 0 * TIME}, "Both entry and start"),
        ({"X": changed(X, (5, 1), np.nan)}, "X column 1 must not be missing.*row 5"),
        ({"X": pd.DataFrame({"a": changed(X[:, 0], 2, "n/a")})}, "column 'a' must hold numbers.*row 2"),
        ({"X": X[:, 0]}, "reshape"),
        ({"X": np.c_[X[:, :2], 1e9 * X[:, 0]]}, "'x0', 'x2' are collinear.*penalty"),
        ({"X": np.c_[X[:, :2], np.where(EVENT, 0.1 + 0.2, 0.3)]}, "'x2': constant"),
        ({"X": np.c_[X[:, :2], np.arange(60) % 2 / 7], "strata": np.arange(60) % 2}, "'x2': constant within"),
        ({"strata": ["a"] * 59 + [np.nan]}, "strata must not be missing.*row 59"),
        ({"sample_weight": changed(np.ones(60), 1, -2)}, "sample_weight must not be negative.*row 1"),
        ({"offset": changed(np.ones(60), 1, np.inf)}, "offset must not be.*row 1"),
        ({"init_coef": [0, 0]}, "init_coef"),
    ],
)
def test_bad_data_is_named_and_leaves_the_estimator_unfitted(arguments, message):
    model = CoxPH().fit(X, TIME, EVENT)
    with pytest.raises((ValueError, TypeError), match=message):
        model.fit(**{"X": X, "time": TIME, "event": EVENT} | arguments)
    with pytest.raises(NotFittedError):
        model.predict(X)
    assert not hasattr(model, "coef_")


@pytest.mark.parametrize(
    "option",
    [{"ties": "Efron"}, {"cov_type": "hc3"}, {"penalty": -1}, {"penalty": "l1"}, {"tol": 0}, {"max_iter": 2.5},
     {"device": "tpu"}, {"compute_cindex": "no"}, {"workspace_mib": 0}],
)  # fmt: skip
def test_bad_options_are_named(option):
    with pytest.raises((ValueError, TypeError), match=next(iter(option))):
        CoxPH(**option).fit(X, TIME, EVENT)


def test_separation_is_named_and_is_not_convergence():
    frame = pd.DataFrame({"age": X[:, 0], "spared": ~EVENT * 1e-6, "dose": X[:, 1]})
    with pytest.warns(ConvergenceWarning, match="Separation in 'spared':"):
        model = CoxPH().fit(frame, TIME, EVENT)
    assert (model.converged_, model.optimization_stop_reason_) == (False, "separation")
    assert "Warning: Separation" in str(model.summary())
    with pytest.raises(CoxFitNumericalError, match="coef_"):
        _ = model.hazard_ratios_


def test_running_out_of_steps_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = CoxPH(max_iter=1).fit(X, TIME, EVENT)
    assert (model.termination_reason_, model.optimization_stop_reason_) == ("stalled_with_large_kkt", "max_iter")


def test_strata_far_apart_lose_no_digits():
    strata = np.arange(60) % 2
    near, far = (CoxPH().fit(X.round(3) + gap * strata[:, None], TIME, EVENT, strata=strata) for gap in (0, 1e7))
    assert_allclose(far.bse_, near.bse_, rtol=1e-7)


def test_predictions():
    frame = pd.DataFrame(X, columns=list("abc"))
    model = CoxPH().fit(frame, TIME, EVENT, strata=np.where(X[:, 0] > 0, "up", "down"))
    assert_allclose(model.predict(frame[["c", "a", "b"]]), np.exp(X @ model.coef_))
    curves, times = model.predict_survival(X[:2], strata="up")
    assert_array_equal(times, np.unique(TIME[EVENT]))
    assert_allclose(curves, np.exp(-model.predict_cumulative_hazard(X[:2], strata=["up", "up"])[0]))
    assert_allclose(model.predict_survival_history(X[[0, 0]], [0, 4], [4, 99], strata="up")[0], curves[0])
    assert_allclose(
        model.predict_survival(X[:2], strata="up", given=times[1])[0][:, 1:], curves[:, 1:] / curves[:, 1:2]
    )
    for call, error, message in [
        (lambda: model.predict(X * 1e6), FloatingPointError, "predict_risk_score"),
        (lambda: model.predict(X[:, :2]), ValueError, "2 columns"),
        (lambda: model.predict_survival(X), ValueError, "Pass `strata=`"),
        (lambda: model.predict_survival(X[:1], strata=["left"]), ValueError, "'left'"),
        (lambda: model.score(X, TIME, EVENT), ValueError, "pass `strata=`"),
        (lambda: CoxPH(compute_inference=False).fit(X, TIME, EVENT).predict_survival(X), RuntimeError, "Refit"),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_a_model_without_covariates_gives_nelson_aalen():
    model = CoxPH().fit(np.empty((4, 0)), [1, 2, 2, 3], [1, 1, 0, 1])
    assert_allclose(model.predict_cumulative_hazard(np.empty((1, 0)))[0], [np.cumsum([1 / 4, 1 / 3, 1])])
    assert model.concordance_index_ == 0.5
    assert "No covariates" in str(model.summary())


def test_pickling_keeps_every_digit_and_no_row():
    model = CoxPH().fit(X, TIME, EVENT)
    model.coef_[:] = 0
    saved = pickle.dumps(model)
    assert_array_equal(pickle.loads(saved).predict_survival(X)[0], CoxPH().fit(X, TIME, EVENT).predict_survival(X)[0])
    assert not any(value.tobytes() in saved for value in X.ravel())
    assert not hasattr(clone(model), "coef_")


def test_scikit_learn_pipelines_and_searches():
    y, strata = np.c_[TIME, EVENT], np.arange(60) % 2
    search = GridSearchCV(make_pipeline(StandardScaler(), CoxPH()), {"coxph__penalty": [0.1, 10]}, cv=2).fit(X, y)
    assert_allclose(search.score(X, y), concordance(DATA, search.predict(X)))
    assert "CoxPH" in search._repr_html_()
    with sklearn.config_context(enable_metadata_routing=True):
        model = CoxPH().set_fit_request(strata=True).set_score_request(strata=True)
        assert GridSearchCV(model, {"penalty": [0.1, 10]}, cv=2).fit(X, y, strata=strata).best_score_ > 0.5


def test_the_contract_attributes_of_a_fit():
    frame = pd.DataFrame(X, columns=list("abc")[: X.shape[1]])
    model = CoxPH(penalty=0.5).fit(frame, TIME, EVENT)
    assert model.feature_names_in_.tolist() == list(frame.columns)
    assert_allclose(model.predict_hazard_ratio(frame), np.exp(X @ model.coef_))
    assert (model.inference_target_, model.penalty_conditioning_) == ("penalized_estimating_equation", "fixed_penalty")
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        early = CoxPH(max_iter=1).fit(frame, TIME, EVENT)
    _, score, information = derivatives(DATA, early.coef_, "breslow")
    assert (early.n_iter_, early.optimization_stop_reason_) == (1, "max_iter")
    assert_allclose(early.final_kkt_inf_, np.abs(score).max())
    assert_allclose(early.final_kkt_normalized_, np.max(np.abs(score) / np.sqrt(np.diag(information) * EVENT.sum())))


def test_a_refit_on_a_few_more_rows_compiles_nothing(caplog):
    data = sample(0, n=1050)
    CoxPH().fit(data.X[:1000], data.time[:1000], data.event[:1000])
    with jax.log_compiles():
        CoxPH().fit(data.X, data.time, data.event)
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x + 1)(0)
    assert "Compiling" in caplog.text


def test_users_names_stay_text_in_html():
    summary = CoxPH().fit(pd.DataFrame(X, columns=["<script>", "b", "c"]), TIME, EVENT).summary()
    assert "<script>" not in summary._repr_html_()
    assert "&lt;script&gt;" in summary._repr_html_()
    assert list(summary.table.index) == ["<script>", "b", "c"]


def test_term_tests_contrasts_and_comparisons(frame):
    small, big = (CoxPH().fit(f"Surv(time, event) ~ {terms}", data=frame) for terms in ("age", "age + arm"))
    arm, covariance = big.coef_[1:], big.covariance_[1:, 1:]
    assert_allclose(big.term_tests()["chisq"], [big.zvalues_[0] ** 2, arm @ np.linalg.solve(covariance, arm)])
    contrast = big.contrast({"age": [51, 50], "arm": ["high", "low"]}, {"age": [50], "arm": ["high"]})
    assert_allclose(contrast[["lower", "upper"]], np.exp(big.conf_int_[:2]))
    assert_allclose(compare(small, big).statistic, 2 * (big.log_likelihood_ - small.log_likelihood_))
    assert compare(small, CoxPH().fit("Surv(time, event) ~ age + arm", data=frame[::-1])).df == 2
    for other, message in [
        (CoxPH().fit("Surv(time, event) ~ age + arm", data=frame[1:]), "different rows"),
        (CoxPH().fit("Surv(time, event) ~ age + arm + strata(site)", data=frame), "different rows"),
        (CoxPH(penalty=1).fit("Surv(time, event) ~ age + arm", data=frame), "penalised"),
        (small, "not nested"),
    ]:
        with pytest.raises(ValueError, match=message):
            compare(small, other)


def test_the_pure_layer_loads_no_heavy_library_and_the_demo_runs():
    program = (
        "import hazax, jax, runpy, sys; hazax.cox.loss([0.0, 1], [1, 2], [1, 1]);"
        "assert not {'pandas', 'sklearn', 'formulaic', 'torch', 'cupy', 'matplotlib'} & set(sys.modules);"
        "runpy.run_module('hazax', run_name='__main__'); assert not jax.config.jax_enable_x64"
    )
    assert (
        "Concordance"
        in subprocess.run([sys.executable, "-c", program], check=True, capture_output=True).stdout.decode()
    )


def test_compare_sees_different_rows_with_the_same_outcomes():
    sets = pd.DataFrame(X, columns=list("abc")).assign(one=1, case=np.arange(60) % 4 == 0, set=np.arange(60) // 4)
    small = CoxPH().fit("Surv(one, case) ~ a + strata(set)", data=sets.drop(1))
    with pytest.raises(ValueError, match="different rows"):
        compare(small, CoxPH().fit("Surv(one, case) ~ a + b + c + strata(set)", data=sets.drop(2)))


def test_the_ph_test_survives_nearly_collinear_columns():
    near, apart = (np.c_[X[:, 0], X[:, 0] + gap * X[:, 1], X[:, 2]] for gap in (1e-5, 1))
    tests = [CoxPH().fit(design, TIME, EVENT).ph_test(design, TIME, EVENT) for design in (near, apart)]
    assert_allclose(*(test.loc["GLOBAL"] for test in tests), rtol=1e-3)


def test_a_matched_fit_keeps_no_case_even_relative_to_its_centre():
    cases = np.arange(60) % 4 == 0
    result = CoxPH().fit(X, np.ones(60), cases, strata=np.arange(60) // 4)._result
    kept = np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(result.curves)])
    assert np.abs(kept[:, None] - (X - result.centre).ravel()).min() > 1e-9


@pytest.mark.parametrize("convert", [np.asarray, np.asfortranarray, pd.DataFrame])
def test_residuals_and_the_score_do_not_depend_on_where_the_columns_lie(convert):
    data = sample(5, n=60)
    X, outcome = np.round(data.X * 1024) / 1024, (data.time, data.event)
    data.X, far = X, convert(X + 2.0**40)
    model = CoxPH().fit(far, *outcome)
    eta = X @ model.coef_
    expected = np.exp(eta) * cumulative_hazard(data, eta, "breslow", data.time)
    assert_allclose(model.residuals(far, *outcome), data.event - expected, atol=1e-10)
    assert_allclose(model.score(far, *outcome), concordance(data, eta), rtol=1e-12)
    X[7, 1] = np.inf
    with pytest.raises(ValueError, match=r"column '?1'? must not be missing or infinite, but row 7"):
        model.residuals(convert(X), *outcome)


def test_rows_that_are_all_alike_score_a_half():
    data = sample(6, n=200, p=9)
    model = CoxPH().fit(data.X, data.time, data.event)
    assert {model.score(np.tile(row, (7, 1)), np.arange(7) + 1, np.ones(7)) for row in data.X[:20]} == {0.5}


def test_residuals_keep_their_digits_when_strata_lie_far_apart():
    data = sample(7, n=60, strata=True)
    X, rows = np.round(data.X * 1024) / 1024, {"time": data.time, "event": data.event, "strata": data.strata}
    model = CoxPH().fit(X, **rows)
    assert_allclose(model.residuals(X + 2.0**30 * data.strata[:, None], **rows), model.residuals(X, **rows), atol=1e-12)
