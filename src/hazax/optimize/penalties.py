"""Lasso, ridge, elastic net, SCAD and MCP as one family, so that one compiled solver serves them all.

With t = scale · |x| and λ = alpha · factor, a coefficient costs l1_ratio · λt + (1 − l1_ratio) · λt²/2 − q(t). The
concave part has the slope q′(t) = concavity · (clip(t, knee · λ, gamma · λ) − knee · λ), so all but the first term
are smooth.
"""

import math
import numbers
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from hazax._core.arrays import is_traced, namespace
from hazax._core.checks import check_choice
from hazax._core.roles import AnyArray

_CONCAVE = {"scad": (1.0, 3.7), "mcp": (0.0, 3.0)}  # the knee, and the usual gamma
L1_RATIOS = {"l1": 1.0, "l2": 0.0, "elasticnet": 0.5, "scad": 1.0, "mcp": 1.0}


class Shape(NamedTuple):
    l1_ratio: Any = 1.0
    concavity: Any = 0.0
    knee: Any = 0.0
    gamma: Any = 0.0


def _number(name: str, value: Any, low: float, high: float, rule: str) -> Any:
    if is_traced(value):
        return jnp.where((value >= low) & (value <= high), value, jnp.nan)
    number = np.asarray(value)[()]
    if not isinstance(number, numbers.Real) or not low <= float(number) <= high:
        raise ValueError(f"{name} must be a number {rule}, not {value}.")
    return float(number)


def shape_of(penalty: str, l1_ratio: Any = None, gamma: Any = None) -> Shape:
    check_choice("penalty", penalty, L1_RATIOS)
    if l1_ratio is not None and penalty != "elasticnet":
        raise ValueError(f"l1_ratio has no meaning for penalty={penalty!r}. Leave it out, or use 'elasticnet'.")
    if gamma is not None and penalty not in _CONCAVE:
        raise ValueError(f"gamma has no meaning for penalty={penalty!r}. Leave it out, or use 'scad' or 'mcp'.")
    if penalty not in _CONCAVE:
        return Shape(_number("l1_ratio", L1_RATIOS[penalty] if l1_ratio is None else l1_ratio, 0, 1, "from 0 to 1"))
    knee, usual = _CONCAVE[penalty]
    rule = f"above {knee + 1:g} for {penalty!r}"
    gamma = _number("gamma", usual if gamma is None else gamma, math.nextafter(knee + 1, 3), 1e30, rule)
    return Shape(1.0, 1 / (gamma - knee), knee, gamma)


class Penalty(NamedTuple):
    shape: Shape
    factor: AnyArray
    scale: AnyArray
    """Per coefficient, what turns it into the units in which it is penalised."""

    def of_columns(self, chosen: AnyArray) -> "Penalty":
        xp = namespace(self, chosen)
        return Penalty(self.shape, xp.asarray(self.factor)[chosen], xp.asarray(self.scale)[chosen])

    def threshold(self, alpha: AnyArray) -> AnyArray:
        """The weight of |x|: a coefficient stays 0 while its gradient is smaller."""
        return alpha * self.shape.l1_ratio * self.factor * self.scale

    def ridge(self, alpha: AnyArray) -> AnyArray:
        """The curvature of the quadratic term."""
        return alpha * (1 - self.shape.l1_ratio) * self.factor * self.scale**2

    def is_free(self, x: AnyArray, alpha: AnyArray) -> AnyArray:
        """Whether a coefficient can grow at no further cost."""
        level = alpha * self.factor
        return (level == 0) | ((self.shape.concavity > 0) & (self.scale * abs(x) >= self.shape.gamma * level))

    def concavity(self, x: AnyArray, alpha: AnyArray) -> AnyArray:
        """The curvature of q at x."""
        xp, size, level = namespace(x), self.scale * abs(x), alpha * self.factor
        is_bent = (size > self.shape.knee * level) & (size < self.shape.gamma * level)
        return xp.where(is_bent, self.shape.concavity * self.scale**2, 0)

    def smooth(self, x: AnyArray, alpha: AnyArray) -> tuple[AnyArray, AnyArray]:
        """The value and the gradient of all but the |x| term."""
        xp, (_, concavity, knee, gamma) = namespace(self, x, alpha), self.shape
        size, level, pull = self.scale * xp.abs(x), alpha * self.factor, self.ridge(alpha) * x
        bent = xp.minimum(xp.maximum(size, knee * level), gamma * level) - knee * level
        relief = concavity * bent * (size - knee * level - bent / 2)
        return xp.sum(pull * x / 2 - relief), pull - concavity * bent * self.scale * xp.sign(x)
