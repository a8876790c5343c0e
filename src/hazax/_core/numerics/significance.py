"""Tests and intervals from estimates and their covariance."""

from typing import Any, NamedTuple

import jax.scipy.special
import numpy as np

from hazax._core.arrays import namespace
from hazax._core.numerics.linalg import dot, whitening, with_unit_diagonal
from hazax._core.printing import format_p
from hazax._core.roles import AnyArray

_RANK_NOISE = 200  # in units of eps


def special_functions(xp: Any = np) -> Any:
    """SciPy's, or JAX's."""
    if xp is not np:
        return jax.scipy.special
    from scipy import special  # slow to import, and most pure functions do not need it

    return special


class ChiSquareTest(NamedTuple):
    """A statistic that is χ² with `df` degrees of freedom under the null hypothesis."""

    statistic: float
    df: float
    pvalue: float

    def __repr__(self) -> str:
        return self.sentence("Chi-square")

    def sentence(self, name: str) -> str:
        p = f"p = {format_p(self.pvalue)}".replace("= <", "< ")
        return f"{name} = {self.statistic:.2f} on {round(self.df, 2):g} df, {p}"


def chi_square_tail(statistic: AnyArray, df: AnyArray) -> AnyArray:
    xp = namespace(statistic)
    tail = special_functions(xp).gammaincc(xp.asarray(df / 2, statistic.dtype), statistic / 2)
    return xp.where(df > 0, tail, 1)


def chi_square_test(statistic: Any, df: float) -> ChiSquareTest:
    statistic = np.maximum(np.float64(statistic), 0)
    return ChiSquareTest(float(statistic), df, float(chi_square_tail(statistic, df)))


def quadratic_form(vector: AnyArray, covariance: AnyArray) -> AnyArray:
    """vᵀ V⁻¹ v, or NaN if V is rank-deficient. The rank does not depend on units."""
    xp, variances = namespace(vector, covariance), covariance.diagonal()
    usable = (variances > 0).all() & xp.isfinite(covariance).all()
    scaled, unit = with_unit_diagonal(xp.where(usable, covariance, 0))
    spectrum, axes = xp.linalg.eigh(scaled)
    full = spectrum > _RANK_NOISE * np.finfo(vector.dtype).eps * xp.sqrt(spectrum.max(initial=0))
    return xp.sum(dot(vector / unit, axes) ** 2 / xp.where(full, spectrum, np.nan))


def shrunken_wald_test(coef: np.ndarray, covariance: np.ndarray, sampling: np.ndarray) -> ChiSquareTest:
    """That penalised `coef` are 0. Their Bayesian `covariance` exceeds the `sampling` one, which they have if they are.

    The usual statistic is then a weighted sum of χ² variables, and is scaled to the χ² that has its mean and variance.
    """
    half = whitening(covariance)
    shares = half @ sampling @ half.T
    mean, half_variance = np.trace(shares), (shares**2).sum()
    return chi_square_test(((half @ coef) ** 2).sum() * mean / half_variance, float(mean**2 / half_variance))


def normal_quantile(level: float) -> float:
    """The z of a two-sided interval."""
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
    return float(special_functions().ndtri((1 + level) / 2))


def z_test(estimate: np.ndarray, error: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """z and its two-sided p-value. An estimate that cannot vary is no evidence."""
    z = np.divide(estimate, error, out=np.zeros_like(estimate), where=error > 0)
    return z, 2 * special_functions().ndtr(-np.abs(z))
