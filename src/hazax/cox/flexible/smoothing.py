"""Choose the penalties of splines: to leave each its degrees of freedom, or where the gradient of REML vanishes.

The REML criterion is −ℓ + βᵀPβ + ½ log det A − ½ Σ m log λ, m being a spline's number of penalised columns. Each round
solves for the penalties on the quadratic model of the last fit, which costs no pass over the rows, and fits again.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from hazax._core.numerics.linalg import scaled_inverse, whitening
from hazax.errors import Status
from hazax.optimize.controls import Controls
from hazax.optimize.newton import Point, Problem, Solution, minimize

_LOG_RANGE = np.arange(-22.0, 13)  # of a penalty, relative to the largest information of its columns
_SETTLED = 1e-3  # degrees of freedom
_FULL_STEPS, _MOST_ROUNDS = 10, 50
_TESTED_DF = 4.0
_SEARCHING_ROUNDS = 2  # later ones keep to their minimum of REML, or two of one height might take turns


class Smooth(NamedTuple):
    name: str
    columns: list[int]
    """The first is the straight line, which has no penalty."""
    df: float | None
    """`None` to choose by REML."""


def penalty_vector(ridge: float, smooths: list[list[int]], strengths: Any, n_columns: int) -> np.ndarray:
    """For each column. `smooths` has the columns of each spline."""
    penalty = np.full(n_columns, float(ridge))
    for columns, strength in zip(smooths, strengths, strict=True):
        penalty[columns[1:]] += strength
    return penalty


def effective_df(inverse: np.ndarray, penalty: np.ndarray, columns: list[int]) -> float:
    """The trace of A⁻¹J over these columns."""
    return float((1 - 2 * penalty * inverse.diagonal())[columns].sum())


class _Model(NamedTuple):
    """The fit at any penalties, if ℓ were quadratic about one point."""

    point: Point
    smooths: list[Smooth]
    ridge: float
    tilt: np.ndarray
    """The gradient of ½ log det A in the coefficients."""
    dispersion: float

    def _inverse(self, strengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        penalty = penalty_vector(self.ridge, [one.columns for one in self.smooths], strengths, len(self.point.x))
        return scaled_inverse(self.point.unpenalised.hessian + 2 * np.diag(penalty)), penalty

    def dfs(self, strengths: np.ndarray) -> np.ndarray:
        inverse, penalty = self._inverse(strengths)
        return np.array([effective_df(inverse, penalty, one.columns) for one in self.smooths])

    @property
    def _target(self) -> np.ndarray:
        return self.point.unpenalised.hessian @ self.point.x - self.point.unpenalised.gradient

    def reml(self, strengths: np.ndarray, which: int) -> float:
        """Less all that does not depend on that spline's penalty."""
        inverse, penalty = self._inverse(strengths)
        log_determinants = -np.linalg.slogdet(inverse)[1] - np.log(penalty[self.smooths[which].columns[1:]]).sum()
        return (self.tilt - self._target / (2 * self.dispersion)) @ inverse @ self._target + log_determinants / 2

    def excess(self, strengths: np.ndarray, which: int) -> float:
        """It rises through 0 at the wanted penalty: the df that are lacking, or REML's slope in the log penalty."""
        smooth, (inverse, penalty) = self.smooths[which], self._inverse(strengths)
        if smooth.df is not None:
            return smooth.df - effective_df(inverse, penalty, smooth.columns)
        bent, coef = smooth.columns[1:], inverse @ self._target
        direct = (coef[bent] ** 2 / self.dispersion + inverse.diagonal()[bent] - 0.5 / penalty[bent]).sum()
        return strengths[which] * (direct - 2 * self.tilt @ inverse[:, bent] @ coef[bent])

    def best(self, strengths: np.ndarray, which: int, is_searching: bool) -> float:
        """That spline's penalty, given the others."""
        from scipy.optimize import brentq  # slow to import, and most fits have no spline

        smooth = self.smooths[which]
        grid = _LOG_RANGE + np.log(self.point.unpenalised.hessian.diagonal()[smooth.columns[1:]].max())

        def with_own(log_strength: float) -> np.ndarray:
            return np.where(np.arange(len(strengths)) == which, np.exp(log_strength), strengths)

        def excess(log_strength: float) -> float:
            return self.excess(with_own(log_strength), which)

        if smooth.df is not None:
            lowest, highest = excess(grid[0]), excess(grid[-1])
            return np.exp(
                brentq(excess, grid[0], grid[-1], xtol=1e-6) if lowest < 0 < highest else grid[-int(lowest < 0)]
            )
        is_falling = np.array([excess(point) < 0 for point in grid])
        turns = np.flatnonzero(is_falling[:-1] & ~is_falling[1:])
        minima = [brentq(excess, grid[j], grid[j + 1], xtol=1e-6) for j in turns]
        minima += [grid[-1]] * bool(is_falling[-1]) + [grid[0]] * bool(~is_falling[0])
        if is_searching:
            return np.exp(min(minima, key=lambda point: self.reml(with_own(point), which)))
        return np.exp(min(minima, key=lambda point: abs(point - np.log(strengths[which]))))

    def solved(self, strengths: np.ndarray, is_searching: bool) -> np.ndarray:
        strengths = strengths.copy()
        for which in [*range(len(strengths))] * min(len(strengths), 3):
            strengths[which] = self.best(strengths, which, is_searching)
        return strengths

    def check_dfs(self, strengths: np.ndarray) -> None:
        for smooth, df in zip(self.smooths, self.dfs(strengths), strict=True):
            if smooth.df is not None and abs(df - smooth.df) > 10 * _SETTLED:
                raise ValueError(
                    f"No penalty gives {smooth.name} those degrees of freedom; the nearest is {df:.2f}. The events "
                    "cannot support so many, or a ridge penalty or another term takes them. Lower df, or drop that."
                )


def fit_smooths(
    problem: Problem,
    smooths: list[Smooth],
    controls: Controls,
    tilt: Callable[[np.ndarray, np.ndarray], np.ndarray],
    dispersion: float,
) -> tuple[Solution, Any, np.ndarray]:
    """The solution, its by-product and each spline's penalty. `tilt` is `log_determinant_slope` for the problem.

    `dispersion` is the score's variance over the information, by which REML divides the likelihood.
    """
    ridge, columns, (coef, tol, max_iter) = float(problem.penalty), [one.columns for one in smooths], controls
    information = problem.curvature(coef, None)[0].hessian.diagonal()
    strengths = np.array([information[own[1:]].max() or 1.0 for own in columns])
    n_iter = 0
    for rounds in range(_MOST_ROUNDS):  # the first takes no step, and only shows whether the design is singular
        penalised = problem._replace(penalty=penalty_vector(ridge, columns, strengths, len(coef)))
        solution, by_product = minimize(penalised, coef, tol, max_iter * bool(rounds), None)
        point, n_iter = solution.final, n_iter + solution.n_iter
        solution, coef = solution._replace(n_iter=n_iter), point.x
        if solution.status in (Status.SINGULAR, Status.NOT_FINITE):
            return solution, by_product, strengths
        needs_tilt = rounds and any(one.df is None for one in smooths)
        model = _Model(
            point, smooths, ridge, tilt(coef, whitening(point.at.hessian)) if needs_tilt else 0 * coef, dispersion
        )
        if rounds and solution.status != Status.CONVERGED:
            return solution, by_product, strengths
        wanted = model.solved(strengths, rounds < _SEARCHING_ROUNDS)
        share = 0.7 ** max(rounds - _FULL_STEPS, 0)  # a criterion that is all but flat could be circled for ever
        wanted = strengths * (wanted / strengths) ** share
        if rounds and abs(model.dfs(wanted) - model.dfs(strengths)).max() < _SETTLED:
            model.check_dfs(strengths)
            return solution, by_product, strengths
        used, strengths = strengths, wanted
    return solution._replace(status=np.int32(Status.MAX_ITER)), by_product, used


def penalty_for_tests(point: Point, smooths: list[Smooth], strengths: np.ndarray, ridge: float) -> np.ndarray:
    """For each column. REML relaxes a penalty just where noise looks like a curve, so a test cannot use its choice."""
    if any(one.df is None for one in smooths):
        fixed = [one._replace(df=one.df or _TESTED_DF) for one in smooths]
        strengths = _Model(point, fixed, ridge, 0 * point.x, 1.0).solved(strengths, is_searching=True)
    return penalty_vector(ridge, [one.columns for one in smooths], strengths, len(point.x))
