"""Values from tests/r/make_estimates.R."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import hazax
from hazax import metrics

DATA, R = (
    json.loads((Path(__file__).parents[1] / "r" / f"{name}.json").read_text()) for name in ("analysis", "estimates")
)
ROWS, TIMES = pd.DataFrame(DATA["rows"]), R["times"]
STAYS = pd.DataFrame(DATA["stays"]).merge(ROWS[["row", "arm", "w"]])
CLOSE = {"rtol": 1e-7, "atol": 1e-10}


@pytest.mark.parametrize(
    ("case", "outcome", "more"),
    [("plain", "stop, died", {}), ("clustered", "begin, stop, died", {"sample_weight": "w", "cluster": "id"})],
)
def test_curves_have_the_errors_of_survfit(case, outcome, more):
    model, expected = hazax.KaplanMeier().fit(f"Surv({outcome}) ~ arm", ROWS, **more), R["curves"][case]
    for quantity, value, error in [("survival", "surv", "std.err"), ("cumulative_hazard", "cumhaz", "std.chaz")]:
        found = model.estimate(quantity, ROWS, times=TIMES)
        assert_allclose(found.value.ravel(), expected[value], **CLOSE)
        assert_allclose(found.se.ravel(), expected[error], **CLOSE)


@pytest.mark.parametrize(
    ("case", "arguments"),
    [
        ("causes", {"formula": "Surv(stop, cause) ~ arm", "data": ROWS}),
        (
            "stays",
            {"formula": "Surv(begin, stop, event) ~ arm", "data": STAYS, "subject_id": "row", "sample_weight": "w"},
        ),
        (
            "stays",
            {"formula": "Surv(begin, stop, event > 0) ~ arm", "data": STAYS, "subject_id": "row", "sample_weight": "w"}
            | {"from_state": "from", "to_state": "to"},
        ),
    ],
)
def test_state_probabilities_have_the_errors_of_survfit(case, arguments):
    model, expected = hazax.AalenJohansen().fit(**arguments), R["curves"][case]
    found = model.estimate("state_probabilities", **arguments, times=TIMES)
    assert model.states_ == [0, 1, 2]
    assert_allclose(found.value.reshape(-1, 3), expected["pstate"], **CLOSE)
    assert_allclose(found.se.reshape(-1, 3), expected["std.err"], **CLOSE)
    assert_allclose(model.predict_state_probabilities(TIMES)[0], found.value, **CLOSE)
    assert_allclose(
        model.predict_cumulative_incidence(TIMES)[0], model.estimate("incidence", **arguments, times=TIMES).value
    )


def test_pseudo_values():
    model = hazax.KaplanMeier().fit("Surv(stop, died) ~ arm", ROWS)
    for quantity, name in [("survival", "survival"), ("restricted_mean", "mean"), ("cumulative_hazard", "hazard")]:
        assert_allclose(model.estimate(quantity, ROWS, times=TIMES).pseudo_values(), R["pseudo"][name], **CLOSE)
    states = hazax.AalenJohansen().fit("Surv(stop, cause) ~ 1", ROWS).estimate("time_in_state", ROWS, times=9)
    assert_allclose(states.pseudo_values()[:, 0], R["pseudo"]["sojourn"], **CLOSE)


@pytest.mark.parametrize("case", ["plain", "entry"])
def test_paired_concordances(case):
    more = {"start": ROWS.begin, "strata": ROWS.site, "weights": ROWS.w, "cluster": ROWS.id} if case == "entry" else {}
    a, b = (metrics.estimate("concordance_index", ROWS[name] * 1.0, ROWS.stop, ROWS.died, **more) for name in "xz")
    covariance = np.array(R["concordances"][case]["covariance"])
    assert_allclose([a.value, b.value], R["concordances"][case]["value"], **CLOSE)
    assert_allclose(
        [a.se**2, b.se**2, (a - b).se ** 2], [*covariance.diagonal(), [1, -1] @ covariance @ [1, -1]], **CLOSE
    )


@pytest.mark.parametrize("cause", [1, 2])
def test_grays_test(cause):
    plain = hazax.gray_test(ROWS.stop, ROWS.cause, ROWS.arm, cause)
    stratified = hazax.gray_test("Surv(stop, cause) ~ arm + strata(site)", ROWS, cause=cause, rho=1)
    for name, test in {"plain": plain, "stratified": stratified}.items():
        assert_allclose([test.statistic, test.pvalue, test.df], R["gray"][name][cause - 1], **CLOSE)


def test_robust_score_tests():
    model = hazax.CoxPH(ties="efron").fit("Surv(begin, stop, died) ~ x + z + cluster(id)", ROWS, sample_weight="w")
    assert_allclose(model.robust_score_test_.statistic, R["robust"]["efron"], **CLOSE)
    assert hazax.CoxPH().fit("Surv(stop, died) ~ x", ROWS).robust_score_test_ is None
    test = hazax.logrank_test("Surv(stop, died) ~ arm + strata(site)", ROWS, sample_weight="w", cluster="id")
    assert_allclose([test.statistic, test.df], [R["robust"]["logrank"], 2], **CLOSE)


def test_fine_gray_with_delayed_entry():
    model = hazax.FineGray().fit("Surv(begin, stop, cause) ~ x + z", ROWS)
    assert_allclose(model.coef_, R["fine_gray"], **CLOSE)
    pure = hazax.cox.fine_gray(ROWS[["x", "z"]].to_numpy(), ROWS.stop, ROWS.cause, start=ROWS.begin)
    assert_allclose(pure.coef, model.coef_, **CLOSE)
    assert_allclose(pure.covariance, model.covariance_, **CLOSE)
