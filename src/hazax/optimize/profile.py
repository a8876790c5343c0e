"""Profile a negative log likelihood, on the host: tests that some parameters are 0, and limits for each."""

import numpy as np

from hazax._core.numerics.linalg import scaled_inverse
from hazax.optimize.newton import Curvature, Point, Problem, minimize

_TOL = 1e-6  # the profile's value is out by the square of this
_MOST_STEPS = 200
_QUADRATIC = 0.1  # a profile within this share of Wald's is trusted to have no second mode
_CLOSE = 1e-4  # in the root of the deviance; one more Newton step squares it


def _with_held(problem: Problem, start: np.ndarray, held: list[int]) -> tuple[np.ndarray, Curvature]:
    """The minimum with the `held` parameters as they are in `start`. Its value is NaN if none is found."""
    free = np.setdiff1d(np.arange(len(start)), held)

    def whole(x: np.ndarray) -> np.ndarray:
        point = start.copy()
        point[free] = x
        return point

    def value_and_gradient(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        value, gradient = problem.value_and_gradient(whole(x))
        return value, gradient[free]

    def curvature(x: np.ndarray, _: None) -> tuple[Curvature, Curvature]:
        at = problem.curvature(whole(x), None)[0]
        return Curvature(at.value, at.gradient[free], at.hessian[np.ix_(free, free)], at.noise[free]), at

    rest = Problem(value_and_gradient, curvature, problem.size, problem.reach[free], np.float64(0))
    solution, at = minimize(rest, start[free], np.float64(_TOL), np.int32(_MOST_STEPS), None)
    return whole(solution.final.x), at if solution.kkt <= 10 * _TOL else at._replace(value=np.float64(np.nan))


def deviance_at_zero(problem: Problem, best: Point, held: list[int]) -> float:
    """Twice the rise in the minimum when the `held` parameters are 0."""
    start = best.x - best.inverse[:, held] @ scaled_inverse(best.inverse[np.ix_(held, held)]) @ best.x[held]
    start[held] = 0
    value = _with_held(problem, start, held)[1].value
    wald = (start - best.x) @ best.at.hessian @ (start - best.x)
    if not abs(2 * (value - best.at.value) - wald) <= _QUADRATIC * wald:
        value = np.fmin(value, _with_held(problem, 0 * start, held)[1].value)
    return float(2 * (value - best.at.value))


def limit(problem: Problem, best: Point, j: int, z: float) -> float:
    """Where the signed root of parameter j's deviance is `z`, by Newton's method within a bracket; NaN if nowhere."""
    side, low, high = np.sign(z), 0.0, np.inf
    distance = wald = abs(z) * np.sqrt(best.inverse[j, j])
    known, inverse = best.x, best.inverse
    for _ in range(_MOST_STEPS // 4):
        start = known + inverse[:, j] / inverse[j, j] * (best.x[j] + side * distance - known[j])
        found, at = _with_held(problem, start, [j])
        ratio = start[j] / best.x[j]
        if 0 < ratio < 100 and abs(distance / wald - 1) > _QUADRATIC:  # under separation the ridge runs along this ray
            other = _with_held(problem, best.x * ratio, [j])
            found, at = other if other[1].value < at.value or np.isnan(at.value) else (found, at)
        root = np.sqrt(2 * max(at.value - best.at.value, 0))
        step = (abs(z) - root) * root / (side * at.gradient[j])
        if abs(root - abs(z)) < _CLOSE:
            return float(best.x[j] + side * (distance + step))
        if np.isfinite(root):
            known, inverse = found, scaled_inverse(at.hessian)
        low, high = (distance, high) if root < abs(z) else (low, distance)
        distance = (
            distance + step if low < distance + step < min(high, 4 * distance) else min((low + high) / 2, 4 * distance)
        )
    return np.nan
