"""Ridge with more columns than rows. The solution lies in the span of the rows, so it is found there."""

import numpy as np

from hazax._core.arrays import is_traced, namespace, refusing_derivatives
from hazax._core.numerics.linalg import dot
from hazax._core.roles import AnyArray
from hazax.cox.design import CoxData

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


def narrowed(data: CoxData, n_rows: int) -> tuple[CoxData, AnyArray | None]:
    """`data` in a basis of its first `n_rows` rows, and that basis; unchanged, and `None`, if that saves little."""
    if len(data.columns) <= max(n_rows, _FEW_COLUMNS) or data.risk.shards:
        return data, None
    basis = row_basis(data.columns[:, :n_rows])
    columns = dot(basis.T, data.columns)
    return data._replace(columns=columns, centres=dot(basis.T, data.centres), reach=abs(columns).max(axis=1)), basis
