import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hazax
from hazax import metrics, nonparametric

FORMULA, BY = "Surv(time, event) ~ age + arm", {"arm": ["placebo", "high"]}


@pytest.fixture
def survival(frame):
    return hazax.KaplanMeier().fit("Surv(time, event) ~ site", frame).estimate("survival", frame, times=[3, 8])


def test_the_jackknife_of_a_mean_is_its_sandwich():
    values, labels = np.random.default_rng(0).normal(size=(12, 2)), np.array(list("cab") * 4)
    mean = hazax.jackknife(lambda w: w @ values / w.sum(), np.ones(12), cluster=labels)
    influence = (pd.DataFrame(values - values.mean(0)).groupby(labels).sum() / 12).to_numpy()
    assert isinstance(mean.value, np.ndarray)
    assert_allclose(mean.influence, influence)
    assert_allclose(mean.covariance, influence.T @ influence)
    assert_allclose(hazax.jackknife(lambda w: w @ values / w.sum(), np.ones(12)).pseudo_values(), values)


@pytest.mark.parametrize(
    "function",
    [lambda e: e[1] - e[0], lambda e: e[1] / e[0], lambda e: 2 / e + e * e[:, :1], lambda e: np.ones(2) - -e],
)
def test_arithmetic_is_the_delta_method(survival, function):
    by_operators, by_autodiff = function(survival), survival.map(function)
    assert_allclose(by_operators.value, function(survival.value))
    assert_allclose(by_operators.influence, by_autodiff.influence, atol=1e-15)


@pytest.mark.parametrize(
    ("scale", "forward"),
    [
        ("identity", lambda p: p),
        ("log", jnp.log),
        ("log-log", lambda p: -jnp.log(-jnp.log(p))),
        ("logit", jax.scipy.special.logit),
    ],
)
def test_intervals_are_symmetric_on_their_scale(survival, scale, forward, x64):
    assert_allclose(forward(np.array(survival.interval(0.9, scale))), survival.map(forward).interval(0.9))


def test_tables_follow_the_axes(survival):
    table = survival.table()
    assert list(table) == ["group", "time", "estimate", "se", "lower", "upper"]
    assert table[["group", "time"]].to_numpy().tolist() == [["north", 3], ["north", 8], ["south", 3], ["south", 8]]
    assert_allclose(table.lower, survival.interval(scale="log-log")[0].ravel())
    assert survival[..., [1]].table().time.tolist() == [8, 8]
    assert survival[::-1, 0].table().group.tolist() == ["south", "north"]
    for contrast, null in [(survival[1] - survival[0], 0), (survival[1] / survival[0], 1)]:
        table = contrast.table()
        assert list(table) == ["time", "estimate", "se", "lower", "upper", "p"]
        assert np.isclose(np.array(contrast.interval(1 - table.p[0]))[:, 0], null, atol=1e-9).any()
    assert "north" in repr(survival)
    assert_array_equal(pickle.loads(pickle.dumps(survival)).se, survival.se)


def test_labels_stay_text(frame):
    rows = frame.time, frame.event, frame.site.replace("north", "<b>")
    assert "<b>" not in hazax.KaplanMeier().fit(*rows).estimate("survival", *rows, times=3)._repr_html_()


def test_only_estimates_of_the_same_units_combine(frame, survival):
    cox = hazax.CoxPH().fit(FORMULA, frame).estimate("survival", frame, times=[3, 8])
    assert ((cox[0] - survival[0]).se < survival[0].se).all()
    other = frame.assign(time=frame.time + 1)
    later = hazax.KaplanMeier().fit("Surv(time, event) ~ site", other).estimate("survival", other, times=[4, 9])
    with pytest.raises(ValueError, match="different units"):
        later - survival
    assert_allclose((later.with_units_of(survival) - survival).se, 0, atol=1e-15)


def test_rows_that_are_left_out_keep_their_places(frame):
    blank = frame.assign(age=frame.age.mask(frame.index == 4))
    model = hazax.CoxPH().fit(FORMULA, blank)
    found, clean = (model.estimate("survival", rows, times=5, by=BY) for rows in (blank, frame.drop(index=4)))
    assert_allclose(found.influence, np.insert(clean.influence, 4, 0, axis=0))
    assert_allclose(found.pseudo_values(), np.insert(clean.pseudo_values(), 4, np.nan, axis=0))


def test_every_form_of_the_data_gives_one_estimate(frame):
    expected = hazax.CoxPH().fit(FORMULA, frame).estimate("survival", frame, times=5, by=BY)
    columns = pd.DataFrame({"age": frame.age, "low": frame.arm == "low", "placebo": frame.arm == "placebo"}) * 1.0
    split = hazax.split_episodes(frame.assign(id=frame.index), [2, 6], time="time", event="event")
    forms = [
        ({"formula": FORMULA, "data": pl.DataFrame(frame.to_dict("list"))}, BY),
        ({"formula": FORMULA, "data": frame.astype({"arm": "category"}).set_index("site")}, BY),
        ({"formula": "Surv(start, time, event) ~ age + arm", "data": split, "subject_id": "id"}, BY),
        ({"X": columns, "time": frame.time, "event": frame.event}, {"low": [0], "placebo": [1, 0]}),
        ({"X": columns.to_numpy(), "time": frame.time, "event": frame.event}, {1: [0], 2: [1, 0]}),
    ]
    for arguments, by in forms:
        found = hazax.CoxPH().fit(**arguments).estimate("survival", **arguments, times=5, by=by)
        assert_allclose(found.influence, expected.influence, atol=1e-10)


@pytest.mark.parametrize(
    ("options", "fit", "ask", "message"),
    [
        ({"ties": "exact"}, {}, {}, "Exact ties"),
        ({"cov_type": "nonrobust"}, {"sample_weight": "w"}, {}, "sampling weights"),
        ({}, {}, {"quantity": "quantile"}, "no slope"),
        ({}, {}, {"times": 1e4}, "beyond"),
        ({}, {}, {"times": None}, "times is missing"),
        ({}, {}, {"by": {"dose": [1]}}, "does not use"),
        ({}, {}, {"by": {"arm": ["none"]}}, "none"),
        ({}, {}, {"by": BY, "rows": {"age": 1, "arm": "low"}}, "Not both"),
        ({}, {"cluster": np.arange(120) // 2}, {}, "pass `cluster=`"),
    ],
)
def test_what_has_no_such_error_is_refused(frame, options, fit, ask, message):
    model = hazax.CoxPH(**options).fit(FORMULA, frame, **fit)
    with pytest.raises(ValueError, match=message):
        model.estimate(**{"quantity": "survival", "data": frame, "times": 5} | ask)


@pytest.mark.parametrize("model", [hazax.CoxPH(), hazax.KaplanMeier(), hazax.FineGray(), hazax.AFTRegression()])
def test_other_rows_are_refused(frame, model):
    model.fit("Surv(time, event) ~ site", frame)
    for other in [frame.assign(event=frame.event[::-1].to_numpy()), frame.assign(time=30 * frame.time)]:
        with pytest.raises(ValueError, match="other rows"):
            model.estimate(model._quantities[0], other, times=5)


def test_a_curve_that_has_ended_can_be_read_later():
    rows = [1, 2, 3, 4], [1, 1, 1, 0], ["a", "a", "b", "b"]
    with pytest.raises(ValueError, match="group 'b'"):
        hazax.KaplanMeier().fit(*rows).estimate("survival", *rows, times=5)
    assert_allclose(hazax.KaplanMeier().fit(*rows).estimate("restricted_mean", *rows, times=4).value, [[1.5], [3.5]])


def test_causes_and_states_take_labels(frame, tmp_path):
    frame["fate"] = np.where(frame.event, np.where(frame.dose > 1, "relapse", "death"), "alive")
    model = hazax.AalenJohansen(censored="alive").fit("Surv(time, fate) ~ site", frame)
    numbered = hazax.AalenJohansen().fit(frame.time, frame.fate.map({"alive": 0, "death": 1, "relapse": 2}), frame.site)
    assert model.states_ == ["event-free", "death", "relapse"]
    assert_allclose(model.summary().table, numbered.summary().table)
    assert (
        model.summary().table.events["south", "relapse"] == ((frame.site == "south") & (frame.fate == "relapse")).sum()
    )
    assert model.estimate("incidence", frame, times=5).table().cause.tolist() == ["death", "relapse"] * 2
    assert repr(model.summary()).count("relapse") == 2
    by_label = hazax.gray_test("Surv(time, fate) ~ site", frame, cause="relapse", censored="alive")
    assert by_label[:3] == hazax.gray_test(frame.time, frame.event * (1 + (frame.dose > 1)), frame.site, 2)[:3]
    hazax.save(model, tmp_path / "model")
    assert repr(hazax.load(tmp_path / "model").summary()) == repr(model.summary())


def test_a_power_study_runs_under_one_vmap():
    arm = jnp.arange(100) % 2

    def trial(key):
        time = jax.random.exponential(key, (100,)) * jnp.exp(0.56 * arm)
        by_arm = hazax.risk_sets(time, arm >= 0, strata=arm)
        curves = hazax.jackknife(
            lambda w: nonparametric.kaplan_meier(by_arm, 1.0, weights=w, n_strata=2).survival, 1.0 + 0 * time
        )
        return nonparametric.logrank(hazax.risk_sets(time, arm >= 0), arm, 2).pvalue, curves[1, 0] - curves[0, 0]

    pvalues, differences = jax.jit(jax.vmap(trial))(jax.random.split(jax.random.key(0), 1000))
    assert_allclose((pvalues < 0.05).mean(), 0.78, atol=0.04)  # Schoenfeld's formula gives 0.80, and is a little high
    assert_allclose(differences.value.mean(), np.exp(-np.exp(-0.56)) - np.exp(-1), atol=0.01)
    assert_allclose(differences.se.mean(), differences.value.std(), rtol=0.06)


def test_curves_know_their_strata_under_jit(frame, x64):
    codes = np.where(frame.site == "north", 7, -2)
    risk = hazax.risk_sets(frame.time, frame.event, strata=codes)
    model, found = (
        hazax.KaplanMeier().fit(frame.time, frame.event, codes),
        jax.jit(nonparametric.kaplan_meier)(risk, np.array([0, 5])),
    )
    assert_allclose(found.survival, model.predict_survival([0, 5])[0])
    assert_allclose(found.variance, model.predict_standard_error([0, 5])[0] ** 2)


def test_a_metric_names_its_times_and_checks_its_function(frame):
    found = metrics.estimate(metrics.time_dependent_auc, frame.age, frame.time, frame.event, [3, 8])
    assert found.table().time.tolist() == [3, 8]
    with pytest.raises(TypeError, match="weights"):
        metrics.estimate(metrics.calibration, frame.age, frame.time, frame.event, 3)


def test_a_slope_that_does_not_exist_is_refused_not_zero(frame):
    risk, eta = hazax.risk_sets(frame.time, frame.event), frame.dose.to_numpy()
    for statistic in [
        lambda w: hazax.cox.log_likelihood(eta, risk, ties="exact", weights=w),
        lambda w: hazax.cox.quantile(hazax.cox.baseline(eta, risk, weights=w), eta[:1]),
    ]:
        with pytest.raises(TypeError, match="no slope"):
            jax.jit(lambda w, statistic=statistic: hazax.jackknife(statistic, w))(np.ones(len(eta)))


def test_a_shifted_column_is_refused_and_a_default_file_is_not(frame, tmp_path):
    hazax.save(model := hazax.CoxPH().fit(FORMULA, frame), tmp_path / "model")
    loaded = hazax.load(tmp_path / "model")
    assert_array_equal(loaded.estimate("survival", frame, times=5).se, model.estimate("survival", frame, times=5).se)
    with pytest.raises(ValueError, match="other rows"):
        model.estimate("survival", frame.assign(age=frame.age - 60), times=5)


@pytest.mark.parametrize(("role", "name", "values"), [("strata", "arm", ["low", "high"]), ("offset", "w", [1.0, 2.0])])
def test_by_reaches_strata_and_offsets_however_they_were_named(frame, role, name, values):
    formula, asked = f"Surv(time, event) ~ age + dose:{name}", {"times": 5, "by": {name: values}}
    model = hazax.CoxPH().fit(formula, frame, **{role: name})
    expected = [model.predict_survival(frame.assign(**{name: value}), [5])[0].mean(0) for value in values]
    assert_allclose(model.estimate("survival", frame, **asked).value, expected)
    copy = {role: frame[name].to_numpy()}
    with pytest.raises(ValueError, match="row for row"):
        hazax.CoxPH().fit(formula, frame, **copy).estimate("survival", frame, **copy, **asked)


def test_pseudo_values_keep_their_groups(frame, survival):
    whole, is_south = survival.pseudo_values(), (frame.site == "south").to_numpy()
    assert_allclose(survival[1].pseudo_values(), np.where(is_south[:, None], whole, np.nan))
    assert_allclose(survival[::-1].pseudo_values(), whole)
    assert_allclose(survival[1:, 0].pseudo_values(), np.where(is_south, whole[:, 0], np.nan))
    assert_allclose(survival.map(lambda value: 1 - value).pseudo_values(), 1 - whole)
    difference = survival[1] - survival[0]
    assert_allclose(difference.pseudo_values(), difference.value + len(frame) * difference.influence)
    assert "group" not in survival.map(lambda value: value[::-1]).table()


def test_limits_follow_a_change_of_units(survival):
    assert_allclose((100 * (1 - survival)).interval(), 100 * (1 - np.array(survival.interval()))[::-1])
    ratio = survival[1] / survival[0]
    assert_allclose((1 - ratio).table().p, ratio.table().p)
    relative = ((survival[1] - survival[0]) / survival[0]).table()
    assert "p" not in relative
    assert_allclose(relative.upper - relative.estimate, 1.959964 * relative.se, rtol=1e-6)
