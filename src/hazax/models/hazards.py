"""The hazards that have closed forms."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.nn import softplus

from hazax._core.arrays import namespace
from hazax._core.checks import Checker, check_choice
from hazax._core.roles import AnyArray
from hazax.errors import Status
from hazax.interop.exchange import take_in
from hazax.models.base import Model, predictor
from hazax.models.data import Data
from hazax.models.fields import Holds, coefficients, holding, parameter
from hazax.models.numerics import (
    failed_share,
    log1mexp,
    normal_hazard,
    normal_log_density,
    normal_score,
    where_safe,
)
from hazax.risk.slots import same_time_range


def _of_log(function: Callable[[Array], Array], x: Array, at_ends: Any = None) -> Array:
    """`function(log x)`; where x is 0 or infinite, `at_ends`, or else x itself."""
    at_ends = jax.lax.stop_gradient(x) if at_ends is None else at_ends
    return where_safe((x > 0) & (x < jnp.inf), lambda x: function(jnp.log(x)), x, at_ends)


def _log_power(x: Array, power: Array) -> Array:
    """log(x^power) where x is 0 or infinite."""
    return jax.lax.stop_gradient(jnp.where(power == 0, 0, jnp.where(x == 0, -power, power) * jnp.inf))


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
    shape: AnyArray = parameter(default=1.0, domain="positive")

    def _log_scale(self, X: Array) -> Array:
        return jnp.log(self.rate) + predictor(self.beta, X)

    def cumulative_at(self, time: Array, X: Array) -> Array:
        return _of_log(lambda log_time: jnp.exp(self._log_scale(X) + self.shape * log_time), time)

    def log_hazard_at(self, time: Array, X: Array) -> Array:
        power = _of_log(lambda log_time: (self.shape - 1) * log_time, time, _log_power(time, self.shape - 1))
        return self._log_scale(X) + jnp.log(self.shape) + power

    def time_at(self, cumulative: Array, X: Array) -> Array:
        return _of_log(lambda logs: jnp.exp((logs - self._log_scale(X)) / self.shape), cumulative)

    def is_constant(self) -> Any:
        return (take_in(self.shape) == 1).all()


class _Family(NamedTuple):
    """The standard error term ε of an AFT model."""

    cumulative: Callable[[Array], Array]
    log_hazard: Callable[[Array, Array], Array]
    """Given the cumulative hazard too."""
    inverse: Callable[[Array], Array]


FAMILIES = {
    "lognormal": _Family(normal_hazard, lambda z, total: total + normal_log_density(z), normal_score),
    "weibull": _Family(jnp.exp, lambda z, total: z, jnp.log),
    "loglogistic": _Family(softplus, lambda z, total: z - total, lambda total: total + log1mexp(total)),
}


class AFT(Model):
    """log T = intercept + xβ + σε, with ε normal, extreme-value or logistic. A positive β lengthens life.

    Args:
        beta: (p,) the coefficients. An empty list ignores X.
        family: "weibull", "lognormal" or "loglogistic".
        intercept: of the log time.
        sigma: the scale of ε.

    Example:
        >>> from hazax import models
        >>> print(models.AFT([0.5], "lognormal").quantile(0.5, [[2.0]]).round(4))
        [2.7183]
    """

    POINTWISE = True
    beta: AnyArray = coefficients()
    family: str = holding(Holds.STATIC)
    intercept: AnyArray = parameter(default=0.0, intercept_of="beta")
    sigma: AnyArray = parameter(default=1.0, domain="positive", by_stratum=True)

    def check(self, checker: Checker, n_columns: int | None = None) -> None:
        check_choice("family", self.family, FAMILIES)
        super().check(checker, n_columns)

    def _error(self, log_time: Any, X: Array) -> Array:
        return (log_time - self.intercept - predictor(self.beta, X)) / self.sigma

    def _hazards(self, time: Array, X: Array) -> tuple[Array, Array]:
        """The log hazard and the cumulative one, which share their costly part."""
        family, inside = FAMILIES[self.family], (time > 0) & (time < jnp.inf)
        log_time = jnp.log(jnp.where(inside, time, 1))
        total = family.cumulative(error := jnp.where(inside, self._error(log_time, X), 0))
        # Near 0 the log-logistic has the Weibull's hazard, and far out only the Weibull's does not vanish.
        as_weibull = (self.family == "weibull") | ((self.family == "loglogistic") & (time == 0))
        at_ends = jnp.where(as_weibull, self._error(0, X) + _log_power(time, 1 / self.sigma - 1), -jnp.inf)
        log_hazard = jnp.where(inside, family.log_hazard(error, total) - log_time, at_ends) - jnp.log(self.sigma)
        return log_hazard, jnp.where(inside, total, jax.lax.stop_gradient(time))

    def cumulative_at(self, time: Array, X: Array) -> Array:
        return self._hazards(time, X)[1]

    def log_hazard_at(self, time: Array, X: Array) -> Array:
        return self._hazards(time, X)[0]

    def at_exit(self, data: Data) -> tuple[Array, Array]:
        return self._hazards(data.time, data.X)

    def time_at(self, cumulative: Array, X: Array) -> Array:
        def inside(total: Array) -> Array:
            return jnp.exp(self.intercept + predictor(self.beta, X) + self.sigma * FAMILIES[self.family].inverse(total))

        return where_safe((cumulative > 0) & (cumulative < jnp.inf), inside, cumulative, cumulative)


class PiecewiseExponential(Model):
    """The hazard is rates[j] · exp(xβ) on (τⱼ, τⱼ₊₁], where τ₀ = 0 and the `breakpoints` are τ₁, τ₂, ...

    Breakpoints are not trained: they have no derivative, and are no leaf of the pytree.

    Args:
        beta: (p,) the coefficients. An empty list ignores X.
        breakpoints: (k,) positive and increasing.
        rates: (k + 1,) the hazard in each interval at x = 0.

    Example:
        >>> from hazax import models
        >>> print(models.PiecewiseExponential([], [1.0], [0.5, 2.0]).cumulative_hazard([1.0, 2.0], [[]]))
        [[0.5 2.5]]
    """

    POINTWISE = True
    beta: AnyArray = coefficients()
    breakpoints: AnyArray = parameter(domain="positive", vector=True, pinned=True)
    rates: AnyArray = parameter(domain="positive", vector=True, intercept_of="beta", by_stratum=True)

    def check(self, checker: Checker, n_columns: int | None = None) -> None:
        super().check(checker, n_columns)
        n_rates, n_points = self.rates.shape[-1], self.breakpoints.shape[-1]
        if n_rates != n_points + 1:
            raise ValueError(
                f"rates has {n_rates} values, but {n_points} breakpoints make {n_points + 1} intervals. "
                "Give a rate for each."
            )
        points = take_in(self.breakpoints)
        ok = namespace(points).diff(points, prepend=0) > 0
        checker.require(ok, points, "breakpoints", "must increase", "Sort them, without repeats.", Status.BAD_PARAMETER)

    def _ends(self) -> Array:
        return jax.lax.stop_gradient(jnp.asarray(self.breakpoints, self.rates.dtype))

    def _piece(self, time: Array) -> Array:
        """A time that passes a breakpoint only by rounding is on it."""
        ends = self._ends()
        return _interval(same_time_range(ends, jnp.pad(ends, (1, 0)))[1], time)

    def _table(self) -> tuple[Array, Array]:
        """Where each interval begins, and the baseline's cumulative hazard there."""
        begins = jnp.pad(self._ends(), (1, 0))
        return begins, jnp.pad(jnp.cumsum(self.rates[:-1] * jnp.diff(begins)), (1, 0))

    def cumulative_at(self, time: Array, X: Array) -> Array:
        (begins, totals), j = self._table(), self._piece(time)

        def finite(time: Array) -> Array:
            return (totals[j] + self.rates[j] * (time - begins[j])) * jnp.exp(predictor(self.beta, X))

        return where_safe(time < jnp.inf, finite, time, jnp.inf)

    def log_hazard_at(self, time: Array, X: Array) -> Array:
        return jnp.log(self.rates)[self._piece(time)] + predictor(self.beta, X)

    def time_at(self, cumulative: Array, X: Array) -> Array:
        def finite(cumulative: Array) -> Array:
            (begins, totals), baseline = self._table(), cumulative * jnp.exp(-predictor(self.beta, X))
            j = _interval(totals[1:], baseline)
            return begins[j] + (baseline - totals[j]) / self.rates[j]

        return where_safe(cumulative < jnp.inf, finite, cumulative, jnp.inf)

    def knots(self) -> list[Array]:
        return [self._ends()]

    def is_constant(self) -> bool:
        return self.rates.shape[-1] == 1


def _interval(edges: Array, values: Array) -> Array:
    return jnp.searchsorted(edges, values, "left", method="scan_unrolled")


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
