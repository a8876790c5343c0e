import numpy as np
import pandas as pd
import reference
from numpy.testing import assert_allclose

from hazax import PenalizedCoxPH, PenalizedCoxPHCV, plot

AWKWARD = [r"$\frac$", "_hidden", "<b>"]


def legend_of(ax):
    ax.figure.canvas.draw()  # text that was taken for mathematics would raise here
    return [text.get_text() for text in ax.get_legend().get_texts()]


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
