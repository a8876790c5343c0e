"""A model's fields are what they declare, whatever they are called."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from hazax import models


class Exponential(models.Model):
    slopes: np.ndarray = models.coefficients()
    speed: float = models.parameter(default=1.0, domain="positive", intercept_of="slopes")

    def cumulative_at(self, time, X):
        return self.speed * time * jnp.exp(X @ self.slopes)


def test_a_users_model_is_fitted_to_the_closed_form():
    """Each group's rate is its events over its time at risk."""
    data = models.Data([[0.0], [0.0], [1.0], [1.0]], time=[1.0, 3.0, 0.5, 1.5], event=[1, 0, 1, 1])
    result = models.fit(Exponential([0.0]), data)
    assert result.names == ("slopes[0]", "log(speed)")
    assert_allclose([result.model.speed, result.model.slopes[0]], [1 / 4, np.log(4)], rtol=1e-7)


def test_the_declarations_are_enforced():
    with pytest.raises(ValueError, match="speed must be positive"):
        Exponential([0.0], -1.0)
    with pytest.raises(ValueError, match="slopes of Exponential has 2 coefficients, but X has 1"):
        Exponential([0.0, 1.0]).survival([1.0], [[0.0]])


def test_a_field_that_declares_nothing_is_one_real_number():
    class Plain(models.Model):
        rate: float

        def cumulative_at(self, time, X):
            return jnp.exp(self.rate) * time

    assert Plain(-1.0).rate == -1
    with pytest.raises(ValueError, match=r"rate must be one number.*models.coefficients"):
        Plain([1.0, 2.0])
