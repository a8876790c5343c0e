import numpy as np
import pandas as pd
import pytest
import reference
from drawn import legend_of
from numpy.testing import assert_allclose

from hazax import (
    AalenJohansen,
    AFTRegression,
    CoxPH,
    FineGray,
    KaplanMeier,
    MultiStateCox,
    PenalizedCoxPH,
    PenalizedCoxPHCV,
    metrics,
    plot,
)

AWKWARD = [r"$\frac$", "_hidden", "<b>"]


def test_a_path_draws_each_coefficient_under_its_own_name():
    data = reference.sample(0, 80)
    path = PenalizedCoxPH().path(pd.DataFrame(data.X, columns=AWKWARD), data.time, data.event)
    ax = plot.path(path)
    assert sorted(legend_of(ax)) == sorted(AWKWARD)
    assert_allclose(ax.lines[0].get_xydata(), np.c_[path.alphas, path.coefs[:, 0]])


def test_the_cv_curve_marks_the_choice():
    data = reference.sample(0, 80)
    model = PenalizedCoxPHCV(n_alphas=20).fit(data.X, data.time, data.event)
    curve, mark = plot.cv(model).lines
    assert_allclose(curve.get_ydata()[::-1], model.cv_results_["mean_score"])
    assert mark.get_xdata()[0] == model.alpha_


def test_curves_show_the_estimate_and_the_numbers_at_risk():
    data = reference.sample(0, 90)
    model = KaplanMeier().fit(data.time, data.event, np.resize(AWKWARD, 90))
    ax = plot.curves(model)
    assert legend_of(ax) == model.groups_
    times, heights = ax.lines[1].get_data()
    assert_allclose(heights, model.predict_survival(times)[0][1])
    assert times[-1] == data.time[2::3].max()
    assert [text.get_text() for text in ax.texts[:3]] == ["At risk", model.groups_[0], "30"]


@pytest.mark.parametrize(("estimator", "bands"), [(CoxPH(), 2), (PenalizedCoxPH(), 0), (AFTRegression(), 2)])
def test_a_regression_has_a_curve_for_each_row(estimator, bands):
    data = reference.sample(0, 90)
    ax = plot.curves(estimator.fit(data.X, data.time, data.event), data.X[:2], labels=AWKWARD[:2])
    assert (legend_of(ax), len(ax.collections)) == (AWKWARD[:2], bands)


def test_cumulative_incidence_has_a_line_for_each_cause():
    data = reference.sample(0, 90)
    cause = data.event * (1 + np.arange(90) % 2)
    assert legend_of(plot.cumulative_incidence(AalenJohansen().fit(data.time, cause))) == ["cause 1", "cause 2"]
    for model, count in [(FineGray(), 2), (MultiStateCox(), 4)]:
        assert len(legend_of(plot.cumulative_incidence(model.fit(data.X, data.time, cause), data.X[:2]))) == count


def test_the_diagnostic_figures_draw_the_models_numbers():
    data = reference.sample(0, 90)
    arrays = (pd.DataFrame(data.X, columns=AWKWARD), data.time, data.event)
    model = CoxPH().fit(*arrays)
    ax = plot.forest(model)
    ax.figure.canvas.draw()
    assert_allclose(ax.lines[1].get_xdata(), model.hazard_ratios_)
    assert [label.get_text() for label in ax.get_yticklabels()] == AWKWARD
    ax = plot.schoenfeld(model, *arrays, column=AWKWARD[0])
    assert legend_of(ax) == ["Smoothed", "Constant estimate"]
    assert_allclose(
        ax.lines[0].get_xydata().T, [data.time[data.event], model.residuals(*arrays, kind="scaled_schoenfeld")[:, 0]]
    )
    bins = metrics.calibration(model.predict_survival(arrays[0], 3)[0], *arrays[1:], 3, n_bins=3)
    assert_allclose(plot.calibration(bins).containers[0][0].get_xydata().T.astype(float), bins[:2])


def test_a_long_curve_is_drawn_with_the_steps_that_can_be_seen():
    rng = np.random.default_rng(0)
    model = KaplanMeier().fit(rng.exponential(size=60_000), rng.random(60_000) < 0.7)
    ((survival,), times), (x, y) = model.predict_survival(), plot.curves(model, level=None).lines[0].get_data()
    assert len(x) < len(times) / 4
    assert_allclose(y[np.searchsorted(x, times, "right") - 1], survival, atol=1e-4, rtol=0)


def test_a_figure_says_what_it_cannot_draw(frame):
    gray, curve = FineGray().fit("Surv(time, event) ~ age", frame), KaplanMeier().fit(frame.time, frame.event)
    with pytest.raises(TypeError, match=r"plot\.cumulative_incidence"):
        plot.curves(gray, frame[:1])
    for figure in (plot.cumulative_incidence, plot.schoenfeld, plot.cv, plot.path, plot.calibration):
        with pytest.raises(TypeError, match="cannot draw a KaplanMeier"):
            figure(curve)
    with pytest.raises(ValueError, match="Leave X out"):
        plot.curves(curve, frame[:1])
