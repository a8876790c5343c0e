"""The error term of Prentice's generalised gamma, whose log density is c(q) − φ(z), with φ = (exp(qz) − 1 − qz) / q².

JAX's incomplete gamma has no second derivative in its shape, which is infinite at q = 0. So the tail beyond z, away
from the mode at 0, is integrated directly. That is smooth through q = 0, where the distribution is normal.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hazax._core.arrays import broadcasting
from hazax.models.numerics import exponential_remainder, where_safe

# A double-exponential rule for (0, ∞).
_STEP = 1 / 5
_STEPS = np.arange(-3.25, 5, _STEP)
_NODES = np.exp(_STEPS - np.exp(-_STEPS))
_WEIGHTS = _STEP * _NODES * (1 + np.exp(-_STEPS))


def _capped(exponent: Array) -> Array:
    """Beyond this the tail is 0 all the same, and derivatives would overflow."""
    return jnp.minimum(exponent, math.log(jnp.finfo(exponent.dtype).max) / 4)


def _with_own_slopes(function: Callable[[Array], Array], order: int = 2) -> Callable[[Array], Array]:
    """A function of one number whose derivatives are each one expression. XLA compiles every stray scalar apart."""
    if not order:
        return function
    slope = _with_own_slopes(lambda x: jax.jvp(function, (x,), (jnp.ones_like(x),))[1], order - 1)
    wrapped = jax.custom_jvp(function)
    wrapped.defjvp(lambda primals, tangents: (wrapped(*primals), slope(*primals) * tangents[0]))
    return wrapped


@_with_own_slopes
def log_density_at_mode(q: Array) -> Array:
    """c(q), which is the normal's less the error of Stirling's formula at 1 / q²."""
    v, normal = q**2, -math.log(2 * math.pi) / 2
    error = v * (1 / 12 - v**2 * (1 / 360 - v**2 * (1 / 1260 - v**2 * (1 / 1680 - v**2 / 1188))))
    return where_safe(v > 0.06, lambda v: (0.5 - 1 / v) * jnp.log(v) - 1 / v - lax.lgamma(1 / v), v, normal - error)


def _fall(z: Array, q: Array) -> Array:
    """φ."""
    return z**2 * exponential_remainder(_capped(q * z), 2)


def log_density(z: Array, q: Array) -> Array:
    return log_density_at_mode(q) - _fall(z, q)


def _nodes(z: Array, q: Array) -> tuple[Array, Array]:
    """Points from z away from the mode, and weights. Where φ grows exponentially, they are spaced for that."""
    outward, exponent = jnp.where(z > 0, 1, -1).astype(z.dtype), _capped(q * z)
    unit = 1 / (jnp.abs(z) * exponential_remainder(exponent, 1) + jnp.exp(exponent / 2))
    nodes, weights = (unit * values.astype(z.dtype).reshape(-1, *(1,) * z.ndim) for values in (_NODES, _WEIGHTS))
    growth = jnp.maximum(outward * q, 1e-6)
    return z + outward * jnp.log1p(growth * nodes) / growth, weights / (1 + growth * nodes)


def _integrated(z: Array, q: Array) -> Array:
    (points, weights), least = _nodes(z, lax.stop_gradient(q)), lax.stop_gradient(_fall(z, q))
    log_tail = log_density_at_mode(q) - least + jnp.log(jnp.sum(weights * jnp.exp(least - _fall(points, q)), axis=0))
    return where_safe(z <= 0, lambda logs: -jnp.log1p(-jnp.exp(logs)), log_tail, -log_tail, -1)


# These rules keep the nodes out of reverse mode, which halves the time to compile and quarters the time to run.
@jax.custom_jvp
def cumulative(z: Array, q: Array) -> Array:
    """The cumulative hazard, for one q."""
    return _integrated(z, q)


def _in_q(function: Callable[[Array, Array], Array]) -> Callable[[Array, Array], Array]:
    return lambda z, q: jax.jvp(lambda q: function(z, q), (q,), (jnp.ones_like(q),))[1]


_slope = jax.custom_jvp(_in_q(_integrated))


@cumulative.defjvp
@broadcasting
def _cumulative_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    total = cumulative(*primals)
    return total, jnp.exp(total + log_density(*primals)) * tangents[0] + _slope(*primals) * tangents[1]


@_slope.defjvp
@broadcasting
def _slope_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    slope, hazard = _slope(*primals), jnp.exp(cumulative(*primals) + log_density(*primals))
    across = hazard * (slope + _in_q(log_density)(*primals))
    return slope, across * tangents[0] + _in_q(_in_q(_integrated))(*primals) * tangents[1]
