"""An influence is the slope of a refit in the log of a unit's weights, so refits check it without any autodiff."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import hazax
from hazax import cox, metrics, nonparametric

TIMES, ARMS, STEP = [3.0, 6.5], ["control", "drug"], 1e-4


def cohort(n=160):
    rng = np.random.default_rng(5)
    frame = pd.DataFrame({"x": rng.normal(50, 1, n), "arm": rng.choice(ARMS, n), "site": rng.choice(["a", "b"], n)})
    frame["stop"] = np.ceil(rng.exponential(8 * np.exp(0.4 * (frame.arm == "drug") - 0.5 * (frame.x - 50))))
    frame["begin"] = np.floor(frame.stop * rng.uniform(0, 0.4, n))
    frame["cause"] = rng.choice(3, n, p=[0.2, 0.5, 0.3])
    return frame.assign(w=rng.uniform(0.5, 2, n), family=rng.integers(40, size=n), o=rng.normal(0, 0.2, n), id=range(n))


ROWS = cohort()
ILL = ROWS[ROWS.cause == 1]
STAYS = pd.concat([ROWS, ILL.assign(begin=ILL.stop, stop=ILL.stop + 1 + ILL.id % 7, cause=2 * (ILL.id % 4 > 0))])
STAYS = STAYS.assign(origin=np.r_[[0] * len(ROWS), [1] * len(ILL)]).reset_index(drop=True)
STAYS["target"] = STAYS.cause.where(STAYS.cause > 0, STAYS.origin)


def check_slope(estimate, recompute, weights, units):
    direction = np.random.default_rng(0).normal(size=units.max() + 1)
    up, down = (recompute(weights * (1 + step * direction[units])) for step in (STEP, -STEP))
    assert_allclose(estimate.value, (up + down) / 2, rtol=1e-6, atol=1e-9)
    assert_allclose(np.tensordot(direction, estimate.influence, 1), (up - down) / (2 * STEP), rtol=1e-5, atol=1e-7)
    assert np.abs(up - down).max() > 0


def predicted(model, quantity, rows):
    if quantity == "restricted_mean":
        return np.stack([model.predict_restricted_mean(rows, time) for time in TIMES], axis=1)
    if quantity == "time_in_state":  # the steps are at whole times
        path = model.predict_state_probabilities(rows, np.arange(7))[0]
        return np.stack([np.tensordot(np.clip(time - np.arange(7), 0, 1), path, (0, 1)) for time in TIMES], axis=1)
    if quantity == "state_probabilities" and isinstance(model, hazax.MarkovRegression):
        return model.predict_transition_probabilities(rows, TIMES)[0][:, :, 0]
    if quantity in ("quantile", "cure_probability"):
        return getattr(model, f"predict_{quantity}")(rows, *[[0.5]] * (quantity == "quantile"))
    return getattr(model, f"predict_{quantity.replace('incidence', 'cumulative_incidence')}")(rows, TIMES)[0]


FULL, PLAIN = "x * arm + strata(site) + offset(o)", "x + arm"
STATES = {"subject_id": "id", "from_state": "origin", "to_state": "target"}


@pytest.mark.parametrize(
    ("model", "formula", "quantities", "more"),
    [
        (hazax.CoxPH(ties="efron"), f"Surv(begin, stop, cause > 0) ~ {FULL}", ["survival", "restricted_mean"], {}),
        (hazax.CoxPH(penalty=3.0), "Surv(stop, cause > 0) ~ x + strata(arm)", ["cumulative_hazard"], {}),
        (hazax.FineGray(), f"Surv(stop, cause) ~ {FULL}", ["incidence"], {}),
        (hazax.FineGray(cause=2), f"Surv(begin, stop, cause) ~ {PLAIN}", ["incidence"], {}),
        (hazax.MultiStateCox(), f"Surv(stop, cause) ~ {FULL}", ["incidence", "survival"], {}),
        (hazax.MultiStateCox(), f"Surv(begin, stop, cause) ~ {PLAIN}", ["time_in_state"], {"subject_id": "id"}),
        (hazax.AFTRegression("lognormal"), f"Surv(begin, stop, cause > 0) ~ {FULL}", ["survival", "quantile"], {}),
        (hazax.PiecewiseExponentialRegression([4]), f"Surv(stop, cause > 0) ~ {PLAIN}", ["restricted_mean"], {}),
        (
            hazax.MixtureCureRegression(),
            "Surv(stop.clip(0, 90) + 60 * (cause == 0), cause > 0) ~ arm",
            ["cure_probability"],
            {},
        ),
        (hazax.MarkovRegression(), f"Surv(begin, stop, cause) ~ {PLAIN}", ["state_probabilities"], STATES),
    ],
)
def test_standardised_predictions_move_as_refits_do(model, formula, quantities, more):
    data = STAYS if more else ROWS

    def refit(weights):
        return clone(model).fit(formula, data.assign(w=weights), sample_weight="w", cluster="family", **more)

    def recompute(weights, quantity):
        fitted, own = refit(weights), weights[: len(ROWS)]
        return np.stack([np.average(predicted(fitted, quantity, ROWS.assign(arm=arm)), 0, own) for arm in ARMS])

    weights, units = data.w.to_numpy(), np.unique(data.family, return_inverse=True)[1]
    for quantity in quantities:
        times = None if quantity in ("quantile", "cure_probability") else TIMES
        found = refit(weights).estimate(quantity, data=data, times=times, by={"arm": ARMS})
        check_slope(found, lambda weights, quantity=quantity: recompute(weights, quantity), weights, units)
    found = refit(weights).estimate(quantity, data=data, times=times, rows=ROWS[:2])
    check_slope(found, lambda weights: predicted(refit(weights), quantity, ROWS[:2]), weights, units)


def test_a_nelson_aalen_curves_mean_moves_as_refits_do():
    def refit(weights):
        return hazax.NelsonAalen().fit(ROWS.stop, ROWS.cause > 0, ROWS.arm, sample_weight=weights)

    found = refit(ROWS.w).estimate(
        "restricted_mean", ROWS.stop, ROWS.cause > 0, ROWS.arm, sample_weight=ROWS.w, times=6.5
    )
    check_slope(found[:, 0], lambda weights: refit(weights).predict_restricted_mean(6.5), ROWS.w, ROWS.id)


def test_a_mixed_initial_state_is_estimated_too():
    rows = STAYS.assign(begin=(STAYS.begin - 2).clip(0), stop=STAYS.stop - 2).query("stop > 0")
    arguments = {"formula": "Surv(begin, stop, cause) ~ 1", "data": rows} | STATES

    def refit(weights):
        return hazax.AalenJohansen().fit(**arguments, sample_weight=weights)

    found = refit(rows.w).estimate("state_probabilities", **arguments, sample_weight=rows.w, times=[0, 4])
    at_risk = rows.query("begin < 1")
    assert_allclose(found.value[0, 0, 1], np.average(at_risk.origin, weights=at_risk.w))
    units = np.unique(rows.id, return_inverse=True)[1]
    check_slope(found, lambda weights: refit(weights).predict_state_probabilities([0, 4])[0], rows.w, units)


X, TIME, CAUSE = np.c_[ROWS.x - 50, ROWS.arm == "drug"], ROWS.stop.to_numpy(), ROWS.cause.to_numpy()
SCORE, CODES = np.round(X[:, 0], 1), (ROWS.site == "a").to_numpy(int)
CURVES = np.exp(-np.exp(SCORE / 2)[:, None] * np.array(TIMES) / 10)
RISK = hazax.risk_sets(TIME, CAUSE > 0, ROWS.begin.to_numpy(), CODES)
STATISTICS = {
    "kaplan_meier": lambda w: nonparametric.kaplan_meier(RISK, TIMES, weights=w).survival,
    "nelson_aalen": lambda w: nonparametric.nelson_aalen(RISK, TIMES, weights=w).cumulative_hazard,
    "aalen_johansen": lambda w: nonparametric.aalen_johansen(RISK, CAUSE, 2, TIMES, weights=w).incidence,
    "logrank": lambda w: nonparametric.logrank(RISK, ROWS.id.to_numpy() % 3, 3, weights=w, gamma=0.5).pvalue,
    "fine_gray": lambda w: cox.fine_gray(X, TIME, CAUSE, weights=w).coef,
    "censoring": lambda w: metrics.censoring_curve(TIME, CAUSE > 0, weights=w).survival[:4],
    "harrell": lambda w: metrics.concordance_index(SCORE, TIME, CAUSE, cause=1, subject_id=ROWS.family, weights=w),
    "uno": lambda w: metrics.uno_concordance(SCORE, TIME, CAUSE, cause=2, tau=9, weights=w),
    "auc": lambda w: metrics.time_dependent_auc(SCORE, TIME, CAUSE, TIMES, cause=1, weights=w),
    "brier": lambda w: metrics.integrated_brier_score(CURVES, TIME, CAUSE > 0, TIMES, weights=w),
}


@pytest.mark.parametrize("name", STATISTICS)
def test_pure_functions_have_true_slopes_in_their_weights(name, x64):
    found = jax.jit(lambda weights: hazax.jackknife(STATISTICS[name], weights))(ROWS.w.to_numpy())
    check_slope(found, STATISTICS[name], ROWS.w.to_numpy(), ROWS.id)


def test_metrics_of_a_cause_equal_their_definitions():
    horizon, weights = 6.5, ROWS.w.to_numpy()
    curve = metrics.censoring_curve(TIME, CAUSE > 0, weights=weights)
    before, at_horizon = (np.r_[1, curve.survival][np.searchsorted(curve.time, times)] for times in (TIME, horizon))
    has_failed, incidence = (horizon >= TIME) & (CAUSE > 0), 1 - CURVES[:, 1]
    known = weights * np.where(has_failed, 1 / before, (horizon < TIME) / at_horizon)
    is_case, wins = has_failed & (CAUSE == 1), (np.sign(SCORE[:, None] - SCORE) + 1) / 2
    outlives = (TIME[:, None] < TIME) | ((TIME[:, None] == TIME) & (CAUSE != 1))
    failed_before = (TIME[:, None] > TIME) & (CAUSE == 2)
    uno = (weights * is_case / before)[:, None] * weights * (outlives / before[:, None] + failed_before / before)
    harrell = (weights * (CAUSE == 1))[:, None] * weights * (outlives | failed_before)
    outcome, options = (TIME, CAUSE), {"cause": 1, "weights": weights}
    assert_allclose(metrics.concordance_index(SCORE, *outcome, **options), np.average(wins, weights=harrell))
    assert_allclose(metrics.uno_concordance(SCORE, *outcome, tau=horizon, **options), np.average(wins, weights=uno))
    pairs = np.outer(known * is_case, known * ~is_case)
    assert_allclose(metrics.time_dependent_auc(SCORE, *outcome, horizon, **options), np.average(wins, weights=pairs))
    brier = known @ (is_case - incidence) ** 2 / weights.sum()
    assert_allclose(metrics.brier_score(incidence, *outcome, horizon, **options), brier)


@pytest.mark.parametrize("cause", [None, 1])
def test_calibration_finds_true_predictions_right_and_extreme_ones_too_steep(cause):
    rng, n = np.random.default_rng(1), 50_000
    ratio, draw = np.exp(0.4 * rng.normal(size=n)), rng.random(n)
    # Under Fine and Gray's model, 1 − F(t) is (1 − share · (1 − exp(−t)))^ratio.
    share = 1 if cause is None else 0.5
    reach = (1 - (1 - draw) ** (1 / ratio)) / share
    time = np.where(reach < 1, -np.log1p(-np.minimum(reach, 1 - 1e-16)), rng.exponential(size=n))
    censored = rng.uniform(0, 4, n)
    outcome = np.minimum(time, censored), (time <= censored) * np.where(reach < 1, 1, 2)

    def calibrated(ratio):
        free = (1 - share * (1 - np.exp(-1))) ** ratio
        return metrics.calibration(free if cause is None else 1 - free, *outcome, 1.0, cause=cause, n_bins=4)

    right = calibrated(ratio)
    assert_allclose([right.observed_over_expected, right.slope], 1, atol=0.04)
    assert_allclose(right.observed, right.predicted, atol=0.02)
    assert_allclose(calibrated(ratio**2).slope, right.slope / 2, rtol=1e-6)
    assert calibrated(ratio / 2).observed_over_expected > 1.4
