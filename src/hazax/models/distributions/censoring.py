"""Times that ignore the covariates, for censoring and entry."""

import jax.numpy as jnp
from jax import Array

from hazax._core.roles import AnyArray
from hazax.models.base import Model
from hazax.models.fields import parameter
from hazax.models.numerics import (
    failed_share,
    where_safe,
)


class UniformCensoring(Model):
    """A time that is uniform, whatever the covariates.

    Args:
        upper: the latest time. The earliest is 0.

    Example:
        >>> from hazax import models
        >>> print(models.UniformCensoring(4.0).survival([1.0], [[]]).round(4))
        [[0.75]]
    """

    upper: AnyArray = parameter(domain="positive")

    def cumulative_at(self, time: Array, X: Array) -> Array:
        return where_safe(time < self.upper, lambda time: -jnp.log1p(-time / self.upper), time, jnp.inf, 0)

    def time_at(self, cumulative: Array, X: Array) -> Array:
        return self.upper * failed_share(cumulative)

    def knots(self) -> list[Array]:
        return [self.upper[None]]


class ExponentialCensoring(Model):
    """A time that is exponential, whatever the covariates.

    Args:
        mean: its expectation.

    Example:
        >>> from hazax import models
        >>> print(models.ExponentialCensoring(4.0).cumulative_hazard([1.0], [[]]))
        [[0.25]]
    """

    mean: AnyArray = parameter(domain="positive")

    def cumulative_at(self, time: Array, X: Array) -> Array:
        return where_safe(time < jnp.inf, lambda time: time / self.mean, time, jnp.inf)

    def time_at(self, cumulative: Array, X: Array) -> Array:
        return where_safe(cumulative < jnp.inf, lambda total: total * self.mean, cumulative, jnp.inf)

    def is_constant(self) -> bool:
        return True
