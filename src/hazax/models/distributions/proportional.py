"""Proportional hazards on a Weibull or a Gompertz baseline."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from hazax._core.roles import AnyArray
from hazax.interop.exchange import take_in
from hazax.models.base import Model, predictor
from hazax.models.fields import coefficients, parameter
from hazax.models.numerics import (
    exponential_remainder,
    log_power,
    of_log,
    where_safe,
)


class ProportionalHazards(Model):
    """Λ(t) = rate · t^shape · exp(xβ): exponential if `shape` is 1, and Weibull otherwise.

    Args:
        beta: (p,) the coefficients. An empty list ignores X.
        rate: the cumulative hazard at t = 1 and x = 0.
        shape: the power of time.

    Example:
        >>> from hazax import models
        >>> model = models.ProportionalHazards([0.5], rate=2.0)
        >>> print(model.survival([0.0, 1.0], [[0.0]]).round(4))
        [[1.     0.1353]]
    """

    POINTWISE = True
    beta: AnyArray = coefficients()
    rate: AnyArray = parameter(default=1.0, domain="positive", intercept_of="beta", by_stratum=True)
    shape: AnyArray = parameter(default=1.0, domain="positive", by_stratum=True)

    def _log_scale(self, X: Array) -> Array:
        return jnp.log(self.rate) + predictor(self.beta, X)

    def cumulative_at(self, time: Array, X: Array) -> Array:
        return of_log(lambda log_time: jnp.exp(self._log_scale(X) + self.shape * log_time), time)

    def log_hazard_at(self, time: Array, X: Array) -> Array:
        power = of_log(lambda log_time: (self.shape - 1) * log_time, time, log_power(time, self.shape - 1))
        return self._log_scale(X) + jnp.log(self.shape) + power

    def time_at(self, cumulative: Array, X: Array) -> Array:
        return of_log(lambda logs: jnp.exp((logs - self._log_scale(X)) / self.shape), cumulative)

    def is_constant(self) -> Any:
        return (take_in(self.shape) == 1).all()


class Gompertz(Model):
    """The hazard is rate · exp(shape · t) · exp(xβ). With a negative `shape`, some never have the event.

    Args:
        beta: (p,) the coefficients. An empty list ignores X.
        rate: the hazard at t = 0 and x = 0.
        shape: the growth of the log hazard in a unit of time.

    Example:
        >>> from hazax import models
        >>> print(models.Gompertz([], rate=2.0, shape=0.1).hazard([0.0, 1.0]).round(4))
        [[2.     2.2103]]

    References:
        Gompertz (1825), Philosophical Transactions of the Royal Society 115, 513–583.
    """

    POINTWISE = True
    beta: AnyArray = coefficients()
    rate: AnyArray = parameter(default=1.0, domain="positive", intercept_of="beta", by_stratum=True)
    shape: AnyArray = parameter(default=0.0, by_stratum=True)

    def _log_scale(self, X: Array) -> Array:
        return jnp.log(self.rate) + predictor(self.beta, X)

    def cumulative_at(self, time: Array, X: Array) -> Array:
        scale = jnp.exp(self._log_scale(X))
        for_ever = where_safe(self.shape < 0, lambda shape: -scale / shape, self.shape, jnp.inf, -1)
        return where_safe(
            time < jnp.inf, lambda time: scale * time * exponential_remainder(self.shape * time, 1), time, for_ever, 0
        )

    def log_hazard_at(self, time: Array, X: Array) -> Array:
        growth = where_safe(time < jnp.inf, lambda time: self.shape * time, time, log_power(time, self.shape))
        return self._log_scale(X) + growth

    def time_at(self, cumulative: Array, X: Array) -> Array:
        def reached(plain: Array) -> Array:
            growth = self.shape * plain
            series = 1 - growth * (1 / 2 - growth * (1 / 3 - growth / 4))
            return plain * where_safe(jnp.abs(growth) > 1e-4, lambda growth: jnp.log1p(growth) / growth, growth, series)

        plain = jnp.where(cumulative < jnp.inf, cumulative, 0) * jnp.exp(-self._log_scale(X))
        return where_safe((cumulative < jnp.inf) & (self.shape * plain > -1), reached, plain, jnp.inf, 0)

    def is_constant(self) -> Any:
        return (take_in(self.shape) == 0).all()
