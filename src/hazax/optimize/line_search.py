"""The backtracking rule that the solvers share."""

import numpy as np

from hazax._core.arrays import namespace
from hazax._core.roles import AnyArray

MOST_BACKTRACKS = 60
RUNNING = -1
"""A solver's status until it ends."""

_SUFFICIENT_DECREASE = 0.1


def is_acceptable(rise: AnyArray, slope: AnyArray, new_slope: AnyArray, magnitude: AnyArray) -> AnyArray:
    """Whether a step lowered the objective enough. The slopes are along the whole step, at its two ends."""
    # Near the minimum the decrease is lost in the value's rounding, but the slope still shows it.
    xp = namespace(rise, slope)
    level = xp.abs(rise) <= np.finfo(rise.dtype).eps ** (2 / 3) * magnitude
    decreased = xp.where(
        level, new_slope <= (2 * _SUFFICIENT_DECREASE - 1) * slope, rise <= _SUFFICIENT_DECREASE * slope
    )
    return decreased & xp.isfinite(new_slope)


def shortening(rise: AnyArray, slope: AnyArray) -> AnyArray:
    """The share of a refused step to try next: the vertex of the parabola through its ends."""
    xp = namespace(rise, slope)
    return xp.fmin(xp.fmax(slope / (2 * (slope - rise)), 0.1), 0.5)
