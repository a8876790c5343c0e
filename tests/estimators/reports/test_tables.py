import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import hazax
from hazax import AalenJohansen, AFTRegression, CoxFrailty, CoxPH, KaplanMeier, MixtureCureRegression, metrics

PLAIN = "Surv(time, event) ~ "


def test_a_curves_table_has_its_counts_and_is_blank_beyond_the_follow_up(frame):
    frame = frame[(frame.site == "north") | (frame.time < 9)].assign(
        event=lambda rows: rows.event * ~rows.time.between(6, 8)
    )
    curve = KaplanMeier().fit(PLAIN + "site", frame)
    table = curve.table([3, 12])
    assert table.index.names == ["site", "time"]
    for (site, time), row in table.iterrows():
        own = frame[frame.site == site]
        assert (row.at_risk, row.events) == ((own.time >= time).sum(), own.event[own.time <= time].sum())
    expected = (
        np.ravel(curve.predict_survival([3, 12])[0]),
        *map(np.ravel, curve.predict_survival_interval([3, 12])[:2]),
    )
    assert_allclose(table[["survival", "lower", "upper"]][:3].T, np.array(expected)[:, :3])
    assert table.loc[("south", 12), ["survival", "se", "lower", "upper"]].isna().all()
    assert KaplanMeier().fit([1, 2], [1, 1]).table([5]).survival.item() == 0


def test_an_incidences_table_counts_each_cause():
    table = AalenJohansen(censored="-").fit([1, 2, 3, 4, 5, 6], list("abbaa-")).table([3]).loc["all", 3]
    assert table.index.tolist() == ["a", "b"]
    assert_allclose(table[["at_risk", "events", "incidence"]], [[4, 1, 1 / 6], [4, 2, 2 / 6]])


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_groups_keep_a_categoricals_order(frame, library):
    order = ["placebo", "low", "high"]
    rows = frame.assign(arm=pd.Categorical(frame.arm, order))
    if library == "polars":
        rows = pl.DataFrame(frame.to_dict("list")).with_columns(pl.col("arm").cast(pl.Enum(order)))
    for term in ("arm", "C(arm)"):
        assert KaplanMeier().fit(PLAIN + term, rows).groups_ == order
    test = hazax.logrank_test(PLAIN + "site + arm", rows)
    assert test.table.index.tolist() == [(site, arm) for site in ("north", "south") for arm in order]
    assert len(KaplanMeier().fit(PLAIN + "mixed + site", frame.assign(mixed=[1, "a", 2.5] * 40)).groups_) == 6
    assert test.table.n.tolist() == frame.groupby(["site", "arm"]).size()[test.table.index].tolist()


def test_results_print_as_text_and_as_safe_html(frame):
    frame = frame.assign(site=frame.site + "<b>")
    model = CoxPH().fit(PLAIN + "site", frame)
    bins = metrics.calibration(np.linspace(0.2, 0.8, 120), frame.time, frame.event, 5, n_bins=2)
    test, path = (
        hazax.logrank_test(PLAIN + "site", frame),
        hazax.PenalizedCoxPH().path(PLAIN + "site", frame, n_alphas=3),
    )
    for result, words in [
        (test, f"Chi-square = {test.statistic:.2f} on 1 df, p = {test.pvalue:.4f}"),
        (hazax.gray_test(PLAIN + "site", frame), "s test (cause 1)"),
        (hazax.logrank_test(PLAIN + "site + strata(arm)", frame, rho=1), "with weights G(1, 0), stratified"),
        (model.bootstrap(data=frame, n_resamples=5), "Bootstrap of rows: 5 resamples"),
        (bins, f"slope = {bins.slope:.3f}"),
        (path, "nonzero"),
    ]:
        assert words in repr(result)
        assert words in result._repr_html_()
        assert "<b>" not in result._repr_html_()
    assert repr(model.wald_test_).startswith(f"Chi-square = {model.wald_test_.statistic:.2f} on 1 df")


def test_summaries_say_what_is_not_reached_how_many_subjects_and_what_is_halved(frame):
    assert "not reached" in repr(KaplanMeier().fit([1, 2, 3], [1, 0, 0]).summary())
    episodes = hazax.split_episodes(frame.assign(id=range(120)), cuts=[5])
    for model in (KaplanMeier(), CoxPH(), AFTRegression()):
        summary = model.fit("Surv(start, time, event) ~ site", episodes, subject_id="id").summary()
        assert f"n = {len(episodes)} rows of 120 subjects" in repr(summary)
    curves = KaplanMeier().fit("Surv(start, time, event) ~ site", episodes, subject_id="id")
    assert curves.summary().table.subjects.tolist() == frame.groupby("site").size().tolist()
    frail = frame.assign(time=frame.time * (1 + 9 * (frame.id % 2)))
    assert "halved" in repr(CoxFrailty().fit(PLAIN + "age + cluster(id)", frail).summary())


def test_coefficients_are_labelled_for_a_reader(frame):
    terms = "C(arm, contr.treatment('low')) + site * age + tt(site, np.log(t))"
    assert CoxPH().fit(PLAIN + terms, frame).coef_labels_ == [
        "arm: high vs low",
        "arm: placebo vs low",
        "site: south vs north",
        "age",
        "site: south vs north × age",
        "site: south vs north × np.log(t)",
    ]


def test_a_ratio_table_has_each_set_of_coefficients(frame):
    model = MixtureCureRegression().fit(PLAIN + "site + age", frame.assign(time=frame.time + 60 * (1 - frame.event)))
    table = hazax.ratio_table(model, "age", level=0.9)
    assert table.index.tolist() == ["age", "incidence: age"]
    assert_allclose(table.ratio, np.exp([model.coef_[1], model.incidence_coef_[1]]))
    assert_allclose(table.upper["age"], np.exp(model.coef_[1] + 1.6448536 * model.bse_[1]))


def test_a_contrast_needs_only_the_variables_that_differ(frame):
    model = CoxPH().fit(PLAIN + "arm + ns(age, 2) + dose * site", frame)
    rest = {"age": 60, "dose": 1, "site": "south", "arm": "low"}
    for a, b in [({"arm": "high"}, {"arm": "low"}), ({"age": 70, "site": "south"}, {"age": 50, "site": "south"})]:
        assert_allclose(model.contrast(a, b), model.contrast(rest | a, rest | b), rtol=1e-10)
    plain = CoxPH().fit(frame[["age", "dose"]], frame.time, frame.event)
    assert_allclose(plain.contrast({"dose": [1, 2]}, {"dose": 0}).log_hazard_ratio, plain.coef_[1] * np.array([1, 2]))
    for a, b, message in [
        ({"dose": 2}, {"dose": 1}, "depends on 'site'"),
        ({"arm": "high", "agee": 70}, {"arm": "low", "agee": 60}, "no variable 'agee'"),
        ({"arm": "high", "age": 70}, {"arm": "low"}, "Only one of a and b has 'age'"),
        ({"arm": "none"}, {"arm": "low"}, "among the levels"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.contrast(a, b)
