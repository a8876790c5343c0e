"""Accelerated failure times."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.nn import softplus

from hazax._core.checks import Checker, check_choice
from hazax._core.roles import AnyArray
from hazax.errors import Status
from hazax.interop.exchange import take_in
from hazax.models.base import Model, predictor
from hazax.models.data import Data
from hazax.models.distributions import generalised_gamma
from hazax.models.fields import Holds, coefficients, holding, parameter
from hazax.models.numerics import (
    log1mexp,
    log_power,
    normal_hazard,
    normal_log_density,
    normal_score,
    where_safe,
)


class _Family(NamedTuple):
    """The standard error term ε of an AFT model. Only the generalised gamma reads q, the last argument."""

    cumulative: Callable[[Array, Array], Array]
    log_hazard: Callable[[Array, Array, Array], Array]
    """Given the cumulative hazard too."""
    inverse: Callable[[Array], Array] | None


_EXTREME_VALUE = _Family(lambda z, _: jnp.exp(z), lambda z, total, _: z, jnp.log)
FAMILIES = {
    "weibull": _EXTREME_VALUE,
    "exponential": _EXTREME_VALUE,
    "lognormal": _Family(
        lambda z, _: normal_hazard(z), lambda z, total, _: total + normal_log_density(z), normal_score
    ),
    "loglogistic": _Family(
        lambda z, _: softplus(z), lambda z, total, _: z - total, lambda total: total + log1mexp(total)
    ),
    "gengamma": _Family(
        generalised_gamma.cumulative, lambda z, total, q: total + generalised_gamma.log_density(z, q), None
    ),
}


class AFT(Model):
    """log T = intercept + xβ + σε, for a standard error term ε. A positive β lengthens life.

    Args:
        beta: (p,) the coefficients. An empty list ignores X.
        family: "weibull", "exponential", "lognormal", "loglogistic" or "gengamma".
        intercept: of the log time.
        sigma: the scale of ε, which is 1 for the exponential.
        q: the generalised gamma's shape, in Prentice's form: 0 is the log-normal, and 1 the Weibull.

    Example:
        >>> from hazax import models
        >>> print(models.AFT([0.5], "lognormal").quantile(0.5, [[2.0]]).round(4))
        [2.7183]

    References:
        Prentice (1974), Biometrika 61, 539–544.
    """

    POINTWISE = True
    beta: AnyArray = coefficients()
    family: str = holding(Holds.STATIC)
    intercept: AnyArray = parameter(default=0.0, intercept_of="beta")
    sigma: AnyArray = parameter(default=1.0, domain="positive", by_stratum=True)
    q: AnyArray = parameter(default=0.0)

    def roles(self) -> dict[str, Any]:
        """A family pins what it does not use. The exponential's whole baseline is its intercept."""
        roles = super().roles()
        if self.family == "exponential":
            roles["sigma"] = roles["sigma"]._replace(pinned=True)
            roles["intercept"] = roles["intercept"]._replace(by_stratum=True)
        return roles | {"q": roles["q"]._replace(pinned=self.family != "gengamma")}

    def check(self, checker: Checker, n_columns: int | None = None) -> None:
        check_choice("family", self.family, FAMILIES)
        super().check(checker, n_columns)
        for name, default, remedy in [("sigma", 1, "Use 'weibull'."), ("q", 0, "Use 'gengamma'.")]:
            if self.roles()[name].pinned:
                value, rule = take_in(getattr(self, name)), f"must be {default} for the {self.family} family"
                checker.require(value == default, value, name, rule, remedy, Status.BAD_PARAMETER)

    def is_constant(self) -> bool:
        return self.family == "exponential"

    def _error(self, log_time: Any, X: Array) -> Array:
        return (log_time - self.intercept - predictor(self.beta, X)) / self.sigma

    def _log_rate_at_ends(self, time: Array, X: Array) -> Array:
        """log(σ · hazard) at time 0 or infinity. It is −∞, unless ε's log hazard is `level` + `slope` · ε there."""
        level, slope, is_early = jnp.zeros((), X.dtype), jnp.ones((), X.dtype), time == 0
        is_linear = (FAMILIES[self.family] is _EXTREME_VALUE) | ((self.family == "loglogistic") & is_early)
        if self.family == "gengamma":
            is_linear, q = self.q > 0, jax.lax.stop_gradient(jnp.where(self.q > 0, self.q, 1.0))
            level = jnp.where(is_early, generalised_gamma.log_density_at_mode(q) + 1 / q**2, -jnp.log(q))
            slope = jnp.where(is_early, 1 / q, q)
        limit = level + slope * self._error(0, X) + log_power(time, slope / self.sigma - 1)
        return jnp.where(is_linear, limit, -jnp.inf).astype(X.dtype)

    def _hazards(self, time: Array, X: Array) -> tuple[Array, Array]:
        """The log hazard and the cumulative one, which share their costly part."""
        family, inside = FAMILIES[self.family], (time > 0) & (time < jnp.inf)
        log_time = jnp.log(jnp.where(inside, time, 1))
        error, q = jnp.where(inside, self._error(log_time, X), 0), jnp.asarray(self.q, X.dtype)
        total = family.cumulative(error, q)
        log_rate = jnp.where(inside, family.log_hazard(error, total, q) - log_time, self._log_rate_at_ends(time, X))
        log_hazard = log_rate - jnp.log(self.sigma)
        return log_hazard, jnp.where(inside, total, jax.lax.stop_gradient(time))

    def cumulative_at(self, time: Array, X: Array) -> Array:
        return self._hazards(time, X)[1]

    def log_hazard_at(self, time: Array, X: Array) -> Array:
        return self._hazards(time, X)[0]

    def at_exit(self, data: Data) -> tuple[Array, Array]:
        return self._hazards(data.time, data.X)

    def time_at(self, cumulative: Array, X: Array) -> Array:
        if (inverse := FAMILIES[self.family].inverse) is None:
            return super().time_at(cumulative, X)

        def inside(total: Array) -> Array:
            return jnp.exp(self.intercept + predictor(self.beta, X) + self.sigma * inverse(total))

        return where_safe((cumulative > 0) & (cumulative < jnp.inf), inside, cumulative, cumulative)
