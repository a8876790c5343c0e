"""A hazard that is constant between breakpoints."""

import jax
import jax.numpy as jnp
from jax import Array

from hazax._core.arrays import namespace
from hazax._core.checks import Checker
from hazax._core.roles import AnyArray
from hazax.errors import Status
from hazax.interop.exchange import take_in
from hazax.models.base import Model, predictor
from hazax.models.fields import coefficients, parameter
from hazax.models.numerics import (
    where_safe,
)
from hazax.risk.slots import same_time_range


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
