"""The backtracking rule that the solvers share."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

MOST_BACKTRACKS = 60
RUNNING = -1
"""A solver's status until it ends."""

_SUFFICIENT_DECREASE = 0.1


def tree_where(condition: Array, if_true: Any, if_false: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def is_acceptable(rise: Array, slope: Array, new_slope: Array, magnitude: Array) -> Array:
    """Whether a step lowered the objective enough. The slopes are along the whole step, at its two ends."""
    # Near the minimum the decrease is lost in the value's rounding, but the slope still shows it.
    level = jnp.abs(rise) <= jnp.finfo(rise.dtype).eps ** (2 / 3) * magnitude
    decreased = jnp.where(
        level, new_slope <= (2 * _SUFFICIENT_DECREASE - 1) * slope, rise <= _SUFFICIENT_DECREASE * slope
    )
    return decreased & jnp.isfinite(new_slope)


def shortening(rise: Array, slope: Array) -> Array:
    """The share of a refused step to try next: the vertex of the parabola through its ends."""
    return jnp.clip(jnp.nan_to_num(slope / (2 * (slope - rise))), 0.1, 0.5)
