"""The hazards that have closed forms."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import xlogy

from hazax.arrays import is_traced, namespace
from hazax.checks import Checker, check_choice
from hazax.errors import Status
from hazax.interop.exchange import take_in
from hazax.models.base import Model, predictor
from hazax.models.numerics import log1mexp, normal_hazard, normal_score, where_safe


def _from_zero(function: Callable[[Array], Array], x: Array) -> Array:
    """`function(log x)`, for a function that is 0 at x = 0 and infinite at infinity."""
    return where_safe((x > 0) & (x < jnp.inf), lambda x: function(jnp.log(x)), x, jax.lax.stop_gradient(x))


class ProportionalHazards(Model):
    """Λ(t) = rate · t^shape · exp(xβ): exponential if `shape` is 1, and Weibull otherwise.

    >>> print(ProportionalHazards([0.5], rate=2.0).survival([0.0, 1.0], [[0.0]]).round(4))
    [[1.     0.1353]]
    """

    beta: Any
    rate: Any = 1.0
    shape: Any = 1.0

    def _log_scale(self, X: Array) -> Array:
        return jnp.log(self.rate) + predictor(self.beta, X)

    def cumulative_at(self, time: Array, X: Array) -> Array:
        return _from_zero(lambda log_time: jnp.exp(self._log_scale(X) + self.shape * log_time), time)

    def log_hazard_at(self, time: Array, X: Array) -> Array:
        power = where_safe(time > 0, lambda time: (self.shape - 1) * jnp.log(time), time, _at_zero(self.shape - 1))
        return self._log_scale(X) + jnp.log(self.shape) + power

    def time_at(self, cumulative: Array, X: Array) -> Array:
        return _from_zero(lambda logs: jnp.exp((logs - self._log_scale(X)) / self.shape), cumulative)

    def is_constant(self) -> bool:
        return not is_traced(self.shape) and bool(self.shape == 1)


def _at_zero(power: Array) -> Array:
    """log(0^power)."""
    return xlogy(jax.lax.stop_gradient(power), 0)


class _Family(NamedTuple):
    """The standard error term ε of an AFT model."""

    cumulative: Callable[[Array], Array]
    log_hazard: Callable[[Array], Array]
    inverse: Callable[[Array], Array]


FAMILIES = {
    "lognormal": _Family(normal_hazard, lambda z: normal_hazard(z) - (z**2 + math.log(2 * math.pi)) / 2, normal_score),
    "weibull": _Family(jnp.exp, lambda z: z, jnp.log),
    "loglogistic": _Family(jax.nn.softplus, lambda z: z - jax.nn.softplus(z), lambda total: total + log1mexp(total)),
}


class AFT(Model):
    """log T = intercept + xβ + σε, with ε normal, extreme-value or logistic. A positive β lengthens life."""

    STATIC = ("family",)
    beta: Any
    family: str
    intercept: Any = 0.0
    sigma: Any = 1.0

    def check(self, checker: Checker, n_columns: int | None = None) -> None:
        check_choice("family", self.family, FAMILIES)
        super().check(checker, n_columns)

    def _error(self, log_time: Any, X: Array) -> Array:
        return (log_time - self.intercept - predictor(self.beta, X)) / self.sigma

    def cumulative_at(self, time: Array, X: Array) -> Array:
        return _from_zero(lambda log_time: FAMILIES[self.family].cumulative(self._error(log_time, X)), time)

    def log_hazard_at(self, time: Array, X: Array) -> Array:
        def after_zero(time: Array) -> Array:
            return FAMILIES[self.family].log_hazard(self._error(jnp.log(time), X)) - jnp.log(time)

        at_zero = -jnp.inf if self.family == "lognormal" else self._error(0, X) + _at_zero(1 / self.sigma - 1)
        return where_safe(time > 0, after_zero, time, at_zero) - jnp.log(self.sigma)

    def time_at(self, cumulative: Array, X: Array) -> Array:
        def inside(total: Array) -> Array:
            return jnp.exp(self.intercept + predictor(self.beta, X) + self.sigma * FAMILIES[self.family].inverse(total))

        return where_safe((cumulative > 0) & (cumulative < jnp.inf), inside, cumulative, cumulative)


class PiecewiseExponential(Model):
    """The hazard is rates[j] · exp(xβ) on [τⱼ, τⱼ₊₁), where τ₀ = 0 and the `breakpoints` are τ₁, τ₂, ..."""

    beta: Any
    breakpoints: Any
    rates: Any

    def check(self, checker: Checker, n_columns: int | None = None) -> None:
        super().check(checker, n_columns)
        if len(self.rates) != len(self.breakpoints) + 1:
            raise ValueError(
                f"rates has {len(self.rates)} values, but {len(self.breakpoints)} breakpoints make "
                f"{len(self.breakpoints) + 1} intervals. Give a rate for each."
            )
        points = take_in(self.breakpoints)
        ok = namespace(points).diff(points, prepend=np.zeros(1, points.dtype)) > 0
        checker.require(ok, points, "breakpoints", "must increase", "Sort them, without repeats.", Status.BAD_PARAMETER)

    def _table(self) -> tuple[Array, Array]:
        """Where each interval begins, and the baseline's cumulative hazard there."""
        begins = jnp.pad(self.breakpoints, (1, 0))
        return begins, jnp.pad(jnp.cumsum(self.rates[:-1] * jnp.diff(begins)), (1, 0))

    def cumulative_at(self, time: Array, X: Array) -> Array:
        (begins, totals), j = self._table(), _interval(self.breakpoints, time)

        def finite(time: Array) -> Array:
            return (totals[j] + self.rates[j] * (time - begins[j])) * jnp.exp(predictor(self.beta, X))

        return where_safe(time < jnp.inf, finite, time, jnp.inf)

    def log_hazard_at(self, time: Array, X: Array) -> Array:
        return jnp.log(self.rates)[_interval(self.breakpoints, time)] + predictor(self.beta, X)

    def time_at(self, cumulative: Array, X: Array) -> Array:
        def finite(cumulative: Array) -> Array:
            (begins, totals), baseline = self._table(), cumulative * jnp.exp(-predictor(self.beta, X))
            j = _interval(totals[1:], baseline)
            return begins[j] + (baseline - totals[j]) / self.rates[j]

        return where_safe(cumulative < jnp.inf, finite, cumulative, jnp.inf)

    def knots(self) -> list[Array]:
        return [self.breakpoints]

    def is_constant(self) -> bool:
        return len(self.rates) == 1


def _interval(edges: Array, values: Array) -> Array:
    return jnp.searchsorted(edges, values, "right", method="scan_unrolled")


class UniformCensoring(Model):
    """Uniform from 0 to `upper`."""

    upper: Any

    def cumulative_at(self, time: Array, X: Array) -> Array:
        return where_safe(time < self.upper, lambda time: -jnp.log1p(-time / self.upper), time, jnp.inf, 0)

    def time_at(self, cumulative: Array, X: Array) -> Array:
        return -self.upper * jnp.expm1(-cumulative)

    def knots(self) -> list[Array]:
        return [self.upper[None]]


class ExponentialCensoring(Model):
    """Exponential with this `mean`."""

    mean: Any

    def cumulative_at(self, time: Array, X: Array) -> Array:
        return time / self.mean

    def time_at(self, cumulative: Array, X: Array) -> Array:
        return cumulative * self.mean

    def is_constant(self) -> bool:
        return True
