import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import hazax
from hazax import AFTRegression, MarkovRegression, MixtureCureRegression, PiecewiseExponentialRegression, models

R = json.loads((Path(__file__).parents[2] / "r" / "parametric.json").read_text())
ROWS, VISITS = pd.DataFrame(R["rows"]), pd.DataFrame(R["visits"])
FORMULA = "Surv(time, died) ~ age + arm"
PAIRS = [(1, 2), (1, 3), (2, 1), (2, 3)]
AFT_CALLS = {
    "plain": {"formula": FORMULA},
    "robust": {"formula": FORMULA + " + offset(shift) + cluster(id)", "sample_weight": "w"},
    "interval": {"formula": "Surv(low, died) ~ age + arm", "upper": "high"},
}


@pytest.mark.parametrize("kind", AFT_CALLS)
@pytest.mark.parametrize("family", R["aft"])
def test_aft_agrees_with_survreg(family, kind):
    model, expected = AFTRegression(family).fit(data=ROWS, **AFT_CALLS[kind]), R["aft"][family][kind]
    assert_allclose([*model.coef_, model.intercept_, np.log(model.sigma_)], expected["params"], rtol=1e-6)
    assert_allclose(model.covariance_, expected["covariance"], rtol=1e-6)
    assert_allclose(model.log_likelihood_, expected["loglik"][1], rtol=1e-9)
    assert_allclose(model.likelihood_ratio_test_.statistic, 2 * np.diff(expected["loglik"]), rtol=1e-6)
    assert_allclose(model.predict_quantile(ROWS[:3]), expected["median"], rtol=1e-6)


def test_piecewise_exponential_agrees_with_poisson_regression():
    formula = "Surv(begin, time, died) ~ age + arm + offset(shift)"
    model = PiecewiseExponentialRegression([10, 25], "nonrobust").fit(formula=formula, data=ROWS, sample_weight="w")
    assert_allclose([*model.coef_, *np.log(model.rates_)], R["poisson"]["params"], rtol=1e-6)
    assert_allclose(model.covariance_, R["poisson"]["covariance"], rtol=1e-6)
    assert_allclose(model.predict_risk_score(ROWS), np.c_[ROWS.age, ROWS.arm == "b"] @ model.coef_ + ROWS["shift"])


def test_aft_strata_have_scales_of_their_own_as_in_survreg(tmp_path):
    model = AFTRegression().fit(FORMULA + " + strata(site) + cluster(id)", ROWS, sample_weight="w")
    expected = R["stratified"]["aft"]
    assert model.param_names_[3:] == [f"log(sigma) in {site}" for site in ("north", "south", "west")]
    assert_allclose([*model.coef_, model.intercept_, *np.log(model.sigma_)], expected["params"], rtol=1e-6)
    assert_allclose(model.covariance_, expected["covariance"], rtol=1e-6)
    assert_allclose(model.likelihood_ratio_test_.statistic, 2 * np.diff(expected["loglik"]), rtol=1e-6)
    hazax.save(model, tmp_path / "model")
    assert_allclose(hazax.load(tmp_path / "model").predict_quantile(ROWS[:10], 0.25), expected["quartile"], rtol=1e-6)
    assert_allclose(model.model_["west"].sigma, model.sigma_[model.strata_.index("west")])
    assert_allclose(model.predict_risk_score(ROWS[["age", "arm"]]), -np.c_[ROWS.age, ROWS.arm == "b"] @ model.coef_)


def test_piecewise_strata_have_rates_of_their_own():
    arguments = {"start": ROWS.begin, "strata": ROWS.site}
    model = PiecewiseExponentialRegression([15]).fit(ROWS[["age"]], ROWS.time, ROWS.died, **arguments)
    assert_allclose([*model.coef_, *np.log(model.rates_).ravel()], R["stratified"]["poisson"]["params"], rtol=1e-6)
    assert_allclose(model.covariance_, R["stratified"]["poisson"]["covariance"], rtol=1e-6, atol=1e-12)
    rows, sites = np.array([[50.0], [60], [70]]), ["west", "north", "west"]
    rates = model.rates_[[2, 0, 2]] * np.exp(rows * model.coef_)
    assert_allclose(model.predict_hazard(rows, [5, 20], sites)[0], rates)
    # Within the first piece, log H is a sum of two parameters.
    slopes = np.c_[rows, np.eye(6)[[4, 0, 4]]]
    stretch = np.exp(stats.norm.isf(0.025) * np.sqrt(np.diag(slopes @ model.covariance_ @ slopes.T)))
    assert_allclose(model.predict_survival_interval(rows, 5, strata=sites)[0][:, 0], np.exp(-5 * rates[:, 0] * stretch))
    with pytest.raises(ValueError, match="Pass `strata=`"):
        model.predict_survival(rows)


def test_markov_strata_are_a_factor_in_every_transition():
    visits, fit = VISITS.assign(odd=VISITS.subject % 2), {"subject_id": "subject"}
    model = MarkovRegression(PAIRS).fit("Surv(time, state) ~ x + strata(odd)", visits, **fit)
    coded = MarkovRegression(PAIRS).fit("Surv(time, state) ~ x + odd", visits, **fit)
    assert_allclose(model.rates_, [coded.rates_, coded.rates_ * coded.hazard_ratios_[:, 1]], rtol=1e-6)
    assert_allclose(model.bse_[:, 0], coded.bse_[:, 0], rtol=1e-6)
    assert_allclose(model.score(data=visits[visits.odd == 1]), coded.score(data=visits[visits.odd == 1]), rtol=1e-7)
    assert model.predict_transition_probabilities(visits[:0], [1])[0].shape == (0, 1, 3, 3)
    with pytest.raises(ValueError, match="among the levels of the fit, but has 2"):
        model.score(data=visits.assign(odd=visits.odd + 1))


def test_cure_strata_recover_their_scales():
    X, scales = np.random.default_rng(0).normal(size=(1500, 1)), [0.3, 0.8]
    truths = [models.MixtureCure(models.AFT([0.5], "weibull", 1.0, sigma), [-0.8], 0.7) for sigma in scales]
    frame = pd.concat(truth.sample(k, X, max_time=60).to_frame().assign(site=k) for k, truth in enumerate(truths))
    model = MixtureCureRegression().fit("Surv(time, event) ~ x0 + strata(site)", frame)
    assert np.abs(np.log(model.sigma_ / scales) / model.params_bse_[3:5]).max() < 3
    risk = model.predict_risk_score(frame)
    assert_allclose(risk[-1], np.log(model.model_[1].cumulative_hazard([30.0], X[-1:])))
    expected = hazax.metrics.concordance_index(risk, frame.time, frame.event, strata=frame.site)
    assert_allclose(model.score(data=frame), expected)


@pytest.mark.parametrize(
    ("kind", "options"), [("panel", {}), ("death", {"exact_states": 3}), ("exact", {"observation": "exact"})]
)
def test_markov_agrees_with_msm(kind, options):
    shuffled, expected = VISITS.sample(frac=1, random_state=0), R["markov"][kind]
    model = MarkovRegression(PAIRS, **options).fit(formula="Surv(time, state) ~ x", data=shuffled, subject_id="subject")
    assert_allclose([*model.coef_[:, 0], *np.log(model.rates_)], expected["params"], atol=1e-6)
    assert_allclose(model.params_bse_, expected["bse"], rtol=1e-6)
    assert_allclose(
        [model.log_likelihood_, model.score(data=VISITS) * model.n_samples_], expected["loglik"], rtol=1e-10
    )
    probabilities = model.predict_transition_probabilities(pd.DataFrame({"x": [0.7]}), 2.5)[0]
    assert_allclose(probabilities[0, 0], expected["probabilities"], atol=1e-6)


def test_markov_takes_a_sample_and_states_with_names():
    hazards = {(0, 1): ([0.5], 0.3), (0, 2): ([0.0], 0.1), (1, 2): ([-0.4], 0.6)}
    truth = models.MultiState({pair: models.ProportionalHazards(*values) for pair, values in hazards.items()})
    frame = truth.sample(0, np.random.default_rng(0).normal(size=(2000, 1)), max_time=5).to_frame()
    frame[["from_state", "to_state"]] = np.array(["well", "ill", "dead"])[frame[["from_state", "to_state"]]]
    arguments = {role: role for role in ("from_state", "to_state", "subject_id")}
    model = MarkovRegression().fit(formula="Surv(start, time, event) ~ x0", data=frame, **arguments)
    assert model.transitions_ == [("well", "ill"), ("well", "dead"), ("ill", "dead")]
    assert model.cov_type_ == "nonrobust"
    assert np.abs((model.coef_ - [[0.5], [0], [-0.4]]) / model.bse_).max() < 3
    with pytest.raises(ValueError, match="'well' to 'dead'"):
        MarkovRegression([("well", "ill"), ("ill", "dead")]).fit("Surv(start, time, event) ~ x0", frame, **arguments)


def cure_sample(seed, n=300):
    truth = models.MixtureCure(models.AFT([0.5], "weibull", 1.0, 0.6), [-0.8], 0.7)
    data = truth.sample(seed, np.random.default_rng(seed).normal(size=(n, 1)), models.UniformCensoring(25.0))
    return truth, data.X, data.time, data.event


def test_cure_intervals_cover_the_parameters_and_the_curve():
    covered = []
    for seed in range(200):
        truth, *arrays = cure_sample(seed)
        model = MixtureCureRegression("weibull").fit(*arrays)
        lower, upper, _ = model.predict_survival_interval([[1.0]], 4.0)
        errors = (model.params_ - [0.5, -0.8, 1, np.log(0.6), 0.7]) / model.params_bse_
        covered.append([*(np.abs(errors) < 1.96), (lower < truth.survival(4.0, [[1.0]]) < upper).item()])
    assert_allclose(np.mean(covered, axis=0), 0.95, atol=0.04)
    assert_allclose(
        model.predict_cure_probability([[1.0]]), stats.logistic.sf(model.incidence_coef_ + model.incidence_intercept_)
    )


@pytest.mark.parametrize(
    "estimator", [AFTRegression("lognormal"), MixtureCureRegression(), PiecewiseExponentialRegression([2])]
)
def test_predictions_are_the_fitted_models_and_survive_pickling(estimator):
    _, X, time, event = cure_sample(0)
    model = pickle.loads(pickle.dumps(clone(estimator).fit(X, time, event)))
    curves, times = model.predict_survival(X[:2])
    assert_allclose(curves, model.model_.survival(times, X[:2]))
    assert_allclose(model.model_.log_likelihood(models.Data(X, time, event)).sum(), model.log_likelihood_)
    assert_allclose(model.predict_survival(X[:1], model.predict_quantile(X[:1], 0.2))[0], 0.8)
    area = integrate.quad(lambda t: model.model_.survival(t, X[:1]).item(), 0, 9, points=[2])[0]
    assert_allclose(model.predict_restricted_mean(X[:1], 9), area)
    assert model.score(X, time, event) > 0.6
    assert list(model.summary().table.index) == model.param_names_
    assert model.term_tests().p.item() < 1e-6


def test_units_and_origins_do_not_matter():
    plain = AFTRegression().fit(formula=FORMULA, data=ROWS)
    moved = ROWS.assign(age=ROWS.age * 1e3 + 1e11, time=ROWS.time * 1e9)
    model = AFTRegression().fit(formula=FORMULA, data=moved)
    assert_allclose([model.coef_ * [1e3, 1], model.bse_ * [1e3, 1]], [plain.coef_, plain.bse_], rtol=1e-7)
    assert_allclose(model.predict_survival(moved, 2e10)[0], plain.predict_survival(ROWS, 20)[0], rtol=1e-7)


def test_a_group_without_events_is_separation():
    with pytest.warns(ConvergenceWarning, match=r"Separation in 'arm\[T.b\]'"):
        model = AFTRegression().fit(formula=FORMULA, data=ROWS.assign(died=ROWS.died * (ROWS.arm == "a")))
    assert not model.converged_


@pytest.mark.parametrize(
    ("estimator", "arguments", "message"),
    [
        (AFTRegression("gamma"), {}, "family must"),
        (AFTRegression(), {"data": ROWS.assign(age=0.1)}, "'age': constant"),
        (AFTRegression(), {"formula": FORMULA + " + I(2 * age)"}, "collinear"),
        (AFTRegression(), {"data": ROWS.assign(time=ROWS.time // 10)}, "positive for an event"),
        (AFTRegression(), {"upper": ROWS.time + 1}, "upper must be finite where event is 1"),
        (AFTRegression(), {"upper": ROWS.time - 1}, "before time"),
        (AFTRegression(), {"strata": "id"}, "Stratum \\d+ has no events"),
        (PiecewiseExponentialRegression([1]), {"strata": "site"}, "no events in stratum '"),
        (AFTRegression(), {"data": ROWS.assign(died=0)}, "no events"),
        (PiecewiseExponentialRegression([10, 5]), {}, "breakpoints must increase"),
        (PiecewiseExponentialRegression([10, 1e4]), {}, "no time at risk"),
        (MarkovRegression(), {"subject_id": "id"}, "which moves are direct"),
        (MarkovRegression(), {}, "from_state and to_state"),
    ],
)
def test_what_cannot_be_fitted_is_named(estimator, arguments, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(**{"formula": FORMULA, "data": ROWS} | arguments)


@pytest.mark.parametrize(("unit", "dtype"), [(1, int), (0.1, np.float64), (0.1, np.float32)])
def test_an_event_on_a_breakpoint_ends_the_earlier_piece(unit, dtype):
    time, point = (np.array([1, 3, 3, 5, 6]) * unit).astype(dtype), round(3 * unit, 1)
    model = PiecewiseExponentialRegression([point]).fit(np.empty((5, 0)), time, [1, 1, 1, 1, 0])
    assert_allclose(model.rates_ * unit, [3 / 13, 1 / 5], rtol=1e-6)
    assert_allclose(model.predict_hazard(np.empty((1, 0)), [point, 1.01 * point])[0][0], model.rates_)
