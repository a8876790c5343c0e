import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from hazax import CoxPH

FORMULA = "Surv(time, event) ~ age + arm"


def fit(data, formula=FORMULA, **arguments):
    return CoxPH().fit(formula=formula, data=data, **arguments)


def to_polars(frame):
    return pl.DataFrame({name: values.tolist() for name, values in frame.items()})


def by_hand(frame, **arguments):
    X = np.c_[frame.age, frame.arm == "low", frame.arm == "placebo"]
    return CoxPH().fit(X, frame.time, frame.event, **arguments)


@pytest.mark.parametrize(
    "convert",
    [
        to_polars,
        lambda frame: to_polars(frame).with_columns(pl.col("arm").cast(pl.Categorical)),
        lambda frame: frame.convert_dtypes(),
        lambda frame: frame.astype({"arm": object, "age": object}).set_axis(np.zeros(len(frame), int)),
        lambda frame: frame.astype({"arm": pd.CategoricalDtype(["unused", "high", "low", "placebo"])}),
        lambda frame: frame.assign(dose=np.nan).to_dict("list"),
    ],
)
def test_frames_as_users_hold_them(frame, convert):
    model, expected = fit(convert(frame)), by_hand(frame)
    assert model.coef_names_ == ["age", "arm[T.low]", "arm[T.placebo]"]
    assert_allclose(model.coef_, expected.coef_)
    assert_allclose(model.predict(convert(frame.iloc[:1])), fit(frame).predict(to_polars(frame))[:1])


def test_a_categoricals_own_order_and_the_written_order_of_terms(frame):
    data = to_polars(frame).with_columns(pl.col("arm").cast(pl.Enum(["placebo", "low", "high"])))
    assert fit(data, "Surv(time, event) ~ arm + age - 1").coef_names_ == ["arm[T.low]", "arm[T.high]", "age"]
    assert fit(frame, "Surv(time, event) ~ age:dose + dose + age").coef_names_ == ["age:dose", "dose", "age"]


def test_special_terms_expressions_and_awkward_names(frame):
    data = frame.assign(status=frame.event + 1).rename(columns={"age": "ph.age", "time": "días de vida"})
    formula = "Surv(`días de vida`, status == 2) ~ I(ph.age) + C(arm) + strata(site) + cluster(id) + offset(np.log(w))"
    model = pickle.loads(pickle.dumps(fit(data, formula)))
    expected = by_hand(frame, strata=frame.site, cluster=frame.id, offset=np.log(frame.w))
    assert_allclose(model.covariance_, expected.covariance_)
    X = np.c_[frame.age, frame.arm == "low", frame.arm == "placebo"]
    curves = expected.predict_survival(X, strata=frame.site, offset=np.log(frame.w))[0]
    assert_allclose(model.predict_survival(data)[0], curves)
    assert model.score(data=data) == expected.concordance_index_


def test_a_dot_means_the_other_columns(frame):
    data = frame[["time", "event", "site", "age", "arm"]]
    assert fit(data, "Surv(time, event) ~ . + strata(site)").coef_names_ == fit(frame).coef_names_


def test_narrow_integers_do_not_overflow(frame):
    wide = frame.assign(age=frame.age.round(), dose=np.ceil(frame.dose * 20))
    narrow = wide.astype({"age": np.int8, "dose": np.uint8})
    formula = "Surv(time, event) ~ age + I(age**2) + age:dose"
    assert_allclose(fit(narrow, formula).coef_, fit(wide, formula).coef_)


@pytest.mark.parametrize("convert", [lambda frame: frame, to_polars])
def test_missing_rows_leave_every_argument_alike(frame, convert):
    holes = frame.copy()
    holes.loc[3, "age"], holes.loc[8, "event"], holes.loc[20, "id"] = np.nan, np.nan, np.nan
    weights = np.where(frame.index == 30, 0, frame.w)
    model = fit(convert(holes), "Surv(time, event == 1) ~ center(age) + arm", cluster="id", sample_weight=weights)
    rest = frame.drop([3, 8, 20, 30])
    assert_allclose(model.bse_, by_hand(rest, cluster=rest.id, sample_weight=rest.w).bse_)
    assert (model.n_samples_, model.n_dropped_) == (116, 3)
    assert "3 rows dropped" in str(model.summary())
    residuals = model.residuals(data=convert(holes), sample_weight=weights)
    assert_array_equal(np.flatnonzero(np.isnan(residuals)), [3, 8, 20])
    assert abs(np.nansum(residuals * weights)) < 1e-10
    with pytest.raises(ValueError, match="pass `sample_weight=`"):
        model.residuals(data=convert(holes))


@pytest.mark.parametrize(
    ("formula", "columns", "message"),
    [
        ("time ~ age", {}, "must look like"),
        ("Surv(time, event) ~ age +* arm", {}, "cannot be read"),
        ("Surv(time, event) ~ agee", {}, "Did you mean 'age'"),
        ("Surv(time, event) ~ age:np.log(time)", {}, "split_episodes"),
        ("Surv(time, event) ~ np.log(age)", {"age": [np.nan, 1, 0] + [5] * 117}, r"'np.log\(age\)'.*row 2 holds -inf"),
        (FORMULA, {"age": ["1,5", "2"] * 60}, "'age' is text but seems to hold numbers, such as '1,5'"),
        (FORMULA, {"age": ["NA", "12", "7"] * 40}, "such as 'NA'"),
        ("Surv(time, event) ~ np.log(age)", {"age": ["12 ", "7"] * 60}, "such as '12'"),
        (FORMULA, {"arm": ["a", "A ", "b"] * 40}, "differ only in case"),
        (FORMULA, {"arm": ["a b", "a  b", "b"] * 40}, "differ only in"),
        ("Surv(time, event) ~ age|site", {}, "CoxFrailty"),
        ("Surv(time, event) ~ age + (1|site)", {}, "CoxFrailty"),
        ("Surv(time, event) ~ (age | site) + dose", {}, "CoxFrailty"),
        ("Surv(time, event) ~ .", {"name": [f"p{j}" for j in range(120)]}, "'name' has 120 labels in 120 rows"),
        (FORMULA, {"arm": ["a", "NA", "b"] * 40}, "mark a missing value"),
        ("Surv(time, event) ~ age + strata(event)", {}, "leaks"),
        ("Surv(time - w, event) ~ time", {}, "leaks"),
        ("Surv(time, event) ~ I(age.rank())", {}, "depends on other rows"),
        ("Surv(time, event) ~ I(age^2)", {}, "Write powers with"),
        (FORMULA, {"age": ["<0.5", "2"] * 60}, "such as '<0.5'"),
        (FORMULA, {"arm": "same"}, "'arm': constant"),
        (FORMULA, {"age": pd.Timestamp("2020-01-01")}, "need a unit"),
        (FORMULA, {"age": np.nan}, "Every row has a missing value; column 'age'"),
        ("Surv(time, event) ~ C(arm, levels=['low', 'high'])", {}, "'placebo'"),
    ],
)
def test_bad_formulas_and_columns_are_explained(frame, formula, columns, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fit(frame.assign(**columns), formula)


def test_ranges_and_anything_inside_c_are_labels(frame):
    for labels, term in [(["20-50", "<20", ">50"], "arm"), (["1", "2", "3"], "C(arm)")]:
        data = frame.assign(arm=frame.arm.map(dict(zip(["high", "low", "placebo"], labels, strict=True))))
        assert_allclose(fit(data, f"Surv(time, event) ~ age + {term}").coef_, by_hand(frame).coef_)


@pytest.mark.parametrize("term", ["arm", "C(arm)"])
@pytest.mark.parametrize(
    ("columns", "message"), [({"arm": "other"}, "row 0 holds 'other'"), ({"age": np.nan}, "'age' must not be missing")]
)
def test_prediction_refuses_unseen_levels_and_missing_values(frame, term, columns, message):
    with pytest.raises(ValueError, match=message):
        fit(frame, f"Surv(time, event) ~ age + {term}").predict(frame.assign(**columns))


def test_summaries_of_a_column_keep_their_values_from_the_fit(frame):
    model = fit(frame, "Surv(time, event) ~ I(age - age.mean()) + arm + strata(dose > np.median(dose))")
    assert model.coef_names_[0] == "I(age - age.mean())"
    assert_allclose(model.predict_survival(frame[5:6])[0], model.predict_survival(frame)[0][5:6])
    assert_allclose(model.coef_, by_hand(frame, strata=frame.dose > frame.dose.median()).coef_)


def test_an_interaction_with_strata_stratifies_and_may_precede_its_main_effect(frame):
    model = fit(frame, "Surv(time, event) ~ age:strata(site) + age + dose")
    X = np.c_[frame.age * (frame.site == "south"), frame.age, frame.dose]
    assert model.coef_names_ == ["age:strata(site)[T.south]", "age", "dose"]
    assert_allclose(model.coef_, CoxPH().fit(X, frame.time, frame.event, strata=frame.site).coef_)


@pytest.mark.parametrize(
    ("names", "terms"),
    [
        (["a.b", "a_b", "Intercept"], "log(a.b) + I(a_b + 0 * a.b) + Intercept"),
        (["log", "C", "lambda"], "log(log) + C + I(`lambda`)"),
        (["a b", 1, "Sum"], "np.log(Q('a b')) + `1` + Sum"),
    ],
)
def test_any_column_name_will_do(frame, names, terms):
    renamed = frame.rename(columns=dict(zip(["age", "dose", "w"], names, strict=True)))
    expected = fit(frame, "Surv(time, event) ~ log(age) + dose + w")
    assert_allclose(fit(renamed, f"Surv(time, event) ~ {terms}").coef_, expected.coef_)


def test_large_polars_labels_stay_distinct_beside_a_null(frame):
    data = to_polars(frame).with_columns(pl.when(pl.col("id") > 0).then(pl.col("id") + 2**60))
    assert "39 clusters" in str(fit(data, cluster="id").summary())


def test_an_argument_replaces_the_formulas_after_the_fit(frame):
    model = fit(frame, f"{FORMULA} + offset(w) + strata(site) + cluster(id)")
    bare = frame.drop(columns=["w", "site", "id"])
    assert_array_equal(model.residuals(data=bare, offset=frame.w, strata=frame.site), model.residuals(data=frame))
    with pytest.raises(ValueError, match="pass `cluster=`"):
        model.ph_test(data=frame.drop(columns="id"))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("Surv(time, event) ~ pd.cut(age, [0, 55, 65])", r"pd.cut.* must not be missing, but row \d+"),
        ("Surv(time, event) ~ C(arm.map({'low': 'a', 'high': 'b'}))", "must not be missing"),
        ("Surv(time, event & time <= 12) ~ age", "comparison in parentheses"),
        ("Surv(time, event) ~ I(age > 60 | (dose < 1))", "comparison in parentheses"),
        ("Surv(time, event) ~ age + offset(id ^ 2)", r"powers with \*\*"),
        ("Surv(time, id & (time <= 12)) ~ age", "Compare first"),
        ("Surv(time, event) ~ I(~((age > 60) + (dose > 1)))", "Compare first"),
        ("Surv(time, event) ~ I(arm.map({'low': True, 'high': False}))", "must not be missing"),
        ("Surv(time, event) ~ I(np.log(age - 60) > 1)", "a missing value is compared"),
        ("Surv(time, event) ~ I(gappy.fillna(gappy.ffill()))", "depends on other rows"),
        ("Surv(time, event) ~ I(gappy.fillna(gappy.groupby(arm).transform('mean')))", "depends on other rows"),
        ("Surv(time, event) ~ I(gappy.fillna(np.median(gappy)))", "a summary is missing"),
        ("Surv(time, event == TRUE) ~ age", "use True"),
        ("Surv(time, !event) ~ age", "x == 0"),
        ("Surv(time, event) ~ age + frailty(id)", "CoxFrailty"),
        ("Surv(time, event) ~ is.na(age)", "isna"),
        ("Surv(time, event) ~ I(id %in% [1, 2])", "isin"),
    ],
)
def test_what_python_would_misread_is_refused(frame, formula, message):
    with pytest.raises(ValueError, match=message):
        fit(frame.assign(gappy=frame.dose.mask(frame.id == 20)), formula)


def test_a_factor_crossed_with_strata_leaves_out_its_reference_level(frame):
    X = np.c_[frame.arm == "low", frame.arm == "placebo"]
    expected = CoxPH().fit(np.c_[X, X * np.c_[frame.site == "south"]], frame.time, frame.event, strata=frame.site)
    model = fit(frame, "Surv(time, event) ~ arm * strata(site)")
    assert_allclose(model.coef_, expected.coef_)
    assert fit(frame, "Surv(time, event) ~ age + strata(site, arm)").predict_survival(frame[:0], [1])[0].shape == (0, 1)


def test_true_and_false_count_as_numbers(frame):
    frame = frame.assign(old=frame.age > 60, c=frame.arm.replace("low", "a & b > c(!)"))
    terms = "I(old + (dose > 1)) + I((c == 'a & b > c(!)') - old) + I(-(center(w) > 0)) + I(((w < 1) & old) != 0)"
    model = fit(frame, f"Surv(time, event & (time <= 20)) ~ {terms}")
    old, heavy = frame.old * 1, (frame.w > frame.w.mean()) * 1
    X = np.c_[old + (frame.dose > 1), (frame.arm == "low") - old, -heavy, (frame.w < 1) & frame.old]
    assert_allclose(model.coef_, CoxPH().fit(X, frame.time, (frame.event == 1) & (frame.time <= 20)).coef_)
    assert_allclose(model.predict_risk_score(frame[:3]), X[:3] @ model.coef_)
    model = fit(frame.assign(a=old, b=heavy), "Surv(time, event) ~ I(a + b) + I(~a & b)")
    assert_allclose(model.predict_risk_score({"a": True, "b": True}), 2 * model.coef_[0])


@pytest.mark.parametrize("convert", [pd.DataFrame, pd.DataFrame.convert_dtypes])
def test_a_term_may_deal_with_missing_values_itself(frame, convert):
    gaps, flags = frame.id % 5 == 0, (frame.w > 1).astype(object).mask(frame.id % 7 == 0)
    frame = frame.assign(dose=frame.dose.mask(gaps), flag=flags)
    terms = "I(dose.fillna(dose.median())) + I(dose.isna()) + I(flag.fillna(False)) + I(flag.fillna(0.5))"
    model = fit(convert(frame), f"Surv(time, event) ~ {terms}")
    X = np.c_[frame.dose.fillna(frame.dose.median()), gaps, flags.eq(True), flags.eq(True) + flags.isna() / 2]
    assert_allclose(model.coef_, CoxPH().fit(X, frame.time, frame.event).coef_)
    for rows in (slice(0, 5), slice(3, 6)):
        assert_allclose(model.predict_risk_score(convert(frame[rows])), X[rows] @ model.coef_)
    assert fit(frame, "Surv(time, event) ~ I(dose.fillna(0)) + np.log(dose)").n_dropped_ == gaps.sum()


def test_a_formulas_offset_is_needed_by_curves_but_not_by_risk_scores(frame):
    model = fit(frame, "Surv(time, event) ~ age + offset(dose)")
    assert_allclose(model.predict_risk_score({"age": 60}), 60 * model.coef_)
    with pytest.raises(ValueError, match=r"no column 'dose', which the model's offset\(\) needs"):
        model.predict_survival({"age": 60})


@pytest.mark.parametrize(
    "term",
    [
        "pd.qcut(age, 2, labels=False)",
        "pd.cut(age, 3, labels=False)",
        "I(arm.astype('category').cat.codes)",
        "I(age.cummax())",
        "I(np.sort(age))",
        "I(age.apply('cumsum'))",
        "I(id.isin(np.round(dose)))",
        "I(age[::-1].to_numpy())",
        "I(age.index * 1.0)",
        "lag(age)",
        "dose + offset(center(age))",
        "dose + strata(scale(age) > 0)",
    ],
)
def test_a_term_that_reads_other_rows_is_refused_even_where_these_rows_hide_it(frame, term):
    with pytest.raises(ValueError, match=r"depends on other rows|taken afresh"):
        fit(frame.sort_values("age"), f"Surv(time, event) ~ {term}")


@pytest.mark.parametrize(
    "term",
    [
        "pd.cut(age, age.quantile([0, 0.5, 1]), include_lowest=True)",
        "pd.cut(age, bins=np.arange(0, 121, 60))",
        "I(age / age.rank().max() - age.iloc[0] + dose.mean().round(1))",
        "I(age.where(dose > 1, 50).clip(upper=age.quantile(0.9)))",
        "I(np.select([age > 65, dose > 1], [2, 1]))",
        "I(age.apply(lambda age: min(age, 65)))",
        "C(arm.str[0].str.upper())",
        "np.clip(age, *age.quantile([0.1, 0.9])) + I(age.truediv(w))",
        "I(arm.map(arm.value_counts()))",
        "I(pd.to_datetime(day.astype(str)).dt.month)",
        "I((day - day.min()).dt.days)",
        "I(grade >= 'low') + I('high' > grade)",
    ],
)
def test_a_row_is_predicted_alike_alone_and_among_others(frame, term):
    frame["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(frame.age.round(), "D")
    grades = pd.Categorical(frame.arm, ["placebo", "low", "high"], ordered=True)
    model = fit(frame.assign(grade=grades), f"Surv(time, event) ~ {term}")
    alone = [model.predict_risk_score(frame.assign(grade=frame.arm)[row : row + 1]) for row in range(6)]
    assert_allclose(np.ravel(alone), model.predict_risk_score(frame.assign(grade=grades))[:6])


def test_a_dot_leaves_out_the_columns_that_other_arguments_name(frame):
    model = fit(frame.drop(columns="dose"), "Surv(time, event) ~ .", subject_id="id", sample_weight="w", strata="site")
    assert model.coef_names_ == fit(frame).coef_names_
    many = pd.concat([frame] * 10).assign(id=[f"p{row // 5}" for row in range(1200)])
    with pytest.raises(ValueError, match=r"'id' has 240 labels.*`~ \. - id`"):
        fit(many, "Surv(time, event) ~ .")
    assert "dose" in fit(many, "Surv(time, event) ~ . - id").coef_names_
