"""Curves, tests, competing risks and frailty, against R on data with ties."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import hazax
from hazax import (
    AalenJohansen,
    CoxFrailty,
    CoxPH,
    FineGray,
    KaplanMeier,
    MultiStateCox,
    NelsonAalen,
    logrank_test,
    metrics,
)

R = json.loads((Path(__file__).parents[1] / "r" / "analysis.json").read_text())
ROWS, STAYS, TIMES = pd.DataFrame(R["rows"]), pd.DataFrame(R["stays"]), R["times"]
NEW = pd.DataFrame({"x": [0.5], "z": [1]})
CLUSTERED = {"start": "begin", "sample_weight": "w", "cluster": "id"}
CURVES = {
    "plain": (KaplanMeier(), {}),
    "entry": (KaplanMeier("log-log"), {"start": "begin"}),
    "weighted": (KaplanMeier("plain"), {"sample_weight": "w"}),
    "clustered": (KaplanMeier(), CLUSTERED),
    "nelson": (NelsonAalen(), {}),
}


def assert_same(ours, theirs, rtol=1e-7):
    assert_allclose(np.ravel(ours), np.ravel(np.array(theirs, float)), rtol=rtol, atol=1e-12)


@pytest.mark.parametrize("name", CURVES)
def test_curves_agree_with_survfit(name):
    (estimator, arguments), expected = CURVES[name], R["curves"][name]
    model = pickle.loads(pickle.dumps(clone(estimator).fit("Surv(stop, died) ~ arm", ROWS, **arguments)))
    assert model.groups_ == ["a", "b", "c"]
    assert_same(model.predict_survival(TIMES)[0], expected["surv"])
    assert_same(model.predict_standard_error(TIMES)[0], expected["std.err"])
    assert_same(model.predict_survival_interval(TIMES)[:2], [expected["lower"], expected["upper"]])
    assert_same(model.predict_quantile([0.25, 0.5]), expected["quantile"])
    assert_same(model.predict_quantile_interval([0.25, 0.5]), [expected["quantile_lower"], expected["quantile_upper"]])
    assert_same(model.predict_restricted_mean(9), expected["mean"])
    if name == "plain":
        assert_same(
            np.diff(model.predict_restricted_mean_interval(9), axis=0) / 2 / 1.959963985, expected["mean_error"]
        )
        assert_same(model.at_risk(TIMES), expected["n.risk"])
    if name == "nelson":
        assert_same(model.predict_cumulative_hazard(TIMES)[0], expected["cumhaz"])


def test_a_robust_nelson_aalen_error_agrees_with_survfit():
    model = NelsonAalen().fit("Surv(stop, died) ~ arm", ROWS, cluster="id")
    relative = model.predict_standard_error(TIMES)[0] / model.predict_survival(TIMES)[0]
    assert_same(relative, R["curves"]["nelson_clustered"]["std.err"])  # R reports the hazard's error here


def test_a_curve_by_hand():
    model = KaplanMeier().fit([1, 2, 3, 4, 5, 6], [1, 1, 1, 1, 0, 0], ["a"] * 4 + ["b"] * 2)
    assert_same(model.predict_survival([0, 1, 4, 9])[0], [1, 0.75, 0, 0, 1, 1, 1, 1])
    assert_same(model.predict_quantile(0.5), [2.5, np.nan])
    assert_same(model.predict_restricted_mean(4), [2.5, 4])
    assert model.summary().table.events.tolist() == [4, 0]
    assert_same(KaplanMeier().fit([1, 2], [0, 0]).predict_survival([1])[0], 1)


def test_every_way_of_passing_groups_is_the_same():
    expected = (
        KaplanMeier()
        .fit(formula="Surv(stop, died) ~ arm + z", data=pl.DataFrame(R["rows"], strict=False))
        .predict_survival()[0]
    )
    assert len(expected) == 6
    assert_same(KaplanMeier().fit("stop", "died", ["arm", "z"], data=ROWS).predict_survival()[0], expected)
    assert_same(KaplanMeier().fit(ROWS[["stop", "died"]], group=ROWS[["arm", "z"]]).predict_survival()[0], expected)


@pytest.mark.parametrize(("name", "arguments"), [("plain", {}), ("clustered", CLUSTERED)])
def test_cumulative_incidence_agrees_with_survfit(name, arguments):
    model, expected = AalenJohansen().fit("Surv(stop, cause) ~ arm", ROWS, **arguments), R["incidence"][name]
    assert_same(model.predict_cumulative_incidence(TIMES)[0], np.array(expected["pstate"])[:, 1:])
    limits = np.nan_to_num(np.array([expected["lower"], expected["upper"]], float))
    assert_same(model.predict_cumulative_incidence_interval(TIMES)[:2], limits[..., 1:])
    assert_same(model.predict_time_lost(9).sum(axis=1) + model.predict_restricted_mean(9), [9] * 3)


@pytest.mark.parametrize(("case", "formula", "rho"), [(0, "arm", 0), (1, "arm + strata(site)", 1)])
def test_logrank_agrees_with_survdiff(case, formula, rho):
    test = logrank_test(formula=f"Surv(stop, died) ~ {formula}", data=ROWS, rho=rho)
    assert_same(
        [test.statistic, test.df, *test.table.expected],
        [R["tests"][case]["statistic"], 2, *R["tests"][case]["expected"]],
    )


def test_logrank_with_entry_counts_and_late_weights():
    untied = ROWS.assign(stop=ROWS.stop + ROWS.row / 1000)
    score = CoxPH().fit("Surv(begin, stop, died) ~ arm", untied).score_test_
    assert_same(logrank_test("Surv(begin, stop, died) ~ arm", untied).statistic, score.statistic)
    repeated = logrank_test("Surv(stop, died) ~ arm", ROWS.loc[ROWS.index.repeat(ROWS.z + 1)], gamma=1)
    assert_same(logrank_test(ROWS.stop, ROWS.died, ROWS.arm, sample_weight=ROWS.z + 1, gamma=1)[:3], repeated[:3])
    # Only the second event has any weight: 1/4, with a third of those at risk in its group.
    assert_same(logrank_test([1, 2, 3, 4], [1, 1, 0, 0], [0, 0, 1, 1], gamma=1).statistic, (2 / 3) ** 2 / (2 / 9))


def test_fine_gray_agrees_with_crr():
    model, expected = FineGray().fit("Surv(stop, cause) ~ x + z", ROWS), R["fine_gray"]
    assert_same([*model.coef_, model.log_likelihood_], [*expected["coef"], expected["loglik"]])
    assert_same(model.covariance_, expected["covariance"])
    incidence, times = model.predict_cumulative_incidence(NEW)
    assert_same(np.c_[times, incidence[0]], expected["curve"])
    assert model.score(data=ROWS) > 0.5
    assert "subdistribution" in str(model.summary())
    assert_same(
        FineGray().fit("Surv(stop + row / 1000, cause) ~ x + z + strata(site)", ROWS).coef_, expected["stratified"]
    )


def test_fine_gray_weights_are_repeated_rows_of_one_unit():
    weighted = FineGray(2).fit("Surv(stop, cause) ~ x", ROWS, sample_weight=ROWS.id % 3)
    repeated = FineGray(2).fit("Surv(stop, cause) ~ x + cluster(row)", ROWS.loc[ROWS.index.repeat(ROWS.id % 3)])
    assert_same([weighted.coef_, weighted.bse_], [repeated.coef_, repeated.bse_])


def test_multistate_cox_agrees_with_coxph():
    causes = MultiStateCox(cov_type="hc0").fit("Surv(stop, cause) ~ x + z", ROWS)
    stays = MultiStateCox().fit(
        "Surv(begin, stop, event) ~ x", STAYS, from_state="from", to_state="to", subject_id="row"
    )
    for model, expected in zip((causes, stays), R["multistate"].values(), strict=True):
        assert_same([model.coef_, model.bse_], [expected["coef"], expected["bse"]])
        assert_same(model.predict_state_probabilities(NEW, TIMES)[0], expected["probabilities"])
        assert_same(
            model.predict_survival(NEW, TIMES)[0] + model.predict_cumulative_incidence(NEW, TIMES)[0].sum(-1), [1] * 4
        )
    assert stays.transitions_ == [(0, 1), (0, 2), (1, 2)]
    assert stays.summary().table.index[2] == "1 → 2: x"
    assert_same(
        stays.predict_state_probabilities(NEW, 9, from_state=1)[0][0, 0, 1],
        stays.estimators_[1, 2].predict_survival(NEW, 9)[0],
    )
    assert causes.score(data=ROWS) > 0.5


def test_multistate_strata_have_their_own_baselines():
    model = MultiStateCox().fit("Surv(stop, cause) ~ x + strata(site)", ROWS)
    hazard = sum(one.predict_cumulative_hazard(ROWS[:6], TIMES)[0] for one in model.estimators_.values())
    assert_same(model.predict_survival(ROWS[:6], TIMES)[0], np.exp(-hazard))


@pytest.mark.parametrize(
    ("name", "estimator", "rtol"),
    [
        ("fixed", CoxFrailty("lognormal", "efron", variance=0.7), 1e-6),
        ("gamma", CoxFrailty(), 1e-4),  # R's search for the variance stops at about this
        ("lognormal", CoxFrailty("lognormal"), 1e-6),
    ],
)
def test_frailty_agrees_with_coxph(name, estimator, rtol):
    model, expected = clone(estimator).fit("Surv(stop, died) ~ x + z + cluster(id)", ROWS), R["frailties"][name]
    assert model.converged_
    assert_same(
        [*model.coef_, *model.bse_, model.frailty_variance_],
        [*expected["coef"], *expected["bse"], expected["variance"]],
        rtol,
    )
    assert_allclose(np.log(model.frailties_), expected["logs"], atol=rtol)
    if name == "gamma":
        assert_same(model.log_likelihood_, expected["loglik"])
        # The baseline is at a frailty of 1, so with their own frailties the rows expect as many events as there are.
        hazard = model.predict_cumulative_hazard(ROWS, ROWS.stop, offset=model.log_frailties_[ROWS.id - 1])[0]
        assert_same(np.trace(hazard), ROWS.died.sum())
        assert "Test of no frailty" in str(model.summary())


@pytest.mark.parametrize("distribution", ["gamma", "lognormal"])
def test_clusters_that_are_all_alike_have_no_frailty(distribution):
    copies = pd.concat([ROWS[:30].assign(id=k) for k in range(5)])
    model, plain = (
        CoxFrailty(distribution).fit("Surv(stop, died) ~ x", copies, cluster="id"),
        CoxPH().fit("Surv(stop, died) ~ x", copies),
    )
    assert (model.frailty_variance_, model.frailty_test_.pvalue) == (0, 1)
    assert_same([model.coef_, model.bse_], [plain.coef_, plain.bse_])


def test_metrics_agree_with_r():
    assert_same(metrics.uno_concordance(ROWS.x, ROWS.stop, ROWS.died, tau=9), R["scores"]["uno"])
    assert_same(
        metrics.uno_concordance(ROWS.x, ROWS.stop, ROWS.died, tau=9, weights=ROWS.w), R["scores"]["weighted_uno"]
    )
    survival, times = CoxPH().fit("Surv(stop, died) ~ x + z", ROWS).predict_survival(ROWS, TIMES[1:])
    assert_same(metrics.brier_score(survival, ROWS.stop, ROWS.died, times), R["scores"]["brier"])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: KaplanMeier().fit(ROWS.stop, ROWS.cause), "must be 0 or 1"),
        (lambda: KaplanMeier().fit(-ROWS.stop, ROWS.died), "must not be negative"),
        (lambda: KaplanMeier().fit([1, 2], [1, 1], ["drug", "Drug "]), "differ only in case"),
        (lambda: KaplanMeier().fit([1, 2], [1, 1], ["drug", None]), "must not be missing"),
        (lambda: AalenJohansen().fit([1, 2], [1, -1]), "number of a cause"),
        (lambda: logrank_test(ROWS.stop, ROWS.died), "only one group"),
        (lambda: logrank_test(ROWS.stop, ROWS.died, ROWS.arm, strata=ROWS.arm), "cannot be compared"),
        (
            lambda: logrank_test(ROWS.stop, ROWS.died, ROWS.arm, sample_weight=ROWS.w, cov_type="nonrobust"),
            "count identical rows",
        ),
        (lambda: FineGray(3).fit("Surv(stop, cause) ~ x", ROWS), "no events of cause 3"),
        (lambda: FineGray().fit([[0], [1], [0]], [1, 4, 5], [2, 1, 1], start=[0, 2, 2]), "everyone at risk failed"),
        (lambda: hazax.gray_test("Surv(begin, stop, cause) ~ arm", ROWS), "delayed entry"),
        (lambda: MultiStateCox().fit("Surv(stop, cause) ~ x + I(2 * x)", ROWS), "In 0 → 1: Columns"),
        (lambda: CoxFrailty().fit("Surv(stop, died) ~ x + strata(id) + cluster(id)", ROWS), "absorbs the frailty"),
        (
            lambda: MultiStateCox().fit(ROWS[["x"]], ROWS.stop, ROWS.cause).score(ROWS, ROWS.stop, 3 * ROWS.cause),
            "model's causes",
        ),
        (lambda: CoxFrailty().fit("Surv(stop, died) ~ x", ROWS), "two or more clusters"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_transition_counts_only_its_own_subjects_and_strata():
    rng, n = np.random.default_rng(0), 1000
    ill = np.flatnonzero(rng.random(n) < 0.3)
    first = pd.DataFrame({"id": range(n), "start": 0.0, "time": rng.uniform(1, 2, n), "from_state": 0, "to_state": 0})
    first.loc[ill, "to_state"] = 1
    second = first.iloc[ill].assign(start=first.time, time=first.time + 1, from_state=1, to_state=2)
    rows = pd.concat([first, second], ignore_index=True).assign(x=lambda rows: rng.normal(size=len(rows)))
    rows["site"] = np.where(rows.from_state == 1, 1 + rows.id % 2, rows.id % 3)
    rows["x"] += 50 * rows.site
    data = {"formula": "Surv(start, time, from_state != to_state) ~ x + strata(site)", "subject_id": "id"}
    model = MultiStateCox(cov_type="hc1").fit(**data, data=rows, from_state="from_state", to_state="to_state")
    part, alone = model.estimators_[1, 2], CoxPH(cov_type="hc1").fit(**data, data=rows[rows.from_state == 1])
    np.testing.assert_allclose(part.bse_, alone.bse_)
    np.testing.assert_allclose(*(one.predict_survival_interval(rows.tail(4), [2.5])[0] for one in (part, alone)))


def test_every_curve_reads_a_rounded_time_as_its_event_time():
    X, time, event = np.array([[0.0], [1], [0], [1]]), np.array([0.1 + 0.2, 1, 2, 3]), np.ones(4)
    model = CoxPH().fit(X, time, event)
    expected = model.predict_survival(X, [0.3])[0]
    assert (expected < 1).all()
    np.testing.assert_allclose(model.predict_survival(X, [0.3], given=0.1)[0], expected)
    np.testing.assert_allclose(MultiStateCox().fit(X, time, event).predict_survival(X, [0.3])[0], expected)


def test_fine_and_grays_likelihoods_are_not_compared(frame):
    model = FineGray().fit(frame[["age"]], frame.time, frame.event)
    with pytest.raises(ValueError, match="no likelihood-ratio test"):
        hazax.compare(model, model)


def test_the_limits_of_a_cumulative_hazard_and_the_quantiles_of_an_incidence():
    time, cause = [1, 2, 3, 4, 5], np.array([1, 2, 0, 1, 1])
    curve = NelsonAalen().fit(time, cause > 0)
    assert_same(curve.event_times_, [1, 2, 4, 5])
    total, half = 1 / 5 + 1 / 4 + 1 / 2, 0.6744897501960817 * np.sqrt(1 / 25 + 1 / 16 + 1 / 4)
    assert_same(curve.predict_cumulative_hazard_interval([4.5], level=0.5)[:2], [total - half, total + half])
    # Cause 1 reaches 0.2, 0.5 and 0.8 at times 1, 4 and 5, and cause 2 reaches 0.2 at time 2.
    assert_same(AalenJohansen().fit(time, cause).predict_incidence_quantile([0.1, 0.4]), [[1, 2], [4, np.nan]])
