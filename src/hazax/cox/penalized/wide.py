"""Ridge with more columns than rows. The solution lies in the span of the rows, so it is found there."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from hazax._core.arrays import broadcasting, concrete_value, is_traced, namespace, refusing_derivatives, stop_gradient
from hazax._core.compiling import is_host, stepwise
from hazax._core.inputs import nan_if_failed
from hazax._core.memory import check_fits
from hazax._core.numerics.linalg import dot
from hazax._core.roles import AnyArray
from hazax.cox.design import CoxData
from hazax.cox.diagnostics.sandwich import inverse_at
from hazax.cox.maximum import RIDGE, Fit, differentiable_fit
from hazax.errors import Status
from hazax.optimize.controls import Controls
from hazax.optimize.implicit import Conditions, Minimum, as_minimum

_FEW_COLUMNS = 256


def row_basis(columns: AnyArray) -> AnyArray:
    """(columns, rows): orthonormal directions that span the rows, and zeros. Singular vectors keep scales apart."""
    if is_traced(columns):
        columns = refusing_derivatives(
            columns, "With more columns than rows, ridge has a derivative in X only in cox.fit."
        )
    xp = namespace(columns)
    basis, sizes, _ = xp.linalg.svd(columns, full_matrices=False)
    # Rounding noise would pass for a direction, or for an effect of a constant column. A direction's noise is that of
    # the columns that it is made of, so a far larger column hides no other.
    norms = xp.linalg.norm(columns, axis=1)
    noise = 20 * np.finfo(sizes.dtype).eps * dot(xp.where(norms > 0, norms, sizes[0]), abs(basis))
    return basis * (sizes > noise) * (norms > 0)[:, None]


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


class _Inverse(NamedTuple):
    """A⁻¹ at the solution, in parts. It is only a way to solve, and has no derivative of its own."""

    basis: AnyArray
    unit: AnyArray
    within: AnyArray
    """In the span of the rows."""
    beyond: AnyArray
    """Outside it, where only the penalty has curvature."""

    def times(self, vectors: AnyArray) -> AnyArray:
        """Of (k, p) vectors."""
        scaled = vectors / self.unit
        inside = dot(scaled, self.basis)
        rest = scaled - dot(inside, self.basis.T)
        rest -= dot(dot(rest, self.basis), self.basis.T)  # what rounding left in the span would be far too large
        return (dot(dot(inside, self.within), self.basis.T) + self.beyond * rest) / self.unit


def _information_of_rows(coef: AnyArray, data: CoxData) -> AnyArray:
    """The (n, n) H for which J = XᵀHX."""
    identity = jnp.eye(data.risk.n_rows, dtype=coef.dtype)
    return data.likelihood().derivatives(data.linear_predictor(coef), identity).information


def _divided(vectors: AnyArray, coef: AnyArray, data: CoxData, penalty: AnyArray, inverse: _Inverse) -> AnyArray:
    """By A, with the derivatives of the whole A."""
    by_row = _information_of_rows(coef, data)

    def product(vectors: AnyArray) -> AnyArray:
        return dot(dot(dot(vectors, data.columns), by_row), data.columns.T) + 2 * penalty * vectors

    return lax.custom_linear_solve(
        broadcasting(product), vectors, broadcasting(lambda _, b: inverse.times(b)), symmetric=True
    )


_IN_ROW_SPACE = Conditions(
    gradient=lambda coef, data, penalty, _: RIDGE.gradient(coef, data, penalty),
    curvature=RIDGE.curvature,
    solve=_divided,
)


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
    inverse = _Inverse(basis, unit, inverse_at(found.coef, narrow, strengths.max()), 0.5 / strengths.max())
    coef = as_minimum(_IN_ROW_SPACE, Minimum(coef), found.status, (data, penalty, inverse)).x
    solved, by_row = _divided(data.columns.T, coef, data, penalty, inverse).T, _information_of_rows(coef, data)
    value = data.likelihood().value(data.linear_predictor(coef))
    result = found._replace(coef=coef, covariance=dot(dot(solved, by_row), solved.T), log_likelihood=value)
    return nan_if_failed(found.status >= Status.NO_EVENTS, result)
