import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import chi2
from sklearn.exceptions import ConvergenceWarning

import hazax
from hazax import CoxPH

PLAIN = "Surv(time, event) ~ "


def test_a_model_of_the_treatment_alone_gives_the_separate_fits(frame):
    model = CoxPH(ties="efron").fit(PLAIN + "site", frame)
    table = hazax.subgroups(model, "site", "arm", data=frame).set_index("subgroup")
    parts = {arm: CoxPH(ties="efron").fit(PLAIN + "site", rows) for arm, rows in frame.groupby("arm")} | {"all": model}
    for arm, part in parts.items():
        expected = [part.n_samples_, part.n_events_, *np.exp([*part.coef_, *part.conf_int_[0]])]
        assert_allclose(
            table.loc[arm, ["n", "events", "hazard_ratio", "lower", "upper"]].astype(float), expected, rtol=1e-7
        )
    coef, weight = np.array([[parts[arm].coef_[0], parts[arm].bse_[0] ** -2] for arm in set(frame.arm)]).T
    cochran = weight @ (coef - np.average(coef, weights=weight)) ** 2
    assert_allclose(table.p_interaction["low"], chi2.sf(cochran, 2), rtol=1e-7)


def test_an_adjusted_analysis_is_the_interaction_model_with_the_same_errors(frame):
    frame.loc[3, "age"] = np.nan
    more = {"sample_weight": "w", "cluster": "id"}
    model = CoxPH().fit(PLAIN + "arm + age + site", frame, **more)
    table = hazax.subgroups(model, "arm", ["site"], data=frame)[2:]
    is_south = frame.site == "south"
    for arm in ("low", "placebo"):
        frame[f"{arm}_north"], frame[f"{arm}_south"] = (
            1.0 * (frame.arm == arm) * ~is_south,
            1.0 * (frame.arm == arm) * is_south,
        )
    by_hand = CoxPH().fit(
        PLAIN + "low_north + placebo_north + low_south + placebo_south + age + strata(site)", frame, **more
    )
    assert table.comparison.tolist() == ["arm: low vs high", "arm: placebo vs high"] * 2
    assert_allclose(table.upper, np.exp(by_hand.conf_int_[:4, 1]), rtol=1e-6)
    contrasts = np.array([[1, 0, -1, 0, 0], [0, 1, 0, -1, 0]])
    gap = contrasts @ by_hand.coef_
    wald = gap @ np.linalg.solve(contrasts @ by_hand.covariance_ @ contrasts.T, gap)
    assert_allclose(table.p_interaction, chi2.sf(wald, 2), rtol=1e-6)


def test_a_subgroup_without_events_in_an_arm_has_no_ratio_and_missing_labels_are_left_out(frame):
    frame.loc[(frame.arm == "low") & (frame.site == "north"), "event"] = 0
    labels = frame.arm.where(frame.id > 1)
    X = (frame[["site"]] == "south").astype(float)
    table = hazax.subgroups(
        CoxPH().fit(X, frame.time, frame.event), "site", {"arm": labels}, X, frame.time, frame.event
    )
    assert table.n.tolist() == [120, *labels.value_counts().sort_index()]
    assert table.hazard_ratio.isna().tolist() == [False, False, True, False]
    rest = frame[labels.isin(["high", "placebo"])]
    by_hand = CoxPH().fit(PLAIN + "site + I(1.0 * (site == 'south') * (arm == 'high')) + strata(arm)", rest)
    assert_allclose(table.p_interaction[1], by_hand.pvalues_[1], rtol=1e-6)


def test_what_has_no_subgroup_analysis_is_refused(frame):
    model = CoxPH().fit(PLAIN + "site + arm * dose", frame)
    for treatment, by, rows, message in [
        ("arm", "site", frame, "one term to itself"),
        ("site", "age", frame, "pd.cut"),
        ("site", "sex", frame, "no column 'sex'"),
        ("site", "arm", frame[1:], "only on the 120 rows"),
    ]:
        with pytest.raises(ValueError, match=message):
            hazax.subgroups(model, treatment, by, data=rows)


def test_an_infinite_ratio_is_left_out_and_a_missing_arm_costs_only_its_own(frame):
    frame["part"] = np.where(frame.index < 4, "tiny", np.where(frame.id % 2, "odd", "even"))
    frame.loc[:3, ["time", "event", "site"]] = [[1, 1, "north"], [2, 1, "north"], [3, 1, "south"], [4, 1, "south"]]
    with pytest.warns(ConvergenceWarning, match="part = tiny"):
        table = hazax.subgroups(CoxPH().fit(PLAIN + "site", frame), "site", "part", data=frame)
    rest = hazax.subgroups(CoxPH().fit(PLAIN + "site", frame[4:]), "site", "part", data=frame[4:])
    assert np.isnan(table.hazard_ratio[3])
    assert_allclose(
        table[["hazard_ratio", "p_interaction"]][1:3], rest[["hazard_ratio", "p_interaction"]][1:], rtol=1e-6
    )

    for lacking, is_blank in [("placebo", [False, True]), ("high", [True, True])]:
        rows = frame[(frame.site == "north") | (frame.arm != lacking)]
        table = hazax.subgroups(CoxPH().fit(PLAIN + "arm", rows), "arm", "site", data=rows)
        assert table.hazard_ratio[4:].isna().tolist() == is_blank
