"""A model with parameters for each row is, row by row, the model that has that row's."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from hazax import models

X = np.array([[0.2, -1.0], [1.0, 0.5], [-0.4, 0.1]])
VALUES = np.array([0.6, 1.0, 1.7])
PH = models.ProportionalHazards


def pair(value):
    return np.stack([value, 1 / value], axis=-1)


BUILDERS = {
    "weibull": lambda v: PH(pair(v), v, 1 / v),
    "cure": lambda v: models.MixtureCure(models.PiecewiseExponential([], pair(v)[..., :1], pair(v)), pair(v), v),
    "causes": lambda v: models.CompetingRisks([models.AFT([], "lognormal", v), models.UniformCensoring(9 * v)]),
    "states": lambda v: models.MultiState({(0, 1): PH([0.1, 0.2], v), (1, 2): PH([], 0.5)}),
    "switch": lambda v: models.SwitchingCovariate(PH([0.1, 0.2], v), -v, models.ExponentialCensoring(v), 0.6),
}


@pytest.mark.parametrize("build", BUILDERS.values(), ids=BUILDERS)
def test_each_row_has_its_own_curve_draw_and_likelihood(build):
    def answers(values):
        data = build(values).sample(0, X, models.ExponentialCensoring(4 * values), dependence=0.3, max_time=[9, 8, 7])
        likelihood = build(values[data.subject_id] if values.ndim else values).log_likelihood(data)
        found = (build(values).survival([0.5, 2], X), data.time, data.event, data.subject_id, likelihood)
        return [np.reshape(part, (3, -1)) for part in found]

    by_row = answers(VALUES)
    for row, value in enumerate(VALUES):
        for got, wanted in zip(by_row, answers(value), strict=True):
            assert_allclose(got[row], wanted[row], rtol=1e-10)


def test_a_networks_columns_need_no_x_and_an_overflow_is_no_error(x64):
    data = models.Data(None, [1.0, 2.0, 3.0], [1, 0, 1], weights=[1, 1, 0])
    assert_allclose(PH(None, VALUES[:, None]).quantile(0.5), np.log(2) / VALUES)
    slope = jax.grad(lambda rate: PH([], rate).log_likelihood(data).sum())(np.array([0.5, 1, np.nan]))
    assert_allclose(slope, [1, -2, 0])
    assert np.isnan(PH([], [1, np.inf, 0]).log_likelihood(data)).tolist() == [False, True, False]
    with pytest.raises(ValueError, match="the parameters are finite"):
        PH([], [1, np.inf]).survival([1.0])
    with pytest.raises(ValueError, match=r"rate has shape \(2,\), but there are 3 rows"):
        PH([], [1, 2]).log_likelihood(data)
    with pytest.raises(ValueError, match="nothing to fit"):
        models.fit(PH([], VALUES), data)
    assert_allclose(models.censoring_for(PH([], [2, 2]), 0.5, kind=models.ExponentialCensoring).mean, 0.5, rtol=0.01)


def test_a_bad_row_spoils_no_other_and_a_shared_overflow_gives_a_nan_loss():
    curves = jax.jit(lambda rate: PH([], rate).survival([1.0]))(np.array([1, np.inf, -2]))
    assert_allclose(curves[:, 0], [np.exp(-1), np.nan, np.nan])
    data = models.Data(None, [1.0, 2.0], [1, 0], weights=[1, 0])
    assert_allclose(PH([], [1, -1]).log_likelihood(data), [-1, 0])
    with pytest.raises(ValueError, match="row 0"):
        PH([], [-1, 1]).log_likelihood(data)
    assert np.isnan(jax.tree.map(lambda value: value * np.inf, PH([], 1.0)).log_likelihood(data)[0])
    assert PH([]).sample(0, censoring=models.ExponentialCensoring(VALUES)).time.shape == (3,)
