"""A model's fields are what they declare, whatever they are called."""

import jax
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


class Network(models.Model):
    layers: list
    activation: object
    extra: dict
    shape: float = models.parameter(default=1.0, domain="positive")

    def cumulative_at(self, time, X):
        (inner, bias), outer = self.layers
        score = self.extra["squash"](self.activation(X[:, self.extra["columns"]] @ inner + bias) @ outer)
        return time**self.shape * jnp.exp(score)


def network():
    return Network(
        [(np.eye(2), np.zeros(2)), np.array([0.5, -1])], jnp.tanh, {"columns": np.array([1, 0]), "squash": jnp.sin}
    )


def test_a_field_that_declares_nothing_holds_any_pytree(x64):
    X, model = np.array([[0.3, -0.2]]), network()
    expected = np.exp(-2 * np.exp(np.sin(np.tanh(X[:, ::-1]) @ [0.5, -1])))
    for survival in (model.survival([2.0], X), jax.jit(lambda model: model.survival([2.0], X))(model)):
        assert_allclose(survival[0], expected)
    parameters, rebuild = models.unconstrained(model)
    assert sorted(parameters) == ["layers[0][0]", "layers[0][1]", "layers[1]", "shape"]
    slope = jax.grad(lambda parameters: rebuild(parameters).cumulative_hazard([2.0], X)[0, 0])(parameters)
    assert_allclose(slope["shape"], -np.log(expected[0]) * np.log(2))


def test_a_model_without_coefficients_is_fitted_through_its_own_use_of_x():
    class ByGroup(models.Model):
        logs: dict

        def cumulative_at(self, time, X):
            return time * jnp.exp(jnp.where(X[:, 0] > 0, self.logs["both"][1], self.logs["both"][0]))

    data = models.Data([[0.0], [0.0], [1.0], [1.0]], time=[1.0, 3.0, 0.5, 1.5], event=[1, 0, 1, 1])
    assert_allclose(np.exp(models.fit(ByGroup({"both": np.zeros(2)}), data).model.logs["both"]), [1 / 4, 1], rtol=1e-7)


def test_any_real_parameters_rebuild_a_valid_model():
    pieces = models.PiecewiseExponential([0.5], [1.0], [0.5, 2.0])
    parameters, rebuild = models.unconstrained(
        models.SwitchingCovariate(pieces, 0.1, models.UniformCensoring(2.0), 0.5)
    )
    assert sorted(parameters) == ["correlation", "effect", "model.beta", "model.rates", "switch.upper"]
    assert_allclose(rebuild(parameters).correlation, 0.5)
    moved = rebuild({name: values - 9 for name, values in parameters.items()})
    assert_allclose([*moved.model.rates, *moved.model.breakpoints], [0.5 * np.exp(-9), 2 * np.exp(-9), 1])
    assert -1 < moved.correlation < -0.999


def test_settings_and_objects_are_fixed_and_any_number_is_a_parameter():
    class Layer:
        dtype = None

        def apply(self, X):
            return X.sum(axis=1)

    class Wrapping(models.Model):
        level: float
        layer: object
        width: int = 1

        def cumulative_at(self, time, X):
            return time * jnp.exp(self.level + self.layer.apply(X[:, : self.width]))

    model = Wrapping(np.int64(1), Layer())
    assert list(models.unconstrained(model)[0]) == ["level"]
    assert_allclose(model.cumulative_hazard([1.0], [[2.0, 9.0]]), np.exp(3))
