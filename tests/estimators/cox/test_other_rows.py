"""No result depends on the order of rows or columns, or is quietly taken from other rows."""

import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning

import hazax
from hazax import AFTRegression, CoxPH, PiecewiseExponentialRegression, cox, metrics, models

FORMULA = "Surv(time, event) ~ age + dose"


@pytest.mark.parametrize(
    "call",
    [
        lambda a, b, model: metrics.concordance_index(a.age, b.time, b.event),
        lambda a, b, model: metrics.concordance_index(a.age, a.time, a.event, strata=b.site),
        lambda a, b, model: metrics.brier_score(a[["w"]] / 2, a.time, a.event, 5, weights=b.w),
        lambda a, b, model: cox.loss(a.age, b.time, b.event),
        lambda a, b, model: hazax.risk_sets(a.time, b.event),
        lambda a, b, model: models.AFT([1], "weibull").log_likelihood(models.Data(a[["w"]], b.time, b.event)),
        lambda a, b, model: model.predict_survival(a, strata=b.site),
        lambda a, b, model: model.predict_survival(a, given=b.time),
        lambda a, b, model: model.predict(a, offset=b.w),
        lambda a, b, model: model.contrast(a, b),
    ],
)
def test_indexes_in_different_orders_are_refused(frame, call):
    model = CoxPH().fit(FORMULA, frame, strata="site")
    call(frame, frame, model)
    with pytest.raises(ValueError, match="same pandas index in different orders"):
        call(frame, frame.sort_values("time"), model)


@pytest.mark.parametrize("method", ["ph_test", "residuals", "bootstrap"])
def test_diagnostics_notice_other_rows(frame, method):
    model = CoxPH().fit(FORMULA, frame)
    for other in (frame[1:], frame.assign(age=frame.age.to_numpy()[::-1]), frame.assign(event=1 - frame.event)):
        with pytest.raises(ValueError, match="only on the 120 rows that the model was fitted to"):
            getattr(model, method)(data=other)
    assert_allclose(model.residuals(data=frame[::-1])[::-1], model.residuals(data=frame), atol=1e-12)


def test_a_fitted_model_reads_columns_by_name(frame):
    model, X = AFTRegression().fit(FORMULA, frame).model_, frame[["age", "dose"]].to_numpy()
    swapped = frame[["dose", "arm", "age"]]
    for reader in (model, models.CompetingRisks([model, models.ExponentialCensoring(9.0)])):
        assert_allclose(reader.survival(5, swapped), reader.survival(5, X))
    assert_allclose(model.sample(0, swapped).time, model.sample(0, X).time)
    rows = [models.Data(swapped, frame.time, frame.event), models.Data(X, frame.time, frame.event)]
    assert_allclose(*map(model.log_likelihood, rows))
    with pytest.raises(ValueError, match="0 columns called 'dose'"):
        model.hazard(5, frame[["age", "w"]])
    with pytest.raises(ValueError, match="share one X"):
        model.sample(0, frame, censoring=AFTRegression().fit("Surv(time, event) ~ dose + age", frame).model_)


def test_a_fitted_model_shares_nothing_with_its_estimator(frame):
    estimator = PiecewiseExponentialRegression([5]).fit(FORMULA, frame)
    before, model = estimator.predict_survival(frame, 7)[0], estimator.model_
    for values in (model.beta, model.breakpoints, model.rates):
        values *= 2
    assert_allclose(estimator.predict_survival(frame, 7)[0], before)
    assert estimator.model_.breakpoints == 5


def test_a_lone_extreme_value_is_named_and_is_no_separation(frame):
    frame["time"] += frame.index / 1000
    first = frame.time.idxmin()
    frame.loc[first, ["age", "event"]] = 999_999_999, 1
    message = rf"'age' has the extreme value 999999999 in row {first}"
    with pytest.warns(UserWarning, match=message), pytest.warns(ConvergenceWarning, match="extreme value in 'age'"):
        assert CoxPH().fit(FORMULA, frame).optimization_stop_reason_ == "extreme_value"
    for model in (AFTRegression(), hazax.PenalizedCoxPH()):  # these converge, to a coefficient of almost 0
        with pytest.warns(UserWarning, match=message):
            model.fit(FORMULA, frame)
