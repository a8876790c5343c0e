"""Ridge with more columns than rows. The solution lies in the span of the rows, so it is found there."""

import numpy as np

from hazax._core.arrays import concrete_value, is_traced, namespace, refusing_derivatives, stop_gradient
from hazax._core.compiling import is_host, stepwise
from hazax._core.inputs import nan_if_failed
from hazax._core.memory import check_fits
from hazax._core.numerics.linalg import dot
from hazax._core.roles import AnyArray
from hazax.cox.design import CoxData
from hazax.cox.maximum import RIDGE, Fit, differentiable_fit
from hazax.errors import Status
from hazax.optimize.controls import Controls
from hazax.optimize.implicit import Minimum, as_minimum

_FEW_COLUMNS = 256


def row_basis(columns: AnyArray) -> AnyArray:
    """(columns, rows): orthonormal directions that span the rows, and zeros. Singular vectors keep scales apart."""
    if is_traced(columns):
        columns = refusing_derivatives(
            columns, "With more columns than rows, ridge has a derivative in X only in cox.fit."
        )
    basis, sizes, _ = namespace(columns).linalg.svd(columns, full_matrices=False)
    # Rounding noise would pass for a direction, or for an effect of a constant column.
    return basis * (sizes > 20 * np.finfo(sizes.dtype).eps * sizes[0]) * columns.any(axis=1)[:, None]


def _is_wide(data: CoxData, n_rows: int) -> bool:
    return len(data.columns) > max(n_rows, _FEW_COLUMNS) and not data.risk.shards


def narrowed(data: CoxData, n_rows: int) -> tuple[CoxData, AnyArray | None]:
    """`data` in a basis of its first `n_rows` rows, and that basis; unchanged, and `None`, if that saves little."""
    if not _is_wide(data, n_rows):
        return data, None
    basis = row_basis(data.columns[:, :n_rows])
    columns = dot(basis.T, data.columns)
    return data._replace(columns=columns, centres=dot(basis.T, data.centres), reach=abs(columns).max(axis=1)), basis


def suits_row_space(data: CoxData, penalty: AnyArray) -> bool:
    """A traced vector may leave some columns free, and they are not bound to that span."""
    strengths = concrete_value(penalty)
    if not _is_wide(data, data.risk.n_rows) or penalty.ndim == 2:
        return False
    return penalty.ndim == 0 if is_traced(strengths) else bool((strengths > 0).all())


def _through_rows(coef: AnyArray, data: CoxData, penalty: AnyArray) -> tuple[AnyArray, AnyArray]:
    """The (p, n) A⁻¹Xᵀ, by Woodbury's identity, and the (n, n) H for which J = XᵀHX."""
    xp = namespace(coef, data, penalty)
    identity, scaled = xp.eye(data.risk.n_rows, dtype=coef.dtype), data.columns.T / (2 * penalty)
    by_row = data.likelihood().derivatives(data.linear_predictor(coef), identity).information
    return xp.linalg.solve(identity + dot(dot(scaled, data.columns), by_row), scaled).T, by_row


def _solve(vector: AnyArray, coef: AnyArray, data: CoxData, penalty: AnyArray) -> AnyArray:
    (solved, by_row), unbent = _through_rows(coef, data, penalty), vector / (2 * penalty)
    return unbent - dot(solved, dot(by_row, dot(unbent, data.columns)))


_IN_ROW_SPACE = RIDGE._replace(solve=_solve)


@stepwise
def fit_in_row_space(data: CoxData, penalty: AnyArray, controls: Controls, status: AnyArray) -> Fit:
    """As `differentiable_fit`. X may move out of the span, so the derivatives are those of the whole problem."""
    xp, p = namespace(data, penalty, status), len(data.columns)
    fixed, strengths, init = stop_gradient((data, penalty, controls.init))
    if is_host(fixed):
        check_fits(16 * p**2, f"The covariance of {p:,} columns needs", "Use CoxPH, or take only `coef` under jax.jit.")
    status = xp.where((status == 0) & (strengths.min() == 0), np.int32(Status.SINGULAR), status)
    # In these units all the columns have the largest penalty.
    unit = xp.broadcast_to(xp.sqrt(xp.where(strengths > 0, strengths / strengths.max(), 1)), (p,))
    in_units = fixed._replace(columns=fixed.columns / unit[:, None], centres=fixed.centres / unit[:, None])
    narrow, basis = narrowed(in_units, data.risk.n_rows)
    found = differentiable_fit(narrow, strengths.max(), controls._replace(init=dot(init * unit, basis)), status)
    coef = dot(basis, found.coef) / unit
    if is_host(fixed, strengths, controls):
        directions = basis / unit[:, None]
        return found._replace(coef=coef, covariance=dot(dot(directions, found.covariance), directions.T))
    coef = as_minimum(_IN_ROW_SPACE, Minimum(coef), found.status, (data, penalty)).x
    solved, by_row = _through_rows(coef, data, penalty)
    value = data.likelihood().value(data.linear_predictor(coef))
    result = found._replace(coef=coef, covariance=dot(dot(solved, by_row), solved.T), log_likelihood=value)
    return nan_if_failed(found.status >= Status.NO_EVENTS, result)
