"""A blank that says something is read as meant, and no row is dropped for its outcome."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq

from hazax import AFTRegression, CoxPH, KaplanMeier, MarkovRegression, MultiStateCox, models

STAYS = {"time": [1, 2, 3, 4, 5, 5], "event": [1, 0, 1, 1, 0, 0], "origin": ["well"] * 6}
STATES = {"from_state": "origin", "to_state": "target"}


@pytest.mark.parametrize("event", ["event", "origin != target", "target.notna()", "pd.notna(target)"])
@pytest.mark.parametrize("Frame", [pd.DataFrame, pl.DataFrame])
def test_a_censored_stay_needs_no_target(Frame, event):
    stays = Frame(STAYS | {"target": ["ill", None, "dead", "dead", None, None]})
    model = MarkovRegression().fit(f"Surv(time, {event}) ~ 1", stays, **STATES)
    rates = dict(zip(model.transitions_, model.rates_, strict=True))
    assert rates == pytest.approx({("well", "ill"): 1 / 20, ("well", "dead"): 2 / 20})


@pytest.mark.parametrize("target", [[1, np.nan, 1, 1, np.nan, np.nan], ["1", "", "1", "1", " ", ""]])
def test_a_blank_target_needs_no_formula(target):
    origin = [type(target[0])(0)] * 6
    model = MultiStateCox().fit(np.empty((6, 0)), STAYS["time"], STAYS["event"], from_state=origin, to_state=target)
    assert_allclose(model.predict_survival(np.empty((1, 0)), 5)[0], np.exp(-1 / 6 - 1 / 4 - 1 / 3))


def test_a_blank_lower_end_is_left_censoring():
    # One event by time 2, one at time 1, and one row censored at 3.
    rows = pd.DataFrame({"low": [np.nan, 1, 3], "high": [2, 1, np.nan], "entry": [0.0, 0, 0]})
    data = models.Data(np.empty((3, 0)), rows.low, rows.high.notna(), upper=rows.high)
    rate = brentq(lambda rate: 2 / np.expm1(2 * rate) + 1 / rate - 4, 0.01, 10)
    assert_allclose(models.fit(models.ProportionalHazards([]), data, fixed="shape").model.rate, rate)
    expected = AFTRegression().fit(data.X, rows.low.fillna(0), data.event, upper=rows.high).params_
    assert_allclose(AFTRegression().fit(data.X, rows.low, data.event, upper=rows.high).params_, expected)
    for outcome in ("low", "entry, low * 1"):
        model = AFTRegression().fit(f"Surv({outcome}, high.notna()) ~ 1", rows, upper="high")
        assert_allclose(model.params_, expected, rtol=1e-6)
    with pytest.raises(ValueError, match="leaks"):
        AFTRegression().fit("Surv(low, low > 0) ~ high", rows, upper="high")


def test_the_last_visit_needs_no_covariates():
    visits = pd.DataFrame({"id": np.arange(18) // 3, "year": [0, 1, 2] * 6, "state": list("aabaaaaabaaaaaaaab")})
    visits["x"] = np.repeat([0, 0, 0, 1, 1, 1], 3)
    blank = visits.assign(x=visits.x.mask(visits.state == "b")).sample(frac=1, random_state=0)
    model = MarkovRegression([("a", "b")]).fit("Surv(year, state) ~ x", blank, subject_id="id")
    # Two of six years end in b where x is 0, and one of six where it is 1.
    assert_allclose(model.rates_ * [1, *model.hazard_ratios_[0]], -np.log([4 / 6, 5 / 6]))
    unknown_end = visits.assign(state=visits.state.mask(visits.index == 5))
    with pytest.raises(ValueError, match="Row 5 has a missing value"):
        MarkovRegression(observation="exact").fit("Surv(year, state) ~ x", unknown_end, subject_id="id")


@pytest.mark.parametrize(
    ("formula", "blanks", "message"),
    [
        ("Surv(time, event) ~ arm", {"time": "event == 0"}, r"'time' is missing in (\d+) of the \1 censored rows"),
        ("Surv(time, event) ~ arm", {"time": "event == 0 and id > 20"}, "'time' is missing in"),
        ("Surv(time, event) ~ arm", {"event": "event == 0"}, "If a blank means censored"),
        ("Surv(time, cause == 1) ~ arm", {"cause": "event == 0"}, "If a blank means censored"),
        ("Surv(time, event) ~ arm", {"arm": "event == 1"}, r"'arm' is missing in (\d+) of the \1 rows with an event"),
        ("Surv(time, why == 'a') ~ arm", {"why": "event == 0 and id > 20"}, "If a blank means censored"),
        ("Surv(entry, time, event) ~ arm", {"entry": "id > 35"}, "If a blank means from the beginning"),
    ],
)
@pytest.mark.parametrize("model", [CoxPH(), KaplanMeier()], ids=type)
def test_a_drop_that_depends_on_the_outcome_is_refused(frame, model, formula, blanks, message):
    frame["cause"] = frame.event * (1 + frame.id % 2)
    frame = frame.assign(why=np.where(frame.id % 2, "a", "b"), entry=0.5)
    frame = frame.assign(**{name: frame[name].mask(frame.eval(where)) for name, where in blanks.items()})
    with pytest.raises(ValueError, match=message):
        model.fit(formula, frame)


@pytest.mark.parametrize("name", ["time", "event", "age"])
def test_blanks_that_fall_anywhere_are_dropped(frame, name):
    holes = frame.assign(**{name: frame[name].mask(frame.index % 8 == 0)})
    model = CoxPH().fit("Surv(time, event) ~ age", holes)
    assert model.n_dropped_ == 15
    assert_allclose(model.coef_, CoxPH().fit("Surv(time, event) ~ age", holes.dropna()).coef_)


def test_a_covariate_that_is_blank_for_one_cause_or_state_is_refused(frame):
    frame["cause"] = frame.event * (1 + frame.id % 2)
    frame["age"] = frame.age.mask((frame.cause == 1) | (frame.index == frame.cause.idxmax()))
    with pytest.raises(ValueError, match="rows that end in 1"):
        MultiStateCox().fit("Surv(time, cause) ~ age", frame)
    with pytest.raises(ValueError, match="rows that end in 1"):
        MultiStateCox().fit("Surv(time, event) ~ age", frame, from_state=0 * frame.id, to_state="cause")
