"""Random draws, transforms and quadrature that stay accurate in both tails."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import log_ndtr, ndtr, ndtri

_LOG_2 = math.log(2)


def where_safe(
    condition: Any, function: Callable[[Array], Array], x: Array, otherwise: Any, stand_in: Any = 1
) -> Array:
    """`function(x)` where `condition` holds. Elsewhere it sees `stand_in`, so that no NaN reaches the gradient."""
    return jnp.where(condition, function(jnp.where(condition, x, stand_in)), otherwise)


def exponentials(key: Array, shape: tuple[int, ...], dtype: Any) -> Array:
    """Standard exponential draws that are never 0 or infinite, with every random bit used in either tail."""
    width = 8 * np.dtype(dtype).itemsize
    bits = jax.random.bits(key, shape, f"uint{width}")
    tail = (bits >> 1).astype(f"int{width}").astype(dtype) * 2.0**-width + 2.0 ** (-width - 1)  # in (0, ½]
    return jnp.where(bits & 1, -jnp.log(tail), -jnp.log1p(-tail))


def normal_hazard(z: Array) -> Array:
    """The cumulative hazard of the standard normal."""
    return where_safe(z < 0, lambda z: -jnp.log1p(-ndtr(z)), z, -log_ndtr(-jnp.maximum(z, -1), 5), -1)


def normal_score(hazard: Array) -> Array:
    """The inverse of `normal_hazard`."""
    early = hazard < _LOG_2
    return jnp.where(early, 1, -1) * ndtri(jnp.where(early, -jnp.expm1(-hazard), jnp.exp(-hazard)))


def coupled(score: Array, own: Array, correlation: Array) -> Array:
    """A standard exponential whose normal score has this correlation with `score`. `own` is an independent one."""
    return normal_hazard(correlation * score + independent_part(correlation) * normal_score(own))


def independent_part(correlation: Array) -> Array:
    return jnp.sqrt(jnp.maximum(1 - correlation**2, 1e-30))


def log1mexp(x: Array) -> Array:
    """log(1 − exp(−x))."""
    return jnp.log(-jnp.expm1(-x))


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
