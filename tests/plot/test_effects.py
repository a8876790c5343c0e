import numpy as np
import pytest
from drawn import band_at, legend_of
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning

import hazax
from hazax import CoxPH, KaplanMeier, plot


def row_names(ax):
    return [label.get_text().strip() for label in ax.get_yticklabels()]


def test_a_forest_has_reference_levels_and_the_chosen_terms(frame):
    model = CoxPH().fit("Surv(time, event) ~ age + dose + C(differ)", frame.assign(differ=1.0 + frame.id % 3))
    ax = plot.forest(model, terms=["differ", "age"])
    assert row_names(ax) == ["differ: 1", "differ: 2 vs 1", "differ: 3 vs 1", "age"]
    assert_allclose(ax.lines[1].get_xdata(), [1, *model.hazard_ratios_[[2, 3, 0]]])
    assert_allclose([line[:, 0] for line in ax.collections[0].get_segments()[1:]], np.exp(model.conf_int_[[2, 3, 0]]))
    assert ax.texts[1].get_text() == "reference"
    with pytest.raises(ValueError, match="no term or variable 'sex'"):
        plot.forest(model, terms="sex")


def test_an_infinite_ratio_does_not_set_the_scale(frame):
    with pytest.warns(ConvergenceWarning):
        model = CoxPH().fit("Surv(time, event) ~ age + spared", frame.assign(spared=(frame.event == 0) * 1))
    low, high = plot.forest(model).get_xlim()
    assert 0.9 < low < 1 < high < 1.2


def test_a_subgroup_forest_draws_its_table(frame):
    table = hazax.subgroups(CoxPH().fit("Surv(time, event) ~ site", frame), "site", "arm", data=frame)
    ax = plot.subgroups(table)
    assert row_names(ax) == ["Overall", "arm", "high", "low", "placebo"]
    assert_allclose(np.delete(ax.lines[1].get_xdata(), 1), table.hazard_ratio)
    texts = [text.get_text() for text in ax.texts]
    assert texts[:10] == ["n", *map(str, table.n), "Events", *map(str, table.events)]
    assert texts[-2:] == ["Interaction p", f"{table.p_interaction[1]:.3f}"]


def test_an_estimate_is_drawn_along_time_with_a_curve_for_each_setting(frame):
    model = CoxPH().fit("Surv(time, event) ~ site + age", frame)
    survival = model.estimate("survival", frame, times=[8, 2, 4], by={"site": ["north", "south"]})
    ax = plot.estimate(survival)
    assert (legend_of(ax), ax.get_ylabel()) == (["site = north", "site = south"], "Survival")
    assert_allclose(ax.lines[1].get_xydata().T, [[2, 4, 8], survival.value[1, [1, 2, 0]]])
    assert_allclose(band_at(ax.collections[1], 8), np.array(survival.interval())[:, 1, 0])
    ax = plot.estimate(survival[1] - survival[0])
    assert (ax.get_ylabel(), ax.lines[1].get_ydata()[0]) == ("Difference in survival", 0)


def test_a_dose_response_has_the_limits_of_the_log_ratio(frame):
    effect = CoxPH().fit("Surv(time, event) ~ ns(age, 2)", frame).effect("age", [45, 50, 60, 70, 75], reference=60)
    ax = plot.estimate(effect.exp())
    assert (ax.get_xlabel(), ax.get_ylabel(), ax.get_yscale()) == ("age", "Hazard ratio", "log")
    assert_allclose(ax.lines[0].get_ydata(), np.exp(effect.value))
    assert_allclose(band_at(ax.collections[0], 75), np.exp(effect.interval())[:, -1])
    assert_allclose(effect.exp().table().p, effect.table().p)


def test_a_few_values_are_drawn_as_a_forest(frame):
    means = KaplanMeier().fit("Surv(time, event) ~ site", frame).estimate("restricted_mean", frame, times=[10])
    ax = plot.estimate(means)
    assert (row_names(ax), ax.get_xlabel()) == (["site = north", "site = south"], "Restricted mean, time = 10")
    assert_allclose(ax.lines[0].get_xdata(), means.value[:, 0])
    assert_allclose(plot.estimate(means[1, 0] - means[0, 0]).lines[1].get_xdata(), np.diff(means.value[:, 0]))


@pytest.mark.parametrize("transform", ["km", "rank", "log"])
def test_schoenfeld_residuals_are_drawn_on_the_tests_scale(frame, transform):
    ax = plot.schoenfeld(CoxPH().fit("Surv(time, event) ~ age", frame), data=frame, transform=transform)
    curve = KaplanMeier().fit(frame.time, frame.event)
    scale = {
        "km": 1 - curve.predict_survival(frame.time - 0.5)[0][0],
        "rank": frame.time.rank(),
        "log": np.log(frame.time),
    }
    x, times = ax.lines[0].get_xdata(), frame.time[frame.event == 1]
    assert np.ptp(x - np.asarray(scale[transform])[frame.event == 1]) < 1e-12
    labels = [float(label.get_text()) for label in ax.get_xticklabels()]
    assert len(labels) > 2
    assert_allclose(ax.get_xticks(), np.interp(labels, np.sort(times), np.sort(x)))


@pytest.mark.parametrize("cause", [None, 1])
def test_a_smooth_calibration_curve_finds_a_known_distortion(cause):
    rng, n = np.random.default_rng(0), 3000
    rate = 0.3 * rng.lognormal(0, 0.7, n)
    time, other = rng.exponential(1 / rate), rng.exponential(4, n)
    event = np.where(time < other, 1, 2 if cause else 0)
    truth = rate / (rate + 0.25) * -np.expm1(-rate - 0.25) if cause else np.exp(-rate)
    curve = hazax.calibration_curve(truth**2, np.minimum(time, other), event, 1, cause=cause)
    ax = plot.calibration(curve)
    predicted, observed = ax.lines[0].get_data()
    assert_allclose(observed, curve.value)
    assert (abs(observed - np.sqrt(predicted)) < 3 * curve.se).all()
    assert np.median(curve.se) < 0.03
    assert ax.get_xlim() == ax.get_ylim()


def test_the_levels_of_a_factor_are_not_joined(frame):
    effect = CoxPH().fit("Surv(time, event) ~ C(ward)", frame.assign(ward=frame.id % 6)).effect("ward")
    assert row_names(plot.estimate(effect)) == [f"ward = {number}" for number in range(6)]
