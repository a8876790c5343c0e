"""The search for the variance of a frailty."""

import math
from typing import Any

import numpy as np
from scipy.optimize import brentq

_LEAST, LARGEST_VARIANCE = 1e-4, 200.0
NEARLY_ZERO = 1e-12


def solve_variance(imbalance: Any) -> float:
    """The root in log variance, bracketed outward from a typical value."""
    near = math.log(0.5)
    direction = math.copysign(1, imbalance(near))
    while True:
        far = float(np.clip(near + direction * max(1, abs(near)), math.log(_LEAST), math.log(LARGEST_VARIANCE)))
        if far == near:
            return 0.0 if direction < 0 else LARGEST_VARIANCE
        if not imbalance(far) * direction > 0:
            return math.exp(brentq(imbalance, near, far, xtol=1e-7))
        near = far
