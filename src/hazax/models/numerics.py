"""Random draws, transforms and quadrature that stay accurate in both tails."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtri

from hazax.models.by_row import across_rows

_LOG_2 = math.log(2)


def where_safe(
    condition: Any, function: Callable[[Array], Array], x: Array, otherwise: Any, stand_in: Any = 1
) -> Array:
    """`function(x)` where `condition` holds. Elsewhere it sees `stand_in`, so that no NaN reaches the gradient."""
    return jnp.where(condition, function(jnp.where(condition, x, stand_in)), otherwise)


def _is_small(x: Array) -> Array:
    """Whether four terms of a series are exact. Beyond, plain `log` and `exp` lose at most a quarter of the digits."""
    return x < jnp.finfo(x.dtype).eps ** 0.25


def _small_hazard(share: Array) -> Array:
    return share * (1 + share * (1 / 2 + share * (1 / 3 + share / 4)))


def failed_share(hazard: Array) -> Array:
    """1 − exp(−hazard)."""
    return -jnp.expm1(-hazard)


def _hazard_of_tail(tail: Array, is_early: Array) -> Array:
    """−log of a survival probability that is `tail`, or else 1 − `tail`."""
    # Arithmetic stands in for a choice, which beside a logarithm compiles to a branch that cannot be predicted.
    survival = jnp.abs(is_early.astype(tail.dtype) - tail)
    return jnp.where(_is_small(1 - survival), _small_hazard(tail), -jnp.log(survival))


def drawn(sampler: Callable[..., Array], key: Array, shape: tuple[int, ...], dtype: Any) -> Array:
    """Draws whose last axis is the rows. A row gets the same ones whether or not it has parameters of its own."""
    return across_rows(lambda like: sampler(key, like.shape, dtype), jnp.zeros(shape, bool))


def exponentials(key: Array, shape: tuple[int, ...], dtype: Any) -> Array:
    """Standard exponential draws that are never 0 or infinite, with every random bit used in either tail."""
    width = 8 * np.dtype(dtype).itemsize
    bits = drawn(jax.random.bits, key, shape, f"uint{width}")
    tail = (bits >> 1).astype(f"int{width}").astype(dtype) * 2.0**-width + 2.0 ** (-width - 1)  # in (0, ½]
    return _hazard_of_tail(tail, bits & 1 == 0)


@jax.custom_jvp
def normal_hazard(z: Array) -> Array:
    """The cumulative hazard of the standard normal."""
    is_far, u = z > (30 if z.dtype == np.float64 else 10), 1 / z**2
    mills = (1 - u * (1 - 3 * u * (1 - 5 * u * (1 - 7 * u * (1 - 9 * u))))) / z
    tail = jnp.where(is_far, mills, lax.erfc(jnp.abs(z) * 0.5**0.5) / 2)
    return _hazard_of_tail(tail, z < 0) - jnp.where(is_far, normal_log_density(z), 0)


def normal_log_density(z: Array) -> Array:
    return -(z**2 + math.log(2 * math.pi)) / 2


normal_hazard.defjvps(lambda move, total, z: move * jnp.exp(total + normal_log_density(z)))


def normal_score(hazard: Array) -> Array:
    """The inverse of `normal_hazard`."""
    early = hazard < _LOG_2
    return jnp.where(early, 1, -1) * ndtri(jnp.where(early, failed_share(hazard), jnp.exp(-hazard)))


def coupled(key: Array, score: Array, correlation: Array) -> Array:
    """Standard exponential draws whose normal scores have this correlation with `score`."""
    own = drawn(jax.random.normal, key, score.shape, score.dtype)
    return normal_hazard(correlation * score + independent_part(correlation) * own)


def independent_part(correlation: Array) -> Array:
    return jnp.sqrt(jnp.maximum(1 - correlation**2, 1e-30))


def log1mexp(x: Array) -> Array:
    """log(1 − exp(−x))."""
    return jnp.log(failed_share(x))


def unit_nodes(dtype: Any, step: float = 1 / 12) -> tuple[np.ndarray, np.ndarray]:
    """Tanh-sinh nodes and weights on (0, 1), which do not mind an integrand that is singular at an end."""
    steps = step * np.arange(-round(3.1 / step), round(3.1 / step) + 1)
    nodes = 1 / (1 + np.exp(-np.pi * np.sinh(steps)))
    weights = np.cosh(steps) * nodes * nodes[::-1]
    return np.minimum(nodes, 1 - np.finfo(dtype).eps).astype(dtype), (weights / weights.sum()).astype(dtype)


def solve_increasing(function: Callable[[Array], Array], target: Array) -> Array:
    """The t at which `function` reaches `target`, by bisection of log t; infinite if it never does."""
    limits = jnp.finfo(target.dtype)
    reach = math.log(limits.max) / 4

    def halve(step: Array, low: Array) -> Array:
        middle = low + reach * 0.5 ** step.astype(low.dtype)
        return jnp.where(lax.stop_gradient(function(jnp.exp(middle)) < target), middle, low)

    logs = lax.fori_loop(0, limits.nmant + 8, halve, jnp.full(jnp.shape(function(target)), -reach, target.dtype))
    found = (logs < reach - 1) & (target > 0)
    time = jnp.where(found, jnp.exp(logs), 1)
    # A Newton step adds nothing to the value, but carries the implicit derivative.
    value, slope = jax.jvp(function, (time,), (jnp.ones_like(time),))
    miss = jnp.where(found, (value - target) / lax.stop_gradient(jnp.where(slope > 0, slope, 1)), 0)
    return jnp.where(found, time - (miss - lax.stop_gradient(miss)), jnp.where(target > 0, jnp.inf, 0))


def of_log(function: Callable[[Array], Array], x: Array, at_ends: Any = None) -> Array:
    """`function(log x)`; where x is 0 or infinite, `at_ends`, or else x itself."""
    at_ends = jax.lax.stop_gradient(x) if at_ends is None else at_ends
    return where_safe((x > 0) & (x < jnp.inf), lambda x: function(jnp.log(x)), x, at_ends)


def log_power(x: Array, power: Array) -> Array:
    """log(x^power) where x is 0 or infinite."""
    return jax.lax.stop_gradient(jnp.where(power == 0, 0, jnp.where(x == 0, -power, power) * jnp.inf))


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
@functools.partial(jax.jit, static_argnums=1)
def exponential_remainder(x: Array, order: int) -> Array:
    """What is left of exp(x) after `order` terms of its series, over x^order. It is smooth through 0."""
    series = functools.reduce(lambda total, k: total * x + 1 / math.factorial(order + k), range(12, -1, -1), 0 * x)
    far = functools.reduce(lambda rest, k: (rest - 1 / math.factorial(k)) / x, range(order), jnp.exp(x))
    return jnp.where(jnp.abs(x) < 0.4, series, far)


@exponential_remainder.defjvp
def _remainder_jvp(order: int, primals: Any, tangents: Any) -> tuple[Array, Array]:
    value = exponential_remainder(primals[0], order)
    return value, (value - order * exponential_remainder(primals[0], order + 1)) * tangents[0]
