"""Ridge with more columns than rows. The solution lies in the span of the rows, so it is found there."""

from typing import Any, NoReturn

import jax
import jax.numpy as jnp
from jax import Array

from hazax.arrays import AnyArray, namespace
from hazax.cox.design import Rows
from hazax.linalg import dot

_FEW_COLUMNS = 256


@jax.custom_jvp
def _traced_basis(columns: Array) -> Array:
    return jnp.linalg.svd(columns, full_matrices=False)[0]


@_traced_basis.defjvp
def _(primals: Any, tangents: Any) -> NoReturn:
    raise TypeError("With more columns than rows, a ridge sweep has no derivative in X. Use cox.fit for that.")


def row_basis(columns: AnyArray) -> AnyArray:
    """(columns, rows): orthonormal directions that span the rows. Singular vectors keep scales apart."""
    xp = namespace(columns)
    return _traced_basis(columns) if xp is jnp else xp.linalg.svd(columns, full_matrices=False)[0]


def narrowed(rows: Rows, n_rows: int) -> tuple[Rows, AnyArray | None]:
    """`rows` in a basis of its first `n_rows` rows, and that basis; unchanged, and `None`, if that saves little."""
    if len(rows.columns) <= max(n_rows, _FEW_COLUMNS):
        return rows, None
    basis = row_basis(rows.columns[:, :n_rows])
    columns = dot(basis.T, rows.columns)
    return rows._replace(columns=columns, centres=dot(basis.T, rows.centres), reach=abs(columns).max(axis=1)), basis
