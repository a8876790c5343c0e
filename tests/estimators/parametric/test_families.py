"""The families for extrapolation, against flexsurv and SciPy; and residuals, comparisons and conditional curves."""

import json
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import hazax
from hazax import AFTRegression, ParametricPH, models

R = json.loads((Path(__file__).parents[2] / "r" / "flexible.json").read_text())
DATA = pd.DataFrame(R["data"])
OUTCOMES = {
    "plain": ("Surv(exact, event)", {}),
    "entry": ("Surv(start, exact, event)", {}),
    "interval": ("Surv(lower, event)", {"upper": "upper"}),
}
# The positions in `params_` of flexsurv's parameters, before its coefficients.
ORDER = {"exponential": [2], "weibull": [3, 2], "gompertz": [3, 2], "gengamma": [2, 3, 4], "spline": [5, 2, 3, 4]}


def fitted(family, outcome="plain", terms="x + z", data=DATA):
    model, (response, arguments) = AFTRegression if family == "gengamma" else ParametricPH, OUTCOMES[outcome]
    return model(family).fit(f"{response} ~ {terms}", data, **arguments)


@pytest.mark.parametrize("outcome", OUTCOMES)
@pytest.mark.parametrize("family", ORDER)
def test_a_fit_is_flexsurvs(family, outcome):
    model, expected, order = fitted(family, outcome), R["families"][outcome][family], [*ORDER[family], 0, 1]
    assert_allclose(model.log_likelihood_, expected["loglik"], rtol=1e-9)
    assert_allclose(model.params_[order], expected["estimates"], atol=1e-4)
    assert_allclose(model.params_bse_[order], expected["se"], rtol=3e-3)  # flexsurv's are finite differences
    assert_allclose(
        model.predict_survival(pd.DataFrame({"x": [1], "z": 0.5}), [3, 20, 80])[0][0], expected["survival"], atol=1e-5
    )


@pytest.mark.parametrize("q", [-3, -0.7, -0.1, 0, 0.2, 1, 3])
def test_the_generalised_gamma_is_scipys_in_both_tails(q):
    exact = (
        stats.gengamma(q**-2, q / 0.8, scale=np.exp(0.3) * (q * q) ** (0.8 / q))
        if q
        else stats.lognorm(0.8, scale=np.exp(0.3))
    )
    times = np.r_[exact.ppf([1e-12, 1e-3, 0.2, 0.5, 0.8]), exact.isf([1e-3, 1e-12])]
    model = models.AFT([], "gengamma", 0.3, 0.8, q)
    assert_allclose(model.cumulative_hazard(times)[0], -exact.logsf(times), rtol=1e-7)
    assert_allclose(model.hazard(times)[0], exact.pdf(times) / exact.sf(times), rtol=1e-7)


NEW = {
    "gompertz": models.Gompertz([0.5], 0.4, 0.3),
    "defective": models.Gompertz([0.5], 0.4, -0.3),
    "gengamma": models.AFT([0.5], "gengamma", 0.3, 0.8, -0.6),
    "exponential": models.AFT([0.5], "exponential", 0.3),
    "spline": models.RoystonParmar([0.5], [-2, 0, 1.5], [1.5, 0.05], -1.0),
}


@pytest.mark.parametrize("model", NEW.values(), ids=NEW)
def test_a_sample_follows_the_curve_whose_slope_is_the_hazard(model):
    times = np.array([0, 0.05, 0.5, 2, 6, np.inf])
    draws = model.sample(0, np.ones((20_000, 1))).time
    assert_allclose(
        model.survival(times, [[1.0]])[0], [np.mean((draws > t) | (draws == np.inf)) for t in times], atol=0.01
    )
    above, below = (model.cumulative_hazard(times[1:-1] + step, [[1.0]]) for step in (1e-6, -1e-6))
    assert_allclose(model.hazard(times[1:-1], [[1.0]]), (above - below) / 2e-6, rtol=1e-6)
    assert not np.isnan(model.hazard(times, [[1.0]])).any()


@pytest.mark.parametrize(
    "model", [ParametricPH("weibull"), ParametricPH("gompertz"), AFTRegression("exponential")], ids=repr
)
def test_each_stratum_has_a_baseline_of_its_own(model):
    apart = [model.fit("Surv(exact, event) ~ 1", rows).log_likelihood_ for _, rows in DATA.groupby("site")]
    assert_allclose(model.fit("Surv(exact, event) ~ strata(site)", DATA).log_likelihood_, sum(apart))


def test_a_spline_whose_hazard_would_go_negative_is_reported():
    rng = np.random.default_rng(0)
    time = np.r_[rng.uniform(1, 1.2, 60), rng.uniform(50, 55, 60)]
    with pytest.raises(ValueError, match="negative hazard"):
        ParametricPH("spline").fit(np.zeros((120, 0)), time, np.ones(120))
    start = models.RoystonParmar([], np.quantile(np.log(time), [0, 1 / 3, 2 / 3, 1]), [1, 0, 0], -3)
    assert models.fit(start, models.Data(None, time, np.ones(120))).status == hazax.Status.BAD_PARAMETER
    with pytest.raises(ValueError, match="spline increases"):
        models.RoystonParmar([], [-1, 0, 1], [1, 1])
    assert len(jax.tree.leaves(start)) == 3


def test_weights_that_count_rows_move_the_knots_as_those_rows_would():
    counts = DATA.w.round().clip(1).astype(int)
    weighted = ParametricPH("spline").fit("Surv(exact, event) ~ x + z", DATA, sample_weight=counts)
    assert_allclose(weighted.params_, fitted("spline", data=DATA.loc[DATA.index.repeat(counts)]).params_, rtol=1e-7)


def test_compare_takes_nested_families_and_refuses_others():
    exponential, weibull, gompertz = map(fitted, ["exponential", "weibull", "gompertz"])
    test = hazax.compare(exponential, gompertz)
    logliks = [R["families"]["plain"][family]["loglik"] for family in ("exponential", "gompertz")]
    assert_allclose(test[:2], [2 * np.diff(logliks)[0], 1], rtol=1e-6)
    assert hazax.compare(weibull, fitted("spline")).df == 2
    assert hazax.compare(AFTRegression("lognormal").fit("Surv(exact, event) ~ x", DATA), fitted("gengamma")).df == 2
    with pytest.raises(ValueError, match="no special case"):
        hazax.compare(fitted("weibull", terms="x"), gompertz)
    with pytest.raises(ValueError, match="different rows"):
        hazax.compare(exponential, fitted("weibull", data=DATA.assign(exact=DATA.exact[::-1].to_numpy())))
    with pytest.warns(UserWarning, match="an offset"):
        hazax.compare(fitted("weibull", terms="z + offset(w)"), fitted("weibull", terms="x + z + offset(w / 9)"))
    with pytest.raises(TypeError, match="of one kind"):
        hazax.compare(weibull, fitted("gengamma"))
    causes = DATA.assign(cause=DATA.event * (1 + DATA.b))
    small, big = (hazax.MultiStateCox().fit(f"Surv(time, cause) ~ {terms}", causes) for terms in ("x", "x + z"))
    assert hazax.compare(small, big)[:2] == (2 * (big.log_likelihood_ - small.log_likelihood_), 2)


@pytest.mark.parametrize("outcome", ["entry", "interval"])
def test_residuals_are_the_slopes_of_the_likelihood_and_of_the_fit(outcome):
    model = fitted("weibull", outcome)
    scores = model.residuals(data=DATA, kind="score")
    assert_allclose(model.residuals(data=DATA), scores[:, 2], atol=1e-10)  # the slope in the log rate
    assert_allclose(scores[:, 0], DATA.x * scores[:, 2], atol=1e-10)
    assert_allclose(model.residuals(data=DATA, kind="cox_snell"), DATA.event - scores[:, 2], atol=1e-10)
    response, arguments = OUTCOMES[outcome]
    moved = [
        ParametricPH()
        .fit(
            f"{response} ~ x + z", DATA, **arguments, sample_weight=1 + step * (DATA.index == 7), subject_id=DATA.index
        )
        .params_
        for step in (1e-3, -1e-3)
    ]
    assert_allclose(model.residuals(data=DATA, kind="dfbeta")[7], (moved[0] - moved[1]) / 2e-3, rtol=1e-3)
    with pytest.raises(ValueError, match="other rows"):
        model.residuals(data=DATA[1:])


def test_a_curve_given_survival_is_a_ratio():
    model, given = fitted("gompertz", terms="x + strata(site)"), np.array([0, 8, 2, 30.0])
    whole = model.predict_survival(DATA[:4], [5, 20, *given])[0]
    expected = np.minimum(whole[:, :2] / whole[:, 2:].diagonal()[:, None], 1)
    assert_allclose(model.predict_survival(DATA[:4], [5, 20], given=given)[0], expected)
    assert_allclose(model.predict_cumulative_hazard(DATA[:4], [5, 20], given=8)[0][1], -np.log(expected[1]), atol=1e-12)
