"""The columns from which a sparse fit draws its working set: a dense array, or a SciPy sparse matrix."""

from typing import Any

import numpy as np

from hazax._core.arrays import gathered, is_sparse, namespace, on_host_unless_traced
from hazax._core.compiling import stepwise
from hazax._core.numerics.linalg import dot, map_columns
from hazax._core.roles import AnyArray

Candidates = Any
"""(columns, rows), not centred, and 0 in rows of weight 0. A sparse one is a CSR array."""


def blanked(columns: Candidates, weights: AnyArray) -> Candidates:
    """`columns`, which may be overwritten, with 0 in the rows of weight 0, where the caller may have put anything."""
    if is_sparse(columns):
        columns.data[weights[columns.indices] == 0] = 0
        return columns
    xp = namespace(columns, weights)
    return columns if xp is np and weights.all() else xp.where(weights > 0, columns, 0)


@stepwise
def _dense_moments(columns: AnyArray, shares: AnyArray) -> tuple[AnyArray, AnyArray]:
    def of_column(column: AnyArray) -> tuple[AnyArray, AnyArray]:
        deviations = column - (mean := dot(column, shares))
        return mean, dot(deviations**2, shares) - dot(deviations, shares) ** 2

    return map_columns(of_column, columns)


def _sparse_moments(columns: Any, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean, counts = columns @ shares, np.diff(columns.indptr)

    def total(entries: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return type(columns)((entries, columns.indices, columns.indptr), columns.shape) @ weights

    deviations, ones = columns.data - np.repeat(mean, counts), np.ones_like(columns.data)
    has_zeros = total(ones, shares > 0) < np.count_nonzero(shares)
    zeros = np.where(has_zeros, 1 - total(ones, shares), 0)
    return mean, total(deviations**2, shares) + zeros * mean**2 - (total(deviations, shares) - zeros * mean) ** 2


def spread(columns: Candidates, weights: AnyArray) -> AnyArray:
    """Each column's weighted standard deviation, or its size, at least 1, if it is constant up to rounding."""
    shares = weights / namespace(weights).maximum(weights.sum(), np.finfo(weights.dtype).tiny)
    moments = _sparse_moments(columns, np.asarray(shares)) if is_sparse(columns) else _dense_moments(columns, shares)
    mean, variance = on_host_unless_traced(moments)
    xp, varies = namespace(variance), variance > (4 * np.finfo(weights.dtype).eps * mean) ** 2
    return xp.sqrt(xp.where(varies, variance, xp.maximum(mean**2, 1)))


@stepwise
def _dense_product(left: AnyArray, right: AnyArray) -> AnyArray:
    return dot(left, right)


@stepwise
def _dense_scores(residuals: AnyArray, columns: AnyArray) -> AnyArray:
    return dot(residuals, columns.T)


def predictors(coefs: AnyArray, columns: Candidates) -> AnyArray:
    """(fits, rows) from (fits, columns)."""
    return np.asarray(coefs) @ columns if is_sparse(columns) else _dense_product(coefs, columns)


def scores(residuals: AnyArray, columns: Candidates) -> AnyArray:
    """(fits, columns) from (fits, rows)."""
    return (columns @ np.asarray(residuals).T).T if is_sparse(columns) else _dense_scores(residuals, columns)


def dense(columns: Candidates, chosen: AnyArray) -> AnyArray:
    """A copy of the chosen columns."""
    if is_sparse(columns):
        return columns[np.asarray(chosen)].toarray()
    return gathered(columns, chosen)
