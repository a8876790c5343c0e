"""Tests and intervals from estimates and their covariance. These are small, so they are computed on the host."""

from typing import NamedTuple

import numpy as np
from scipy import special

_RANK_NOISE = 200 * np.finfo(np.float64).eps


class ChiSquareTest(NamedTuple):
    statistic: float
    df: int
    pvalue: float


def chi_square_test(statistic: float, df: int) -> ChiSquareTest:
    statistic = max(float(statistic), 0.0)
    return ChiSquareTest(statistic, df, float(special.chdtrc(df, statistic)) if df else 1.0)


def quadratic_test(vector: np.ndarray, covariance: np.ndarray) -> ChiSquareTest | None:
    """The test by vᵀ V⁻¹ v, or `None` if V is rank-deficient. The rank does not depend on units."""
    variances = np.diag(covariance)
    if not (variances > 0).all():
        return None
    scale = np.sqrt(variances)
    spectrum, axes = np.linalg.eigh(covariance / scale / scale[:, None])
    if len(vector) and spectrum[0] <= _RANK_NOISE * np.sqrt(spectrum[-1]):
        return None
    return chi_square_test(np.sum((vector / scale @ axes) ** 2 / spectrum), len(vector))


def normal_quantile(level: float) -> float:
    """The z of a two-sided interval."""
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
    return float(special.ndtri((1 + level) / 2))


def z_test(estimate: np.ndarray, error: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """z and its two-sided p-value. An estimate that cannot vary is no evidence."""
    z = np.divide(estimate, error, out=np.zeros_like(estimate), where=error > 0)
    return z, 2 * special.ndtr(-np.abs(z))
