"""A lane that fails spoils the gradient of whatever reads it, and of nothing else."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose

from hazax import cox, metrics, models, risk_sets

DATA = reference.sample(0, 30, 1, tied=False)
RISK, X, SEPARATED = risk_sets(DATA.time, DATA.event), DATA.X, -DATA.time[:, None]
ONES, NEGATIVE = np.ones(30), -np.ones(30)


def weibull_fit(scale, event):
    return models.fit(models.ProportionalHazards([0.0]), models.Data(scale * X, DATA.time, event)).estimates[0]


LANES = {
    "separation": (lambda scale, X: cox.fit(scale * X, RISK).coef[0], X, SEPARATED),
    "missing X": (lambda penalty, X: cox.fit(X, RISK, penalty=penalty).covariance[0, 0], X, X * np.nan),
    "bad time": (lambda scale, time: cox.loss(scale * X, time, DATA.event), DATA.time, NEGATIVE),
    "bad weights": (lambda scale, w: cox.log_likelihood(scale * X, RISK, weights=w), ONES, np.r_[np.nan, ONES[1:]]),
    "bad metric": (lambda s, event: metrics.brier_score(s * ONES / 2, DATA.time, event, 0.5)[0], DATA.event, 2 * ONES),
    "no events": (weibull_fit, DATA.event, ~ONES.astype(bool)),
}


@pytest.mark.parametrize("name", LANES)
def test_a_lane_that_is_not_read(name, x64):
    function, good, bad = LANES[name]

    @jax.jit
    def slope(shared, lane):
        return jax.grad(lambda shared: jax.vmap(function, (None, 0))(shared, np.stack([good, bad]))[lane])(shared)

    forward = jax.jit(function)
    assert_allclose(slope(1.0, 0), (forward(1 + 1e-4, good) - forward(1 - 1e-4, good)) / 2e-4, rtol=1e-4)
    assert np.isnan(slope(1.0, 1))


def test_second_derivatives_pass_the_gates(x64):
    """The coefficient is b / scale."""
    lanes = jax.jit(lambda scale: jax.vmap(lambda X: cox.fit(scale * X, RISK).coef[0])(np.stack([X, SEPARATED]))[0])
    assert_allclose(jax.hessian(lanes)(1.0), 2 * lanes(1.0), rtol=1e-6)


@pytest.mark.parametrize(
    "first",
    [
        lambda X: cox.cross_validate(
            X,
            RISK,
            np.stack([np.arange(30) < 20, ~DATA.event & (np.arange(30) < 20)]),
            np.stack([np.arange(30) >= 20] * 2),
            [0.0],
        ).coefs[0, 0, 0],
        lambda X: cox.screen(jnp.column_stack([X, X * SEPARATED / X]), RISK).coef[0],
    ],
    ids=["folds", "candidates"],
)
def test_a_failed_fit_within_one_call(first, x64):
    value, slope = jax.value_and_grad(lambda scale: first(scale * X))(1.0)
    assert_allclose(slope, -value, rtol=1e-6)


def test_a_failed_fit_that_is_stacked_and_not_read(x64):
    def first(scale):
        return jnp.stack([cox.fit(scale * lane, RISK).coef for lane in (X, SEPARATED)])[0, 0]

    assert_allclose(jax.grad(first)(1.0), -first(1.0), rtol=1e-6)
