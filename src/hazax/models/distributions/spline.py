"""Royston and Parmar's flexible baseline."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hazax._core.arrays import namespace, stop_gradient
from hazax._core.checks import Checker
from hazax._core.roles import AnyArray
from hazax.errors import Status
from hazax.interop.exchange import take_in
from hazax.models.base import Model, predictor
from hazax.models.fields import coefficients, parameter
from hazax.models.numerics import log_power, of_log


def _spline(x: AnyArray, knots: AnyArray, gamma: AnyArray, order: int) -> AnyArray:
    """Without its intercept, or for an `order` of 1 its slope. The last axes of `knots` and `gamma` list them."""
    xp, first, last = namespace(x, knots, gamma), knots[..., 0], knots[..., -1]
    inside = xp.clip(x, first, last)  # it is linear beyond, where the cubes would only cancel

    def bent(power: int) -> AnyArray:
        def beyond(knot: AnyArray) -> AnyArray:
            return xp.maximum(inside - knot, 0) ** power

        inner = ((knots[..., j], gamma[..., j]) for j in range(1, gamma.shape[-1]))
        return sum(size * (beyond(knot) - (last - knot) / (last - first) * beyond(first)) for knot, size in inner)

    slope = gamma[..., 0] + 3 * bent(2) + 0 * inside
    return slope if order else gamma[..., 0] * inside + bent(3) + slope * (x - inside)


class RoystonParmar(Model):
    """log Λ(t) = intercept + s(log t) + xβ, s being a natural cubic spline in flexsurv's basis.

    s(u) = γ₁u + Σⱼ γⱼ₊₁ ((u − kⱼ)₊³ − λⱼ (u − k_first)₊³ − (1 − λⱼ)(u − k_last)₊³), over the inner knots kⱼ, with
    λⱼ = (k_last − kⱼ) / (k_last − k_first). It must increase everywhere, or the hazard would be negative.

    Args:
        beta: (p,) the coefficients. An empty list ignores X.
        log_knots: (k + 2,) increasing log times: the first knot, k inner ones, and the last. They have no derivative.
        gamma: (k + 1,) the spline's coefficients. With no inner knot the model is Weibull, and γ₁ its shape.
        intercept: flexsurv's γ₀.

    Example:
        >>> from hazax import models
        >>> print(models.RoystonParmar([], [-1, 0, 1], [1.5, 0.1]).cumulative_hazard([1.0, 2.0]).round(4))
        [[0.9512 2.2941]]

    References:
        Royston and Parmar (2002), Statistics in Medicine 21, 2175–2197.
    """

    POINTWISE = True
    beta: AnyArray = coefficients()
    log_knots: AnyArray = parameter(vector=True, pinned=True)
    gamma: AnyArray = parameter(vector=True, by_stratum=True)
    intercept: AnyArray = parameter(default=0.0, intercept_of="beta", by_stratum=True)

    def check(self, checker: Checker, n_columns: int | None = None) -> None:
        super().check(checker, n_columns)
        if self.gamma.shape[-1] != self.log_knots.shape[-1] - 1 or not self.gamma.shape[-1]:
            raise ValueError(
                f"gamma has {self.gamma.shape[-1]} values, and log_knots {self.log_knots.shape[-1]}. Give at least the "
                "first and the last knot, and one value fewer in gamma."
            )
        knots = take_in(self.log_knots)
        ok = (namespace(knots).diff(knots) > 0).all()
        checker.require(
            ok, ok, "That log_knots increase", "must hold", "Sort them, without repeats.", Status.BAD_PARAMETER
        )
        ok, remedy = self.is_proper(), "The hazard would be negative. Use other values of gamma, or fewer knots."
        checker.require(ok, ok, "That the spline increases", "must hold", remedy, Status.BAD_PARAMETER)

    def is_proper(self) -> AnyArray:
        """Between two knots the slope is a parabola, so it is least at a knot or at the vertex."""
        knots, gamma = (stop_gradient(take_in(values))[..., None, :] for values in (self.log_knots, self.gamma))
        xp, (low, high) = namespace(knots, gamma), (knots[..., 0, :-1], knots[..., 0, 1:])
        with np.errstate(all="ignore"):
            a, b, c = (_spline(x, knots, gamma, 1) for x in (low, (low + high) / 2, high))
            vertex = xp.where(a + c > 2 * b, xp.clip((3 * a - 4 * b + c) / (4 * (a + c - 2 * b)), 0, 1), 0)
            least = xp.minimum(_spline(low + vertex * (high - low), knots, gamma, 1), xp.minimum(a, c))
        return ~(least <= 0).any()

    def _at(self, log_time: Array, order: int = 0) -> Array:
        return _spline(log_time, lax.stop_gradient(jnp.asarray(self.log_knots, log_time.dtype)), self.gamma, order)

    def _log_scale(self, X: Array) -> Array:
        return self.intercept + predictor(self.beta, X)

    def cumulative_at(self, time: Array, X: Array) -> Array:
        return of_log(lambda log_time: jnp.exp(self._log_scale(X) + self._at(log_time)), time)

    def log_hazard_at(self, time: Array, X: Array) -> Array:
        is_inside = (time > 0) & (time < jnp.inf)
        end = jnp.where(time == 0, self.log_knots[0], self.log_knots[-1]).astype(time.dtype)
        log_time = jnp.where(is_inside, jnp.log(jnp.where(is_inside, time, 1)), end)
        slope = self._at(log_time, 1)
        beyond = jnp.where(is_inside, 0, log_power(time, slope - 1))
        return self._log_scale(X) + self._at(log_time) + jnp.log(slope) - log_time + beyond

    def knots(self) -> list[Array]:
        return [jnp.exp(lax.stop_gradient(jnp.asarray(self.log_knots, self.gamma.dtype)))]
