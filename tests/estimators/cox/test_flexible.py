"""Time-varying effects, penalised splines and Firth's penalty: against R, split rows, and a direct maximisation."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import hazax
from hazax import CoxPH, cox
from hazax.cox.flexible import moving_sums
from hazax.data.formula.splines import ns

R = json.loads((Path(__file__).parents[2] / "r" / "flexible.json").read_text())
DATA = pd.DataFrame(R["data"])
TT = "tt(x, np.log(t + 20))"


@pytest.fixture(params=["tiles", "patterns"])
def either_way(request, monkeypatch):
    """Small data would always be summed in tiles."""
    monkeypatch.setattr(moving_sums, "_TILE_ROWS", 50)
    monkeypatch.setattr(moving_sums, "_TILE_SLOTS", 16)
    if request.param == "patterns":
        monkeypatch.setattr(moving_sums, "_PAIRS_PER_CELL", 0)
        monkeypatch.setattr(moving_sums, "_PAIRS_PER_PATTERN", 1)


@pytest.mark.parametrize(
    ("name", "ties", "formula", "arguments"),
    [
        ("breslow", "breslow", f"Surv(time, event) ~ z + x + {TT}", {}),
        ("efron", "efron", "Surv(time, event) ~ x + arm + tt(arm, np.log(t + 20)) + strata(site)", {}),
        ("basis", "efron", "Surv(exact, event) ~ z + x + tt(x, ns(t, knots=[10], boundary=[2, 30]))", {}),
        (
            "robust",
            "efron",
            f"Surv(start, time, event) ~ z + x + {TT} + strata(site) + cluster(id)",
            {"sample_weight": "w"},
        ),
    ],
)
def test_time_varying_effects_are_rs(name, ties, formula, arguments):
    model, expected = CoxPH(ties=ties).fit(formula, DATA, **arguments), R["tt"][name]
    assert_allclose(model.coef_, expected["coef"], rtol=1e-7)
    assert_allclose(model.bse_, expected["se"], rtol=1e-7)
    assert_allclose([model.log_likelihood_, model.score_test_.statistic], [expected["loglik"], expected["score"]])
    assert_allclose(model.score(data=DATA), expected["concordance"])


def test_time_varying_effects_equal_split_rows_in_all_that_follows(either_way):
    data = DATA.assign(x=DATA.x.round(), row=DATA.index, shift=DATA.z / 9)
    split = hazax.split_episodes(data, np.arange(1, 61), start="start", time="time", event="event")
    split["moving"] = split.x * np.log(split.time + 20)
    rest = "strata(site) + cluster(id) + offset(shift)"
    model = CoxPH(ties="efron").fit(f"Surv(start, time, event) ~ z + x + {TT} + {rest}", data, sample_weight="w")
    plain = CoxPH(ties="efron").fit(f"Surv(start, time, event) ~ z + x + moving + {rest}", split, sample_weight="w")
    assert_allclose(model.covariance_, plain.covariance_, rtol=1e-7)
    assert_allclose(model.robust_score_test_, plain.robust_score_test_, rtol=1e-7)
    for kind in ("martingale", "dfbeta"):
        by_row = pd.DataFrame(plain.residuals(data=split, kind=kind)).groupby(split.row.to_numpy()).sum()
        assert_allclose(model.residuals(data=data, kind=kind), by_row.squeeze(), atol=1e-8)
    assert_allclose(
        *(fit.residuals(data=rows, kind="schoenfeld") for fit, rows in [(model, data), (plain, split)]), atol=1e-7
    )

    rows, times = data.iloc[:6], [0, 4, 17.5, 60]
    curves = model.predict_survival(rows, times)[0]
    for curve, (_, row) in zip(curves, rows.iterrows(), strict=True):
        days = pd.DataFrame([row] * 60).assign(start=np.arange(60), time=np.arange(1, 61))
        days["moving"] = days.x * np.log(days.time + 20)
        assert_allclose(curve, plain.predict_survival_history(days, "start", "time", times)[0], rtol=1e-7)
    assert_allclose(model.predict_survival(rows, times[2:], given=4)[0], curves[:, 2:] / curves[:, [1]])
    assert_allclose(model.predict_survival_history(rows.iloc[[0, 0]], [0, 9], [9, 60], times)[0], curves[0])
    assert_allclose(model.predict_restricted_mean(rows, 30), model.predict_survival(rows, np.arange(30))[0].sum(axis=1))


def test_limits_of_a_time_varying_curve_are_those_of_an_equal_plain_model(monkeypatch):
    """Up to day 10 the effect is the early one, and the later rows tell nothing of it."""
    monkeypatch.setattr("hazax.estimators.cox.requests._STEPS_AT_ONCE", 200)
    model = CoxPH(ties="efron").fit("Surv(time, event) ~ tt(x, t <= 10) + tt(x, t > 10)", DATA)
    early = CoxPH(ties="efron").fit("Surv(time, event & (time <= 10)) ~ x", DATA.assign(event=DATA.event > 0))
    found, expected = (fit.predict_survival_interval(DATA[:5], [3, 10])[:2] for fit in (model, early))
    assert_allclose(found, expected, rtol=1e-7)


def test_scores_far_beyond_the_range_of_exp_change_nothing(either_way):
    formula, data = "Surv(time, event) ~ b + tt(b, t) + strata(site)", DATA.assign(far=900.0 * (DATA.site == "n"))
    assert_allclose(CoxPH().fit(formula + " + offset(far)", data).coef_, CoxPH().fit(formula, data).coef_, rtol=1e-7)


def test_a_spline_of_given_df_is_rs():
    expected = R["pspline"]
    model = CoxPH(ties="efron").fit(f"Surv(time, event) ~ x + pspline(z, df={expected['df']})", DATA)
    effect = model.effect("z", [0.2, 1, 2.5], reference=1.5)
    assert_allclose(model.splines_["df"], expected["df"], atol=1e-3)
    assert_allclose([effect.value, effect.se], [expected["effect"], expected["se"]], atol=3e-4)
    assert_allclose(model.coef_[0], expected["x"], rtol=1e-4)
    assert list(model.summary().table.index) == ["x", f"pspline(z, df={expected['df']})[linear]"]
    assert "Non-linearity" in repr(model.summary())
    assert model.ph_test(data=DATA)["df"].tolist() == [1, 1, 2]


def test_the_smoothness_that_reml_chooses_is_mgcvs():
    model = CoxPH().fit("Surv(exact, event) ~ x + pspline(z)", DATA)
    assert_allclose(model.splines_["df"], R["reml"]["df"], atol=2e-3)
    assert_allclose(model.effect("z", [0.2, 1, 2.5], reference=1.5).value, R["reml"]["effect"], atol=3e-4)


def test_a_spline_recovers_a_curve_and_its_intervals_and_test_are_calibrated():
    rng, grid, covered, pvalues = np.random.default_rng(0), np.linspace(0.1, 2.9, 15), [], []
    for _ in range(40):
        frame = pd.DataFrame({"z": rng.uniform(0, 3, 600), "x": rng.normal(size=600), "event": rng.random(600) < 0.8})
        frame["time"] = rng.exponential(np.exp(-np.sin(2 * frame.z) - frame.x / 2))
        model = CoxPH().fit("Surv(time, event) ~ pspline(z) + pspline(x, df=3)", frame)
        effect = model.effect("z", grid, reference=1.5)
        covered.append(abs(effect.value - np.sin(2 * grid) + np.sin(3)) <= 1.96 * effect.se + 1e-12)
        pvalues.append(model.splines_["p"].to_numpy())
    bent, straight = np.transpose(pvalues)
    assert 0.92 < np.mean(covered) < 0.99
    assert bent.max() < 1e-6
    assert stats.kstest(straight, "uniform").pvalue > 0.01


@pytest.mark.parametrize("term", ["pspline(z)", "pspline(z, df=4)"])
def test_the_scale_of_sampling_weights_changes_no_spline(term):
    small, large = (
        CoxPH().fit(f"Surv(time, event) ~ x + {term}", DATA, sample_weight=scale * DATA.w) for scale in (0.01, 100)
    )
    assert_allclose(small.splines_[["df", "p"]], large.splines_[["df", "p"]], rtol=1e-5)
    assert_allclose(small.effect("z", [1, 2]).se, large.effect("z", [1, 2]).se, rtol=1e-5)


def test_reml_settles_where_it_is_all_but_flat():
    rng = np.random.default_rng(209)
    x, latent, censored = rng.normal(size=200), rng.exponential(size=200), rng.exponential(2, 200)
    frame = pd.DataFrame({"x": x, "t": np.minimum(latent, censored), "e": latent < censored})
    assert CoxPH().fit("Surv(t, e) ~ pspline(x)", frame).converged_
    with pytest.raises(ValueError, match="the nearest is"):
        CoxPH(penalty=1e4).fit("Surv(t, e) ~ pspline(x, df=4)", frame)


def test_natural_splines_take_knots_and_a_boundary():
    basis = ns(np.array([-1, 0.7, 2, 9]), knots=[1, 1.5], boundary=[0.5, 2.5])
    assert_allclose(np.transpose(list(basis.values())), R["ns"], atol=1e-12)


SMALL = DATA[:40].assign(rare=lambda frame: (1 - frame.event) * (frame.z > 1.2))


@pytest.mark.parametrize("ties", ["efron", "exact"])
def test_firths_fit_limits_and_tests_are_a_direct_maximisations(ties):
    X, risk = SMALL[["rare", "x"]].to_numpy(), hazax.risk_sets(SMALL.time, SMALL.event)

    def deviance(coef):
        information = cox.information(np.array(coef, float), X, risk, ties=ties)
        return -2 * cox.log_likelihood(X @ coef, risk, ties=ties) - np.linalg.slogdet(information)[1]

    def profile(value):
        return optimize.minimize_scalar(lambda other: deviance([value, other]), (0, 1), tol=1e-5).fun

    with pytest.warns(ConvergenceWarning, match="firth=True"):
        CoxPH(ties=ties).fit("Surv(time, event) ~ rare + x", SMALL)
    model = CoxPH(ties=ties, firth=True).fit("Surv(time, event) ~ rare + x", SMALL)
    slopes = [deviance(model.coef_ + step) - deviance(model.coef_ - step) for step in 1e-5 * np.eye(2)]
    assert_allclose(np.divide(slopes, 2e-5), 0, atol=1e-6)
    least = deviance(model.coef_)
    assert_allclose([profile(limit) - least for limit in model.conf_int_[0]], stats.chi2.ppf(0.95, 1), rtol=1e-5)
    assert_allclose(model.pvalues_[0], stats.chi2.sf(profile(0) - least, 1), rtol=1e-5)
    assert_allclose(model.likelihood_ratio_test_.statistic, deviance([0, 0]) - least)
    assert_allclose(model.log_likelihood_, cox.log_likelihood(X @ model.coef_, risk, ties=ties))
    assert_allclose(model.term_tests()["p"], model.summary().table["p"])


def test_a_profile_limit_follows_the_better_of_two_modes():
    first = [6.72, 1.42, 1.72, 1.53, 1.4, 0.46, 0.74, 0.59, 0.91, 0.34]
    X = np.c_[first, [-0.71, 1.99, 0.93, 0.01, -0.14, 0.49, -0.07, -0.87, -1.4, -1.34]]
    risk, model = hazax.risk_sets(np.arange(10), np.ones(10)), CoxPH(firth=True).fit(X, np.arange(10), np.ones(10))

    def deviance(coef):
        return -2 * cox.log_likelihood(X @ coef, risk) - np.linalg.slogdet(cox.information(coef, X, risk))[1]

    least = min(deviance(np.array([model.conf_int_[0, 1], other])) for other in np.arange(0, 25, 0.1))
    assert_allclose(least - deviance(model.coef_), 3.841, atol=0.01)


@pytest.mark.parametrize("terms", ["x:site + x:arm", "site:C(b) + site:C(c)", "x:arm + x:site", "arm:strata(site)"])
def test_an_effect_keeps_the_coding_that_other_terms_gave(terms):
    data = DATA.assign(b=DATA.x > 0, c=1 * (DATA.z > 1))
    model, (variable, values) = (
        CoxPH().fit(f"Surv(time, event) ~ {terms}", data),
        ("arm", "ac") if "arm" in terms else ("c", [0, 1]),
    )
    row = data[:1].assign(x=2.0, site="s")
    effect = model.effect(variable, list(values), at={"x": 2} if "x" in terms else {"site": "s"})
    assert_allclose(
        effect.value[1], model.contrast(*(row.assign(**{variable: value}) for value in values[::-1])).log_hazard_ratio
    )


def test_an_effect_goes_through_every_term_of_its_variable():
    model = CoxPH().fit(f"Surv(time, event) ~ np.log(w) + arm * ns(z, 2) + x + {TT}", DATA)
    effect = model.effect("z", [1, 2], reference=0.5)
    rows = pd.DataFrame({"z": 2.0, "arm": ["a", "b", "c"], "x": 0.0, "w": 1.0})
    expected = model.contrast(rows, rows.assign(z=0.5))
    assert_allclose([effect[1].value, effect[1].se], expected[["log_hazard_ratio", "se"]].T)
    assert list(effect.table().columns[:2]) == ["z", "arm"]
    assert_allclose((effect[1] - model.effect("z", 1, reference=0.5)[0]).se, model.effect("z", [1, 2])[1].se)
    assert_allclose(model.effect("arm", at={"z": 2}).value[1], model.contrast(rows[1:2], rows[:1]).log_hazard_ratio)

    along_time, weights = model.effect("x", [1], reference=0, times=[5, 30])[0], np.c_[[1, 1], np.log([25, 50])]
    assert_allclose(along_time.value, weights @ model.coef_[-2:])
    assert_allclose(along_time.covariance, weights @ model.covariance_[-2:, -2:] @ weights.T)
    for call, message in [
        (lambda: model.effect("x", [0, 1]), "times="),
        (lambda: model.effect("arm"), "depends on 'z'"),
        (lambda: along_time.influence, "covariance alone"),
        (lambda: model.predict(DATA), "no single risk score"),
        (lambda: model.ph_test(data=DATA), "term_tests"),
        (lambda: model.bootstrap(data=DATA), "does not take"),
        (lambda: model.contrast(DATA[:1], DATA[1:2]), "times="),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize(
    ("model", "terms", "message"),
    [
        (CoxPH(), "x:time", r"tt\(x, np.log"),
        (CoxPH(), "tt(x)", "a function of the time t"),
        (CoxPH(), "tt(x, t * z)", "of the time t alone"),
        (CoxPH(), "tt(x, np.log(t - 1))", "not finite at t = 1"),
        (CoxPH(), "z:tt(x, t)", "a term of its own"),
        (CoxPH(), "tt(x, t) + tt(x, 2 * t)", "collinear"),
        (CoxPH(), "z + pspline(z)", "collinear"),
        (CoxPH(), "pspline(b)", "distinct values"),
        (CoxPH(), "pspline(z, df=1)", "above 1"),
        (CoxPH(ties="exact"), "tt(x, t)", "Efron"),
        (CoxPH(firth=True), "x + cluster(id)", "robust"),
        (CoxPH(firth=True), "x + I(2 * x)", "collinear"),
        (hazax.AFTRegression(), "tt(x, t)", "Only CoxPH"),
        (hazax.CoxPHCV(), "pspline(x)", "Only CoxPH"),
        (hazax.KaplanMeier(), "tt(b, t)", "Only CoxPH"),
    ],
)
def test_what_cannot_be_fitted_says_why(model, terms, message):
    with pytest.raises(ValueError, match=message):
        model.fit(f"Surv(time, event) ~ {terms}", DATA)


@pytest.mark.parametrize(
    ("model", "terms"),
    [
        (CoxPH(), "x + arm + tt(arm, ns(t, 2)) + tt(x, t > t.median()) + pspline(z, df=3)"),
        (CoxPH(firth=True), "x + arm"),
        (hazax.ParametricPH("spline"), "x + ns(z, knots=[1], boundary=[0.5, 2])"),
        (hazax.ParametricPH("gompertz"), "x + strata(site)"),
    ],
)
def test_each_saves_and_works_in_a_pipeline(model, terms, tmp_path):
    formula, pipeline = f"Surv(time, event) ~ {terms}", make_pipeline(FunctionTransformer(), model)
    arguments = {f"{pipeline.steps[-1][0]}__formula": formula}
    assert cross_val_score(pipeline, DATA, cv=2, params=arguments, error_score="raise").min() > 0.55
    model.fit(formula, DATA)
    hazax.save(model, tmp_path / "model")
    loaded = hazax.load(tmp_path / "model")
    assert_allclose(*(fit.predict_survival(DATA, [5, 30])[0] for fit in (loaded, model)), atol=2e-4)
    assert repr(loaded.summary()) == repr(model.summary())
    assert_allclose(*(fit.effect("x", [0, 1], times=[3]).se for fit in (loaded, model)))


def test_a_spline_is_tested_at_4_df_whatever_reml_chose():
    rng = np.random.default_rng(3)
    rows = pd.DataFrame({"x": rng.uniform(0, 3, 1500), "event": True})
    for bend in (0, 0.15):
        rows["time"] = rng.exponential(np.exp(-rows.x / 2 - bend * np.sin(4 * rows.x)))
        chosen, fixed = (
            CoxPH().fit(f"Surv(time, event) ~ pspline(x{df})", rows).splines_.iloc[0] for df in ("", ", df=4")
        )
        assert abs(chosen["df"] - 4) > 1
        # The two have different knots, and so agree only roughly.
        assert_allclose(chosen["chisq_df"], fixed["chisq_df"], rtol=0.1)
        assert_allclose(np.log(chosen["p"]), np.log(fixed["p"]), rtol=0.1, atol=0.05)
