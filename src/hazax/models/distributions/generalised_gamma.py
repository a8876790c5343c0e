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


def log_density_at_mode(q: Array) -> Array:
    """c(q), which is the normal's less the error of Stirling's formula at 1 / q²."""
    v, normal = q**2, -math.log(2 * math.pi) / 2
    error = v * (1 / 12 - v**2 * (1 / 360 - v**2 * (1 / 1260 - v**2 * (1 / 1680 - v**2 / 1188))))
    return where_safe(v > 0.06, lambda v: (0.5 - 1 / v) * jnp.log(v) - 1 / v - lax.lgamma(1 / v), v, normal - error)


def log_density(z: Array, q: Array) -> Array:
    return log_density_at_mode(q) - z**2 * exponential_remainder(_capped(q * z), 2)


def _nodes(unit: Array, growth: Array) -> tuple[Array, Array]:
    """Distances from z, and weights. Where φ has exponential `growth`, they are spaced for that exponential."""
    nodes, weights = (unit * values.astype(unit.dtype).reshape(-1, *(1,) * unit.ndim) for values in (_NODES, _WEIGHTS))
    grown = jnp.maximum(growth, 1e-6) * nodes
    return jnp.log1p(grown) / jnp.maximum(growth, 1e-6), weights / (1 + grown)


def _integrated(z: Array, q: Array) -> Array:
    outward = jnp.where(z > 0, 1, -1).astype(z.dtype)
    exponent = _capped(q * z)
    slope, bend = outward * z * exponential_remainder(exponent, 1), jnp.exp(exponent)
    step, weights = _nodes(*lax.stop_gradient((1 / (slope + jnp.sqrt(bend)), outward * q)))
    rise = slope * step + bend * step**2 * exponential_remainder(outward * q * step, 2)
    log_tail = log_density(z, q) + jnp.log(jnp.sum(weights * jnp.exp(-rise), axis=0))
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
