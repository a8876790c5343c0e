"""The search for the variance of a frailty."""

import functools
import math
from typing import Any

import numpy as np
from scipy.optimize import brentq

from hazax._core.arrays import on_host, padded
from hazax.cox.extensions.frailty import FrailtyProblem, Profile, profile

_LEAST, LARGEST_VARIANCE = 1e-4, 200.0
NEARLY_ZERO = 1e-12


def _root(imbalance: Any) -> float:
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


def best_profile(
    problem: FrailtyProblem, coef: np.ndarray, variance: float | None, tol: float, max_iter: int, gamma: bool
) -> tuple[float, Profile]:
    """The variance, found if it is not given, and the fit there, which counts the steps of the whole search."""
    fits = [Profile(padded(coef, len(coef) + len(problem.clusters.room)), 0, 0, 0, 0)]

    @functools.cache
    def at(log_variance: float) -> Profile:
        controls = (np.exp(log_variance), np.float64(tol), np.int32(max_iter + 1))
        fits.append(on_host(profile(problem, fits[-1].x, *controls, gamma)))
        return fits[-1]

    variance = _root(lambda log: float(at(log).imbalance)) if variance is None else float(variance)
    best = at(math.log(variance or NEARLY_ZERO))
    return variance, best._replace(n_iter=sum(int(fit.n_iter) for fit in fits))
